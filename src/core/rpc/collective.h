/*
 * Collective steps that serve other ranks' requests while they wait. MPI_COMM_NULL stands for a
 * process that works alone, and needs no MPI.
 */
#ifndef CORE_COLLECTIVE_H
#define CORE_COLLECTIVE_H

#include "core/base/error.h"

/*
 * Collective: gives every rank the error, and the message, of the lowest rank that has one. It is
 * also a barrier.
 */
int core_share_error(MPI_Comm comm, int error);
static inline int core_agree(MPI_Comm comm, int error)
{
    int shared = core_share_error(comm, error);
    return shared ? shared : error;
}

/* MPI_Bcast of bytes. Returns an error class. */
int core_broadcast(void *data, size_t bytes, int root, MPI_Comm comm);

/* Collective: makes each value the greatest that any rank has. */
int core_allreduce_max(MPI_Comm comm, int64_t values[], size_t count);

/* Collective: whether all ranks give the same value. */
static inline bool core_all_equal(MPI_Comm comm, uint64_t value)
{
    int64_t most[] = {(int64_t)value, (int64_t)~value};
    return core_allreduce_max(comm, most, 2) == MPI_SUCCESS && most[0] == ~most[1];
}

/* Collective: every rank's `bytes`, joined in the order of the ranks, for the caller to free. */
int core_gather_all(MPI_Comm comm, const void *mine, size_t bytes, void **all, size_t *total);

#endif
