"""Kills at random moments, and power cuts at every persist point."""

import itertools
import random
import shutil

import pytest
from windows.driver import PROGRAM, check_recovery, events, kill_at_random, run, take_events, words

from harness import sample


@pytest.mark.parametrize(
    ("flavor", "sync", "failsafe"),
    [
        ("allocate", "fence", "node"),
        ("shared", "fence", "node"),
        ("create", "wait", "node"),
        ("dynamic", "unlock", "node"),
        ("allocate", "fence", "log"),
        ("allocate", "wait", "log"),
        ("allocate", "flush", "log"),
    ],
)
def test_random_kills(cluster, flavor, sync, failsafe):
    cluster.spread()
    chance = random.Random(flavor + sync)
    options = {"flavor": flavor, "sync": sync, "pmem_failsafe": failsafe}
    versions = [0, 0]
    for _ in range(sample(2, 40)):
        output = kill_at_random(cluster, chance, 2, **options)
        if failsafe == "log":
            cluster.lose(chance.randrange(2))
        versions = check_recovery(cluster, 2, versions, output, **options)


def power_cuts(cluster, *arguments):
    """Yields the output of a run that is cut at each persist point, from the same stores."""
    saved = cluster.dir / "saved"
    shutil.copytree(cluster.shm, saved)
    stride = sample(11, 1)
    for point in itertools.count(1 + len(arguments) % stride, stride):
        shutil.rmtree(cluster.shm)
        shutil.copytree(saved, cluster.shm)
        take_events(cluster)
        cut = f"{point}:{point}"
        result = cluster.run(2, PROGRAM, *arguments, flush="cpu", test_power_loss=cut, check=False)
        assert "error" not in result.stdout and "wrong" not in result.stdout, str(result)
        yield take_events(cluster)
        if result.returncode == 0:
            assert point > stride, "no cut happened"
            return


@pytest.mark.parametrize("sync", ["fence", "wait", "flush"])
def test_power_cuts_in_a_first_run(cluster, sync):
    for output in power_cuts(cluster, f"sync={sync}", "steps=3"):
        check_recovery(cluster, 2, [0, 0], output, sync=sync)


@pytest.mark.parametrize("sync", ["fence", "wait"])
def test_power_cuts_with_a_lost_store(cluster, sync):
    cluster.spread()
    options = {"sync": sync, "pmem_failsafe": "log"}
    run(cluster, steps=2, **options)
    for count, output in enumerate(power_cuts(cluster, *words(options), "steps=2")):
        cluster.lose(count % 2)
        check_recovery(cluster, 2, [2, 2], output, **options)


def test_power_cuts_while_a_lost_store_is_rebuilt(cluster):
    cluster.spread()
    run(cluster, steps=2, pmem_failsafe="log")
    cluster.lose(1)
    for _ in power_cuts(cluster, "pmem_failsafe=log"):
        assert run(cluster) == [2, 2]


def test_power_cuts_in_a_rollback(cluster):
    run(cluster, steps=5, pmem_keep="all")
    for output in power_cuts(cluster, "pmem_version=2", "steps=1"):
        allowed = [3] if events(output, "persisted") else [2, 3, 5]
        assert run(cluster) in [[version] * 2 for version in allowed]


@pytest.mark.parametrize("how", ["delete=all", "pmem_version=none"])
def test_power_cuts_in_a_deletion(cluster, how):
    cluster.spread()
    run(cluster, steps=2)
    for _ in power_cuts(cluster, how):
        assert run(cluster) in ([2, 2], [0, 0])
