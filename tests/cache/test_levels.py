"""Every combination of fail-safe levels against every kind of failure."""

import itertools
import json
import re
import shutil
import signal

import pytest
from cache.crashes import (
    MIB,
    OPEN,
    Scribe,
    assert_no_litter,
    crash,
    flip,
    flip_runs,
    let_minutes_pass,
    script,
    start_script,
    warnings,
)
from cache.hosts import separate_hosts

from harness import FULL, sample

LEVELS = [
    "none",
    "node",
    "log,-node",
    "checkpoint,-node",
    "node,log",
    "node,checkpoint",
    "log,checkpoint,-node",
    "all",
]
RANKS = 3
SIZE = RANKS * MIB

# The file at its first sync and at its second, and with the writes after that, in every store.
FIRST, SECOND = b"\1" * SIZE, b"\2" * SIZE
LAST = (b"\3" * 70_000 + SECOND[70_000:MIB]) * RANKS
STEPS = [OPEN, f"0/write,0,0,{SIZE},1", "sync,0", f"1/write,0,0,{SIZE},2", "sync,0"]
STEPS += [f"{(rank + 1) % RANKS}/write,0,{rank * MIB},70000,3" for rank in range(RANKS)]


def has(levels, level):
    return level in levels.split(",") or levels == "all"


def plain_kill(cluster, **options):
    crash(cluster, RANKS, *STEPS, **options)


def lost_store(cluster, **options):
    plain_kill(cluster, **options)
    cluster.lose(1)


def two_lost_stores(cluster, **options):
    plain_kill(cluster, **options)
    cluster.lose(0, 1)


def damaged_journal(cluster, **options):
    lost_store(cluster, **options)
    first_copy_of_shard_1 = re.compile(rb"MPMSHARD.{60}\x01\0\0\0.{4}\x01\0\0\0", re.DOTALL)
    for pool in cluster.shm.glob("**/*.pool"):
        if first_copy_of_shard_1.search(pool.read_bytes()):
            flip_runs(pool, b"\3" * 1000)


def damaged_version(cluster, **options):
    plain_kill(cluster, **options)
    newest = [path for path in cluster.dir.glob("data.versions/*2*") if path.stat().st_size == SIZE]
    assert len(newest) == has(options["failsafe"], "checkpoint")
    for path in newest:
        path.chmod(0o600)
        flip(path, MIB)


def kill_during_sync(cluster, **options):
    job = start_script(cluster, RANKS, *STEPS, "pause,go", "sync,0", "pause,never", **options)
    job.wait_for("paused go")
    data = cluster.dir / "data"
    before = data.stat().st_mtime_ns
    (cluster.dir / "go").touch()
    ranks = job.ranks()
    while data.stat().st_mtime_ns == before:
        assert job.process.poll() is None
    job.signal(signal.SIGKILL, known=ranks)
    job.end()


def kill_during_recovery(cluster, **options):
    (lost_store if has(options["failsafe"], "log") else plain_kill)(cluster, **options)
    for point in (
        (2, 5, 9) if has(options["failsafe"], "log") or has(options["failsafe"], "node") else ()
    ):
        arguments = ("mpipmem", "recover", "data")
        assert cluster.run(RANKS, *arguments, check=False, test_power_loss=f"1:{point}").returncode


# What the failure does, the copies kept, and the levels of which any one brings every write back.
FAILURES = {
    "kill": (plain_kill, 1, ["node", "log"]),
    "lost store": (lost_store, 1, ["log"]),
    "two lost stores": (two_lost_stores, 1, []),
    "two lost stores, two copies": (two_lost_stores, 2, ["log"]),
    "damaged journal": (damaged_journal, 1, []),
    "damaged journal, two copies": (damaged_journal, 2, ["log"]),
    "damaged version": (damaged_version, 1, ["node", "log"]),
    "kill during sync": (kill_during_sync, 1, ["node", "log"]),
    "kill during recovery": (kill_during_recovery, 1, ["node", "log"]),
}
TABLE = list(itertools.product(LEVELS, FAILURES))


def check_versions(cluster, failure):
    """Versions stand alone: neither the file nor any store is needed."""
    cluster.run(RANKS, "mpipmem", "rm", "data", check=False)
    (cluster.dir / "data").unlink()
    newest = json.loads(cluster.tool("versions", "data", "--json").stdout)[-1]["version"]
    result = cluster.tool("restore", "data", check=False)
    if failure == "damaged version":
        assert result.returncode == 1 and "damaged" in result.stderr
        cluster.tool("restore", "data", "--version", newest := 1)
    assert (cluster.dir / "data").read_bytes() == {1: FIRST, 2: SECOND, 3: LAST}[newest]
    assert newest == 2 or failure in ("damaged version", "kill during sync")


def check_row(cluster, levels, failure, recoverer):
    fail, copies, saviours = FAILURES[failure]
    fail(cluster, failsafe=levels, copies=copies)
    result = cluster.run(recoverer, "mpipmem", "recover", "data", check=False)
    exact = (cluster.dir / "data").read_bytes() == LAST
    if any(has(levels, level) for level in saviours):
        assert exact and result.returncode == 0 and result.stderr == "", result
    elif not exact or result.returncode != 0:
        named = re.search("is lost or out of reach|is damaged|no fail-safe level", result.stderr)
        assert result.returncode == 1 and named, result
    else:
        # No level was there to save the writes, so the sync must have got them all out.
        assert failure == "kill during sync" and result.stderr == "", result
    if has(levels, "checkpoint"):
        check_versions(cluster, failure)


@pytest.mark.parametrize("levels, failure", TABLE)
def test_levels_against_failures(cluster, levels, failure):
    check_row(cluster.spread(), levels, failure, None)


