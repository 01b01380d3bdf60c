/* Heat spreading round a ring, as a batch job would run it: it commits when it is told to, stops
 * before Slurm's time limit, and resumes on any number of ranks.
 *
 *     mpicc state_ring.c $(pkg-config --cflags --libs mpipmem) -o ring
 *     MPIPMEM_FAILSAFE=checkpoint mpiexec -n 2 ./ring 100
 *     MPIPMEM_FAILSAFE=checkpoint mpiexec -n 3 ./ring 200
 *
 * The second run prints "steps 100 to 200", and the heat that one run of 200 steps leaves. A run
 * that stops early exits with 1, so that requeue.sbatch queues it again. */
#include <inttypes.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

static const int64_t cells = 100000;

static void advance(double *u, int64_t count, int rank, int ranks)
{
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Sendrecv(&u[1], 1, MPI_DOUBLE, left, 0, &u[count + 1], 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&u[count], 1, MPI_DOUBLE, right, 0, &u[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    double before = u[0];
    for (int64_t i = 1; i <= count; i++) {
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
    int64_t steps = argc > 1 ? strtoll(argv[1], NULL, 10) : 1000;
    int64_t start = cells * rank / ranks, count = cells * (rank + 1) / ranks - start;

    /* Errors are fatal, as they are for MPI calls on MPI_COMM_WORLD. */
    mpipmem_state *state;
    double *u;
    int64_t step = 0;
    mpipmem_state_open(MPI_COMM_WORLD, "ring", MPI_INFO_NULL, &state);
    mpipmem_state_shape(state, "step", MPI_INT64_T, 0, NULL, NULL, NULL, NULL);
    mpipmem_state_add(state, "step", &step, sizeof step);
    mpipmem_state_shape(state, "u", MPI_DOUBLE, 1, &cells, &start, &count, (int[]){1});
    mpipmem_state_alloc(state, "u", (size_t)(count + 2) * sizeof *u, (void *)&u);
    if (step == 0 && rank == 0)
        u[1] = 1;

    int64_t first = step;
    for (int commit = 0, stop = 0; step < steps && !stop;) {
        advance(u, count, rank, ranks);
        step++;
        mpipmem_state_advise(state, &commit, &stop);
        if (commit || step == steps)
            mpipmem_state_commit(state);
    }
    if (rank == 0)
        printf("steps %" PRId64 " to %" PRId64 ": heat %.17g\n", first, step, u[1]);
    mpipmem_state_close(&state);
    MPI_Finalize();
    return step < steps;
}
