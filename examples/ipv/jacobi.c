/* Heat on a plate, by Jacobi sweeps, with rows divided among the ranks.
 *
 *     mpipmem-ipv -O2 jacobi.c -o jacobi -lm
 *     mpiexec -n 4 ./jacobi [COLUMNS [SWEEPS]]
 *
 * It prints "N sweeps, last change C, heat H", also when it was killed and run again. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void exchange_halos(double *u, int rows, int columns, int above, int below)
{
    MPI_Sendrecv(u + columns, columns, MPI_DOUBLE, above, 0, u + (size_t)(rows + 1) * columns,
                 columns, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(u + (size_t)rows * columns, columns, MPI_DOUBLE, below, 1, u, columns, MPI_DOUBLE,
                 above, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Returns the square of the change. */
static double sweep(double *u, double *next, int rows, int columns)
{
    double change = 0;
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j < columns - 1; j++) {
            int at = i * columns + j;
            next[at] = 0.25 * (u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1]);
            change += (next[at] - u[at]) * (next[at] - u[at]);
        }
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j < columns - 1; j++)
            u[i * columns + j] = next[i * columns + j];
    return change;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int columns = argc > 1 ? atoi(argv[1]) : 1024;
    int sweeps = argc > 2 ? atoi(argv[2]) : 2000;
    int rows = columns / ranks;
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

    double *u = calloc((size_t)(rows + 2) * columns, sizeof *u);
    double *next = calloc((size_t)(rows + 2) * columns, sizeof *next);
    for (int j = 0; rank == 0 && j < columns; j++)
        u[j] = 100;

    double change = 0;
    int done;
#pragma mpipmem persist(u [0:(rows + 2) * columns])
    for (done = 0; done < sweeps; done++) {
        exchange_halos(u, rows, columns, above, below);
        double mine = sweep(u, next, rows, columns);
        MPI_Allreduce(&mine, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (change < 1e-12)
            break;
    }

    double heat = 0;
    for (int at = columns; at < (rows + 1) * columns; at++)
        heat += u[at];
    MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d sweeps, last change %.17g, heat %.17g\n", done, sqrt(change), heat);
    free(u);
    free(next);
    MPI_Finalize();
    return 0;
}
