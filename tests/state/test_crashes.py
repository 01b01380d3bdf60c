"""Kills and power cuts: all objects on all ranks come back at one commit, and no older than the
last that returned."""

import bisect
import itertools
import random
import shutil
import time

import pytest
from state.script import OBJECTS, PROGRAM, opened, restore, run, versions

from harness import sample

MODES = {
    "whole": ("run:3", {}),
    "halves": ("overlap:3 end", {"keep": 2}),
    "log": ("run:1 overlap:2 end", {"failsafe": "log"}),
}


def acknowledged(result):
    return max(versions(result, "committed").values(), default=0)


# The seed for each persist point. Seed 1 loses every line that was not fenced; even ones keep half.
SEEDS = sample(
    {"mixed": lambda point: 1 if point % 2 else point},
    {"none": lambda point: 1, "half": lambda point: 2 * point},
)


@pytest.mark.parametrize("survivors", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_power_cuts_at_every_persist_point(cluster, mode, survivors):
    """The default run spares time by taking every fifth point."""
    steps, hints = MODES[mode]
    cluster.spread()
    seen = set()
    for point in itertools.count(1, sample(5, 1)):
        for store in cluster.shm.iterdir():
            shutil.rmtree(store)
        cut = run(cluster, 2, f"open:s {OBJECTS} {steps} close", check=False, flush="cpu",
                  test_power_loss=f"{SEEDS[survivors](point)}:{point}", **hints)  # fmt: skip
        assert "not of version" not in cut.stdout and "failed" not in cut.stdout, cut
        if mode == "log" and acknowledged(cut) > 0:
            cluster.lose(point % 2)
        after = run(cluster, 2, f"open:s {OBJECTS} run:5 close open:s {OBJECTS} drop", **hints)
        version = int(after.stdout.split("opened ")[1].split()[0])
        assert acknowledged(cut) <= version <= acknowledged(cut) + 1, (point, cut, after)
        assert after.stdout.count(f"opened {version}\n") == 2 and opened(after, 2) == 5
        seen.add(version)
        if cut.returncode == 0:
            break
    assert min(seen) == 0 and max(seen) >= 2


@pytest.mark.parametrize(
    "first, steps, last",
    [
        ("tracked:a:150000 run:8", "&tracked:a:150000 run:9", "tracked:a:150000"),
        ("copied:a:9000 run:1", "&direct:a:9000 commit", "behind direct:a:9000"),
    ],
)
def test_one_thread_may_add_and_another_commit(cluster, first, steps, last):
    """A fence covers its own thread's flushes only, so an addition cannot leave its copies to the
    commit's."""
    run(cluster, None, f"open:s {first} close")
    cut = run(cluster, None, f"open:s {steps} die", check=False, flush="cpu", test_power_loss=1)
    assert "failed" not in cut.stdout
    run(cluster, None, f"open:s {last} close")


def test_a_kill_and_then_a_power_cut(cluster):
    """A run must not build on an index that the killed one before it left unflushed."""

    def cut_at(point, steps):
        setting = {"flush": "cpu", "test_power_loss": f"1:{point}", "check": False}
        return run(cluster, None, f"open:s copied:a:8 {steps}", **setting)

    def kill_at(point):
        shutil.rmtree(cluster.shm / "store", ignore_errors=True)
        return cut_at(point, "run:2")

    # The last persist point of a commit is the flush that makes its index count.
    last = bisect.bisect(range(1, 64), False, key=lambda point: kill_at(point).returncode == 0)
    for first in range(sample(last, 1), last + 1):
        for second in range(1, sample(6, 16)):
            killed = kill_at(first)
            with cluster.power_stays_on():
                cut_at(second, "run:3")
            assert restore(cluster, 1, "copied:a:8") >= acknowledged(killed)


def test_kills_at_random_moments(cluster):
    choices = random.Random(7)
    version = 0
    for _ in range(sample(6, 200)):
        steps = f"open:s {OBJECTS} {choices.choice(['run', 'overlap'])}:1000000"
        job = cluster.start(3, PROGRAM, *steps.split(), flush="cpu")
        job.wait_for(f"committed {version + 1}\n")
        time.sleep(choices.random() / 50)
        killed = job.kill([choices.randrange(3)])
        assert "not of version" not in killed.stdout, killed
        version = restore(cluster, 3)
        assert version >= acknowledged(killed)


@pytest.mark.parametrize("options", [[], ["--overlap"]])
def test_the_example_ends_as_if_undisturbed(cluster, options):
    heat = (2, "examples/state_heat", 300, *options)
    undisturbed = cluster.run(*heat).stdout
    for seed in range(1, sample(3, 6)):
        cut = cluster.run(*heat, check=False, flush="cpu", test_power_loss=f"{seed}:{100 + seed}")
        assert cut.returncode != 0
    resumed = cluster.run(*heat)
    assert "resuming after step" in resumed.stderr
    assert resumed.stdout == undisturbed and undisturbed.startswith("heat ")
    assert cluster.stored() == []
