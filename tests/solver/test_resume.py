"""The whole job dies, and the same command is run again."""

import random
import shutil
import signal
import subprocess

import pytest
from solver.solving import MODES, POOLS, attempt, check, fail, last_iteration, poisson, solve, start

from harness import FULL, SOURCE, sample, wait_until


def crash(cluster, ranks, flags):
    fail(cluster, ranks, flags, status=None)
    assert cluster.stored()


def test_resumes_where_it_was_killed(cluster):
    cluster.spread()
    matrix = poisson(12)
    last = solve(cluster, 2, "--poisson 12 --protect none", matrix)["iterations"]
    for mode, period, at in [
        ("file", 1, 1),
        ("file", 1, last),
        ("file", 4, 15),
        ("pmemobj", 1, 15),
        ("window", 2, 15),
        ("prd", 1, 1),
        ("prd", 3, 17),
        ("prd-spread", 1, 15),
    ]:
        protect, extra = MODES[mode]
        flags = f"--poisson 12 {protect} --period {period} --kill 1@{at}"
        crash(cluster, 2 + extra, flags)
        report = solve(cluster, 2 + extra, flags, matrix)
        assert at - period - 1 <= report["resumed_at"] < at, flags
        assert abs(report["iterations"] - last) <= 2 and cluster.stored() == []


def test_another_problem_leaves_the_state_alone(cluster):
    crash(cluster, 2, "--poisson 10 --kill 0@9")
    for ranks, side, flags in [
        (2, 11, ""),
        (3, 10, ""),
        (2, 10, "--precond ic0"),
        (2, 10, "--period 2"),
        (2, 10, "--name other"),
    ]:
        report = solve(cluster, ranks, f"--poisson {side} {flags}", poisson(side))
        assert report["resumed_at"] is None, flags
    assert solve(cluster, 2, "--poisson 10 --rtol 1e-9", poisson(10))["resumed_at"] == 8


def test_lost_stores(cluster):
    cluster.spread()
    matrix = poisson(14)
    last = solve(cluster, 3, "--poisson 14 --protect none", matrix)["iterations"]
    for mode, lost, resumed in [
        ("prd", [1], (23, 24)),
        ("prd", [0, 2], (23, 24)),
        ("prd", [0, 1, 2], (20,)),
        ("prd-spread", [0, 1, 2], (20,)),
        ("prd-twice", [1, 3], (23, 24)),
        ("prd-twice", [0, 1, 2, 4], (20,)),
        ("prd-spread", [4], None),
        ("file", [1], None),
    ]:
        protect, extra = MODES[mode]
        flags = f"--poisson 14 {protect} --x-period 10"
        crash(cluster, 3 + extra, f"{flags} --kill 2@25")
        cluster.lose(*lost)
        if resumed:
            report = solve(cluster, 3 + extra, flags, matrix)
            assert report["resumed_at"] in resumed, (mode, lost)
        else:
            fail(cluster, 3 + extra, flags, "cannot resume", "rank 1 is lost", "--fresh")
            report = solve(cluster, 3 + extra, f"{flags} --fresh", matrix)
            assert report["resumed_at"] is None
        assert abs(report["iterations"] - last) <= 2 and cluster.stored() == []


def test_damaged_and_busy_state(cluster):
    for backend in "file", *(POOLS if FULL else POOLS[:1]):
        flags = f"--poisson 10 --backend {backend}"
        crash(cluster, 2, f"{flags} --kill 1@9")
        for file in cluster.stored():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        fail(cluster, 2, flags, "mpipmem: ")
        assert solve(cluster, 2, f"{flags} --fresh", poisson(10))["resumed_at"] is None

        flags = f"--poisson 60 --backend {backend} --monitor"
        first = start(cluster, 1, flags)
        first.wait_for("1 ")
        first.signal(signal.SIGSTOP)
        if not (cluster.dir / "x.mtx").exists():
            fail(cluster, 1, flags, "in use")
        first.signal(signal.SIGCONT)
        check(cluster, first.wait(), poisson(60))


