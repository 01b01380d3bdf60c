/* The manual's `app`: any MPI-IO program. It writes a file, and syncs it eight times. */
#include <mpi.h>

int main(int argc, char **argv)
{
    int rank;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argc > 1 ? argv[1] : "result.dat",
                  MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
    for (const char *digit = "12345678"; *digit; digit++) {
        MPI_File_write_at(file, rank, digit, 1, MPI_CHAR, MPI_STATUS_IGNORE);
        MPI_File_sync(file);
    }
    MPI_File_close(&file);
    return MPI_Finalize();
}
