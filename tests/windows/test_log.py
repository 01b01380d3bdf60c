"""pmem_failsafe=log: versions on ring neighbours, and ranks that land on other stores."""

import random

import pytest
from cache.hosts import separate_hosts
from windows.driver import check_recovery, kill_at_random, refusal, run


@pytest.mark.parametrize("sync", ["fence", "wait", "unlock"])
def test_a_store_may_be_lost_again_and_again(cluster, sync):
    cluster.spread()
    options = {"sync": sync, "pmem_failsafe": "log", "size": "40000,5000000,1"}
    run(cluster, 3, steps=3, **options)
    cluster.lose(1)
    assert run(cluster, 3, **options) == [3] * 3
    cluster.lose(0)
    assert run(cluster, 3, **options) == [3] * 3


def test_hosts_that_see_only_their_own_stores(cluster):
    chance = random.Random(1)
    with separate_hosts(cluster, 3):
        run(cluster, 3, steps=2, pmem_failsafe="log")
        versions = [2] * 3
        for host, sync in enumerate(["fence", "wait", "unlock"]):
            options = {"sync": sync, "pmem_failsafe": "log"}
            output = kill_at_random(cluster, chance, 3, **options)
            cluster.lose(host)
            versions = check_recovery(cluster, 3, versions, output, **options)
        cluster.lose(0, 1)
        assert "are missing" in refusal(cluster, 3, pmem_failsafe="log")


def test_two_copies_cover_two_stores_and_one_does_not(cluster):
    cluster.spread()
    run(cluster, 3, steps=4, pmem_failsafe="log", pmem_copies=2, pmem_keep=3)
    cluster.lose(0, 1)
    assert run(cluster, 3, pmem_failsafe="log", pmem_version=2) == [2] * 3
    cluster.lose(0, 1)
    assert "rank 0 are missing" in refusal(cluster, 3, pmem_failsafe="log")


@pytest.mark.parametrize("name", ["head", "data.*"])
def test_a_copy_mends_damage(cluster, name):
    cluster.spread()
    run(cluster, steps=3, pmem_failsafe="log")
    for path in cluster.shm.glob(f"0/sets/*/0/{name}"):
        path.write_bytes(b"x" * path.stat().st_size)
    assert run(cluster) == [3, 3]


def test_ranks_that_land_on_other_stores_find_their_versions(cluster):
    cluster.spread()
    run(cluster, steps=3)
    for old, new in [("0", "swap"), ("1", "0"), ("swap", "1")]:
        (cluster.shm / old).rename(cluster.shm / new)
    assert "manager thread" in refusal(cluster, env={"MPIPMEM_THREADS": "disable"})
    assert run(cluster, steps=1) == [3, 3]
    assert sorted(p.parent.name for p in cluster.shm.glob("0/sets/*/*/head")) == ["0"]


def test_one_surviving_store_serves_all_ranks(cluster):
    cluster.spread()
    run(cluster, steps=3, pmem_failsafe="log")
    cluster.lose(0)
    assert run(cluster, pmem_path=cluster.shm / "1") == [3, 3]


def test_too_few_stores(cluster):
    assert "needs 2 stores" in refusal(cluster, pmem_failsafe="log")
    assert not cluster.stored()
