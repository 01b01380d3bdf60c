/* Clean frames: blocks of the file, kept for reading. Any file may evict any other's. */
#ifndef CACHE_SHARD_FRAME_H
#define CACHE_SHARD_FRAME_H

#include "mpiio-cache/shard/index.h"

/* As cache_segments_take, but it evicts frames to make room. The caller may hold a block's lock. */
int cache_segments_evicting(struct cache_pool *pool, size_t count, int64_t limit, cache_ref *chain);

/* ---- These need the block's lock ---- */

/* Makes a segment, whose bytes have the checksum `sum`, the frame of a block that has none. */
void cache_frame_install(struct cache_shard *shard, int64_t number, struct cache_block *block,
                         cache_ref frame, uint64_t sum);

static inline uint64_t cache_frame_sum(const struct cache_pool *pool, cache_ref frame)
{
    return core_hash(cache_frame_image(pool, frame)->data, CACHE_BLOCK, 0);
}

/* Takes the block's frame away, and returns it, or 0. */
cache_ref cache_frame_remove(struct cache_shard *shard, struct cache_block *block);

/* Forgets all that is known of the file's bytes in the block. */
int cache_block_invalidate(struct cache_shard *shard, struct cache_block *block);

/* ---- These take the locks ---- */

/* The same for all blocks that reach beyond `offset`. */
int cache_shard_invalidate(struct cache_shard *shard, int64_t offset);

#endif
