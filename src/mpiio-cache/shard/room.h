/* Writing to a shard that may be full. These wait for other ranks, so no handler may call them. */
#ifndef CACHE_SHARD_ROOM_H
#define CACHE_SHARD_ROOM_H

#include "mpiio-cache/shard/shard.h"

/* Gets the shard's records out of the store and its replicas: by a drain, or else by spilling. */
int cache_shard_relieve(struct cache_shard *shard);

/*
 * As cache_shard_write, after that gave CACHE_FULL. If no room can be made, the batch goes straight
 * to the file, and its first record's order is 0. It gives CACHE_FULL only where that cannot be.
 */
int cache_shard_write_anyhow(struct cache_shard *shard, struct cache_batch *batch,
                             const char *data);

/* Drains a stream's writes while they are still in the CPU's cache, if there are enough of them. */
void cache_shard_drain_early(struct cache_shard *shard);

static inline bool cache_shard_has_stream(const struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    return shard->policy.streams && shard->policy.timed &&
           cache_generation(control, control->current)->dense >= 2 * CORE_MIB;
}

/* The same on a worker, for a stream that nobody here is writing, or whose drain takes long. */
void cache_shard_drain_behind(struct cache_shard *shard);

/* The segments that its records and layers take. */
int64_t cache_shard_weight(const struct cache_shard *shard);

#endif
