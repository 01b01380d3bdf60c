"""Rounds on files. Nobody else touches them, so a recovery that is in doubt fails the round."""

import itertools
import re
import shutil
import signal
import unittest

import versions.versions as history
from cache.crashes import (
    MIB,
    Scribe,
    assert_no_litter,
    assert_only_killed,
    script,
    start_script,
    warnings,
)
from cache.test_commit import OLD, checkpoint, rewrite, rounds
from cache.test_races import race
from soak.chance import TooLate

from harness import BUILD, configured

SMALL_CACHES = ["128K", "512K", "1M"]


def recover(cluster, chance, name="data", uncommitted=None):
    """By the tool or by the next job, which may tell only of removing the file `uncommitted`."""
    if chance.random() < 0.6:
        result = cluster.tool("recover", name)
    else:
        steps = (f"open,0,world,rw,{name}", "close,0")
        result = script(cluster, chance.choice([1, 1, 2, 3]), *steps)
    removal = f"/{uncommitted} is removed: a crashed job had created it, and committed nothing"
    assert all(line.endswith(removal) for line in warnings(result)), result


def kill_recoveries(cluster, chance, count):
    """Returns how many died."""
    statuses = [
        cluster.tool("recover", "data", check=False, **chance.death(12)) for _ in range(count)
    ]
    assert all(result.returncode in (0, -signal.SIGKILL) for result in statuses), statuses
    return sum(result.returncode != 0 for result in statuses)


# ---- Every write that returned ----


def kill_a_scribe(cluster, chance, losing, **more):
    ranks, hints, victims = chance.layout(cluster, losing)
    hints |= chance.hints(cache_size=["512K", "1M"], prefetch=["eager"], writeback=["sync"])
    if losing:
        hints |= chance.hints(failsafe=["all", "log,-node"], log_size=["200K"])
    slab = chance.choice([140_000, 140_000, 400_000, MIB + 300])
    scribe = Scribe(cluster, ranks, chance.getrandbits(20), slab, **hints | more)
    scribe.kill_at_random()
    return scribe, victims


def writes(cluster, chance, losing):
    scribe, lost = kill_a_scribe(cluster, chance, losing)
    cluster.lose(*lost)
    recover(cluster, chance)
    scribe.check("bytes" if losing else "whole")
    assert_no_litter(cluster)


def killed_recovery(cluster, chance):
    losing = chance.random() < 0.5
    scribe, lost = kill_a_scribe(cluster, chance, losing)
    cluster.lose(*lost)
    died = kill_recoveries(cluster, chance, chance.randint(1, 3))
    recover(cluster, chance)
    scribe.check("bytes" if losing else "whole")
    if not died:
        raise TooLate


def flipped_bits(cluster, chance):
    """Level 2 mends them. Level 1 may refuse the file, but never passes off wrong bytes."""
    protected = chance.random() < 0.7
    scribe, victims = kill_a_scribe(cluster, chance, protected, writeback="sync")
    cluster.tool("ls")  # a power cut that is due comes first
    for store in victims or ["*"]:
        for pool in cluster.shm.glob(f"{store}/*.pool"):
            for _ in range(chance.randint(1, 3)):
                chance.flip(pool, chance.choice([None, None, b"MPMSHARD"]))
    result = cluster.tool("recover", "data", check=protected)
    if result.returncode:
        assert result.returncode == 1 and "damaged" in result.stderr, result
    else:
        scribe.check("bytes" if protected else "whole")


