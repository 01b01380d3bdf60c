"""States on the file system: what is copied and when, and which version an open then takes."""

import fcntl
import itertools
import os
import shutil
import signal

import pytest
from state.script import (
    OBJECTS,
    PROGRAM,
    listed,
    opened,
    refused,
    restore,
    run,
    versions,
    wipe,
)

from harness import FULL, sample, wait_until

NEVER = 10**6  # as pmem_checkpoint_every


@pytest.fixture
def cluster(cluster):
    return cluster.spread().hint(failsafe="checkpoint")


def data_files(cluster):
    return sorted(cluster.dir.glob("s.versions/*/*/*.data"))


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def outrun(cluster):
    """Leaves version 3 on the file system, and version 5 in the stores only."""
    run(cluster, 2, f"open:s {OBJECTS} run:3 close open:s {OBJECTS} run:5 die", check=False,
        checkpoint_every=NEVER)  # fmt: skip
    assert listed(cluster) == [3]


@pytest.mark.parametrize(
    "end, hints",
    [
        ("close", {"failsafe": "all"}),
        ("", {"threads": "disable"}),  # MPI_Finalize
        ("overlap:7 close", {"failsafe": "all", "redundancy": "parity"}),
    ],
)
def test_a_state_outlives_all_its_stores(cluster, end, hints):
    cluster.hint(**hints)
    result = run(cluster, 2, f"open:s {OBJECTS} run:{6 if 'overlap' in end else 7} {end}")
    assert "MPIPMEM" not in result.stderr.upper() and listed(cluster) == [7]
    wipe(cluster)
    assert opened(run(cluster, 2, f"open:s {OBJECTS} run:9 die", check=False), 2) == 7
    if "failsafe" in hints:
        cluster.lose(1)
    assert opened(run(cluster, 2, f"open:s {OBJECTS} drop"), 2) == 9
    assert not cluster.stored() and not any(cluster.dir.iterdir())


def test_a_version_has_a_file_for_each_store_and_appears_by_itself(cluster):
    cluster.hint(path=cluster.shm / "store", checkpoint_every=4, keep="all")
    job = cluster.start(3, PROGRAM, *f"open:s {OBJECTS} run:5 await:never".split())
    wait_until(lambda: listed(cluster) == [4], "the copy")
    if FULL:  # an open waits two seconds for a dying job's lock
        refused(cluster, 1, "open:s", "open", "in use", path=cluster.shm / "elsewhere")
    job.kill()
    assert len(data_files(cluster)) == 1
    wipe(cluster)
    assert restore(cluster, 3) == 4


