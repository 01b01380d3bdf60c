/* A plain MPI-IO program that overwrites its one restart file after every step, as many do. The
 * file holds each rank's field, in which every value is the number of the step.
 *
 *     mpicc checkpoint.c -o checkpoint
 *     mpiexec -n 2 ./checkpoint restart 20 12    # dies in the checkpoint of step 12, of 20
 *     mpiexec -n 2 ./checkpoint restart 20
 *
 * The second run prints "restart is torn: starting again from step 0". If both are started by
 * `mpipmem run`, with MPIPMEM_COMMIT=close, it prints "resuming from step 11". */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { VALUES = 100000 };

static int rank;
static int field[VALUES];

static MPI_Offset place(int value)
{
    return ((MPI_Offset)rank * VALUES + value) * (MPI_Offset)sizeof *field;
}

/* Returns the step that the file holds, 0 if there is no file, or -1 if it mixes steps. */
static int restart(const char *name)
{
    MPI_File file;
    if (MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &file))
        return 0;
    MPI_File_read_at_all(file, place(0), field, VALUES, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    int step = field[0], whole = 1;
    MPI_Bcast(&step, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; i < VALUES; i++)
        whole &= field[i] == step;
    MPI_Allreduce(MPI_IN_PLACE, &whole, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return whole ? step : -1;
}

static void checkpoint(const char *name, int dies)
{
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
    for (int i = 0; i < VALUES; i += VALUES / 2) {
        MPI_File_write_at_all(file, place(i), field + i, VALUES / 2, MPI_INT, MPI_STATUS_IGNORE);
        if (dies)
            raise(SIGKILL);
    }
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: checkpoint FILE STEPS [STEP]\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long steps = strtol(argv[2], NULL, 10), fatal = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
    int step = restart(argv[1]);
    if (rank == 0 && step < 0)
        printf("%s is torn: starting again from step 0\n", argv[1]);
    else if (rank == 0 && step > 0)
        printf("resuming from step %d\n", step);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    for (step = step < 0 ? 1 : step + 1; step <= steps; step++) {
        for (int i = 0; i < VALUES; i++)
            field[i] = step;
        checkpoint(argv[1], step == fatal);
    }
    return MPI_Finalize();
}
