import os
from pathlib import Path

import pytest

from harness import BUILD, Cluster, configured


@pytest.fixture(scope="module")
def staged():
    """A staged install, moved: only the paths in its text files are rewritten."""
    if "sanitize" in configured("CFLAGS"):
        pytest.skip("programs built without a sanitizer cannot use a library built with one")
    with Cluster() as place:
        place.run(None, "make", "-s", "-C", BUILD, "install", f"DESTDIR={place.dir}")
        place.run(None, "chmod", "-R", "a+rX", place.dir)
        original = configured("prefix")
        moved = Path(f"{place.dir}{original}")
        for path in [*moved.glob("lib/pkgconfig/*"), *moved.glob("lib/cmake/*/*")]:
            path.write_text(path.read_text().replace(original, str(moved)))
        yield moved


@pytest.fixture
def prefix(cluster, staged):
    """The staged install, which the cluster's commands find as a user's would."""
    cluster.env.update(
        PATH=f"{staged}/bin{os.pathsep}{cluster.env['PATH']}",
        PKG_CONFIG_PATH=str(staged / "lib/pkgconfig"),
        MPICC=configured("MPICC"),
        MPIEXEC=configured("MPIEXEC"),
    )
    return staged
