/*
 * pingpong single|multiple: a plain MPI program. It prints its 8-byte round trip in microseconds,
 * and the milliseconds that MPI_Init and MPI_Finalize took together.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { WARM_UP = 50000, TRIPS = 300000 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
    int level =
        argc > 1 && strcmp(argv[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int rank;
    double word = 0, start = now();
    MPI_Init_thread(&argc, &argv, level, &level);
    double initializing = now() - start;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int trip = -WARM_UP; trip < TRIPS && rank < 2; trip++) {
        if (trip == 0)
            start = now();
        if (rank == 0)
            MPI_Send(&word, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    double end = now();
    MPI_Finalize();
    if (rank == 0)
        printf("%.4f %.1f\n", 1e6 * (end - start) / TRIPS, 1e3 * (initializing + now() - end));
    return 0;
}
