/* Freeing the room that dead jobs' pools take for nothing. */
#ifndef CACHE_RECOVERY_SWEEP_H
#define CACHE_RECOVERY_SWEEP_H

#include "mpiio-cache/pool/pool.h"
#include "mpiio-cache/recovery/source.h"

struct cache_sweep {
    int64_t age; /* only what has been unused for so long goes */
    /* Whether a dead one is to go with its markers, whatever it holds; may be NULL. */
    bool (*is_unwanted)(const struct cache_finding *finding, const void *context);
    const void *context;
    void (*tell)(const struct cache_source *source); /* of each that goes; may be NULL */
    int64_t kept;                                    /* bytes of other jobs' records that stay */
};

/* Removes the dead shards that hold nothing unsynced. */
void cache_store_sweep(const struct store *store, struct cache_sweep *sweep);

/* Once for each pool, when its first file is opened: removes what is a day old. */
void cache_pool_sweep_first(struct cache_pool *pool, int64_t limit);

/* When the pool is out of room: sweeps its store now and then. Returns whether it did. */
bool cache_pool_reclaim(struct cache_pool *pool, int64_t limit);

/* For the last process to leave its pool: whether it holds nothing that a later job is to find. */
bool cache_pool_wind_up(struct cache_pool *pool);

#endif
