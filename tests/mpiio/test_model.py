"""Random datatypes, views and calls against models built on MPI_Pack."""

import pytest

from harness import sample


def test_layouts_agree_with_mpi_pack(cluster):
    cluster.run(None, "tests/mpiio/layouts", 1, sample(3000, 200_000))


def run_model(cluster, ranks, first_seed, **hints):
    for seed in range(first_seed, first_seed + sample(1, 10)):
        cluster.run(ranks, "tests/mpiio/model", f"file{seed}", seed, sample(25, 100), **hints)
    assert cluster.stored() == []


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_one_store(cluster, ranks):
    run_model(cluster, ranks, 100 * ranks)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_several_stores(cluster, ranks):
    run_model(cluster.spread(), ranks, 1000 * ranks)


def test_file_larger_than_the_cache(cluster):
    run_model(cluster.spread(), 2, 7, cache_size="4M")
