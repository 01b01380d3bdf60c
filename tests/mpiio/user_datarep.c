/* Neither MPICH nor Open MPI accepts a user's data representation. Preloaded after the library,
 * this makes them seem to know one, called "user". */
#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

int PMPI_File_set_view(MPI_File fh, MPI_Offset disp, MPI_Datatype etype, MPI_Datatype filetype,
                       const char *datarep, MPI_Info info)
{
    __typeof__(PMPI_File_set_view) *next = NULL;
    *(void **)&next = dlsym(RTLD_NEXT, "PMPI_File_set_view");
    return next(fh, disp, etype, filetype, strcmp(datarep, "user") ? datarep : "native", info);
}
