/*
 * Level 2: copies of a shard's header and log, which a rank of another store keeps.
 *
 * `hosts` has that rank, in MPI_COMM_WORLD, for each of the shard's copies.
 */
#ifndef CACHE_LOG_REPLICA_H
#define CACHE_LOG_REPLICA_H

#include "core/rpc/rpc.h"
#include "mpiio-cache/format/record.h"

/* The handler of CORE_SERVICE_REPLICA. */
core_handler cache_replica_serve;

struct cache_replicas {
    uint64_t cache;
    uint32_t index, copies;
    const int32_t *hosts;
};

/* Where replicas go, and how large they may grow. */
struct cache_replica_place {
    int64_t limit; /* 0 asks for the default */

    /* For each copy, the identity of a store that its host has joined; or else 0, and these: */
    uint64_t stores[CORE_COPIES_MAX];
    enum core_flush flush;
    uint64_t avoid;         /* the identity of the shard's own store */
    char pattern[PATH_MAX]; /* a pmem_path; "" for that of the host's environment */
};

int cache_replicas_create(const struct cache_replicas *replicas, const struct cache_header *header,
                          const struct cache_replica_place *place);

/* Sends sealed records. Sets *full if some replica had no room, and so does not hold them. */
int cache_replicas_append(const struct cache_replicas *replicas, const struct cache_batch *batch,
                          const char *data, size_t bytes, bool *full);

/* Sends the header. A replica frees what that retires, and ends if it is no longer CACHE_ACTIVE. */
int cache_replicas_update(const struct cache_replicas *replicas, const struct cache_header *header);

/* The default of pmem_log_size, given that of pmem_cache_size. */
static inline int64_t cache_replica_share(int64_t share)
{
    return CORE_MAX(share / 8, CORE_MIB);
}

/* Lets go of those that this process keeps, as they are, when the job ends. */
void cache_replicas_abandon(void);

#endif
