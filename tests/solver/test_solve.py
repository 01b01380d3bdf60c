"""The method itself, the command line and the library."""

import json
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sparse
from solver.solving import attempt, check, fail, monitored, poisson, solve
from state.test_fortran import build as build_fortran

from harness import SOURCE


def textbook_residuals(matrix, precondition, iterations):
    r = matrix @ np.ones(matrix.shape[0])
    norm, p, residuals = np.linalg.norm(r), precondition(r), []
    rz = r @ p
    for _ in range(iterations):
        q = matrix @ p
        r = r - rz / (p @ q) * q
        z = precondition(r)
        p, rz = z + (r @ z) / rz * p, r @ z
        residuals.append(np.linalg.norm(r) / norm)
    return residuals


def block_ic0(matrix, parts):
    """The preconditioner's matrix, by dense elimination that drops all fill."""
    blocks = []
    for rows in np.array_split(np.arange(matrix.shape[0]), parts):
        lower = np.tril(matrix[rows][:, rows].toarray())
        pattern = lower != 0
        for k in range(len(rows)):
            lower[k:, k] /= np.sqrt(lower[k, k])
            column = lower[k + 1 :, k]
            lower[k + 1 :, k + 1 :] -= np.outer(column, column) * pattern[k + 1 :, k + 1 :]
        blocks.append(lower @ lower.T)
    return sparse.block_diag(blocks).toarray()


def test_iterates_are_those_of_the_textbook(cluster):
    scale = sparse.diags(np.linspace(1, 3, 7**3))
    matrix = (scale @ poisson(7) @ scale).tocsr()
    scipy.io.mmwrite(cluster.dir / "a.mtx", matrix, precision=17)
    factor = block_ic0(matrix, 3)
    for name, precondition in [
        ("none", lambda r: r),
        ("jacobi", lambda r: r / matrix.diagonal()),
        ("ic0", lambda r: np.linalg.solve(factor, r)),
    ]:
        result = attempt(cluster, 3, f"--matrix a.mtx --precond {name} --monitor")
        report = check(cluster, result, matrix)
        iterations, residuals = zip(*monitored(result.stderr), strict=True)
        assert iterations == tuple(range(1, report["iterations"] + 1))
        assert residuals[:15] == pytest.approx(textbook_residuals(matrix, precondition, 15), 1e-5)
        assert report["resumed_at"] is None and report["recoveries"] == []
        assert report["seconds_per_iteration"] > 0 and cluster.stored() == []


def test_more_ranks_than_rows_and_any_right_hand_side(cluster):
    solve(cluster, 3, "--poisson 1 --protect memory --simulate-failure 0@1", poisson(1))
    b = np.random.default_rng(1).normal(size=5**3)
    scipy.io.mmwrite(cluster.dir / "b.mtx", b[:, None], precision=17)
    solve(cluster, None, "--poisson 5 --rhs b.mtx --rtol 1e-12", poisson(5), b, 1e-12)

    scipy.io.mmwrite(cluster.dir / "b.mtx", 0 * b[:, None])
    report = json.loads(attempt(cluster, 2, "--poisson 5 --rhs b.mtx").stdout)
    assert (report["converged"], report["iterations"], report["residual"]) == (True, 0, 0)
    for size in 1e-200, 1e250:
        scipy.io.mmwrite(cluster.dir / "b.mtx", size * b[:, None], precision=17)
        fail(cluster, 2, "--poisson 5 --rhs b.mtx --kill 1@5", status=None)
        assert json.loads(attempt(cluster, 2, "--poisson 5 --rhs b.mtx").stdout)["resumed_at"] == 4
        x = scipy.io.mmread(cluster.dir / "x.mtx").ravel() / size
        assert np.linalg.norm(b - poisson(5) @ x) <= 1e-8 * np.linalg.norm(b)


def test_each_way_of_stopping_has_a_name(cluster):
    scipy.io.mmwrite(cluster.dir / "shifted.mtx", poisson(5) - 3 * sparse.eye(125))
    scipy.io.mmwrite(cluster.dir / "negative.mtx", -poisson(5))
    for flags, reason in [
        ("--matrix shifted.mtx", "indefinite"),
        ("--matrix shifted.mtx --precond ic0", "indefinite"),
        ("--matrix negative.mtx", "indefinite"),
        ("--poisson 9 --rtol 0", "stagnated"),
        ("--poisson 9 --max-iter 3", "max-iter"),
    ]:
        assert cluster.stored() == []
        result = attempt(cluster, 2, flags)
        report = json.loads(result.stdout)
        assert result.returncode == 1 and reason in result.stderr, result
        assert not report["converged"] and report["reason"] == reason

    # The same limit starts afresh, and a higher one goes on.
    again = json.loads(attempt(cluster, 2, "--poisson 9 --max-iter 3").stdout)
    assert (again["resumed_at"], again["iterations"]) == (None, 3)
    assert solve(cluster, 2, "--poisson 9", poisson(9))["resumed_at"] == 3


