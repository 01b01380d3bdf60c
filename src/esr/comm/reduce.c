/* Reductions by recursive doubling. MPI's own need a communicator of exactly the ranks that take
 * part, and making one after a death can hang if another follows. */
#include "esr/comm/reduce.h"

#include <stdio.h>
#include <string.h>

/* Sends `data` to member `to` and folds in that of member `from`. Either may be -1. */
static int exchange(struct esr_comm *comm, const struct esr_group *group, int to, int from,
                    void *data, size_t bytes, esr_fold *fold)
{
    if (from >= 0)
        esr_receive(comm, group->rank[from], ESR_REDUCE, comm->scratch, bytes);
    if (to >= 0)
        esr_send(comm, group->rank[to], ESR_REDUCE, data, bytes);
    ESR_TRY(esr_wait(comm));
    if (from >= 0)
        fold(data, comm->scratch, bytes);
    return MPI_SUCCESS;
}

static void take(void *into, const void *from, size_t bytes)
{
    memcpy(into, from, bytes);
}

int esr_reduce(struct esr_comm *comm, const struct esr_group *group, void *data, size_t bytes,
               esr_fold *fold)
{
    if (comm->broken)
        return ESR_BROKEN;
    int core = 1; /* the members beyond this power of two go through a partner within it */
    while (core <= group->size / 2)
        core *= 2;
    int me = group->me;
    if (me >= core)
        return exchange(comm, group, me - core, me - core, data, bytes, take);

    bool partner = me + core < group->size;
    if (partner)
        ESR_TRY(exchange(comm, group, -1, me + core, data, bytes, fold));
    for (int bit = 1; bit < core; bit *= 2)
        ESR_TRY(exchange(comm, group, me ^ bit, me ^ bit, data, bytes, fold));
    return partner ? exchange(comm, group, me + core, -1, data, bytes, fold) : MPI_SUCCESS;
}

static void add(void *into, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(double); i++)
        ((double *)into)[i] += ((const double *)from)[i];
}

int esr_sum(struct esr_comm *comm, const struct esr_group *group, double *values, size_t count)
{
    return esr_reduce(comm, group, values, count * sizeof *values, add);
}

static void keep_larger(void *into, const void *from, size_t bytes)
{
    int64_t *mine = into;
    const int64_t *theirs = from;
    for (size_t i = 0; i < bytes / sizeof *mine; i++)
        mine[i] = CORE_MAX(mine[i], theirs[i]);
}

int esr_max(struct esr_comm *comm, int64_t *values, size_t count)
{
    return esr_reduce(comm, &comm->living, values, count * sizeof *values, keep_larger);
}

static void merge(void *into, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)into)[i] |= ((const unsigned char *)from)[i];
}

int esr_share(struct esr_comm *comm, void *table, size_t bytes)
{
    return esr_reduce(comm, &comm->living, table, bytes, merge);
}

struct status {
    int64_t rank; /* INT64_MAX if it did not fail */
    int64_t error;
    char message[CORE_MESSAGE_MAX];
};

static void keep_first(void *into, const void *from, size_t bytes)
{
    if (((const struct status *)from)->rank < ((struct status *)into)->rank)
        memcpy(into, from, bytes);
}

int esr_agree(struct esr_comm *comm, int error)
{
    if (error == ESR_LOST || error == ESR_BROKEN)
        return error;
    struct status status = {.rank = error ? comm->rank : INT64_MAX, .error = error};
    (void)snprintf(status.message, sizeof status.message, "%s", error ? core_message() : "");
    ESR_TRY(esr_reduce(comm, &comm->living, &status, sizeof status, keep_first));
    return status.error ? core_fail((int)status.error, "%s", status.message) : error;
}

int esr_agree_deferred(struct esr_comm *comm)
{
    if (comm->deferred)
        core_describe("%s", comm->deferred_message);
    return esr_agree(comm, comm->deferred);
}
