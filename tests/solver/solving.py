"""What the solver's tests share: running mpipmem-pcg, and judging its answers with SciPy."""

import json
import re

import numpy as np
import scipy.io
import scipy.sparse as sparse

from harness import BUILD, configured, is_open_mpi

# Each way of protecting a solve: its flags, and the ranks that it needs beside the compute ranks.
MODES = {
    "memory": ("--protect memory", 0),
    "file": ("--protect local --backend file", 0),
    "pmemobj": ("--protect local --backend pmemobj", 0),
    "window": ("--protect local --backend window", 0),
    "prd": ("--protect prd --transport put", 1),
    "prd-pmemobj": ("--protect prd --backend pmemobj --transport message", 1),
    "prd-window": ("--protect prd --backend window", 1),
    "prd-twice": ("--protect prd --prd-ranks 2 --copies 2 --transport put", 2),
    "prd-spread": ("--protect prd --prd-ranks 2", 2),
}
POOLS = ["pmemobj"]
if configured("PMEMBLK_LIBS"):
    MODES["pmemblk"] = ("--protect local --backend pmemblk", 0)
    POOLS.append("pmemblk")


def poisson(side):
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side))
    return sparse.kronsum(sparse.kronsum(line, line), line).tocsr()


def launch(cluster, ranks, command, survive=False, **options):
    """With `survive`, launches so that deaths are survived: by ULFM on Open MPI, unless it is
    "watchdogs"."""
    if survive and is_open_mpi():
        options["launcher"] = "--with-ft ulfm --mca btl self,sm --mca async_mpi_finalize 1".split()
    elif survive:
        options["launcher"] = ["-disable-auto-cleanup"]
    if survive == "watchdogs" or (survive and not is_open_mpi()):
        command = ["mpipmem", "run", "--survive", "--", *command]
    return cluster.start(ranks, *command, **options)


def start(cluster, ranks, flags, wrapper=(), **options):
    """`wrapper` runs each rank."""
    command = [*wrapper, BUILD / "mpipmem-pcg", *flags.split(), "--json", "--out", "x.mtx"]
    (cluster.dir / "x.mtx").unlink(missing_ok=True)
    return launch(cluster, ranks, command, **options)


def attempt(cluster, ranks, flags, **options):
    return start(cluster, ranks, flags, **options).wait()


def check(cluster, result, matrix, b=None, rtol=1e-8):
    """Checks that a run wrote the solution and left no state, and returns its report."""
    assert result.returncode == 0, result
    report = json.loads(result.stdout)
    b = matrix @ np.ones(matrix.shape[0]) if b is None else b
    x = scipy.io.mmread(cluster.dir / "x.mtx").ravel()
    residual = np.linalg.norm(b - matrix @ x) / np.linalg.norm(b)
    assert report["converged"] and residual <= 1.001 * rtol, (report, residual)
    assert abs(report["residual"] - residual) <= 1e-3 * rtol + 1e-15, (report, residual)
    return report


def solve(cluster, ranks, flags, matrix, b=None, rtol=1e-8, **options):
    return check(cluster, attempt(cluster, ranks, flags, **options), matrix, b, rtol)


def fail(cluster, ranks, flags, *phrases, status=1, **options):
    """Checks that a run fails with no solution, and says why. A `status` of None is any but 0."""
    result = attempt(cluster, ranks, flags, **options)
    assert result.returncode != 0 and status in (None, result.returncode), result
    assert not (cluster.dir / "x.mtx").exists(), result
    assert all(phrase in result.stderr for phrase in phrases), result
    return result


def monitored(text):
    """The (iteration, residual) lines of --monitor."""
    lines = re.findall(r"^(\d+) (\d\S+e[-+]\d+)$", text, re.MULTILINE)
    return [(int(iteration), float(residual)) for iteration, residual in lines]


def last_iteration(text):
    lines = monitored(text)
    return lines[-1][0] if lines else 0


def recovered(report):
    return [(recovery["ranks"], recovery["iteration"]) for recovery in report["recoveries"]]