def test_resumes_states_of_format_1(cluster):
    """The fixture holds the stores that these commands left in release 1.0, with `--kill 1@6`."""
    subprocess.run(
        ["tar", "-xzof", SOURCE / "tests/fixtures/solver-1.tar.gz", "-C", cluster.shm], check=True
    )
    cluster.spread().env["MPIPMEM_NAMESPACE"] = "fixture"
    for mode in "file", "pmemobj", "window", "prd":
        protect, extra = MODES[mode]
        report = solve(cluster, 2 + extra, f"--poisson 6 {protect} --period 2", poisson(6))
        assert (report["resumed_at"], report["iterations"]) == (4, 10), mode


def test_kills_at_random_moments(cluster):
    cluster.spread()
    chance, matrix = random.Random(4), poisson(40)
    modes = [mode for name, mode in MODES.items() if name != "memory"]
    modes.insert(1, modes.pop())
    for turn in range(sample(5, 200)):
        (protect, extra), period = modes[turn % len(modes)], chance.choice([1, 1, 2, 5])
        flags = f"--poisson 40 {protect} --period {period} --monitor"
        job, target = start(cluster, 2 + extra, flags, flush="cpu"), chance.randrange(1, 80)
        wait_until(lambda j=job, t=target: last_iteration(j.stderr) >= t, "an iteration")
        done = last_iteration(job.kill().stderr)
        finished = (cluster.dir / "x.mtx").exists()
        report = solve(cluster, 2 + extra, flags, matrix, flush="cpu")
        assert finished or report["resumed_at"] >= done - period - 1, (flags, done, report)


@pytest.mark.parametrize(
    "mode, period, stride",
    [
        ("file", 1, 6),
        ("file", 2, 9),
        ("prd", 1, 24),
        ("window", 1, 24),
        *zip(POOLS, (1, 1), (9, 18), strict=False),
    ],
)
def test_power_cuts(cluster, mode, period, stride):
    """Cuts the power at the Nth persist point, for each N (or a sample) until the solve ends."""
    cluster.spread()
    (protect, extra), matrix = MODES[mode], poisson(6)
    flags = f"--poisson 6 {protect} --period {period} --x-period 4 --monitor"
    chance, point, resumed = random.Random(mode), 0, set()
    while True:
        point += sample(chance.randrange(1, 2 * stride), 1)
        cut = attempt(cluster, 2 + extra, flags, flush="cpu", test_power_loss=f"{point}:{point}")
        if cut.returncode == 0:
            break
        done, finished = last_iteration(cut.stderr), (cluster.dir / "x.mtx").exists()
        report = solve(cluster, 2 + extra, flags, matrix, flush="cpu", test_power_loss=point)
        assert finished or (report["resumed_at"] or 0) >= done - period - 1, (point, done, report)
        assert report["iterations"] == 10, (point, report)  # a stale line would cost iterations
        resumed.add(report["resumed_at"])
    assert len(resumed) > 1


def test_failsafe_log_outlives_lost_stores(cluster):
    cluster.spread().hint(failsafe="log")
    matrix = poisson(12)
    last = solve(cluster, 3, "--poisson 12", matrix)["iterations"]
    for mode, copies, lost, resumes in [
        ("file", 1, [1], True),
        ("file", 1, [0, 1], False),
        ("pmemobj", 2, [0, 1], True),
        ("window", 1, [2], True),
        ("prd", 1, [3], True),
        ("prd-twice", 2, [0, 3], True),
    ]:
        (protect, extra), _ = MODES[mode], cluster.hint(copies=copies)
        flags = f"--poisson 12 {protect}"
        crash(cluster, 3 + extra, f"{flags} --kill 2@15")
        cluster.lose(*lost)
        if not resumes:
            fail(cluster, 3, flags, "cannot resume", "those of its copies")
        report = solve(cluster, 3 + extra, flags if resumes else f"{flags} --fresh", matrix)
        assert report["resumed_at"] in ((13, 14) if resumes else (None,)), (mode, lost)
        assert abs(report["iterations"] - last) <= 1 and cluster.stored() == []


