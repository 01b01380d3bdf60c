"""Windows on the file system. tests/state/test_level3.py covers what they share with states."""

import signal

import pytest
from state.script import listed, wipe
from windows.driver import PROGRAM, events, refusal, run, take_events, words

from harness import wait_until


@pytest.fixture
def cluster(cluster):
    return cluster.spread().hint(failsafe="checkpoint")


def name(cluster):
    return next(cluster.dir.glob("*.versions")).stem


@pytest.mark.parametrize(
    "options, versions",
    [({}, [4, 4]), ({"alone": 2}, [6, 4]), ({"size": "9000,0"}, [4, 4])],
)
def test_a_window_outlives_all_its_stores(cluster, options, versions):
    run(cluster, steps=4, **options)
    wipe(cluster)
    assert "its rank count is 2, not 3" in refusal(cluster, 3)
    assert run(cluster, **{**options, "alone": 0}) == versions
    run(cluster, delete="all", **options)
    assert not list(cluster.dir.glob("*.versions"))
    assert run(cluster, **{**options, "alone": 0}) == [0, 0]


def test_a_lost_store_may_have_had_persists_that_no_other_saw(cluster):
    """Store 1 holds just what the file system does, but rank 0 had gone on."""
    run(cluster, steps=2)
    cluster.run(2, PROGRAM, "alone=3", "end=kill", checkpoint_every=1000, check=False)
    cluster.lose(0)
    result = cluster.run(2, PROGRAM)
    assert events(result.stdout, "restored") == {0: 2, 1: 2}
    assert "may have left later commits" in result.stderr


def test_common_takes_no_copy_whose_ranks_differ(cluster):
    cluster.hint(checkpoint_every=1000, keep=2)
    run(cluster, steps=2)
    run(cluster, steps=1, alone=1)
    wipe(cluster)
    assert run(cluster, pmem_version="common") == [2, 2]
    wipe(cluster)
    cluster.tool("prune", name(cluster), "--keep", 1)
    assert "no version in common" in refusal(cluster, pmem_version="common")


@pytest.mark.parametrize("sync", ["fence", "wait", "unlock"])
def test_every_kind_of_persist_is_copied_in_the_background_and_at_sigterm(cluster, sync):
    job = cluster.start(2, PROGRAM, *words({"sync": sync, "steps": 10**8}))
    job.wait_for("persisted")
    wait_until(lambda: max(listed(cluster, name(cluster)), default=0) > 1, "a second copy")
    job.signal(signal.SIGTERM)
    job.wait()
    returned = events(take_events(cluster), "persisted")
    wipe(cluster)
    restored = run(cluster, sync=sync)
    for rank, version in returned.items():
        assert version <= restored[rank] <= version + 1, (returned, restored)
