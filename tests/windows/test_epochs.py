"""Persistent windows in runs that end well, or at a moment of their own choosing."""

import pytest
from windows.driver import PROGRAM, events, refusal, run, take_events


@pytest.mark.parametrize(
    ("flavor", "sync"),
    [
        ("allocate", "fence"),
        ("allocate", "wait"),
        ("allocate", "unlock"),
        ("shared", "fence"),
        ("shared", "flush"),
        ("create", "test"),
        ("create", "flush"),
        ("dynamic", "fence"),
        ("dynamic", "unlock"),
    ],
)
def test_a_window_comes_back_at_its_last_version(cluster, flavor, sync):
    options = {"flavor": flavor, "sync": sync, "size": "70001,40000"}
    assert run(cluster, steps=5, **options) == [0, 0]
    assert run(cluster, steps=4, **options) == [5, 5]
    assert run(cluster, **options) == [9, 9]


@pytest.mark.parametrize("track", ["compare", "copy"])
def test_other_ways_of_tracking(cluster, track):
    run(cluster, steps=5, pmem_track=track)
    assert run(cluster) == [5, 5]


def test_a_store_on_disk(cluster):
    run(cluster, steps=3, pmem_path=cluster.dir / "store")
    assert run(cluster, pmem_path=cluster.dir / "store") == [3, 3]
    assert not cluster.stored()


def test_death_makes_no_version(cluster):
    cluster.run(2, PROGRAM, "steps=3", "end=kill", check=False)
    assert events(take_events(cluster), "persisted") == {0: 3, 1: 3}
    assert run(cluster) == [3, 3]


@pytest.mark.parametrize("flavor", ["allocate", "shared"])
def test_size_zero(cluster, flavor):
    run(cluster, flavor=flavor, size=0, steps=2)
    assert run(cluster, flavor=flavor, size=0) == [2, 2]


def test_history_and_rollback(cluster):
    run(cluster, steps=6, pmem_keep=4)
    assert run(cluster, pmem_version=3) == [3, 3]
    assert "pmem_version is 2" in refusal(cluster, pmem_version=2)
    assert run(cluster) == [6, 6], "only looking at an old version drops no later one"
    assert run(cluster, pmem_version=4, steps=1, pmem_keep=4) == [4, 4]
    assert run(cluster) == [5, 5]
    assert "pmem_version is 6" in refusal(cluster, pmem_version=6)


def test_keep_all_and_deleting(cluster):
    run(cluster, steps=70, pmem_keep="all")
    assert run(cluster, pmem_version=1) == [1, 1]
    run(cluster, delete=70)
    assert run(cluster) == [69, 69]
    assert "no store has that version" in refusal(cluster, delete=70)
    run(cluster, delete="all")
    assert not cluster.stored()
    assert "no store has it" in refusal(cluster, delete="all")


def test_one_version_takes_one_copy_of_the_window(cluster):
    run(cluster, 1, steps=9, size=1 << 20)
    assert 1 << 20 < sum(path.stat().st_size for path in cluster.stored()) < 1.05 * (1 << 20)


def test_starting_afresh(cluster):
    run(cluster, 3, steps=2)
    assert run(cluster, size=99, pmem_version="none", steps=1) == [0, 0]
    assert run(cluster, size=99) == [1, 1]


def test_namespaces_keep_runs_apart(cluster):
    run(cluster, 1, steps=2)
    assert run(cluster, 1, steps=1, env={"MPIPMEM_NAMESPACE": "other"}) == [0]
    assert run(cluster, 1) == [2]


def test_ranks_without_bytes_need_no_store(cluster):
    cluster.spread()
    run(cluster, 3, size="9000,0,0", sync="wait", steps=2)
    cluster.lose(1, 2)
    assert run(cluster, 3, size="9000,0,0", steps=1) == [2, 2, 2]
    cluster.lose(0)
    assert "rank 0 are missing" in refusal(cluster, 3, size=0)
