"""The check of the folders' order in scripts/lint."""

import sys

from harness import SOURCE


def test_each_kind_of_disorder_is_named(cluster):
    files = {
        "core/base/util.h": "",
        "core/up.c": '#include "store/set/set.h"',
        "store/set/set.h": '#include "core/base/util.h"\n#include "store/media/map.h"',
        "store/media/map.h": '#include "store/set/set.h"',
        "backend/sideways.c": '#include "store/media/map.h"',
        "new/thing.c": "",
        **{f"state/{number}.c": "" for number in range(31)},
    }
    for name, text in files.items():
        (cluster.dir / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (cluster.dir / "src" / name).write_text(text)
    result = cluster.run(None, sys.executable, SOURCE / "scripts/folders.py", check=False)
    named = [line.split()[0].removeprefix("src/") for line in result.stderr.splitlines()]
    assert named == ["backend/sideways.c", "core/up.c", "new", "store/media/map.h", "state"]
    assert result.returncode == 1
