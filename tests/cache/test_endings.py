"""Jobs that end without closing their files leave them as plain MPI-IO would."""

import signal

import pytest
from cache.crashes import MIB, OPEN, script, start_script
from cache.mounts import small_mount

from harness import FULL

WRITES = (OPEN, f"write,0,{MIB}r,9,1", "barrier")
WRITTEN = b"\1" * 9 + bytes(MIB - 9) + b"\1" * 9

# The steps, and the exit status that they give without the library.
ENDINGS = {
    "exit": (["exit,3"], 3),
    "quick_exit": (["quick-exit,4"], 4),
    "segfault": (["fault"], -signal.SIGSEGV),
    "MPI_Abort in a handler": ([f"abort-on,{signal.SIGTERM}", f"raise,{signal.SIGTERM}"], 15),
    **{
        name: ([f"raise,{signal.Signals[name]}"], -signal.Signals[name])
        for name in ("SIGXCPU", "SIGPWR", "SIGRTMIN", "SIGABRT")
    },
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_ending_drains_and_keeps_its_status(cluster, ending):
    steps, status = ENDINGS[ending]
    result = script(cluster, None, *WRITES, *steps, check=False, writeback="sync")
    assert result.returncode == status and "mpipmem:" not in result.stderr, result
    assert [path.name for path in cluster.dir.glob(".*")] == []
    assert (cluster.dir / "data").read_bytes() == b"\1" * 9


@pytest.mark.parametrize("ending", ENDINGS if FULL else ["exit", "segfault"])
def test_one_rank_that_ends_has_every_store_drained(cluster, ending):
    steps = [f"1/{step}" for step in ENDINGS[ending][0]]
    script(cluster.spread(), 2, *WRITES, *steps, "await,never", check=False, writeback="sync")
    assert (cluster.dir / "data").read_bytes() == WRITTEN


def test_an_abort_from_within_a_write_ends_the_job(cluster):
    """The handler interrupts a thread that holds the writer's lock."""
    steps = (*WRITES, f"abort-on,{signal.SIGSEGV}", "fault,0")
    assert script(cluster, None, *steps, check=False, writeback="sync").returncode == 11
    assert (cluster.dir / "data").read_bytes() == b"\1" * 9


def test_an_ending_that_cannot_drain_names_the_command(cluster):
    with small_mount(cluster.dir / "target", "64k") as remount:
        steps = ("open,0,world,rw,target/data", "write,0,0,200000,1", "pause,never")
        job = start_script(cluster, None, *steps, writeback="sync")
        job.wait_for("paused")
        job.process.terminate()
        (line,) = job.wait().stderr.splitlines()
        assert f"`mpipmem recover {cluster.dir}/target/data`" in line
        remount("size=1m")
        cluster.tool("recover", "target/data")
        assert (cluster.dir / "target/data").read_bytes() == b"\1" * 200_000
