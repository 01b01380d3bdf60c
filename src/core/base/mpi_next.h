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
#include <stdint.h>

void *core_mpi_lookup(const char *symbol);

static inline void *core_mpi_next(_Atomic uintptr_t *known, const char *symbol)
{
    if (!*known)
        *known = (uintptr_t)core_mpi_lookup(symbol);
    return (void *)*known;
}

#define MPI_NEXT(name)                                                                             \
    __extension__({                                                                                \
        static _Atomic uintptr_t known_;                                                           \
        (__typeof__(&PMPI_##name))core_mpi_next(&known_, "PMPI_" #name);                           \
    })

#endif
