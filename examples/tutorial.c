/* Heat spreading round a ring, in the smallest program that resumes after a crash. docs/tutorial.md
 * goes through it.
 *
 *     mpicc tutorial.c $(pkg-config --cflags --libs mpipmem) -o heat
 *     mpiexec -n 2 ./heat 60      # the last rank kills itself after step 60
 *     mpiexec -n 2 ./heat
 *
 * The second run prints "steps 60 to 100: heat 0.056348", the heat of a run that was left alone. */
#include <mpi.h>
#include <mpipmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 1000, STEPS = 100 }; /* each rank's cells lie between two ghosts */

static void advance(double *u, int rank, int ranks)
{
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Sendrecv(&u[1], 1, MPI_DOUBLE, left, 0, &u[CELLS + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&u[CELLS], 1, MPI_DOUBLE, right, 0, &u[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    double before = u[0];
    for (int i = 1; i <= CELLS; i++) {
        double here = u[i];
        u[i] = (before + 2 * here + u[i + 1]) / 4;
        before = here;
    }
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long fatal = argc > 1 ? strtol(argv[1], NULL, 10) : 0;

    double u[CELLS + 2] = {0, rank == 0};
    int step = 0;

    mpipmem_state *state;
    mpipmem_state_open(MPI_COMM_WORLD, "heat", MPI_INFO_NULL, &state);
    mpipmem_state_add(state, "u", u, sizeof u);
    mpipmem_state_add(state, "step", &step, sizeof step);

    int first = step;
    while (step < STEPS) {
        advance(u, rank, ranks);
        step++;
        mpipmem_state_commit(state);
        if (step == fatal && rank == ranks - 1)
            (void)raise(SIGKILL);
    }
    if (rank == 0) {
        printf("steps %d to %d: heat %f\n", first, step, u[1]);
        (void)fflush(stdout); /* the result is out before the state goes */
    }
    mpipmem_state_drop(&state);
    return MPI_Finalize();
}