@pytest.mark.parametrize("levels, failure", TABLE if FULL else TABLE[-len(FAILURES) :: 2])
def test_levels_against_failures_across_hosts(cluster, levels, failure):
    with separate_hosts(cluster, RANKS):
        check_row(cluster, levels, failure, RANKS)


def test_a_file_of_one_rank_is_recovered_from_another_host(cluster):
    with separate_hosts(cluster, 2):
        crash(cluster, 2, "0/open,0,self,rw,data", f"0/write,0,0,{SIZE},1", failsafe="log")
        cluster.lose(0)
        assert "out of reach" in script(cluster, 1, "?" + OPEN).stdout
        script(cluster, 2, "0/open,0,self,ro,data", f"0/read,0,0,{SIZE},1", "0/close,0")
        assert cluster.stored() == []


def test_kills_with_lost_stores(cluster):
    cluster.spread()
    for seed in range(sample(8, 200)):
        ranks, copies = (8, 3) if seed % 8 == 7 else (2 + seed % 3, 1 + seed % 3 // 2)
        options = {"failsafe": ["log", "all", "log,-node"][seed // 2 % 3], "copies": copies}
        options.update([("log_size", "200K"), ("cache_size", "1M"), ("flush", "cpu")][: seed % 4])
        scribe = Scribe(cluster, ranks, seed, MIB + 300, **options)
        scribe.kill_at_random()
        cluster.lose(*scribe.random.sample(range(ranks), copies))
        assert not warnings(script(cluster, scribe.random.randrange(1, 4), OPEN, "close,0"))
        scribe.check("bytes")
        assert_no_litter(cluster)


def test_power_cuts_with_a_lost_store(cluster):
    """The cut comes at every persist point of the run, and at one of the recovery."""
    cluster.spread()
    for point in itertools.count(1, sample(29, 1)):
        scribe = Scribe(cluster, 2, 3, 1_100_000, failsafe="all", log_size="256K")
        cut = scribe.cut_power(3, point)
        cluster.lose(*[store for store in [point % 2] if (cluster.shm / str(store)).exists()])
        cluster.tool("recover", "data", check=False, test_power_loss=f"{point}:{point % 37 + 1}")
        assert cluster.tool("recover", "data").stderr == ""
        scribe.check("bytes")
        if not cut:
            break
    assert point > 100


def test_a_drain_of_what_no_journal_has_is_not_taken_for_a_rewrite(cluster):
    """The second write overflows the journal, and its drain changes the bytes of the first."""
    steps = (OPEN, "1/write,0,0,9,1", "1/write,0,0,300000,2", "barrier", "close,0")
    options = {"failsafe": "log", "log_size": "256K", "check": False}
    for point in itertools.count(1, sample(7, 1)):
        Scribe(cluster.spread(), 2, 1)
        cut = script(cluster, 2, *steps, test_power_loss=f"3:{point}", **options).returncode
        let_minutes_pass(cluster)
        shutil.rmtree(cluster.shm / "1", ignore_errors=True)
        assert "rewritten" not in cluster.tool("recover", "data", check=False).stderr
        if not cut:
            break
    assert point > 20


def test_a_full_journal_forces_a_write_back_and_a_sync_clears_it(cluster):
    writes = [f"{i % 2}/write,0,{i * 50_000},50000,1" for i in range(100)]
    steps = (OPEN, *writes, "pause,full", "sync,0", "pause,never")
    job = start_script(
        cluster.spread(), 2, *steps, failsafe="log", log_size="256K", writeback="sync"
    )
    job.wait_for("paused full")
    assert (cluster.dir / "data").stat().st_size > 4 * MIB
    rows = [line.split() for line in cluster.tool("ls").stdout.splitlines()[1:]]
    assert max(int(row[1]) for row in rows if row[0] == "journal") < 300_000
    (cluster.dir / "full").touch()
    job.wait_for("paused never")
    rows = [line.split()[:2] for line in cluster.tool("ls").stdout.splitlines()[1:]]
    assert sorted(rows) == [["file", "0"]] * 2 + [["journal", "0"]] * 2


def test_copies_go_to_another_host(cluster):
    if cluster.run(None, cluster.mpiexec[0], "--version").stdout.count("HYDRA") == 0:
        pytest.skip("the launcher is not Hydra")
    hosts = ("-launcher", "fork", "-hosts", "a:2,b:2")
    crash(cluster.spread(), 4, OPEN, f"0/write,0,0,{4 * MIB},1", failsafe="log", launcher=hosts)
    cluster.lose(0, 1)
    script(cluster, 1, OPEN, f"read,0,0,{4 * MIB},1")


def test_stores_named_by_info_have_a_ring_too(cluster):
    hints = f",pmem_failsafe=log,pmem_path={cluster.shm}/%r"
    crash(cluster, 2, "1/open,0,self,rw,data" + hints, "1/write,0,0,9,1")
    cluster.lose(1)
    script(cluster, 2, OPEN + hints, "read,0,0,9,1")

    own = [f"{rank}/{OPEN},pmem_failsafe=log,pmem_path={cluster.shm}/own{rank}" for rank in (0, 1)]
    crash(cluster, 2, *own, "1/write,0,0,9,2")
    cluster.lose("own0")
    script(cluster, 2, *own, "read,0,0,9,2")


def test_too_few_stores_is_an_error_that_says_how_to_go_on(cluster):
    result = script(cluster, 2, "?" + OPEN, failsafe="log")
    assert result.stdout.count("error:") == 2 and "put %r in pmem_path" in result.stderr
    assert_no_litter(cluster)
