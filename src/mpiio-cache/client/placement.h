/* Which stores an open's ranks form, and where their replicas go. */
#ifndef CACHE_CLIENT_PLACEMENT_H
#define CACHE_CLIENT_PLACEMENT_H

#include "mpiio-cache/cache.h"
#include "mpiio-cache/shard/shard.h"

struct cache_placement {
    uint64_t key; /* of all that this rank put into it */
    uint32_t shards, index;
    int host;            /* in MPI_COMM_WORLD: the lowest rank of this one's store */
    bool by_environment; /* the ring's stores are those of each rank's environment */
    uint64_t neighbours[CORE_COPIES_MAX]; /* their identities, if the ring is this open's; else 0 */
    struct cache_routes *routes;
};

/*
 * Finding it out takes an allgather, so a communicator remembers its last. This gives whether it
 * holds for this rank; it does if it does on all. Release `routes` in any case.
 */
bool cache_placement_recall(const struct cache_opening *opening, const struct store *store,
                            uint32_t copies, struct cache_placement *placement);

/* Collective. An error about the ring is printed. */
int cache_placement_find(const struct cache_opening *opening, const struct store *store,
                         uint32_t copies, struct cache_placement *placement);

#endif
