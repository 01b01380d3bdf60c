/* Heat spreading through a plate, committed after every step. It shows the three kinds of object:
 * the plate is a pair, the log is tracked, and the clock is copied.
 *
 *     mpicc -O2 state_heat.c $(pkg-config --cflags --libs mpipmem) -o state_heat
 *     mpiexec -n 4 ./state_heat [STEPS] [--overlap]
 *
 * It prints "heat H, on average A". Kill it whenever you like: the same command then prints
 * "resuming after step N", and the same result. */
#include <inttypes.h>
#include <mpipmem.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 64, COLUMNS = 256 }; /* a rank's strip; rows 0 and ROWS + 1 are ghosts */

typedef double row[COLUMNS];

static void fill_ghosts(row *u, int rank, int ranks)
{
    int up = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int down = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    for (int j = 0; j < COLUMNS; j++) {
        u[0][j] = 100; /* the plate's top edge is hot, and its bottom edge cold */
        u[ROWS + 1][j] = 0;
    }
    MPI_Sendrecv(u[1], COLUMNS, MPI_DOUBLE, up, 0, u[ROWS + 1], COLUMNS, MPI_DOUBLE, down, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(u[ROWS], COLUMNS, MPI_DOUBLE, down, 0, u[0], COLUMNS, MPI_DOUBLE, up, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Writes every cell of `next` but the ghosts, and returns the strip's heat. */
static double sweep(row *u, row *next)
{
    double heat = 0;
    for (int i = 1; i <= ROWS; i++) {
        next[i][0] = next[i][COLUMNS - 1] = 0;
        for (int j = 1; j < COLUMNS - 1; j++) {
            next[i][j] = 0.25 * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
            heat += next[i][j];
        }
    }
    return heat;
}

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    bool overlap = strcmp(argv[argc - 1], "--overlap") == 0;
    int64_t steps = argc - overlap > 1 ? strtoll(argv[1], NULL, 10) : 10000;
    if (steps < 1) {
        (void)fprintf(stderr, "usage: state_heat [STEPS] [--overlap]\n");
        MPI_Finalize();
        return 2;
    }

    /* Errors are fatal, as they are for MPI calls on MPI_COMM_WORLD. */
    mpipmem_state *state;
    row *u;
    row *next;
    double *heat_log;
    int64_t step = 0;
    mpipmem_state_open(MPI_COMM_WORLD, "heat", MPI_INFO_NULL, &state);
    mpipmem_state_alloc_pair(state, "plate", (ROWS + 2) * sizeof(row), (void *)&u, (void *)&next);
    mpipmem_state_alloc(state, "log", (size_t)steps * sizeof *heat_log, (void *)&heat_log);
    mpipmem_state_add(state, "step", &step, sizeof step);
    if (rank == 0 && step > 0)
        (void)fprintf(stderr, "resuming after step %" PRId64 "\n", step);

    while (step < steps) {
        fill_ghosts(u, rank, ranks);
        heat_log[step++] = sweep(u, next);
        if (overlap)
            mpipmem_state_commit_begin(state); /* flushed during the next sweep */
        else
            mpipmem_state_commit(state);
    }

    double mine[2] = {heat_log[steps - 1], 0};
    double total[2];
    for (int64_t i = 0; i < steps; i++)
        mine[1] += heat_log[i] / (double)steps;
    MPI_Reduce(mine, total, 2, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("heat %.17g, on average %.17g\n", total[0], total[1]);
        (void)fflush(stdout); /* the result is out before the state goes */
    }
    mpipmem_state_drop(&state);
    MPI_Finalize();
    return 0;
}