def free_running(cluster, chance):
    """No barrier orders the writers, and the others write on for a while after one has died."""
    losing = chance.random() < 0.4
    ranks, hints, lost = chance.layout(cluster, losing)
    hints |= chance.hints(cache_size=["2M"])
    # A write to another store waits for a manager, so there small writes are dear.
    pattern = chance.choice(["overlap", "ranges", "turns"])
    length = chance.choice([64, 300, 4096, 47_008, 200_000, 3 * MIB // 2])
    arguments = race(cluster, chance.getrandbits(20), max(ranks, 2), (pattern, length), **hints)
    cluster.lose(*lost)
    recover(cluster, chance)
    cluster.run(None, "tests/cache/racer", "check-bytes" if losing else "check", *arguments)
    assert_no_litter(cluster)


# ---- Transactions and background drains ----


def assert_a_checkpoint(path, oldest):
    data = path.read_bytes()
    number = data[0] if data and data != OLD else 0
    assert data == checkpoint(number), f"checkpoint {number} is torn, and has {len(data)} bytes"
    assert number >= oldest, f"checkpoint {oldest} had returned, and {number} came back"


def kill_a_writer_of_checkpoints(cluster, chance, ranks, steps, hints):
    """Returns the number of the last that had returned."""
    (cluster.dir / "data").write_bytes(OLD)
    job = start_script(cluster, ranks, *steps, "pause,never", **hints)
    killed = chance.kill(job, ranks, "paused .\n" * chance.randint(1, 3))
    assert_only_killed(killed)
    if "paused never" in killed.stdout:
        raise TooLate
    return killed.stdout.count("paused .")


def hdf5(cluster, chance):
    """A program that knows nothing of the library. Plain HDF5 must find its file as of a flush."""
    if not configured("HDF5_LIBS"):
        raise unittest.SkipTest("built without --with-hdf5")
    program = BUILD / "tests/mpiio/hdf5_rows"
    ranks, hints, lost = chance.layout(cluster, losing=chance.random() < 0.3)
    hints |= chance.hints(cache_size=SMALL_CACHES, drain=["background"])
    command = ("mpipmem", "run", "--", program, "write", "data")
    job = cluster.start(ranks, *command, commit="sync", **hints)
    flushes = chance.kill(job, ranks, "flushed\n" * chance.randint(1, 4)).stdout.count("flushed")
    cluster.lose(*lost)
    kill_recoveries(cluster, chance, chance.randrange(2))
    assert not warnings(cluster.tool("recover", "data"))
    assert int(cluster.run(None, program, "check", "data").stdout) >= flushes


def restart_file(cluster, chance):
    """Each checkpoint cuts the one before to nothing, and is synced before it is closed."""
    ranks, hints, lost = chance.layout(cluster, losing=chance.random() < 0.3)
    hints |= {"commit": "close"} | chance.hints(cache_size=SMALL_CACHES, drain=["background"])
    steps = rounds(80, ranks, "close")
    returned = kill_a_writer_of_checkpoints(cluster, chance, ranks, steps, hints)
    cluster.lose(*lost)
    kill_recoveries(cluster, chance, chance.randrange(2))
    recover(cluster, chance)
    assert_a_checkpoint(cluster.dir / "data", returned)


def background_writes(cluster, chance):
    losing = chance.random() < 0.4
    scribe, lost = kill_a_scribe(cluster, chance, losing, drain="background")
    cluster.lose(*lost)
    recover(cluster, chance)
    scribe.check("bytes" if losing else "whole")


def background_renames(cluster, chance):
    """Each checkpoint is renamed over the last, perhaps before it is drained."""
    # The program does not flush its renames, so a power cut could take them back.
    ranks, hints, lost = chance.layout(cluster, losing=chance.random() < 0.3, cuts=False)
    hints |= {"drain": "background"} | chance.hints(cache_size=SMALL_CACHES, commit=["close"])
    draft = chance.choice(["data.tmp", "drafts/data"])
    (cluster.dir / "drafts").mkdir(exist_ok=True)
    opening, renaming = f"open,0,world,rw,{draft}", f"0/rename,{draft},data"
    steps = itertools.chain.from_iterable(
        (opening, *rewrite(number, ranks), "close,0", renaming, "pause,.")
        for number in range(1, 80)
    )
    returned = kill_a_writer_of_checkpoints(cluster, chance, ranks, steps, hints)
    if chance.random() < 0.3:
        shutil.rmtree(cluster.shm)
        left = [cluster.dir / "data", *cluster.dir.rglob("*.kept")]
        found = [path.read_bytes() for path in left]
        assert any(data == OLD or data and data == checkpoint(data[0]) for data in found), left
    else:
        cluster.lose(*lost)
        recover(cluster, chance, uncommitted=draft if "commit" in hints else None)
        assert_a_checkpoint(cluster.dir / "data", returned)


# ---- Level 3 ----


def kill_a_writer_of_versions(cluster, chance, **more):
    """Deletes all stores too. Returns the ranks, the versions listed, and all that could be."""
    ranks, hints, _ = chance.layout(cluster, losing=False)
    hints |= chance.hints(checkpoint_format=["delta"], keep=[1, 3]) | more
    size = chance.choice([MIB // 4, MIB // 4, 2 * MIB])
    syncs = [
        f"write:{chance.randrange(size)}:{chance.randint(1, size // 2) >> chance.randrange(12) | 1}"
        f":{key} sync"
        for key in range(200)  # MPICH's launcher takes no more than 1,000 arguments
    ]
    steps = " ".join(["open", *syncs]).split()
    job = cluster.start(ranks, history.WRITER, "f", *steps, "hang", failsafe="checkpoint", **hints)
    returned = chance.kill(job, ranks, "done\n" * chance.randint(1, 5)).stdout.count("done")
    if returned == len(syncs):
        raise TooLate
    shutil.rmtree(cluster.shm)
    listed = history.numbers(cluster)
    assert listed[-1] >= returned, (listed, returned)
    return listed, history.model(" ".join(syncs[: listed[-1] + 1]))


def versions(cluster, chance):
    """The file goes too. Each sync that returned has left a version, and those listed are exact."""
    listed, expected = kill_a_writer_of_versions(cluster, chance)
    (cluster.dir / "f").unlink()
    for number in listed:
        assert history.restored(cluster, number) == expected[number - 1], number

    # With a bit flipped, a version is still exact, or is said to be damaged.
    chance.flip(chance.choice(sorted(cluster.dir.glob(f"f.versions/{listed[-1]}.[fdm]*"))))
    result = cluster.tool("restore", "f", "--version", listed[-1], check=False)
    if result.returncode:
        assert re.search("damaged|later release", result.stderr), result
    else:
        assert (cluster.dir / "f").read_bytes() == expected[listed[-1] - 1]


def empty_stores(cluster, chance):
    """The next job comes to other nodes, and finds the file as of a sync."""
    listed, expected = kill_a_writer_of_versions(cluster, chance, commit="sync")
    hints = {"commit": "sync", "recover": "version"}
    history.write(cluster, chance.randint(1, 2), "open dump:found close", **hints)
    assert (cluster.dir / "found").read_bytes() in expected[listed[-1] - 1 :], listed
