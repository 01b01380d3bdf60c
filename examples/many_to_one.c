/* Many origins keep their state on one target, the only rank that needs persistent memory. The
 * origins go back to work at MPI_Win_complete, while the target persists.
 *
 *     mpicc -O2 many_to_one.c $(pkg-config --cflags --libs mpipmem) -o many_to_one
 *     mpiexec -n 4 ./many_to_one [ROUNDS]
 *
 * It prints "digest after 10000 rounds: D". Kill it, and even delete the origins' stores: the same
 * command then prints "resuming after round N", and the same digest. */
#include <mpi.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { TARGET = 0, WALKERS = 1024 };

static void walk(uint64_t *walkers, int rank)
{
    for (int i = 0; i < WALKERS; i++)
        walkers[i] = walkers[i] * 6364136223846793005U + (uint64_t)rank * WALKERS + i;
}

static void run_origin(MPI_Win win, MPI_Group target, int rank, long rounds_left)
{
    static uint64_t walkers[WALKERS];
    MPI_Aint place = (MPI_Aint)(rank - 1) * WALKERS;

    MPI_Win_start(target, 0, win);
    MPI_Win_Get_pmem(walkers, WALKERS, MPI_UINT64_T, TARGET, place, WALKERS, MPI_UINT64_T, win);
    MPI_Win_complete(win);

    for (long round = 0; round < rounds_left; round++) {
        walk(walkers, rank);
        MPI_Win_start(target, 0, win);
        MPI_Win_Put_pmem(walkers, WALKERS, MPI_UINT64_T, TARGET, place, WALKERS, MPI_UINT64_T, win);
        MPI_Win_complete(win);
    }
}

static void run_target(MPI_Win win, MPI_Group origins, long rounds_left)
{
    MPI_Win_post(origins, 0, win);
    MPI_Win_wait(win); /* the origins only read, so there is nothing to persist */

    for (long round = 0; round < rounds_left; round++) {
        MPI_Win_post(origins, 0, win);
        MPI_Win_Wait_persist(win);
    }
}

int main(int argc, char **argv)
{
    int rank;
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;

    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_name", "walkers");
    MPI_Aint count = rank == TARGET ? (MPI_Aint)(ranks - 1) * WALKERS : 0;
    uint64_t *all;
    MPI_Win win;
    MPI_Win_allocate(count * (MPI_Aint)sizeof *all, sizeof *all, info, MPI_COMM_WORLD, &all, &win);

    /* Only the target persists, so only its version counts the rounds. */
    int64_t done;
    mpipmem_win_version(win, &done);
    MPI_Bcast(&done, 1, MPI_INT64_T, TARGET, MPI_COMM_WORLD);

    MPI_Group everyone;
    MPI_Group others;
    MPI_Win_get_group(win, &everyone);
    if (rank == TARGET) {
        if (done > 0)
            printf("resuming after round %lld\n", (long long)done);
        MPI_Group_excl(everyone, 1, (int[]){TARGET}, &others);
        run_target(win, others, rounds - done);
        uint64_t digest = 0;
        for (MPI_Aint i = 0; i < count; i++)
            digest = digest * 31 + all[i];
        printf("digest after %ld rounds: %016llx\n", rounds, (unsigned long long)digest);
    } else {
        MPI_Group_incl(everyone, 1, (int[]){TARGET}, &others);
        run_origin(win, others, rank, rounds - done);
    }
    MPI_Group_free(&others);
    MPI_Group_free(&everyone);

    MPI_Win_free(&win);
    mpipmem_win_delete(MPI_COMM_WORLD, "walkers", info);
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
