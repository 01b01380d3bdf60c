/*
 * A profiler that counts writes, and saves the counts by MPI-IO from within MPI_Finalize.
 *
 * It is the standard's kind, in which MPI_X calls PMPI_X. With -DBOTH_NAMES it is Darshan's kind,
 * which defines PMPI_X too and calls the next library that does.
 */
#include <dlfcn.h>
#include <mpi.h>

#ifdef BOTH_NAMES
#define NEXT(name) (__extension__(__typeof__(&PMPI_##name)) dlsym(RTLD_NEXT, "PMPI_" #name))
#define ALSO_AS_PMPI(name) __typeof__(MPI_##name) PMPI_##name __attribute__((alias("MPI_" #name)))
#else
#define NEXT(name) PMPI_##name
#define ALSO_AS_PMPI(name) __typeof__(MPI_##name) PMPI_##name
#endif

static char counts[] = "00 ";

int MPI_Init(int *argc, char ***argv)
{
    counts[0]++;
    return NEXT(Init)(argc, argv);
}
ALSO_AS_PMPI(Init);

int MPI_File_write_at(MPI_File fh, MPI_Offset offset, const void *buf, int count,
                      MPI_Datatype datatype, MPI_Status *status)
{
    counts[1]++;
    return NEXT(File_write_at)(fh, offset, buf, count, datatype, status);
}
ALSO_AS_PMPI(File_write_at);

int MPI_Finalize(void)
{
    MPI_File log;
    PMPI_File_open(MPI_COMM_WORLD, "profile", MPI_MODE_WRONLY | MPI_MODE_CREATE, MPI_INFO_NULL,
                   &log);
    PMPI_File_write_ordered(log, counts, sizeof counts - 1, MPI_CHAR, MPI_STATUS_IGNORE);
    PMPI_File_close(&log);
    return NEXT(Finalize)();
}
ALSO_AS_PMPI(Finalize);
