/* The solver's C interface, on three ranks: the caller's own rows, and what is refused. */
#include "../check.h"

#include <math.h>
#include <mpipmem.h>
#include <stdbool.h>
#include <string.h>

enum { N = 40, MOST_ENTRIES = 5 * N };

enum flaw { NO_FLAW, GAP, COLUMN, ONE_TRIANGLE, UNEQUAL, NOT_FINITE, NO_ROWS, FLAWS };

static int rank;

static double exact(int64_t row)
{
    return row < 0 || row >= N ? 0 : sin((double)row);
}

/* The rows of tridiag(-1, 3, -1), unsorted, with the diagonal in two halves and a stored zero.
 * Rank 1 has none. */
static void give_rows(mpipmem_pcg *pcg, enum flaw flaw, bool start_at_solution)
{
    static const int64_t FIRST[] = {0, 13, 13, N};
    int64_t first = FIRST[rank], rows = FIRST[rank + 1] - first, entries = 0;
    int64_t start[N + 1] = {0}, columns[MOST_ENTRIES];
    double values[MOST_ENTRIES], b[N], x0[N];
    for (int64_t i = 0, row = first; i < rows; i++, row++) {
        const int64_t column[] = {row + 1, row, row - 1, row, (row + 20) % N};
        const double value[] = {flaw == UNEQUAL && row == 3 ? -1.001 : -1, 1.5, -1, 1.5, 0};
        for (int k = flaw == ONE_TRIANGLE; k < 5; k++) {
            if (column[k] >= 0 && (column[k] < N || flaw == COLUMN)) {
                columns[entries] = column[k];
                values[entries++] = value[k];
            }
        }
        start[i + 1] = entries;
        b[i] = flaw == NOT_FINITE && row == 20 ? NAN
                                               : 3 * exact(row) - exact(row - 1) - exact(row + 1);
        x0[i] = exact(row);
    }
    if (flaw != NO_ROWS || rank != 2)
        CHECK_MPI(mpipmem_pcg_set_rows(pcg, first + (flaw == GAP && rank == 2), rows, start,
                                       columns, values, b, start_at_solution ? x0 : NULL));
}

static double figure(const mpipmem_pcg *pcg, const char *name)
{
    double value = NAN;
    CHECK_MPI(mpipmem_pcg_get(pcg, name, &value));
    return value;
}

static void check_solution(const mpipmem_pcg *pcg)
{
    int converged = 0;
    const char *reason = "";
    int64_t first = 0, rows = 0;
    const double *x = NULL;
    CHECK_MPI(mpipmem_pcg_outcome(pcg, &converged, &reason));
    CHECK(converged && strcmp(reason, "converged") == 0);
    CHECK_MPI(mpipmem_pcg_solution(pcg, &first, &rows, &x));
    CHECK(rows == (rank == 0 ? 13 : rank == 1 ? 0 : N - 13));
    for (int64_t i = 0; i < rows; i++)
        CHECK(fabs(x[i] - exact(first + i)) < 1e-11);
}

static void solve(const char *protect, bool start_at_solution)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "protect", protect);
    MPI_Info_set(info, "rtol", "1e-13");
    MPI_Info_set(info, "simulate_failure", "2@4 1@6");
    mpipmem_pcg *pcg = NULL;
    CHECK_MPI(mpipmem_pcg_create(MPI_COMM_WORLD, info, &pcg));
    MPI_Info_free(&info);
    give_rows(pcg, NO_FLAW, start_at_solution);
    CHECK_MPI(mpipmem_pcg_solve(pcg));
    check_solution(pcg);
    CHECK((figure(pcg, "iterations") == 0) == start_at_solution);
    CHECK(figure(pcg, "recoveries") == (start_at_solution ? 0 : 2));

    double value = 0;
    CHECK_MPI(mpipmem_pcg_solve(pcg));
    check_solution(pcg);
    CHECK(figure(pcg, "recoveries") == 0);
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_pcg_get(pcg, "colour", &value));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_pcg_recovery_get(pcg, 2, "seconds", &value));
    CHECK_MPI(mpipmem_pcg_free(&pcg));
    CHECK(pcg == NULL);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    solve("Memory", false);
    solve("local", false);
    solve("local", true);

    mpipmem_pcg *pcg = NULL;
    for (enum flaw flaw = GAP; flaw < FLAWS; flaw++) {
        CHECK_MPI(mpipmem_pcg_create(MPI_COMM_WORLD, MPI_INFO_NULL, &pcg));
        give_rows(pcg, flaw, false);
        CHECK_FAILS(MPI_ERR_ARG, mpipmem_pcg_solve(pcg));
        CHECK_MPI(mpipmem_pcg_free(&pcg));
    }

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "period", rank == 1 ? "2" : "1");
    CHECK_FAILS(MPI_ERR_INFO_VALUE, mpipmem_pcg_create(MPI_COMM_WORLD, info, &pcg));
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
