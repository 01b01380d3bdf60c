/* Solves a Poisson problem by a CG that flushes only its iteration counter.
 *
 *     mpicc -O2 cg.c $(pkg-config --cflags --libs mpipmem) -lm -o cg
 *     mpiexec -n 4 ./cg [COLUMNS]
 *
 * It prints "kept K of N iterations", which an earlier run had made, and then the residual. Kill it
 * and run it again: it goes on from the newest iteration whose invariants hold. */
#include <inttypes.h>
#include <math.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

/* Each rank has a square of the grid, below that of the rank before it. */
struct grid {
    int side, above, below;
    double *top, *bottom; /* the neighbours' nearest rows */
};

static void multiply(void *context, const double *x, double *y)
{
    const struct grid *grid = context;
    int n = grid->side;
    MPI_Sendrecv(x, n, MPI_DOUBLE, grid->above, 0, grid->bottom, n, MPI_DOUBLE, grid->below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(x + (n - 1) * n, n, MPI_DOUBLE, grid->below, 1, grid->top, n, MPI_DOUBLE,
                 grid->above, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < n; i++) {
        const double *row = x + i * n;
        const double *up = i > 0 ? row - n : grid->top, *down = i < n - 1 ? row + n : grid->bottom;
        for (int j = 0; j < n; j++)
            y[i * n + j] = 4 * row[j] - up[j] - down[j] - (j > 0 ? row[j - 1] : 0) -
                           (j < n - 1 ? row[j + 1] : 0);
        /* Only for measuring lost work under MPIPMEM_TEST_CACHE. */
        mpipmem_test_access(row, n * sizeof *x);
        mpipmem_test_access(y + i * n, n * sizeof *y);
    }
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int side = argc > 1 ? atoi(argv[1]) : 800;
    size_t rows = (size_t)side * side;
    double *b = calloc(3 * rows + 2 * side, sizeof *b), *x = b + rows, *product = x + rows;
    struct grid grid = {side, rank > 0 ? rank - 1 : MPI_PROC_NULL,
                        rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL, product + rows,
                        product + rows + side};
    for (size_t i = 0; i < rows; i++)
        b[i] = 1 + sin((double)i);

    mpipmem_state *state;
    mpipmem_progress progress;
    mpipmem_state_open(MPI_COMM_WORLD, "poisson", MPI_INFO_NULL, &state);
    mpipmem_cg(state, multiply, &grid, rows, b, x, 1e-8, 100000, 16, &progress);

    double squares[2] = {0, 0};
    multiply(&grid, x, product);
    for (size_t i = 0; i < rows; i++) {
        squares[0] += (b[i] - product[i]) * (b[i] - product[i]);
        squares[1] += b[i] * b[i];
    }
    MPI_Allreduce(MPI_IN_PLACE, squares, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        fprintf(stderr, "kept %" PRId64 " of %" PRId64 " iterations\n", progress.kept,
                progress.reached);
        printf("%" PRId64 " iterations, residual %.3e\n", progress.done,
               sqrt(squares[0] / squares[1]));
    }
    mpipmem_state_drop(&state);
    free(b);
    MPI_Finalize();
    return !progress.is_complete;
}
