"""Level 1's promise under kills and power cuts."""

import itertools
import signal

import pytest
from cache.crashes import OPEN, Scribe, assert_no_litter, crash, script, warnings

from harness import sample

SETTINGS = [
    {},
    {"flush": "cpu", "cache_size": "512K"},
    {"cache_size": "1K"},
    {"test_power_loss": 2},
    {"prefetch": "eager", "writeback": "sync"},
]


def recover(cluster, ranks=None):
    """By the tool or, with `ranks`, by the next open. Neither may have anything to warn of."""
    result = script(cluster, ranks, OPEN, "close,0") if ranks else cluster.tool("recover", "data")
    assert warnings(result) == []


def test_kills_at_random_moments(cluster):
    for seed in range(sample(20, 200)):
        cluster.env["MPIPMEM_PATH"] = str(cluster.shm / ("%r" if seed % 4 > 1 else "store"))
        scribe = Scribe(cluster, 1 + seed % 3, seed, **SETTINGS[seed % len(SETTINGS)])
        scribe.kill_at_random()
        recover(cluster, scribe.random.choice([None, 1, 2, 3]))
        scribe.check()
        assert_no_litter(cluster)


def test_the_judge_notices_a_loss(cluster):
    scribe = Scribe(cluster, None, 1)
    assert scribe.cut_power(3, 60)
    assert not scribe.check(check=False)
    recover(cluster)
    scribe.check()


def test_without_flushes_a_power_cut_loses_data(cluster):
    for flush, survives in [("cpu", True), ("none", False)]:
        (cluster.dir / "data").write_bytes(b"old")
        crash(cluster, None, OPEN, "resize,0,0", "write,0,0,9,1", flush=flush, test_power_loss=1)
        cluster.tool("recover", "data", check=survives)
        assert ((cluster.dir / "data").read_bytes() == b"\1" * 9) == survives


@pytest.mark.parametrize(
    "ranks, stride, options",
    [(None, 1, {}), (None, 7, {"cache_size": "128K"}), (2, 23, {})],
    ids=["alone", "full", "two stores"],
)
def test_power_cuts_at_every_persist_point(cluster, ranks, stride, options):
    cluster.spread()
    for point in itertools.count(1, sample(stride, 1)):
        scribe = Scribe(cluster, ranks, 3, 1_100_000 if ranks else 200_000, **options)
        cut = scribe.cut_power(sample(2, 4) + 1, point)
        recover(cluster)
        scribe.check()
        if not cut:
            break
    assert point > 50
    assert_no_litter(cluster)


@pytest.mark.parametrize("ranks, stride, crash_at", [(None, 1, 61), (2, 9, 110)])
def test_power_cuts_at_every_persist_point_of_a_recovery(cluster, ranks, stride, crash_at):
    cluster.spread()
    for point in itertools.count(1, sample(stride, 1)):
        scribe = Scribe(cluster, ranks, 5, 1_100_000 if ranks else 200_000)
        assert scribe.cut_power(4, crash_at)
        first = cluster.tool("recover", "data", check=False, test_power_loss=f"{point}:{point}")
        recover(cluster)
        scribe.check()
        # The cut may have left an empty lock in the store, which the next job removes.
        script(cluster, None, OPEN, "close,0")
        assert_no_litter(cluster)
        if first.returncode != -signal.SIGKILL:
            break
    assert first.returncode == 0 and point > 10


def test_a_kill_and_then_a_power_cut_in_its_recovery(cluster):
    """A recovery must not build on what the killed job left unflushed."""
    for point in range(18, 260, sample(24, 1)):
        scribe = Scribe(cluster, None, 5, 200_000)
        assert scribe.cut_power(40, point)
        with cluster.power_stays_on():
            cut = f"{point}:{point % 13 + 1}"
            cluster.tool("recover", "data", check=False, test_power_loss=cut)
        recover(cluster)
        scribe.check()


def test_a_store_on_disk(cluster):
    for seed in range(sample(2, 20)):
        cluster.env["MPIPMEM_PATH"] = str(cluster.dir / "stores/%r")
        scribe = Scribe(cluster, 2, seed)
        scribe.kill_at_random()
        assert "flush: msync" in cluster.tool("info").stdout
        recover(cluster, 2)
        scribe.check()


@pytest.mark.parametrize(
    "spread, victims, options",
    [
        (False, None, {}),
        (True, [2], {}),
        (True, "launcher", {}),
        (False, [1], {"threads": "disable"}),
    ],
)
def test_sigterm_completes_the_real_file(cluster, spread, victims, options):
    if spread:
        cluster.spread()
    scribe = Scribe(cluster, 3, 7, **options)
    job = scribe.start_and_let_run()
    if victims == "launcher":
        job.process.terminate()
    else:
        job.signal(signal.SIGTERM, victims)
    job.wait()
    if options:
        # Without managers the other ranks write on until the launcher kills them.
        recover(cluster)
    cluster.lose(*(path.name for path in cluster.shm.iterdir()))
    scribe.check()
    recover(cluster, 2)
    assert_no_litter(cluster)
