/* Heat flow along a rod, with halos exchanged through a persistent window.
 *
 *     mpicc -O2 halo.c $(pkg-config --cflags --libs mpipmem) -o halo
 *     mpiexec -n 4 ./halo [STEPS]
 *
 * It prints "heat after 10000 steps: H". Kill it whenever you like: the same command then prints
 * "resuming after step N", and the same result. */
#include <mpi.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 4096 }; /* on each rank, between two halo cells */

static void diffuse(double *u)
{
    double left = u[0];
    for (int i = 1; i <= CELLS; i++) {
        double here = u[i];
        u[i] += 0.25 * (left - 2 * here + u[i + 1]);
        left = here;
    }
}

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;
    int left = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int right = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

    /* The name is all that makes this window persistent. */
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_name", "rod");
    double *u;
    MPI_Win win;
    MPI_Win_allocate((CELLS + 2) * sizeof *u, sizeof *u, info, MPI_COMM_WORLD, &u, &win);

    int64_t step;
    mpipmem_win_version(win, &step);
    if (step == 0)
        u[CELLS] = 1000; /* a hot spot at the end of each piece */
    else if (rank == 0)
        printf("resuming after step %lld\n", (long long)step);

    for (; step < steps; step++) {
        diffuse(u);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
        MPI_Win_Put_pmem(&u[1], 1, MPI_DOUBLE, left, CELLS + 1, 1, MPI_DOUBLE, win);
        MPI_Win_Put_pmem(&u[CELLS], 1, MPI_DOUBLE, right, 0, 1, MPI_DOUBLE, win);
        /* The new version holds the local stores of diffuse() and the neighbours' puts. */
        MPI_Win_Fence_persist(MPI_MODE_NOSUCCEED, win);
    }

    double mine = 0;
    double heat;
    for (int i = 1; i <= CELLS; i++)
        mine += u[i];
    MPI_Reduce(&mine, &heat, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("heat after %lld steps: %.17g\n", (long long)step, heat);

    MPI_Win_free(&win);
    mpipmem_win_delete(MPI_COMM_WORLD, "rod", info); /* so that the next run starts afresh */
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
