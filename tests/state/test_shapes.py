"""Restarts on other rank counts and divisions. tests/state/arrays checks each cell itself."""

import ast
import random
import re
import struct
import subprocess

import pytest
from state.script import PROGRAM as SCRIPT
from state.script import listed, opened, wipe

from harness import SOURCE, sample

PROGRAM = "tests/state/arrays"


def run(cluster, ranks, dims, seed, goal, end="close", **options):
    result = cluster.run(ranks, PROGRAM, dims, seed, goal, end, check=end == "close", **options)
    assert "wrong" not in result.stdout and "failed" not in result.stdout, result
    return opened(result, ranks)


def failure(cluster, ranks, goal, fault):
    result = cluster.run(ranks, PROGRAM, 2, 1, goal, "close", fault, check=False)
    assert result.returncode == 1, result
    return re.findall(r"^rank \d+: (.*failed: .*)$", result.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    "dims, source",
    [
        (1, "stores"),
        (2, "stores"),
        (3, "file system"),
        *sample([], [(1, "file system"), (2, "file system"), (3, "stores")]),
    ],
)
def test_any_rank_count_and_division(cluster, dims, source):
    chance = random.Random(dims)
    cluster.hint(failsafe="node" if source == "stores" else "checkpoint")
    if dims != 2:
        cluster.spread()
    counts = [3, 3, 1, 4, 2] + [chance.randint(2, 6) for _ in range(sample(0, 20))]
    for step, ranks in enumerate(counts):
        end = "die" if source == "stores" and step % 2 else "close"
        assert run(cluster, ranks, dims, chance.randrange(1000), 2 * step + 2, end) == 2 * step
        if source != "stores":
            wipe(cluster)
    assert source != "stores" or not any(cluster.dir.iterdir())


def test_a_restart_that_dies_before_its_first_commit_loses_nothing(cluster):
    cluster.spread().hint(failsafe="log")
    run(cluster, 3, 2, 1, 0, "die")
    run(cluster, 4, 2, 1, 3, "die")
    cluster.lose(1)
    assert run(cluster, 2, 2, 2, 3, "die") == 3
    assert not list(cluster.shm.glob("[23]/sets/*/*"))
    assert run(cluster, 3, 2, 3, 4, redundancy="parity") == 3
    cluster.lose(2)
    assert run(cluster, 3, 2, 4, 4, redundancy="parity") == 4


def test_another_rank_count_needs_every_block(cluster):
    cluster.spread()
    run(cluster, 3, 2, 1, 3)
    cluster.lose(2)
    assert "version 3 of rank 2 is damaged, or in no store" in failure(cluster, 2, 4, "")[0]


@pytest.mark.parametrize(
    "fault, ranks, words",
    [
        ("gap", 2, 'commit failed: .*"v" leave a gap'),
        ("overlap", 2, 'commit failed: .*"v" overlap:'),
        ("shifted", 2, 'commit failed: .*"v" overlap, and leave a gap'),
        ("disagree", 2, r'commit failed: .*"v" is <f8\[37,1201\] on rank 0, but <f8\[38,1201\]'),
        ("outside", 1, 'shape failed: .*"v" leaves its array in dimension 0'),
        ("size", 2, r'add failed: .*"v" has \d+ bytes on rank \d, but its shape makes'),
    ],
)
def test_wrong_blocks_are_errors_that_name_the_key(cluster, fault, ranks, words):
    messages = failure(cluster, 2, 1, fault)
    assert len(messages) == ranks and all(re.search(words, text) for text in messages), messages


def test_a_wrong_restart_harms_nothing(cluster):
    run(cluster, 2, 2, 1, 3)
    assert '"v" is <f8[37,1201] in version 3, not' in failure(cluster, 3, 4, "grown")[0]
    assert '"v" was committed by another number' in failure(cluster, 3, 4, "shapeless")[0]
    assert '"v", which no rank has added' in failure(cluster, 3, 4, "forgotten")[0]
    assert run(cluster, 2, 2, 1, 3) == 3


def test_a_key_without_a_shape_needs_the_same_rank_count(cluster):
    cluster.run(2, PROGRAM, 2, 1, 3, "close", "shapeless")
    assert 'is 2, not 1, and "v" has no shape' in failure(cluster, 1, 4, "")[0]
    assert not any(cluster.dir.iterdir())
    assert opened(cluster.run(2, PROGRAM, 2, 1, 3, "close", "shapeless"), 2) == 3
    assert '"v"' in cluster.tool("export", "s", "--to", "out").stderr


def load(path, code):
    """The type, the shape and the values of an NPY file, read as its specification says."""
    data = path.read_bytes()
    start = 10 + int.from_bytes(data[8:10], "little")
    assert data[:8] == b"\x93NUMPY\x01\x00" and start % 64 == 0 and data[start - 1] == ord("\n")
    header = ast.literal_eval(data[10:start].decode())
    assert header["fortran_order"] is False
    values = [value for (value,) in struct.iter_unpack(code, data[start:])]
    return header["descr"], header["shape"], values


@pytest.mark.parametrize(
    "failsafe, ranks, target",
    [("node", None, "s"), ("node", 2, "s"), ("checkpoint", None, "s.versions")],
)
def test_export_writes_whole_arrays(cluster, failsafe, ranks, target):
    cluster.spread().hint(failsafe=failsafe)
    assert cluster.tool("export", "s", "--to", "out", check=False).returncode == 1
    run(cluster, 3, 3, 5, 4)
    cluster.run(ranks, "mpipmem", "export", target, "--to", "out")
    out = cluster.dir / "out"
    assert len(list(out.iterdir())) == 5 and listed(cluster) == [4] * (failsafe != "node")
    assert load(out / "step.npy", "q") == ("<i8", (), [4])
    assert load(out / "a%2Ftable.npy", "i") == ("<i4", (5,), [0, 0, 0, 0, 4])
    for number, key in enumerate("uvw"):
        cells = [index * 1000 + 40 + number for index in range(13 * 29 * 41)]
        assert load(out / f"{key}.npy", "d") == ("<f8", (13, 29, 41), cells)


def test_format_1(cluster):
    """Three ranks' arrays on the file system, and a state with a file in the stores and there."""
    archive = SOURCE / "tests/fixtures/set-versions-1.tar.xz"
    subprocess.run(["tar", "-xJf", archive, "--no-same-owner", "-C", cluster.dir], check=True)
    assert run(cluster, 2, 3, 9, 3, namespace="arrays") == 2
    steps = "open:s copied:clock:24 read:f:1 close".split()
    for stores in cluster.dir / "store", cluster.shm / "empty":
        assert opened(cluster.run(None, SCRIPT, *steps, namespace="file", path=stores), 1) == 1
