"""Direct memory, the simulated cache, and the three routines under kills and power cuts."""

import itertools
import re
import tarfile

import pytest

from harness import SOURCE, sample

# Small problems: the command line, and a stride through the persist points.
EXAMPLES = {
    "cg": (["examples/algorithms/cg", 8], 5),
    "matmul": (["examples/algorithms/matmul", 130, 50], 4),
    "monte_carlo": (["examples/algorithms/monte_carlo", 1000, 150], 4),
}


def surviving_lines(cluster, mode, **hints):
    cluster.run(None, "tests/algorithms/direct", mode, test_power_loss=1, **hints)
    lines = cluster.run(None, "tests/algorithms/direct", "read").stdout.split()
    cluster.lose("store")
    return [int(line) for line in lines]


def kept_and_reached(result):
    return tuple(map(int, re.search(r"kept (\d+) of (\d+)", result.stderr).groups()))


def assert_same_result(name, result, undisturbed):
    if name == "cg":
        assert float(result.stdout.split()[-1]) <= 1e-8
    else:
        assert result.stdout == undisturbed.stdout


def test_persist_flushes_its_range_and_nothing_else(cluster):
    assert surviving_lines(cluster, "write") == [3, 4]
    cluster.run(None, "tests/algorithms/direct", "errors")


def test_the_cache_evicts_the_least_recently_used_line(cluster):
    # Line 0 is always in use, and the last 15 fill the rest of the cache.
    assert surviving_lines(cluster, "cache", test_cache="1K") == list(range(1, 49))
    assert surviving_lines(cluster, "cache", test_cache="1M") == []
    wrong = {"test_power_loss": 1, "test_cache": "large", "check": False}
    result = cluster.run(None, "tests/algorithms/direct", "cache", **wrong)
    assert result.returncode != 0 and "MPIPMEM_TEST_CACHE" in result.stderr


@pytest.mark.parametrize("routine", EXAMPLES)
def test_results_damage_and_errors(cluster, routine):
    cluster.run(2, "tests/algorithms/routines", routine)
    assert cluster.stored() == []


def cut_at_each_point(cluster, name, setting):
    """Crashes at persist points until the job outruns them. Returns the steps that were kept."""
    command, stride = EXAMPLES[name]
    undisturbed = cluster.run(2, *command)
    kept = []
    for point in itertools.count(1, sample(3 * stride, 1)):
        if cluster.run(2, *command, check=False, **setting(point)).returncode == 0:
            return kept
        result = cluster.run(2, *command)
        assert_same_result(name, result, undisturbed)
        assert cluster.stored() == []
        kept.append(kept_and_reached(result)[0])


@pytest.mark.parametrize("name", EXAMPLES)
def test_power_cuts(cluster, name):
    kept = cut_at_each_point(cluster, name, lambda point: {"test_power_loss": f"{point}:{point}"})
    assert len(kept) > 1
    assert name != "monte_carlo" or max(kept) > 0


@pytest.mark.parametrize("name", ["cg", "matmul"])
def test_power_cuts_with_a_cache(cluster, name):
    def setting(point):
        return {"test_power_loss": f"0:{point}", "test_cache": "4K"}

    assert max(cut_at_each_point(cluster, name, setting)) > 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_kill_loses_no_finished_step(cluster, name):
    command = EXAMPLES[name][0]
    undisturbed = cluster.run(2, *command)
    # Without the shadows that stand for the medium, a cut is a plain kill.
    for point in itertools.count(36, 4):
        assert cluster.run(2, *command, check=False, test_power_loss=f"1:{point}").returncode != 0
        for shadow in cluster.shm.rglob("~medium-*"):
            shadow.unlink()
        result = cluster.run(2, *command)
        assert_same_result(name, result, undisturbed)
        kept, reached = kept_and_reached(result)
        assert kept == reached
        if kept > 0:
            break


def test_larger_problems_lose_less_work(cluster):
    def lost(*command):
        cluster.run(None, *command, check=False, test_power_loss="0:25", test_cache="256K")
        kept, reached = kept_and_reached(cluster.run(None, *command))
        return reached - kept, reached

    small, medium, large = (lost("examples/algorithms/cg", side) for side in (16, 48, 128))
    assert small[0] == small[1] > medium[0] > large[0] == 0
    small, large = (lost("examples/algorithms/matmul", n, n // 20) for n in (40, 200))
    assert small[0] == small[1] > large[0] > 0


def test_the_tool_lists_and_removes_a_routines_state(cluster):
    command = EXAMPLES["monte_carlo"][0]
    cluster.run(None, *command[:2], 10, check=False, test_power_loss="1:50")
    assert "lookups" in cluster.tool("ls").stdout
    cluster.tool("verify", "lookups")
    cluster.tool("rm", "lookups")
    assert cluster.stored() == []


def test_the_first_format_stays_readable(cluster):
    """The fixture is the store that this command left with release 1.0.0."""
    with tarfile.open(SOURCE / "tests/fixtures/algorithms-1.tar.xz") as fixture:
        for member in fixture:
            if member.isfile():
                path = cluster.shm / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(fixture.extractfile(member).read())
    result = cluster.run(None, "tests/algorithms/routines", "fixture", namespace="fixture")
    assert result.stdout == "3 20 100\n"
