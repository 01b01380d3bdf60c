/* Solves a row-distributed system of the program's own: -u'' + u = 1 + x (1 - x) / 2 on (0, 1),
 * whose solution is u = x (1 - x) / 2.
 *
 *     mpicc -O2 pcg.c $(pkg-config --cflags --libs mpipmem) -lm -o pcg
 *     mpiexec -n 4 ./pcg
 *
 * Each rank prints why the solve ended, and the largest error in its rows. Kill it and run it
 * again, and it resumes. With an argument, that many ranks are spares, and the job outlives as many
 * deaths:
 *
 *     mpiexec -disable-auto-cleanup -n 5 mpipmem run --survive -- ./pcg 1
 */
#include <math.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 3000 };
static const double H = 1.0 / (N + 1);

static double exact(int64_t row)
{
    double x = (double)(row + 1) * H;
    return x * (1 - x) / 2;
}

/* Called for each compute rank, and later for each spare that takes one's place. */
static int load(mpipmem_pcg *pcg, int part, int parts, void *context)
{
    (void)context;
    static int64_t start[N + 1], columns[3 * N];
    static double values[3 * N], b[N];
    int64_t first = (int64_t)N * part / parts;
    int64_t rows = (int64_t)N * (part + 1) / parts - first;
    int64_t entries = 0;
    for (int64_t i = 0, row = first; i < rows; i++, row++) {
        for (int64_t column = row > 0 ? row - 1 : 0; column <= row + 1 && column < N; column++) {
            columns[entries] = column;
            values[entries++] = column == row ? 2 / (H * H) + 1 : -1 / (H * H);
        }
        start[i + 1] = entries;
        b[i] = 1 + exact(row);
    }
    return mpipmem_pcg_set_rows(pcg, first, rows, start, columns, values, b, NULL);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "precond", "ic0");
    MPI_Info_set(info, "rtol", "1e-7");
    MPI_Info_set(info, "spares", argc > 1 ? argv[1] : "0");

    /* Errors end the program, as MPI's do by default. */
    mpipmem_pcg *pcg;
    mpipmem_pcg_create(MPI_COMM_WORLD, info, &pcg);
    mpipmem_pcg_set_loader(pcg, load, NULL);
    mpipmem_pcg_solve(pcg);

    /* Ranks may have died, so each reports by itself. */
    int converged;
    const char *reason;
    int64_t first, rows;
    const double *x;
    double error = 0;
    mpipmem_pcg_outcome(pcg, &converged, &reason);
    mpipmem_pcg_solution(pcg, &first, &rows, &x);
    for (int64_t i = 0; i < rows; i++)
        error = fmax(error, fabs(x[i] - exact(first + i)));
    if (rows > 0)
        printf("%s: largest error %.1e in %lld rows from %lld\n", reason, error, (long long)rows,
               (long long)first);

    mpipmem_pcg_free(&pcg);
    MPI_Info_free(&info);
    MPI_Finalize();
    return converged && error < 1e-6 ? EXIT_SUCCESS : EXIT_FAILURE;
}
