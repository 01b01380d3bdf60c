"""Runs scripts of tests/versions/writer.c, and works out the versions that they should leave."""

import json

import numpy as np

WRITER = "tests/versions/writer"

# Four versions: a sparse file of 5 MB, scattered changes, a cut and regrowth, and an append.
SCRIPT = (
    "open write:0:1500000:1 write:4000000:1000000:2 sync sync "
    "write:17:3:3 write:1048570:20:4 write:4500000:70000:5 sync "
    "size:4200000 size:4800000 write:4700000:9:6 sync "
    "write:4800000:1000:7 close"
)


def model(script, start=b""):
    """The file's contents at each sync or close that follows a change."""
    data, changed, versions = bytearray(start), False, []
    for step in script.split():
        verb, *numbers = step.split(":")
        if verb == "write":
            offset, count, key = map(int, numbers)
            data.extend(bytes(max(offset - len(data), 0)))
            values = (np.arange(offset, offset + count) + key) % 251 + 1
            data[offset : offset + count] = values.astype(np.uint8).tobytes()
        elif verb == "size":
            data = data[: int(numbers[0])].ljust(int(numbers[0]), b"\0")
        if verb in ("sync", "close") and changed:
            versions.append(bytes(data))
        changed = verb in ("write", "size") or (changed and verb not in ("sync", "close"))
    return versions


def write(cluster, ranks, script, file="f", check=True, **hints):
    """Runs a script with level 3. Unless check=False, nothing in it may fail."""
    hints.setdefault("failsafe", "checkpoint")
    result = cluster.run(ranks, WRITER, file, *script.split(), check=check, **hints)
    assert not check or "failed" not in result.stdout, result
    return result


def listing(cluster, file="f", **hints):
    return json.loads(cluster.tool("versions", file, "--json", **hints).stdout)


def numbers(cluster, file="f", **hints):
    return [entry["version"] for entry in listing(cluster, file, **hints)]


def restored(cluster, version, file="f", **hints):
    cluster.tool("restore", file, "--version", version, "--to", "restored", **hints)
    return (cluster.dir / "restored").read_bytes()


def same(found, expected):
    """For assertions: pytest takes minutes to explain how megabytes differ."""
    return found == expected
