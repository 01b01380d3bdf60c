/* Multiplies two matrices, flushing only checksums. Each rank has N rows of A and of C.
 *
 *     mpicc -O2 matmul.c $(pkg-config --cflags --libs mpipmem) -lm -o matmul
 *     mpiexec -n 4 ./matmul [N [WIDTH]]
 *
 * It prints "kept K of B blocks", which an earlier run had made, and then the norm of C. Kill it
 * and run it again: it computes only the blocks that fail their checksums. */
#include <inttypes.h>
#include <math.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    size_t n = argc > 1 ? strtoul(argv[1], NULL, 10) : 2000;
    size_t width = argc > 2 ? strtoul(argv[2], NULL, 10) : 400;
    double *a = calloc(3 * n * n, sizeof *a), *b = a + n * n, *c = b + n * n;
    for (size_t i = 0; i < n * n; i++) {
        a[i] = sin((double)(i + rank * n * n));
        b[i] = cos((double)i / 3);
    }

    mpipmem_state *state;
    mpipmem_progress progress;
    mpipmem_state_open(MPI_COMM_WORLD, "product", MPI_INFO_NULL, &state);
    mpipmem_matmul(state, NULL, NULL, n, n, n, a, b, c, width, &progress);

    double squares = 0;
    for (size_t i = 0; i < n * n; i++)
        squares += c[i] * c[i];
    MPI_Allreduce(MPI_IN_PLACE, &squares, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        fprintf(stderr, "kept %" PRId64 " of %" PRId64 " blocks\n", progress.kept,
                progress.reached);
        printf("|C| = %.17g\n", sqrt(squares));
    }
    mpipmem_state_drop(&state);
    free(a);
    MPI_Finalize();
    return 0;
}
