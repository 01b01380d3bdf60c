"""Handles, opens and jobs that meet on one file."""

import pytest
from cache.crashes import MIB, OPEN, assert_no_litter, crash, script, start_script

from harness import sample, wait_until

SELF = "open,1,self,rw,data"


@pytest.mark.parametrize(
    "opens",
    [
        (OPEN, SELF),
        (SELF, "barrier", OPEN),
        ("1/" + SELF, "barrier", OPEN, "0/" + SELF),
        (OPEN, SELF + ",pmem_failsafe=log"),
        (OPEN, SELF + ",pmem_path=other"),
        (OPEN, SELF + ",pmem_cache=disable"),
        ("open,2,world,ro,data", OPEN, SELF, "close,2"),
    ],
    ids=["joins", "merges", "outgrows", "asks more", "other store", "uncached", "after a reader"],
)
def test_all_handles_agree_with_no_sync(cluster, opens):
    (cluster.dir / "data").write_bytes(b"\7" * 10)
    steps = [*opens, "read,0,0,10,7", "read,1,0,10,7", "barrier"]
    for byte, (rank, handle) in enumerate([(0, 0), (1, 1), (1, 0), (0, 1)], 1):
        size = byte * MIB + 9
        steps += [f"{rank}/write,{handle},0,{size},{byte}", "barrier"]
        steps += [
            f"{verb},{h},{rest}"
            for h in (0, 1)
            for verb, rest in [("size", size), ("read", f"0,{size},{byte}")]
        ]
        steps += ["barrier"]
    script(cluster.spread(), 2, *steps, "close,0", "1/write,1,0,5,9", "close,1")
    assert (cluster.dir / "data").read_bytes() == b"\11" * 5 + b"\4" * (size - 5)
    assert_no_litter(cluster)


def test_separate_opens_write_back_exactly_their_bytes(cluster):
    (cluster.dir / "data").write_bytes(b"\7" * 300)
    writes = [f"{i % 3}/write,1,{i * 10},10,{i}" for i in range(29)]
    reads = [f"read,1,{i * 10},10,{i}" for i in range(29)]
    steps = [SELF, "read,1,0,300,7", "barrier", *writes, "sync,1", "barrier", "sync,1", *reads]
    script(cluster.spread(), 3, *steps, "read,1,290,10,7", "close,1")
    assert_no_litter(cluster)


def test_opens_and_closes_race(cluster):
    steps = []
    for i in range(sample(40, 400)):
        steps += [
            SELF,
            *(f"{rank}/write,1,{(i * 4 + rank) * 8},8,{rank + 1}" for rank in range(4)),
            "close,1",
        ]
    assert script(cluster, 4, *steps).stderr == ""
    assert (cluster.dir / "data").read_bytes() == bytes(sorted(b"\1\2\3\4" * 8)) * (i + 1)
    assert_no_litter(cluster)


def test_another_job_is_not_taken_for_a_crash(cluster):
    first = start_script(
        cluster, 2, OPEN, "0/write,0,0,10,1", "pause,go", "read,0,0,10,1", "close,0"
    )
    first.wait_for("paused")
    script(cluster, 1, "open,0,world,ro,data", "close,0")
    for command in ("recover", "rm"):
        result = cluster.tool(command, "data", check=False)
        assert result.returncode == 1 and "still running" in result.stderr
    assert " open " in cluster.tool("ls").stdout
    script(cluster, 1, "open,0,world,rw,other", "write,0,0,10,2", "close,0")
    assert (
        script(cluster, 1, OPEN, "write,0,10,10,3", "close,0", path=cluster.shm / "own").stderr
        == ""
    )
    (cluster.dir / "go").touch()
    assert first.wait().returncode == 0
    assert (cluster.dir / "data").read_bytes() == b"\1" * 10 + b"\3" * 10
    assert_no_litter(cluster)


def test_another_job_may_read_what_is_synced_but_not_write(cluster):
    start_script(cluster, 1, OPEN, "write,0,0,10,1", "sync,0", "pause,never").wait_for("paused")
    result = script(cluster, 1, "open,0,world,ro,data", "read,0,0,10,1", "close,0", "?" + OPEN)
    assert "another job has" in result.stdout


def test_jobs_read_one_file_side_by_side(cluster):
    (cluster.dir / "data").write_bytes(b"\7" * 10)
    steps = ("open,0,world,ro,data", "read,0,0,10,7", "pause,go", "close,0")
    jobs = [start_script(cluster, 1, *steps) for _ in range(2)]
    for job in jobs:
        job.wait_for("paused")
    (cluster.dir / "go").touch()
    assert [job.wait().returncode for job in jobs] == [0, 0]
    assert_no_litter(cluster)


def test_write_back_happens_in_the_background_unless_told_not_to(cluster):
    steps = ["open,1,world,rw,held,pmem_writeback=sync", "write,1,0,10,1", OPEN, "write,0,0,10,1"]
    job = start_script(cluster, 1, *steps, "pause,never")
    job.wait_for("paused")
    wait_until(lambda: (cluster.dir / "data").read_bytes() == b"\1" * 10, "the write-back")
    assert (cluster.dir / "held").read_bytes() == b""


def test_a_sparse_file_of_terabytes(cluster):
    far = 5 << 40
    steps = [
        OPEN,
        f"1/write,0,{far},10,1",
        "barrier",
        f"size,0,{far + 10}",
        f"read,0,{far // 2},{MIB},0",
    ]
    crash(cluster.spread(), 2, *steps, prefetch="eager")
    script(
        cluster,
        2,
        OPEN,
        f"read,0,{far},10,1",
        "resize,0,5",
        "resize,0,9",
        "read,0,0,9,0",
        prefetch="eager",
    )
    assert (cluster.dir / "data").stat().st_size == 9


def test_eager_prefetch_takes_the_whole_file(cluster):
    (cluster.dir / "data").write_bytes(b"\7" * (5 * MIB))
    info = "info,0,mpipmem_store_bytes_fetched"
    lines = script(cluster.spread(), 2, OPEN, info, prefetch="eager").stdout.split()
    assert sorted(int(line.split("=")[1]) for line in lines) == [2 * MIB, 3 * MIB]
    assert script(cluster, 1, OPEN, info).stdout.endswith("=0\n")


def test_a_reader_leaves_the_drain_to_a_rank_that_can_write(cluster):
    """Ranks 0 and 1 share a store. The second open cannot join the first, which must be drained."""
    own = ["0/open,1,world,ro,data", "1/open,1,world,ro,data"]
    own += [f"2/open,1,world,ro,data,pmem_path={cluster.shm}/other"]
    steps = ("1/open,0,self,rw,data", "1/write,0,0,9,1", "barrier", *own, "read,1,0,9,1")
    assert script(cluster, 3, *steps, "close,1", "1/close,0").stderr == ""