def test_wrong_usage_is_named_once(cluster):
    for flags, phrase in [
        ("", "either --poisson or --matrix"),
        ("--poisson 4 --matrix a.mtx", "either --poisson or --matrix"),
        ("--poisson 4x", "'4x'"),
        ("--poisson 99999", "too large"),
        ("--poisson 4 --bogus", "--bogus"),
        ("--poisson 4 extra", "'extra'"),
        ("--poisson 4 --precond ilu", "none|jacobi|ic0"),
        ("--poisson 4 --rtol 1,5", "'1,5'"),
        ("--poisson 4 --period 0", "period '0'"),
        ("--poisson 4 --kill 1", "RANKS@ITERATION"),
        ("--poisson 4 --simulate-failure 2@3", "rank 2"),
        ("--poisson 4 --protect memory --copies 2", "3 compute ranks"),
        ("--poisson 4 --protect prd --copies 2", "prd-ranks"),
        ("--poisson 4 --protect prd --spares 1", "none to compute"),
        ("--matrix absent.mtx", "absent.mtx"),
    ]:
        assert fail(cluster, 2, flags, status=2).stderr.count(phrase) == 1, flags
    result = cluster.run(2, "mpipmem-pcg", "--poisson", 4, "--out", "no/x.mtx", check=False)
    assert result.returncode == 2 and "no/x.mtx" in result.stderr
    result = cluster.run(2, "mpipmem-pcg", "--poisson", 4, "--copies", 3)
    assert "copies 3 has no effect" in result.stderr and "converged after" in result.stdout


def test_help_and_manual_name_the_same_flags(cluster):
    assert re.fullmatch(
        r"mpipmem-pcg \d+\.\d+\.\d+\n", cluster.run(None, "mpipmem-pcg", "--version").stdout
    )
    flags = set(re.findall(r"--[a-z-]+", cluster.run(None, "mpipmem-pcg", "--help").stdout))
    manual = (SOURCE / "man/mpipmem-pcg.1").read_text().replace("\\-", "-")
    assert "--poisson" in flags and flags <= set(re.findall(r"--[a-z-]+", manual))


def test_library(cluster):
    cluster.run(3, "tests/solver/library")
    assert "largest error" in cluster.run(3, "examples/pcg").stdout
    assert cluster.stored() == []


def test_ranks_share_the_parsing(cluster):
    """A spare parses alone, and is refused unless it gets the very bits that the shares gave."""
    chance = np.random.default_rng(3)
    matrix, b = poisson(9).tocoo(), chance.normal(size=9**3)
    lines = [
        f"{i + 1} {j + 1} {value * share:.17g}"
        for i, j, value in zip(matrix.row, matrix.col, matrix.data, strict=True)
        for share in (0.1, 0.2, 0.7)
    ]
    lines = [*chance.permutation([*lines, "% a comment", ""])]
    head = ["%%MatrixMarket matrix coordinate real general", f"729 729 {len(lines) - 2}"]
    scipy.io.mmwrite(cluster.dir / "b.mtx", b[:, None], precision=17)
    flags = "--matrix a.mtx --rhs b.mtx"
    (cluster.dir / "a.mtx").write_bytes("\r\n".join(head + lines).encode())
    report = solve(cluster, 4, f"{flags} --spares 1 --kill 1@5", matrix, b, survive=True)
    assert len(report["recoveries"]) == 1

    for wrong, phrase in [(["1 1 x"], "'x'"), (["1 2 5"], "not symmetric"), ([], "ends after")]:
        (cluster.dir / "a.mtx").write_text("\n".join(head + lines[:-1] + wrong))
        fail(cluster, 3, flags, f"a.mtx:{len(lines) + 1 + len(wrong)}:", phrase, status=2)


def test_single_precision_may_be_symmetrized(cluster):
    matrix = poisson(5)
    matrix.data *= 1 + np.random.default_rng(5).uniform(-6e-8, 6e-8, matrix.nnz)
    scipy.io.mmwrite(cluster.dir / "a.mtx", matrix, precision=17)
    fail(cluster, 2, "--matrix a.mtx", "not symmetric", "--symmetrize", status=2)
    solve(
        cluster, 2, "--matrix a.mtx --symmetrize --rtol 1e-12", (matrix + matrix.T) / 2, rtol=1e-12
    )
    matrix[0, 1] *= 1.01
    scipy.io.mmwrite(cluster.dir / "a.mtx", matrix, precision=17)
    assert "--symm" not in fail(cluster, 2, "--matrix a.mtx --symmetrize", "(1,2)", status=2).stderr


def test_fortran(cluster):
    program = build_fortran(cluster, "tests/solver/bindings.f90")
    assert cluster.run(2, program).stdout.count("passed") == 2 and cluster.stored() == []
    assert scipy.io.mmread(cluster.dir / "x.mtx").ravel() == pytest.approx(np.ones(27))
