"""The solver."""

from harness import is_open_mpi

PROBLEM = """
        import scipy.sparse as sparse
        n = 200
        A = sparse.diags([-1, 2.01, -1], [-1, 0, 1], (n, n), format="csr")
        truth = np.sin(np.arange(n) / 7)
        def part(index, parts):
            rows = A[n * index // parts : n * (index + 1) // parts]
            return rows, rows @ truth
        def check(x, report):
            assert report.converged and report["reason"] == "converged", report
            assert np.allclose(x, truth[report.first_row :][: len(x)], atol=1e-5)
"""


def test_a_killed_solve_resumes(python):
    code = """
        seen = []
        x, report = mpipmem.pcg(
            *part(rank, size), comm, protect="local", kill="1@20", monitor=lambda *s: seen.append(s)
        )
        check(x, report)
        assert len(x) == 100 and 18 <= report.resumed_at <= 20, report
        assert seen[-1][0] == report.iterations and seen[0][0] > 18 if rank == 0 else not seen
    """
    python(2, PROBLEM + code, dies=True)
    python(2, PROBLEM + code)


def test_options_and_errors(python):
    code = """
        from mpipmem import Error, pcg
        rows, b = part(rank, size)
        x, report = pcg(rows.tocoo(), list(b), simulate_failure="1@9", precond="none", rtol=1e-9)
        check(x, report)
        assert [r.ranks for r in report.recoveries] == [(1,)] and report.resumed_at is None
        assert dict(report)["residual"] <= 1e-9
        assert pcg(rows, b, x0=x)[1].iterations == 0
        assert pcg(rows, b, max_iter=3, protect="none")[1].reason == "max-iter"
        x, report = pcg(*(part(0, 1) if rank == 0 else (None, None)), protect="prd")
        check(x, report)
        assert len(x) == (0 if rank else n)

        fails(ValueError, "rank 1: b has the shape (99,)", pcg, rows, b[rank:])
        fails(TypeError, "scipy.sparse", pcg, rows if rank else rows.toarray(), b)
        fails(TypeError, "must be real", pcg, rows * 1j, b)
        fails(ValueError, "together have 400 rows", pcg, A, truth)
        fails(ValueError, "rows must be None", pcg, rows, b, protect="prd")
        fails(ValueError, "need a loader", pcg, rows, b, spares=1)
        fails(Error, "none|memory|local|prd", pcg, rows, b, protect="well")
        fails(Error, "pmem_flush", pcg, rows, b, flush="often")
        fails(Error, "symmetric", pcg, sparse.triu(A, format="csr")[100 * rank :][:100], b)
        if rank == 0:
            fails(ZeroDivisionError, "", pcg, rows, b, monitor=lambda *_: 1 / 0)
        else:
            check(*pcg(rows, b))
    """
    python(2, PROBLEM + code)


def test_a_spare_takes_a_killed_ranks_place(cluster, python):
    code = """
        mine = part(rank, 2) if rank < 2 else (None, None)
        x, report = mpipmem.pcg(*mine, spares=1, kill="1@20", loader=lambda r: (*part(r, 2), None))
        check(x, report)
        assert (len(x), report.first_row, report.dead_ranks) == (100, 50 * rank, 1)
        print("solved", flush=True)
    """
    script = python.write(PROBLEM + code)
    if is_open_mpi():
        result = python.run(3, script, launcher=("--with-ft", "ulfm"), check=False)
    else:
        result = cluster.run(3, "mpipmem", "run", "--survive", "--", python.program, script)
    assert result.stdout.count("solved") == 2, result
