"""The paper's three applications against NumPy, and the cache's benchmark suites."""

import json

import numpy as np
from versions.versions import numbers, restored, same

from harness import FULL

APPS = "examples/failsafe/failsafe"


def run_app(cluster, ranks, app, *options):
    """Runs with all levels on. Gives the file at each version, as bytes in an array."""
    hints = {"failsafe": "all", "checkpoint_format": "delta", "keep": "all"}
    cluster.spread().run(ranks, APPS, app, "f", *options, **hints)
    versions = [restored(cluster, number) for number in numbers(cluster)]
    assert same((cluster.dir / "f").read_bytes(), versions[-1])
    return [np.frombuffer(data, np.uint8) for data in versions]


def test_walk(cluster):
    options = ["--size", 999, "--chunk", 3000, "--steps", 200, "--sync-every", 100]
    first, *later = run_app(cluster, 2, "walk", *options)
    assert len(later) == 2
    for steps, version in zip((100, 200), later, strict=True):
        visits = (version - first).reshape(999, 3000)
        assert (visits == visits[:, :1]).all()
        assert [visits[rank::2, 0].sum(dtype=int) for rank in range(2)] == [steps, steps]


def test_graph(cluster):
    first, *later = run_app(cluster, 3, "graph", "--size", 101, "--steps", 3)
    adjacency = first.reshape(3, 101, 101)[0].astype(int)
    assert len(later) == 3 and 101 < adjacency.sum() <= 202
    for power, version in enumerate(later, 2):
        expected = np.linalg.matrix_power(adjacency, power) > 0
        assert (version.reshape(3, 101, 101)[1 + power % 2] == expected).all()


def test_blur(cluster):
    first, *later = run_app(cluster, 3, "blur", "--size", 70, "--steps", 3)
    image = first.reshape(2, 70, 70)[0].astype(int)
    assert len(later) == 3 and image.std() > 50
    for done, version in enumerate(later, 1):
        padded = np.pad(image, 1, mode="edge")
        image = (sum(padded[y : y + 70, x : x + 70] for y in range(3) for x in range(3)) + 4) // 9
        assert (version.reshape(2, 70, 70)[done % 2] == image).all()


def test_benchmark_suites_run(cluster):
    options = ["--quick", "--repeats", 1, "--json", "--store", cluster.shm]
    suites = ["cache-*", "failsafe-*"] if FULL else ["cache-[tw]*", "failsafe-full"]
    result = cluster.run(2, "mpipmem-bench", *options, *suites, timeout=1200)
    figures = json.loads(result.stdout)
    skipped = {figure["suite"] for figure in figures if "skipped" in figure}
    assert skipped <= {"cache-hdf5", "cache-orangefs"}
    assert len({figure["suite"] for figure in figures}) == (19 if FULL else 3)
    assert all(figure["median"] > 0 for figure in figures if figure.get("unit") in ("s", "us"))
    assert list(cluster.dir.iterdir()) == cluster.stored() == []
