"""A power cut takes what was not flushed to the real file and to its marker: see tests/disk.py."""

import itertools

import pytest
from cache.crashes import MIB, OPEN, Scribe, crash, script

from harness import sample

LOSE_ALL = 1  # the seed with which nothing unflushed survives


@pytest.mark.parametrize("ending", ["sync,0", "close,0"])
@pytest.mark.parametrize("ranks", [None, 2])
def test_the_real_file_stands_alone_after(cluster, ranks, ending):
    steps = (OPEN, f"0/write,0,0,{3 * MIB},1", f"0/write,0,{4 * MIB},9,2", ending)
    crash(cluster.spread(), ranks, *steps, test_power_loss=LOSE_ALL)
    whole = (cluster.dir / "data").read_bytes() == b"\1" * (3 * MIB) + bytes(MIB) + b"\2" * 9
    assert whole


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.parametrize("earlier", [(), ("0/write,0,0,9,1", "sync,0")])
def test_the_marker_outlasts_a_cut_that_takes_the_stores(cluster, ranks, earlier):
    (cluster.dir / "data").write_bytes(b"o" * 100)
    crash(cluster.spread(), ranks, OPEN, *earlier, "0/write,0,0,9,2", test_power_loss=LOSE_ALL)
    cluster.lose(*(path.name for path in cluster.shm.iterdir()))
    result = script(cluster, None, "?" + OPEN)
    assert "error:" in result.stdout or (cluster.dir / "data").read_bytes()[:9] == b"\2" * 9


def test_a_recovered_file_stands_alone(cluster):
    crash(cluster, None, OPEN, f"write,0,0,{MIB},1", test_power_loss=LOSE_ALL)
    cluster.tool("recover", "data", test_power_loss=LOSE_ALL)
    whole = (cluster.dir / "data").read_bytes() == b"\1" * MIB
    assert whole and script(cluster, None, OPEN, "close,0").stderr == ""


def test_a_kill_and_then_a_cut_of_all_that_the_job_left_unflushed(cluster):
    for point in itertools.islice(itertools.count(18, sample(17, 1)), sample(8, 240)):
        scribe = Scribe(cluster, None, 5, 200_000)
        with cluster.disk.stays_on():
            assert scribe.cut_power(40, point)
        with cluster.power_stays_on():
            cluster.tool("recover", "data", check=False, test_power_loss=f"1:{point % 29 + 1}")
        cluster.tool("recover", "data")
        scribe.check()