def test_a_commit_does_not_wait_for_a_copy(cluster):
    """The copy is held up by the lock under which a store's ranks take their places in its file."""
    cluster.hint(path=cluster.shm / "store", keep="all")
    steps = f"open:s {OBJECTS} await:start run:9 await:end close"
    job = cluster.start(2, PROGRAM, *steps.split())
    job.wait_for("awaits start")
    directory = os.open(next(cluster.shm.glob("store/sets/*")), os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    (cluster.dir / "start").touch()
    job.wait_for("awaits end")
    assert listed(cluster) == []
    os.close(directory)
    (cluster.dir / "end").touch()
    assert job.wait().returncode == 0 and listed(cluster) == [1, 9]
    wipe(cluster)
    assert opened(run(cluster, 2, f"hint:pmem_version:1 open:s {OBJECTS} close"), 2) == 1
    refused(cluster, 2, "hint:pmem_version:2 open:s", "open", "pmem_version is 2")
    assert "kept 1 of" in cluster.tool("prune", "s", "--keep", "1").stdout


def test_slots_are_not_reused_under_a_copy(cluster):
    """With one version kept in the stores, only the pin keeps version 1 whole."""
    cluster.hint(path=cluster.shm / "store")
    job = cluster.start(2, PROGRAM, *f"open:s {OBJECTS} await:start run:6 await:end".split())
    job.wait_for("awaits start")
    directory = os.open(next(cluster.shm.glob("store/sets/*")), os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    (cluster.dir / "start").touch()
    job.wait_for("awaits end")
    os.close(directory)
    wait_until(lambda: listed(cluster) == [1], "the copy")
    job.kill()
    wipe(cluster)
    assert restore(cluster, 2) == 1


def test_a_time_between_versions(cluster):
    cluster.hint(keep="all")
    run(cluster, 2, f"open:s {OBJECTS} run:3 close", checkpoint_every="1h")
    job = cluster.start(2, PROGRAM, *f"open:s {OBJECTS} sleep:60 run:4 await:never".split(),
                        checkpoint_every="0.05s")  # fmt: skip
    wait_until(lambda: listed(cluster) == [3, 4], "the copy")
    job.kill()


@pytest.mark.parametrize("steps", ["run:5 await:never", "run:100000000"])
def test_sigterm_copies_the_last_commit(cluster, steps):
    job = cluster.start(2, PROGRAM, *f"open:s {OBJECTS} {steps}".split(), checkpoint_every=NEVER)
    job.wait_for("rank 1: committed 5")
    job.wait_for("rank 0: committed 5")
    job.signal(signal.SIGTERM)
    returned = max(versions(job.wait(), "committed").values())
    wipe(cluster)
    assert returned <= restore(cluster, 2) <= returned + 1


def test_a_job_that_dies_anywhere_leaves_whole_versions(cluster):
    """Each close leaves a version, and the open in between imports one."""
    seen = set()
    run(cluster, 2, f"open:s {OBJECTS} run:1 close")
    shutil.copytree(cluster.dir / "s.versions", cluster.dir / "first")
    for point in itertools.count(1, sample(37, 1)):
        wipe(cluster)
        shutil.rmtree(cluster.dir / "s.versions")
        shutil.copytree(cluster.dir / "first", cluster.dir / "s.versions")
        cut = run(cluster, 2, f"open:s {OBJECTS} run:3 close", check=False, flush="cpu",
                  test_power_loss=f"{point}:{point}")  # fmt: skip
        returned = max(versions(cut, "committed").values(), default=1)
        newest = listed(cluster)[-1]
        if point % 2:
            assert returned <= restore(cluster, 2) <= returned + 1, (point, cut)
        else:
            wipe(cluster)
            assert restore(cluster, 2) == newest, (point, cut)
        seen.add(newest)
        if cut.returncode == 0:
            break
    assert min(seen) == 1 and max(seen) == 3


def test_a_lost_store_costs_nothing_that_was_copied(cluster):
    run(cluster, 2, f"open:s {OBJECTS} run:3 close")
    cluster.lose(0)
    assert restore(cluster, 2) == 3


def test_a_version_out_of_reach_is_never_passed_over_in_silence(cluster):
    outrun(cluster)
    cluster.lose(1)
    refused(cluster, 2, "open:s", "open", "rank 1", "pmem_recover=version goes back to version 3")
    assert "rank 1" in cluster.tool("recover", "--all", check=False).stderr
    result = run(cluster, 2, f"open:s {OBJECTS} close", recover="version")
    assert opened(result, 2) == 3 and "going back to version 3" in result.stderr


@pytest.mark.parametrize("killed", [False, True])
def test_an_open_says_when_there_may_have_been_later_commits(cluster, killed):
    outrun(cluster) if killed else run(cluster, 2, f"open:s {OBJECTS} run:3 close")
    wipe(cluster)
    result = run(cluster, 2, f"open:s {OBJECTS} close")
    assert opened(result, 2) == 3 and result.stderr.count("starts at version 3") == killed


def test_a_run_that_left_no_version_is_mentioned(cluster):
    run(cluster, 2, f"open:s {OBJECTS} run:3 die", check=False, checkpoint_every=NEVER)
    wipe(cluster)
    result = run(cluster, 2, f"open:s {OBJECTS} close")
    assert opened(result, 2) == 0 and result.stderr.count("an earlier run ended") == 1


def test_without_a_version_pmem_recover_starts_afresh(cluster):
    cluster.hint(failsafe="node")
    run(cluster, 2, f"open:s {OBJECTS} run:3 close")
    assert not any(cluster.dir.iterdir())
    cluster.lose(1)
    result = run(cluster, 2, f"open:s {OBJECTS} close", recover="discard")
    assert opened(result, 2) == 0 and "going back to version 0" in result.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_an_epilogue_copies_what_a_killed_job_left(cluster, ranks):
    outrun(cluster)
    assert "saved version 5" in cluster.run(ranks, "mpipmem", "recover", "--all").stdout
    assert cluster.tool("recover", "--all").stdout == "" and listed(cluster) == [5]
    wipe(cluster)
    assert restore(cluster, 2) == 5


def test_stores_of_an_earlier_job_do_not_win(cluster):
    outrun(cluster)
    run(cluster, 2, f"open:s {OBJECTS} run:4 close", path=cluster.shm / "other-%r")
    assert restore(cluster, 2) == 4
    run(cluster, 2, "hint:pmem_version:none open:s close")
    assert not any(cluster.dir.iterdir()) and restore(cluster, 2) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(path, 100000),
        lambda path: flip(path, 30),
        *sample([], [lambda path: os.truncate(path, 5000), os.unlink]),
    ],
)
def test_damage_is_found_and_pmem_recover_decides(cluster, damage):
    cluster.hint(keep=2, checkpoint_every=NEVER)
    run(cluster, 2, f"open:s {OBJECTS} run:3 close open:s {OBJECTS} run:5 close")
    wipe(cluster)
    assert cluster.tool("verify", "s").stdout.count("is sound") == 2
    damage(data_files(cluster)[-1])
    verified = cluster.tool("verify", "s", check=False)
    assert verified.returncode == 1 and "1.data is damaged" in verified.stderr
    refused(cluster, 2, "open:s", "open", "1.data is damaged", "pmem_recover=version")
    assert restore(cluster, 2, recover="version") == 3


