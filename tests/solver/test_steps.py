"""Many solves on one handle, with rows or with callbacks."""

import random
import subprocess
from collections import namedtuple

from solver.solving import MODES, launch

from harness import BUILD, FULL, SOURCE, sample

Step = namedtuple("Step", "step iterations resumed_at recoveries deviation reason")
CALLBACKS = ["operator=1", "sweeps=2", "operator=1 sweeps=1", "operator=1 sweeps=2"]


def keys(mode):
    """A mode's flags as arguments of the program, and the ranks that it needs beside the others."""
    flags, extra = MODES[mode]
    return " ".join("=".join(flag.split()) for flag in flags.split("--")[1:]), extra


def attempt(cluster, ranks, arguments, **options):
    return launch(
        cluster, ranks, [BUILD / "tests/solver/steps", *arguments.split()], **options
    ).wait()


def parse(result):
    lines = (line.split() for line in result.stdout.splitlines() if line[:1].isdigit())
    return [Step(*map(float, words[:5]), words[5]) for words in lines]


def run(cluster, ranks, arguments, **options):
    result = attempt(cluster, ranks, arguments, **options)
    assert result.returncode == 0, (arguments, result)
    return parse(result)


def crash(cluster, ranks, arguments, step=2, at=9):
    result = attempt(cluster, ranks, f"{arguments} die_step={step} die_at={at}")
    assert result.returncode != 0 and parse(result)[-1].step == step - 1, (arguments, result)


def resumed(steps):
    return {step.step: step.resumed_at for step in steps if step.resumed_at >= 0}


def agree(steps, plain):
    return all(
        step.reason == "converged" and abs(step.iterations - plain[int(step.step)].iterations) <= 1
        for step in steps
    )


def test_a_killed_loop_resumes_inside_its_solve(cluster):
    cluster.spread()
    cases = [("file", "varying=1"), ("pmemobj", "varying=2 precond=ic0"), ("prd", "varying=1")]
    cases += [(mode, "") for mode in MODES if mode != "memory"] if FULL else [("window", "")]
    for mode, problem in cases:
        (protect, extra), plain = keys(mode), run(cluster, 2, f"{problem} protect=none")
        arguments = f"{problem} {protect} in_state=1"
        crash(cluster, 2 + extra, arguments, step=3)
        steps = run(cluster, 2 + extra, arguments)
        assert steps[0].step == 3 and resumed(steps) in ({3: 8}, {3: 9}), (mode, steps)
        assert agree(steps, plain) and cluster.stored() == []


def test_earlier_steps_and_other_problems_leave_the_state_alone(cluster):
    crash(cluster, 2, "", step=3)
    crash(cluster, 2, "", step=1, at=5)
    assert resumed(run(cluster, 2, "shift=1e-9")) == {}
    assert resumed(run(cluster, 2, "steps=2")) in ({1: 4}, {1: 5})
    crash(cluster, 2, "shift=1")
    assert resumed(run(cluster, 2, "shift=1 pmem_version=none")) == {}
    assert cluster.stored() == []


def test_callbacks_are_recognised_by_what_they_do(cluster):
    """Every step has the same b and x0, so only the operator tells them apart."""
    arguments = "operator=1 sweeps=2 varying=1 same_b=1 steps=4"
    crash(cluster, 2, arguments)
    for other in "shift=1e-5", "damping=0.61":
        result = attempt(cluster, 2, f"{arguments} {other}")
        assert len(parse(result)) == 4 and resumed(parse(result)) == {}, result
        assert result.stderr.count("another operator or preconditioner") == 1
    assert resumed(run(cluster, 2, arguments)) in ({2: 8}, {2: 9})
    assert cluster.stored() == []


def test_callbacks_with_every_protection(cluster):
    cluster.spread()
    modes = list(MODES)
    for turn, callbacks in enumerate(CALLBACKS):
        plain = run(cluster, 3, f"{callbacks} steps=2 protect=none")
        for mode in modes if FULL else [("memory", "window", "prd", "file")[turn]]:
            protect, extra = keys(mode)
            steps = run(cluster, 3 + extra, f"{callbacks} steps=2 {protect} simulate-failure=1@9")
            assert [step.recoveries for step in steps] == [1, 0], (callbacks, mode)
            assert 0 <= steps[0].deviation < 1e-10 and agree(steps, plain), (callbacks, steps)


