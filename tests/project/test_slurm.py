"""examples/requeue.sbatch: against stand-ins for srun and scontrol, and under Slurm itself."""

import os
import signal
import tempfile
from pathlib import Path

import pytest
from cache.crashes import OPEN, crash
from project.slurm import Slurm, leave_any_job, skip_unless_wanted
from state.script import OBJECTS, wipe

from harness import BUILD, SOURCE

SCRIPT = BUILD / "tests/cache/script"
STATE = BUILD / "tests/state/script"
FAR = 1 << 24  # an offset in another block than 0


@pytest.fixture
def batch(cluster):
    """Runs the script on two nodes. Gives whether the job is done, as opposed to queued again."""
    launch = f'exec timeout 100 {cluster.mpiexec[0]} -n "$SLURM_JOB_NUM_NODES" "$@"'
    cluster.stand_in("srun", f"case $1 in --*) shift;; esac; {launch}")
    cluster.stand_in("scontrol", 'echo "scontrol $*"')
    cluster.stand_in("mpipmem", f'exec {BUILD}/mpipmem "$@"')
    leave_any_job(cluster)
    cluster.spread().env.update(SLURM_JOB_ID="7", SLURM_JOB_NUM_NODES="2")

    def run(*command, file="data", **options):
        script = SOURCE / "examples/requeue.sbatch"
        result = cluster.run(None, "bash", script, file, *command, check=False, **options)
        print(result)
        assert ("scontrol requeue 7" in result.stdout) == (result.returncode != 0), result
        return result.returncode == 0

    return run


def test_a_restart_gets_the_last_whole_checkpoint(cluster, batch):
    whole = (OPEN, "write,0,0,9,1", "close,0")
    assert not batch(SCRIPT, *whole, OPEN, "write,0,0,5,2", "die")
    wipe(cluster)
    assert batch(SCRIPT, OPEN, "size,0,9", "read,0,0,9,1", "close,0")


def test_a_crash_before_the_first_version_starts_over(cluster, batch):
    crash(cluster, 2, OPEN, "write,0,0,9,1", failsafe="all")
    wipe(cluster)
    assert batch(SCRIPT, OPEN, "size,0,0", "close,0")


def test_stale_stores_leave_later_work_alone(cluster, batch):
    crash(cluster, 2, OPEN, "write,0,0,9,1", "sync,0", "write,0,9,9,2", failsafe="all")
    cluster.hint(path=cluster.shm / "others/%r")
    term = f"raise,{signal.SIGTERM:d}"
    assert not batch(SCRIPT, OPEN, "size,0,9", "write,0,9,99,3", "barrier", term, commit="write")
    cluster.spread()
    assert batch(SCRIPT, OPEN, "size,0,108", "read,0,9,99,3", "close,0")


def test_every_file_of_a_lost_job_goes_back(cluster, batch):
    """The one that is named does so before the program starts, which may read it by POSIX."""
    files = (OPEN, "open,1,world,rw,second")
    steps = " ".join(f"write,{h},0,9,1 sync,{h} write,{h},0,12,2" for h in "01").split()
    crash(cluster, 2, *files, *steps, failsafe="all")
    wipe(cluster)
    (cluster.dir / "data").write_bytes(b"half drained")
    program = f'cp data seen && exec {SCRIPT} "$@"'
    assert batch(
        "sh", "-c", program, "sh", *files, "size,1,9", "read,1,0,9,1", "close,0", "close,1"
    )
    assert (cluster.dir / "seen").read_bytes() == b"\1" * 9


def test_one_node_and_a_state(cluster, batch, capsys):
    cluster.env["SLURM_JOB_NUM_NODES"] = "1"
    program = (STATE, "open:s", *OBJECTS.split())
    assert not batch(*program, "run:3", "die", file="/dev/null", checkpoint_every=100)
    wipe(cluster)
    assert batch(*program, "close", file="/dev/null") and "opened 3" in capsys.readouterr().out


def test_the_epilogue_sets_no_other_job_back(cluster, batch):
    steps = ("open,0,world,rw,other", "write,0,0,9,1", "sync,0", "barrier")
    crash(cluster, 3, *steps, f"2/write,0,{FAR},9,2", failsafe="checkpoint")
    (cluster.shm / "2").rename(cluster.shm / "away")
    assert not batch("false")
    (cluster.shm / "away").rename(cluster.shm / "2")
    assert "recovered 9 bytes" in cluster.tool("recover", "other").stdout


