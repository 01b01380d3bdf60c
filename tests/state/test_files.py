"""A program's own files as objects of a state, and the sizes of keys."""

import itertools

import pytest
from state.script import OBJECTS, opened, refused, run, versions, wipe

from harness import sample

CLOCK = "copied:clock:24"


@pytest.mark.parametrize(
    "hints",
    [{}, {"failsafe": "log"}, {"failsafe": "log", "redundancy": "parity"}, {"failsafe": "3"}],
    ids=["node", "copy", "parity", "checkpoint"],
)
def test_files_are_committed_at_every_level(cluster, hints):
    """The file "same" is written once, and "empty" has no bytes."""
    cluster.spread().hint(**hints)
    first = "read:f:-1 write:same:1 write:empty:4 write:f:1 run:1 write:f:2 overlap:2 write:f:3"
    run(cluster, 3, f"open:s {CLOCK} {first} run:3 write:f:5 read:f:3 close")
    if hints:
        wipe(cluster) if hints["failsafe"] == "3" else cluster.lose(1)
    again = "read:f:3 read:same:1 read:empty:4 remove:same write:f:6 run:4 read:same:-1"
    run(cluster, 3, f"open:s {CLOCK} {again} read:f:6 drop")
    assert not cluster.stored()


def test_a_commit_takes_the_file_over_and_leaves_no_draft(cluster):
    written = run(cluster, 2, "open:s write:f:1 commit die", check=False)
    run(cluster, 2, "open:s write:f:2 die", check=False)
    assert versions(run(cluster, 2, "open:s read:f:1 close"), "inode") == versions(written, "inode")
    assert not list(cluster.shm.rglob("draft.*"))
    slot = next(cluster.shm.rglob("data.*"))
    slot.write_bytes(slot.read_bytes()[::-1])
    refused(cluster, 2, "open:s", "open", "checksum")


def test_power_cuts_keep_files_and_memory_together(cluster):
    cluster.spread()
    for point in itertools.count(1, sample(29, 1)):
        wipe(cluster)
        cut = run(cluster, 2, f"open:s {CLOCK} write:f:1 run:1 write:f:2 run:2 close", check=False,
                  flush="cpu", test_power_loss=f"1:{point}")  # fmt: skip
        returned = max(versions(cut, "committed").values(), default=0)
        after = run(cluster, 2, f"open:s {CLOCK} {'read:f' if returned else ''} close")
        assert returned <= opened(after, 2) <= returned + 1
        if cut.returncode == 0:
            break


def test_misuse_is_refused_and_the_commit_may_be_tried_again(cluster):
    steps = "open:s copied:c:8 -route:c -route:f:8 -route:f:0:9 @0write:f:1 @1route:f -commit"
    said = run(cluster, 2, f"{steps} @1write:f:1 commit read:f:1 close").stdout
    for words in "is no file", "MPI_MODE_RDONLY", "not 9", 'rank 1 has not written the file "f"':
        assert said.count(words) == 2, said
    refused(cluster, 1, "open:s", "open", "its rank count is 2, not 1")


def test_an_array_may_grow(cluster):
    steps = "size:table run:2 remove:table tracked:table:200000:2 size:table run:3 size:table"
    said = run(cluster, None, f"open:s {OBJECTS} {steps} close open:s size:table size:x close")
    sizes = [int(line.split()[-1]) for line in said.stdout.splitlines() if "size of" in line]
    assert sizes == [-1, 150000, 200000, 200000, -1]