def test_lost_stores(cluster):
    cluster.spread()
    cases = [
        ("pmem_failsafe=log", 0, [1], (8, 9)),
        ("pmem_failsafe=log pmem_copies=2 period=2", 0, [0, 2], (8,)),
        ("protect=prd", 1, [0, 1], (7, 8, 9)),
        ("protect=prd x-period=4", 1, [0, 1, 2], (4, 8)),
    ]
    for turn, callbacks in enumerate(["", *CALLBACKS] if FULL else CALLBACKS[-1:]):
        plain = run(cluster, 3, f"{callbacks} steps=3 protect=none")
        for protect, extra, lost, at in cases:
            arguments = f"{callbacks} steps=3 {protect} name=n{turn}"
            crash(cluster, 3 + extra, arguments)
            cluster.lose(*lost)
            steps = run(cluster, 3 + extra, arguments)
            assert list(resumed(steps)) == [2] and steps[2].resumed_at in at, (arguments, steps)
            assert agree(steps, plain) and cluster.stored() == []


def test_what_goes_wrong_in_a_callback_is_named(cluster):
    assert run(cluster, 2, "sweeps=-1 steps=1")[0].reason == "indefinite-preconditioner"
    result = attempt(cluster, 2, "sweeps=2 fail_at=8")
    assert result.returncode != 0 and "the preconditioner returned" in result.stderr, result
    assert resumed(run(cluster, 2, "sweeps=2 steps=1")) == {0: 6}

    result = attempt(cluster, 3, "operator=1 spares=1 precond=ic0 steps=2", survive=True)
    assert result.returncode == 0 and result.stderr.count("spares will stay idle") == 1, result
    assert "precond has no effect" in result.stderr


def test_a_solution_may_decay_or_grow_far(cluster):
    for decay in "1e-29", "1e29":
        steps = run(cluster, 2, f"steps=10 decay={decay}")
        assert [step.reason for step in steps] == ["converged"] * 10


def test_power_cuts(cluster):
    """Cuts the power at some persist points, or at all: also between one solve and the next."""
    cluster.spread()
    chance = random.Random(2)
    for protect, extra in [("pmem_failsafe=log", 0), *([keys("prd")] if FULL else [])]:
        arguments, point, found = f"sweeps=2 steps=3 shift=400 {protect}", 0, set()
        plain = run(cluster, 2 + extra, arguments)
        while True:
            point += sample(chance.randrange(30, 80), 1)
            loss = {"flush": "cpu", "test_power_loss": f"{point}:{point}"}
            if attempt(cluster, 2 + extra, arguments, **loss).returncode == 0:
                break
            steps = run(cluster, 2 + extra, arguments, flush="cpu", test_power_loss=point)
            assert [s.iterations for s in steps] == [s.iterations for s in plain], point
            found |= set(resumed(steps))
        assert len(found) > 1


def test_a_loop_goes_on_from_its_checkpoint_on_other_ranks(cluster):
    cluster.spread().hint(failsafe="checkpoint", checkpoint_every=4)
    arguments = "operator=1 sweeps=2 same_b=1 steps=1"
    plain = run(cluster, 2, arguments)
    for other, at in ("", (4, 8)), ("shift=1e-5", (-1,)):
        assert attempt(cluster, 2, f"{arguments} die_step=0 die_at=10").returncode != 0
        cluster.lose(0, 1)
        steps = run(cluster, 3, f"{arguments} {other}")
        assert steps[0].resumed_at in at and agree(steps, plain), steps


def test_resumes_banks_of_format_2(cluster):
    """The fixture holds the stores that these commands left, with `die_step=0 die_at=7`."""
    fixture = SOURCE / "tests/fixtures/solver-2.tar.gz"
    subprocess.run(["tar", "-xzof", fixture, "-C", cluster.shm], check=True)
    cluster.spread().hint(namespace="fixture")
    cluster.lose(1)
    for protect, ranks in ("pmem_failsafe=log", 2), ("protect=prd backend=pmemobj", 3):
        steps = run(cluster, ranks, f"operator=1 sweeps=2 same_b=1 steps=1 period=2 {protect}")
        assert resumed(steps) == {0: 6}, protect
