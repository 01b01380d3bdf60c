"""Exact reconstruction after simulated failures."""

import itertools

import pytest
import scipy.io
from solver.solving import MODES, fail, poisson, recovered, solve

from harness import FULL, SHARED, is_open_mpi

PRECONDITIONERS = ["none", "jacobi", "ic0"]


def test_every_mode_rebuilds_the_lost_vectors(cluster):
    cluster.spread()
    matrix = poisson(14)
    for turn, precond in enumerate(PRECONDITIONERS):
        problem = f"--poisson 14 --precond {precond}"
        last = solve(cluster, 3, f"{problem} --protect none", matrix)["iterations"]
        failures = [([0], 1), ([1], last // 2), ([2], last)]
        flags = "".join(f" --simulate-failure {ranks[0]}@{at}" for ranks, at in failures)
        modes = list(MODES.values())
        for protect, extra in modes if FULL else modes[:5] + modes[5 + turn :: 3]:
            report = solve(cluster, 3 + extra, f"{problem} {protect}{flags}", matrix, flush="cpu")
            assert recovered(report) == failures, protect
            assert all(0 <= r["deviation"] < 1e-10 for r in report["recoveries"]), report
            assert abs(report["iterations"] - last) <= 2 and cluster.stored() == []


def test_real_matrices(cluster):
    files = sorted((SHARED / "matrices").glob("*.mtx"))
    if not files:
        pytest.skip("needs ../shared/matrices")
    modes = itertools.cycle(MODES.values())
    for file, precond in itertools.product(files, PRECONDITIONERS):
        if not FULL and (file.stem, precond) == ("bcsstk13", "none"):
            continue
        matrix = scipy.io.mmread(file).tocsr()
        problem = f"--matrix {file} --precond {precond}"
        last = solve(cluster, 3, f"{problem} --protect none", matrix)["iterations"]
        # Rounding moves the end, so the last iteration is hit in a run of its own.
        early = f"--simulate-failure 0@1 --simulate-failure 1@{last // 2 + 1}"
        runs = [(early, 2), (f"--simulate-failure 2@{last}", 1)]
        for failures, count in runs if FULL else runs[:1]:
            for protect, extra in MODES.values() if FULL else [MODES["memory"], next(modes)]:
                report = solve(cluster, 3 + extra, f"{problem} {protect} {failures}", matrix)
                assert len(report["recoveries"]) == count, (problem, protect)


def test_several_ranks_together_and_a_period(cluster):
    cluster.spread()
    matrix = poisson(12)
    last = solve(cluster, 4, "--poisson 12 --protect none", matrix)["iterations"]
    failures = "--simulate-failure 1,2@9 --simulate-failure 0,3@10 --simulate-failure 0,1@21"
    for (protect, extra), period in [
        (("--protect memory --copies 2", 0), 1),
        (("--protect memory --copies 2", 0), 2),
        (("--protect memory --copies 3", 0), 5),
        (MODES["file"], 2),
        (MODES["pmemobj"], 5),
        (MODES["window"], 3),
        (MODES["prd"], 2),
        (MODES["prd-spread"], 5),
    ]:
        flags = f"--poisson 12 {protect} --period {period} {failures}"
        report = solve(cluster, 4 + extra, flags, matrix)
        assert recovered(report) == [([1, 2], 9), ([0, 3], 10), ([0, 1], 21)], flags
        for recovery in report["recoveries"]:
            assert recovery["resumed_at"] == (recovery["iteration"] - 1) // period * period
            assert (recovery["deviation"] or 0) < 1e-10
        assert abs(report["iterations"] - last) <= 2


def test_copies_lie_on_other_stores(cluster):
    """Two stores of two ranks each: one copy outlives a whole store, but not a rank of each."""
    script = cluster.dir / "two-stores"
    script.write_text(
        '#!/bin/sh\nMPIPMEM_PATH="$MPIPMEM_PATH$((${PMI_RANK:-$PMIX_RANK} / 2))" exec "$@"\n'
    )
    script.chmod(0o700)
    flags = "--poisson 8 --protect memory --simulate-failure"
    solve(cluster, 4, f"{flags} 0,1@5", poisson(8), wrapper=[script])
    fail(cluster, 4, f"{flags} 0,2@5", "more failures than", wrapper=[script])


def test_prd_across_hosts(cluster):
    if is_open_mpi():
        pytest.skip("makes hosts with MPICH's launcher")
    flags = "--poisson 10 --protect prd --simulate-failure 0,1@7"
    hosts = "-launcher fork -hosts a:2,b:1".split()
    report = solve(cluster.spread(), 3, flags, poisson(10), launcher=hosts)
    assert report["recoveries"][0]["deviation"] < 1e-10


def test_too_many_failures_are_an_error(cluster):
    for ranks, flags, cause in [
        (2, "--protect none --simulate-failure 1@1", "rank 1, as nothing protects it"),
        (3, "--protect memory --simulate-failure 1,2@5", "rank 1, as the ranks that had its"),
        (3, "--protect memory --copies 2 --simulate-failure 0,1,2@5", "its copies failed too"),
    ]:
        fail(cluster, ranks, f"--poisson 8 {flags}", "more failures than the protection", cause)


def test_report_shows_what_protection_takes(cluster):
    matrix, vector = poisson(32), 8 * 32**3

    def taken(flags):
        report = solve(cluster, 4, f"--poisson 32 {flags}", matrix)
        return report["ram_bytes"] / vector, report["persistent_bytes"] / vector

    assert taken("--protect none") == (0, 0)
    assert taken("--protect memory") == (5 + 3, 0)
    assert taken("--protect memory --copies 3") == (5 + 9, 0)
    ram, persistent = taken("--protect local")
    assert ram == 0 and 5 <= persistent < 6
