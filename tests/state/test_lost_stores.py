"""What is read from the stores with no open, when parity is all that is left of some ranks."""

import itertools
import shutil

import pytest
from state.script import OBJECTS, listed, restore, run, wipe
from state.test_shapes import failure, load
from state.test_shapes import run as run_arrays
from windows.test_parity import UNEVEN, on_stores, save

from harness import sample

NEVER = 10**6  # as pmem_checkpoint_every


@pytest.fixture
def cluster(cluster):
    return cluster.spread().hint(failsafe="log", redundancy="parity")


def stored(cluster):
    return {path: path.read_bytes() for path in cluster.stored()}


@pytest.mark.parametrize("ranks, copies", sample([(4, 2)], [(3, 1), (4, 2), (6, 3)]))
def test_export_outlasts_every_loss_up_to_the_limit(cluster, ranks, copies):
    run_arrays(cluster, ranks, 1, 5, 4, copies=copies)
    cluster.tool("export", "s", "--to", "whole")
    assert load(cluster.dir / "whole/step.npy", "q")[2] == [4]
    put_back = save(cluster)
    for turn, lost in enumerate(itertools.combinations(range(ranks), copies)):
        put_back()
        cluster.lose(*lost)
        before = stored(cluster)
        cluster.run(2 if turn % 3 == 2 else None, "mpipmem", "export", "s", "--to", "rebuilt")
        assert stored(cluster) == before
        for path in (cluster.dir / "whole").iterdir():
            assert (cluster.dir / "rebuilt" / path.name).read_bytes() == path.read_bytes(), lost
        shutil.rmtree(cluster.dir / "rebuilt")
    cluster.lose(0)
    assert "rank 0 is damaged" in cluster.tool("export", "s", "--to", "no", check=False).stderr


@pytest.mark.parametrize("ranks, lost", [(2, 3), (5, 1)])
def test_a_restart_on_another_rank_count(cluster, ranks, lost):
    run_arrays(cluster, 4, 1, 1, 3, "die")
    put_back = save(cluster)
    cluster.lose(lost, 2)
    assert "is damaged, or in no store" in failure(cluster, ranks, 4, "")[0]
    put_back()
    cluster.lose(lost)
    assert run_arrays(cluster, ranks, 1, 2, 4) == 3


@pytest.mark.parametrize("stores, lost", [("aaabc", "a"), ("abcde", "b")])
def test_an_epilogue(cluster, stores, lost):
    """A store may have more ranks than the others, and there may be several groups."""
    cluster.hint(failsafe="all", checkpoint_every=NEVER, group=2)
    run(cluster, 5, f"{on_stores(cluster, stores)} open:s {UNEVEN} run:3 die", check=False)
    cluster.lose(lost)
    for number, store in enumerate(sorted(cluster.shm.iterdir())):
        store.rename(cluster.shm / str(number))
    assert "saved version 3" in cluster.tool("recover", "--all").stdout
    wipe(cluster)
    assert restore(cluster, 5, UNEVEN) == 3


def test_damage_counts_as_a_loss_unless_it_is_to_parity(cluster):
    cluster.hint(failsafe="all", checkpoint_every=NEVER)
    run(cluster, 3, f"open:s {OBJECTS} run:3 die", check=False)
    put_back = save(cluster)
    for path in cluster.shm.glob("*/sets/*/*/data.*"):
        if path.read_bytes()[8:16] == b"MPMSETPY":
            path.write_bytes(b"")
    assert "saved version 3" in cluster.tool("recover", "--all").stdout
    shutil.rmtree(cluster.dir / "s.versions")
    put_back()
    for path in cluster.shm.glob("1/sets/*/1/data.*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert "saved version 3" in cluster.tool("recover", "--all").stdout
    wipe(cluster)
    assert restore(cluster, 3) == 3


def test_parity_never_stands_in_for_a_ring_copy(cluster):
    """Parity lacks direct memory, which only the ring copy of rank 0, on store 1, has."""
    cluster.hint(failsafe="all", checkpoint_every=NEVER)
    run(cluster, 3, f"open:s {OBJECTS} direct:d:5000 commit die", check=False)
    put_back = save(cluster)
    for also_lost in "1/sets/*/0/head", "1":
        put_back()
        cluster.lose(0)
        for path in cluster.shm.glob(also_lost):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert "rank 0 is damaged" in cluster.tool("recover", "--all", check=False).stderr
        assert listed(cluster) == []
