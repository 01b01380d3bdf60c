/* pingpong single|multiple: a plain MPI program that prints its 8-byte round trip, in microseconds.
 */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { WARM_UP = 50000, TRIPS = 300000 };

int main(int argc, char **argv)
{
    int level =
        argc > 1 && strcmp(argv[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int rank;
    double word = 0, start = 0;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int trip = -WARM_UP; trip < TRIPS && rank < 2; trip++) {
        if (trip == 0)
            start = MPI_Wtime();
        if (rank == 0)
            MPI_Send(&word, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(&word, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("%.4f\n", 1e6 * (MPI_Wtime() - start) / TRIPS);
    MPI_Finalize();
    return 0;
}
