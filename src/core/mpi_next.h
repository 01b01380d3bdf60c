/*
 * Calls to the MPI underneath.
 *
 * The library defines both MPI_X and PMPI_X for each call that it intercepts (the tables in
 * src/pmpi), because Fortran bindings call the latter. So the library's own code reaches MPI by
 * MPI_NEXT(X)(...) if X is intercepted, and by PMPI_X(...) if it is not.
 */
#ifndef CORE_MPI_NEXT_H
#define CORE_MPI_NEXT_H

#include <mpi.h>
#include <stdatomic.h>

void *core_mpi_lookup(const char *symbol);

#define MPI_NEXT(name)                                                                             \
    __extension__({                                                                                \
        static _Atomic(void *) known_;                                                             \
        if (!atomic_load_explicit(&known_, memory_order_relaxed))                                  \
            known_ = core_mpi_lookup("PMPI_" #name);                                               \
        (__typeof__(&PMPI_##name))atomic_load_explicit(&known_, memory_order_relaxed);             \
    })

#endif