def test_it_gives_up_in_the_end(cluster, batch):
    script = SOURCE / "examples/requeue.sbatch"
    last = {"SLURM_RESTART_COUNT": "10"}
    result = cluster.run(None, "bash", script, "data", "false", check=False, env=last)
    assert result.returncode == 1 and "scontrol" not in result.stdout


# ---- Under Slurm ----

FILES = f"{SCRIPT} {OPEN} open,1,world,rw,second"
# Commits two files, and waits within the next checkpoint. The last write is in rank 1's store.
WRITE = f"{FILES} write,0,0,9,1 sync,0 write,1,0,9,1 sync,1 1/write,0,{FAR},9,2 pause,never"
SECOND = "size,1,9 read,1,0,9,1 close,0 close,1"
FIND_SYNCED = f"{FILES} size,0,9 read,0,0,9,1 {SECOND}"
FIND_ALL = f"{FILES} read,0,0,9,1 read,0,{FAR},9,2 {SECOND}"


@pytest.fixture
def slurm(cluster):
    skip_unless_wanted()
    with tempfile.TemporaryDirectory(prefix="mpipmem-slurm-") as home:
        started = Slurm(cluster, Path(home))
        yield started
        print(started.output())
        started.stop()


def in_turn(*commands):
    """The script's arguments for a program that runs the next of these at each restart."""
    return "data", "sh", "-c", 'shift "${SLURM_RESTART_COUNT:-0}"; exec $1', "sh", *commands


def test_slurm_at_two_time_limits(slurm):
    """Slurm may send the signal a minute before it is due, which here is soon after each start."""
    slurm.submit(*in_turn(WRITE, f"{FIND_SYNCED} pause,never", FIND_SYNCED), options=["--time=3"])
    slurm.restart(1)
    slurm.restart(2)
    slurm.wait_for_state("COMPLETED", restarts=2)
    assert slurm.output().count("paused never") == 2 and "TIME LIMIT" not in slurm.output()


def test_slurm_after_scancel(cluster, slurm):
    """With every write to be kept, the last one shows that the signal has drained the stores."""
    cluster.hint(commit="write")
    slurm.submit(*in_turn(WRITE))
    slurm.wait_for("paused never")
    slurm.run("scancel", slurm.job)
    slurm.wait_for_state("CANCELLED", restarts=0)
    assert cluster.stored() == []
    assert (cluster.dir / "data").read_bytes() == (b"\1" * 9).ljust(FAR, b"\0") + b"\2" * 9
    cluster.tool("recover", ".")


def test_slurm_after_a_killed_rank(cluster, slurm):
    """The script takes that rank's last write from its node before the store is wiped."""
    cluster.hint(commit="write")
    slurm.submit(*in_turn(WRITE, FIND_ALL))
    slurm.wait_for("paused never")
    os.kill(slurm.pid_of(1), signal.SIGKILL)
    slurm.restart(1)
    slurm.wait_for_state("COMPLETED", restarts=1)
    assert "data: recovered 9 bytes" in slurm.output()


def test_slurm_with_a_state_whose_ranks_are_killed(cluster, slurm):
    cluster.hint(checkpoint_every=100)
    program = f"{STATE} open:s {OBJECTS}"
    slurm.submit(*in_turn(f"{program} run:3 die", f"{program} close"), options=["--ntasks=4"])
    slurm.restart(1)
    slurm.wait_for_state("COMPLETED", restarts=1)
    assert "saved version 3" in slurm.output() and slurm.output().count("opened 3") == 4


def test_slurm_requeues_on_other_nodes_with_no_epilogue(cluster, slurm):
    """As after a node's failure: nothing of the job lives to drain or recover."""
    cluster.hint(commit="write")
    slurm.submit(*in_turn(WRITE, FIND_SYNCED))
    slurm.wait_for("paused never")
    nodes, ranks = slurm.show("NodeList"), [slurm.pid_of(rank) for rank in range(2)]
    for pid in (slurm.pid_of_script(), *ranks):
        os.kill(pid, signal.SIGSTOP)
    for pid in ranks:
        os.kill(pid, signal.SIGKILL)
    slurm.run("scontrol", "requeue", slurm.job)
    slurm.restart(1, f"ExcNodeList={nodes}")
    slurm.wait_for_state("COMPLETED", restarts=1)
    assert "data: restored version 1" in slurm.output() and slurm.show("NodeList") != nodes
