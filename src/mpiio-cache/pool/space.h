/* A pool's space: segments, and the scratch memory and the shards that are cut from them. */
#ifndef CACHE_POOL_SPACE_H
#define CACHE_POOL_SPACE_H

#include "mpiio-cache/pool/pool.h"

/* What a taker may count on. */
enum {
    CACHE_UNCACHED = -1, /* as a limit: the segment does not count towards any */
    CACHE_FULL = -1,     /* as a result: there is no room */
};

static inline struct cache_segment *cache_segment_at(const struct cache_pool *pool, cache_ref ref)
{
    return cache_at(pool, ref);
}

/*
 * Takes `count` empty segments, chained by `next`, or none. With them, the pool's files may hold
 * `limit` bytes. Returns 0, CACHE_FULL or an error.
 */
int cache_segments_take(struct cache_pool *pool, size_t count, int64_t limit, cache_ref *chain);

/* Frees a chain. Those that held records are made empty on the medium first (I2). */
int cache_segments_free(struct cache_pool *pool, cache_ref chain);

/* Sets a segment's word, and flushes it. */
void cache_segment_set(const struct cache_pool *pool, cache_ref ref, enum cache_segment_kind kind,
                       size_t length, cache_ref named);

/* Adds a chain, whose last link is `*last_link`, to a list that others add to at the same time. */
static inline void cache_chain_push(_Atomic cache_ref *list, cache_ref first, cache_ref *last_link)
{
    *last_link = *list;
    while (!atomic_compare_exchange_weak(list, last_link, first))
        continue;
}

/* Scratch items are chained by their first word. These add to a chain, and free one. */
int cache_scratch_take(struct cache_pool *pool, enum cache_scratch kind, size_t count,
                       cache_ref *chain);
int cache_scratch_free(struct cache_pool *pool, enum cache_scratch kind, cache_ref chain);

/* The place of a shard or a replica, whose header is free. */
int cache_shard_take(struct cache_pool *pool, cache_ref *shard);
int cache_shard_give(struct cache_pool *pool, cache_ref shard);

/* In the background: readies the segments that are wanted, and returns memory that is not. */
void cache_space_tend(struct cache_pool *pool);

#endif