def test_failsafe_log_is_never_ignored(cluster):
    cluster.hint(failsafe="log")
    fail(cluster, 2, "--poisson 4", "needs 2 stores", status=2)
    fail(cluster, 2, "--poisson 4 --protect prd", "a store of its own", status=2)
    assert "log has no effect" in attempt(cluster, 2, "--poisson 4 --protect memory").stderr


def test_pmemblk(cluster):
    """The tests above that go through MODES take it too."""
    if "pmemblk" not in MODES:
        pytest.skip("built without libpmemblk")
    cluster.spread()
    matrix = poisson(22)  # a slot is larger than a block
    last = solve(cluster, 2, "--poisson 22 --protect none", matrix)["iterations"]
    for flags, levels, lost in ("--period 1", "node", []), ("--period 7", "log", [1]):
        flags = f"--poisson 22 --backend pmemblk {flags}"
        crash(cluster.hint(failsafe=levels), 2, f"{flags} --kill 1@15")
        name = cluster.tool("ls").stdout.split(" (")[0].split()[-1]
        assert ": ok" in cluster.tool("verify", name).stdout
        cluster.lose(*lost)
        report = solve(cluster, 2, flags, matrix)
        assert (report["resumed_at"], report["iterations"]) == (14, last) and cluster.stored() == []


def test_a_checkpoint_outlives_all_stores_and_the_rank_count(cluster):
    cluster.spread().hint(failsafe="checkpoint", checkpoint_every=5)
    matrix = poisson(12)
    for flags, ranks, lost, exact in [
        ("--protect local", 2, [1], True),
        ("--protect none", 3, [0, 1], True),
        ("--precond ic0 --period 5", 1, [0, 1], False),
    ]:
        flags = f"--poisson 12 {flags}"
        last = solve(cluster, 2, flags, matrix)["iterations"]
        crash(cluster, 2, f"{flags} --kill 1@13")
        cluster.lose(*lost)
        report = solve(cluster, ranks, flags, matrix)
        assert report["resumed_at"] in (5, 10), flags
        assert not exact or abs(report["iterations"] - last) <= 1, flags
        assert cluster.stored() == [] and not list(cluster.dir.glob("*.versions"))


def test_a_checkpoint_that_was_not_copied_gives_way_to_the_one_before(cluster):
    cluster.spread().hint(failsafe="checkpoint", checkpoint_every=5, keep=2)
    assert attempt(cluster, 2, "--poisson 12 --max-iter 9").returncode == 1
    shutil.rmtree(max(cluster.dir.glob("*.versions/*/*.*.*")))
    cluster.lose(1)
    assert solve(cluster, 2, "--poisson 12", poisson(12))["resumed_at"] == 5


def test_a_prd_rank_may_lack_the_first_state(cluster):
    flags = "--poisson 6 --protect prd"
    crash(cluster.spread(), 3, f"{flags} --kill 0@2")
    cluster.lose(2)
    assert solve(cluster, 3, flags, poisson(6))["resumed_at"] is None


def test_a_checkpoint_is_taken_at_max_iter_and_is_no_other_problems(cluster):
    cluster.spread().hint(failsafe="checkpoint")
    assert attempt(cluster, 2, "--poisson 12 --max-iter 9").returncode == 1
    cluster.lose(0, 1)
    assert solve(cluster, 2, "--poisson 11", poisson(11))["resumed_at"] is None
    flags = "--poisson 12 --protect prd --simulate-failure 1@20"
    assert solve(cluster, 4, flags, poisson(12))["resumed_at"] == 9
