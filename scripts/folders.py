"""Checks that includes point one way between the folders of src, and that no folder is crowded.

scripts/lint runs it from the top of the tree.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# For a folder, the order of its subfolders, from the lowest layer up. A subfolder may include only
# those to the left of a "<". "." stands for the folder's own files, which are free if it is absent.
ORDER = {
    "src": "core < report < store backend < snapshot < mpiio-cache osc-pmem state ft < esr"
    " < petsc pmpi tools",
    "src/core": "base < rpc < hints < .",
    "src/mpiio-cache": "format datatype < pool < log < shard < rpc recovery < client < mpiio",
    "src/store": "media < track < set",
    "src/tools/ipv": "runtime < compiler < driver",
}

MOST_FILES = 30
LARGER_FOLDERS = {"src/mpiio-cache/shard": 31}

SOURCES = {".c", ".h", ".cpp", ".calls"}
INCLUDE = re.compile(r'^(?:#\s*)?include "([^"]+)"', re.MULTILINE)


def layers(folder: Path) -> dict[str, int]:
    rows = ORDER[str(folder)].split("<")
    return {name: layer for layer, row in enumerate(rows) for name in row.split()}


def subfolder(path: Path, folder: Path) -> str:
    return "." if path.parent == folder else path.relative_to(folder).parts[0]


def points_up(source: Path, header: Path) -> bool:
    common = next(folder for folder in source.parents if folder in header.parents)
    if str(common) not in ORDER or source.parent == header.parent:
        return False
    layer = layers(common)
    ours, theirs = subfolder(source, common), subfolder(header, common)
    return ours in layer and theirs in layer and layer[theirs] >= layer[ours]


def faults(sources: list[Path]) -> Iterator[str]:
    for source in sources:
        for folder in source.parents:
            if str(folder) in ORDER and subfolder(source, folder) not in {".", *layers(folder)}:
                yield f"{folder / subfolder(source, folder)} has no place in the order"
        for name in INCLUDE.findall(source.read_text()):
            header = Path("src", name)
            if header.exists() and points_up(source, header):
                yield f"{source} includes {name}, which is not below it"
    for folder, count in Counter(source.parent for source in sources).items():
        if count > LARGER_FOLDERS.get(str(folder), MOST_FILES):
            yield f"{folder} has {count} files: split it"


def main() -> int:
    sources = sorted(path for path in Path("src").rglob("*") if path.suffix in SOURCES)
    found = dict.fromkeys(faults(sources))
    for fault in found:
        print(f"{fault} (see scripts/folders.py)", file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
