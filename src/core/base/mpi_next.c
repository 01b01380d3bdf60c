#include "core/base/mpi_next.h"

#include <dlfcn.h>

void *core_mpi_lookup(const char *symbol)
{
    void *function = dlsym(RTLD_NEXT, symbol);
    /* If MPI was linked before this library, nothing comes next and the first one is MPI's. */
    return function ? function : dlsym(RTLD_DEFAULT, symbol);
}
