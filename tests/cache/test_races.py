"""Crashes of writers that run freely: tests/cache/racer.c says what they write."""

import itertools
import shutil

import pytest
from cache.crashes import MIB, assert_no_litter, assert_only_killed

from harness import sample

PATTERNS = [
    ("overlap", 300),
    ("turns", 47_008),
    ("overlap", 200_000),
    ("ranges", 4096),
    ("overlap", 3 * MIB // 2),
    ("ranges", 2 * MIB),
    ("turns", 64),
]
SETTINGS = [{}, {"test_power_loss": 2}, {"cache_size": "2M"}, {"test_power_loss": 1}]


def race(cluster, seed, ranks, pattern, **options):
    """Returns the arguments for the judge."""
    for path in [*cluster.dir.iterdir(), *cluster.shm.iterdir()]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if seed % 3 == 0:
        for name in ("before", "data"):
            (cluster.dir / name).write_bytes(b"\xf0\xf1\xf2" * 500_000)
    arguments = ("data", seed, ranks, *pattern)
    result = cluster.run(ranks, "tests/cache/racer", "write", *arguments, check=False, **options)
    assert result.returncode != 0, result
    assert_only_killed(result)
    return arguments


def rounds(count):
    return zip(range(count), itertools.cycle(PATTERNS), itertools.cycle(SETTINGS))


@pytest.mark.parametrize("spread", [False, True])
def test_every_write_that_returned_comes_back(cluster, spread):
    if spread:
        cluster.spread()
    for seed, pattern, options in rounds(sample(7, 140)):
        arguments = race(cluster, seed + 1000 * spread, 2 + seed % 3 // 2, pattern, **options)
        cluster.tool("recover", "data")
        cluster.run(None, "tests/cache/racer", "check", *arguments)
        assert_no_litter(cluster)


def test_with_a_lost_store_too(cluster):
    cluster.spread()
    for seed, pattern, options in rounds(sample(7, 140)):
        ranks = 2 + seed % 3 // 2
        arguments = race(cluster, seed + 2000, ranks, pattern, failsafe="log", **options)
        cluster.lose(seed % ranks)
        cluster.tool("recover", "data")
        cluster.run(None, "tests/cache/racer", "check-bytes", *arguments)


def test_the_judge_notices_a_loss(cluster):
    arguments = race(cluster, 2, 2, PATTERNS[0])
    cluster.tool("recover", "data")
    cluster.run(None, "tests/cache/racer", "check", *arguments)
    with (cluster.dir / "data").open("r+b") as data:
        data.seek(MIB)
        data.write(b"\0")
    assert cluster.run(None, "tests/cache/racer", "check", *arguments, check=False).returncode == 1