def test_a_copy_that_fails_is_reported_and_harms_nothing(cluster):
    (cluster.dir / "file").touch()
    refused(cluster, 2, "open:s", "open", "pmem_checkpoint_dir", checkpoint_dir="file/x")
    run(cluster, 2, f"open:s {OBJECTS} run:2 close")
    steps = f"open:s {OBJECTS} @1limit:160000 run:4 close"
    refused(cluster, 2, steps, "close", "version 4 is in the stores only", "too large")
    assert listed(cluster) == [2] and len(data_files(cluster)) == 2
    assert restore(cluster, 2) == 4 and listed(cluster) == [4]


def test_namespaces_are_kept_apart_and_rm_deletes(cluster):
    name = "n" * 255
    cluster.hint(checkpoint_dir=cluster.dir / "kept")
    for namespace, version in ("a", 2), ("b", 3):
        run(cluster, None, f"open:{name} {OBJECTS} run:{version} close", namespace=namespace)
    wipe(cluster)
    assert opened(run(cluster, None, f"open:{name} {OBJECTS} close", namespace="a"), 1) == 2
    refused(cluster, 2, f"open:{name}", "open", "its rank count is 1, not 2", namespace="b")
    assert cluster.tool("rm", name, check=False).returncode == 2
    cluster.tool("rm", name, namespace="a")
    assert listed(cluster, name) == [3] and not cluster.stored()


def test_a_copier_that_starts_late_leaves_a_close_alone(cluster):
    """On one core, the thread may first run while the close is making its own copy."""
    cluster.hint(keep="all", checkpoint_every=NEVER)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        run(cluster, None, " ".join(f"open:s copied:a:8 run:{i} close" for i in range(1, 9)))
    finally:
        os.sched_setaffinity(0, cores)
    assert listed(cluster) == list(range(1, 9))


def test_prune_takes_an_age(cluster):
    cluster.hint(keep="all", checkpoint_every=NEVER)
    run(cluster, None, f"open:s {OBJECTS} run:1 close open:s {OBJECTS} run:2 close")
    assert cluster.tool("prune", "--older-than", "1h").stdout == "" and cluster.stored()
    assert "kept 2 of 2" in cluster.tool("prune", "s", "--older-than", "1h").stdout
    wait_until(lambda: "removed" in cluster.tool("prune", "--older-than", "0.001").stdout, "age")
    cluster.tool("prune", "s", "--older-than", "0.001")
    assert not cluster.stored() and listed(cluster) == [2]


def test_direct_memory_is_copied_too(cluster):
    run(cluster, None, "open:s copied:a:9000 run:1 close open:s direct:a:9000 commit close")
    wipe(cluster)
    assert opened(run(cluster, None, "open:s behind direct:a:9000 close"), 1) == 2


@pytest.mark.parametrize("where", ["stores", "inside", "outside"])
def test_a_state_follows_its_directory_and_not_the_path(cluster, where):
    top = cluster.dir
    cluster.hint(failsafe="node" if where == "stores" else "checkpoint")
    if where == "outside":
        cluster.hint(checkpoint_dir=top / "kept")

    def start_in(name, goal):
        cluster.dir = top / name
        try:
            result = run(cluster, None, f"open:s {OBJECTS} run:{goal} close")
        finally:
            cluster.dir = top
        if where != "stores":
            wipe(cluster)
        return opened(result, 1), "earlier directory" in result.stderr

    (top / "run").mkdir()
    start_in("run", 5)
    (top / "run").rename(top / "moved")
    (top / "run").mkdir()
    assert start_in("run", 2) == (0, where != "inside")
    assert start_in("moved", 6) == (5, False)
    assert start_in("run", 2) == (2, False)
