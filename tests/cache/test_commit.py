"""pmem_commit: after any death, the file is that of one sync or close."""

import itertools
import random
import shutil
import signal
import time

import pytest
from cache.crashes import (
    MIB,
    OPEN,
    assert_no_litter,
    assert_only_killed,
    crash,
    let_minutes_pass,
    script,
    start_script,
)

from harness import BUILD, sample

OLD = b"o" * 300_000


def checkpoint(number):
    """Each differs from the last in size, and so is cut and rewritten."""
    return bytes([number]) * (200_000 + number % 3 * 70_001) if number else OLD


def rewrite(number, ranks):
    cuts = [len(checkpoint(number)) * part // ranks for part in range(ranks + 1)]
    writes = [
        f"{(part + number) % ranks}/write,0,{start},{end - start},{number}"
        for part, (start, end) in enumerate(itertools.pairwise(cuts))
    ]
    return ["resize,0,0", *writes]


def rounds(count, ranks, commit):
    """Prints "paused ." after each commit."""
    steps = [OPEN]
    for number in range(1, count + 1):
        ending = ["sync,0"] if commit == "sync" else ["sync,0", "close,0"]
        steps += [*rewrite(number, ranks), *ending, "pause,.", *[OPEN] * (commit == "close")]
    return [*steps, "close,0"]


def start_afresh(cluster):
    for path in [*cluster.dir.iterdir(), *cluster.shm.iterdir()]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (cluster.dir / "data").write_bytes(OLD)


def assert_whole(cluster, result):
    """The last commit that returned, or the one in flight."""
    assert_only_killed(result)
    assert cluster.tool("recover", "data").stderr == ""
    done = result.stdout.count("paused .")
    assert (cluster.dir / "data").read_bytes() in (checkpoint(done), checkpoint(done + 1)), done


SETTINGS = {
    "sync": {"commit": "sync"},
    "close": {"commit": "close"},
    "spill": {"commit": "sync", "cache_size": "128K"},
    "background": {"commit": "close", "drain": "background"},
    "log": {"commit": "sync", "failsafe": "log"},
    "log, background": {"commit": "sync", "failsafe": "log", "drain": "background"},
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_kills_at_random_moments(cluster, setting):
    options, chance = SETTINGS[setting], random.Random(setting)
    cluster.spread()
    for _ in range(sample(2, 40)):
        start_afresh(cluster)
        job = start_script(cluster, 2, *rounds(80, 2, options["commit"]), "pause,never", **options)
        job.wait_for("paused .\n" * chance.randrange(1, 4))
        time.sleep(chance.random() / 50)
        # The launcher lives on, to pass on all that the ranks have printed.
        result = job.kill([0, 1])
        if "failsafe" in options:
            cluster.lose(chance.randrange(2))
        assert_whole(cluster, result)


@pytest.mark.parametrize("setting, ranks", [("close", 1), ("spill", 1), ("sync", 2), ("log", 2)])
def test_power_cuts_in_a_commit_and_in_its_recovery(cluster, setting, ranks):
    options = SETTINGS[setting]
    steps = rounds(2, ranks, options["commit"])
    cluster.spread()
    for point in itertools.count(1, sample(5 if ranks == 1 else 11, 1)):
        start_afresh(cluster)
        cut = {"check": False, "test_power_loss": f"{point}:{point}"}
        result = script(cluster, None if ranks == 1 else ranks, *steps, **cut, **options)
        let_minutes_pass(cluster)
        if setting == "log":
            shutil.rmtree(cluster.shm / str(point % 2), ignore_errors=True)
        cluster.tool("recover", "data", check=False, test_power_loss=f"{point}:{point % 17 + 1}")
        assert_whole(cluster, result)
        if result.returncode == 0:
            break
    assert point > 30


@pytest.mark.parametrize("cache_size", ["1G", "256K"])
def test_the_program_alone_sees_what_is_not_committed(cluster, cache_size):
    data = cluster.dir / "data"
    data.write_bytes(OLD)
    steps = [OPEN, "resize,0,10", f"1/write,0,20,{3 * MIB},1", "sync,0", f"size,0,{3 * MIB + 20}"]
    steps += ["read,0,0,10,111", "read,0,10,10,0", f"read,0,20,{3 * MIB},1", "pause,go", "close,0"]
    job = start_script(cluster.spread(), 2, *steps, commit="close", cache_size=cache_size)
    job.wait_for("paused go")
    assert data.read_bytes() == OLD
    (cluster.dir / "go").touch()
    assert job.wait().returncode == 0
    assert data.read_bytes() == OLD[:10] + bytes(10) + b"\1" * (3 * MIB)
    assert_no_litter(cluster)


@pytest.mark.parametrize("ending", ["exit,1", "abort,1", f"raise,{signal.SIGTERM:d}"])
def test_an_ending_drains_only_what_is_committed(cluster, ending):
    steps = (OPEN, *rewrite(1, 2), "sync,0", *rewrite(2, 2), "barrier", "1/" + ending, "pause,no")
    assert script(cluster.spread(), 2, *steps, check=False, commit="sync").returncode
    cluster.lose(0, 1)
    assert cluster.tool("recover", "data").stderr == ""
    assert (cluster.dir / "data").read_bytes() == checkpoint(1)


@pytest.mark.parametrize("drain", ["wait", "background"])
def test_a_commit_that_one_store_fails_is_whole_or_absent(cluster, drain):
    """Rank 0 ends in good order, and must not drop its half while rank 1's stays."""
    cluster.env["LD_PRELOAD"] += f":{BUILD}/tests/cache/.libs/liblosing.so"
    steps = (OPEN, *rewrite(1, 2), "sync,0", *rewrite(2, 2), "barrier", "0/sh,touch failing")
    steps += ("barrier", "?sync,0", "0/exit,1", "await,never")
    hints = {"commit": "sync", "flush": "msync", "drain": drain}
    result = script(cluster.spread(), 2, *steps, check=False, **hints)
    assert "Input/output error" in result.stdout, result
    cluster.tool("recover", "data")
    assert (cluster.dir / "data").read_bytes() in (checkpoint(1), checkpoint(2))


def test_a_new_file_with_no_commit_is_removed(cluster):
    crash(cluster, 2, OPEN, "write,0,0,9,1", commit="close")
    assert "committed nothing" in script(cluster, 2).stderr
    assert not (cluster.dir / "data").exists()
    assert_no_litter(cluster)


def test_with_a_store_lost_pmem_recover_goes_back_to_a_version(cluster):
    steps = (OPEN, *rewrite(1, 2), "sync,0", "0/write,0,0,9,2", "1/write,0,200000,9,2")
    crash(cluster.spread(), 2, *steps, failsafe="checkpoint")
    cluster.lose(1)
    with open(cluster.dir / "data", "r+b") as file:
        file.seek(100_000)
        file.write(b"torn")
    assert "is missing" in script(cluster, 2, "?" + OPEN).stdout
    script(cluster, 2, OPEN, "close,0", recover="version")
    assert (cluster.dir / "data").read_bytes() == checkpoint(1)
