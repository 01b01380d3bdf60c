/* Reductions that a death cannot make hang. */
#ifndef ESR_COMM_REDUCE_H
#define ESR_COMM_REDUCE_H

#include "esr/comm/comm.h"

/* Folds `from` into `into`. The order of the two must not matter. */
typedef void esr_fold(void *into, const void *from, size_t bytes);

/* Leaves the same bits on every rank of the group. */
int esr_reduce(struct esr_comm *comm, const struct esr_group *group, void *data, size_t bytes,
               esr_fold *fold);
int esr_sum(struct esr_comm *comm, const struct esr_group *group, double *values, size_t count);

/* Over all living ranks. esr_share merges tables in which each byte is set by one rank at most,
 * or by several to the same value. */
int esr_max(struct esr_comm *comm, int64_t *values, size_t count);
int esr_share(struct esr_comm *comm, void *table, size_t bytes);

/* Over all living ranks: gives the error and the message of the lowest rank that failed. Passes
 * ESR_LOST and ESR_BROKEN through. */
int esr_agree(struct esr_comm *comm, int error);

/* The same for the errors that ranks have deferred. */
int esr_agree_deferred(struct esr_comm *comm);

#endif
