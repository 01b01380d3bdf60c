"""Large objects, whose room on tmpfs is had in other ways than that of small ones."""

import mmap
import os
import re

import pytest
from state.script import opened, refused, restore, run

BYTES = (4 << 20) + 5000  # two huge pages, and a bit
PAIR = f"pair:grid:{BYTES}"


def buffers(cluster):
    return [path for path in cluster.stored() if path.stat().st_size == BYTES]


@pytest.mark.parametrize("hints", [{}, {"flush": "cpu", "test_power_loss": 1}], ids=str)
def test_a_pair_takes_over_the_buffer_that_a_dead_job_left(cluster, hints):
    run(cluster, None, f"open:s {PAIR} run:1 die", check=False, **hints)
    left = [os.open(path, os.O_RDONLY) for path in buffers(cluster)]
    result = run(cluster, None, f"open:s {PAIR} run:2 die", check=False, **hints)
    assert opened(result, 1) == 1
    assert [os.fstat(fd).st_nlink for fd in left] == [1, 1]
    for fd in left:
        os.close(fd)
    assert restore(cluster, 1, PAIR) == 2


def test_a_left_buffer_that_no_pair_takes_goes_at_the_first_commit(cluster):
    run(cluster, None, f"open:s {PAIR} run:1 die", check=False)
    run(cluster, None, "open:s die", check=False)
    assert len(buffers(cluster)) == 2
    run(cluster, None, "open:s commit die", check=False)
    assert len(buffers(cluster)) == 1


def test_a_pair_without_room_leaves_nothing(cluster):
    refused(cluster, 1, f"open:s limit:{3 << 20} {PAIR}", "pair", "File too large")
    assert all(path.stat().st_size < 1 << 20 for path in cluster.stored())


@pytest.mark.skipif(mmap.PAGESIZE > 4096, reason="each step writes to every page of this size")
@pytest.mark.parametrize("track", ["auto", "mprotect"])
def test_tracking_starts_with_the_first_commit(cluster, track):
    table = f"sparse:table:{BYTES}"

    def faults(steps):
        result = run(cluster, None, f"open:s {table} {steps}", track=track, verbose=1)
        method, count = re.search(r"track=(\w+) faults=(\d+)", result.stderr).groups()
        return method, int(count)

    assert faults("run:1 drop")[1] == 0
    method, count = faults("run:5 close")
    assert count > 0 or method == "compare"
    assert restore(cluster, 1, table) == 5
