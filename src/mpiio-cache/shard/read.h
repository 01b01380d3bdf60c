/* Reading through a shard. */
#ifndef CACHE_SHARD_READ_H
#define CACHE_SHARD_READ_H

#include "mpiio-cache/shard/index.h"

/*
 * Reads an extent that lies within one block; what is beyond the file's end reads as zeros. The
 * request goes on to the offset `until`, which tells how much to fetch. Gives CACHE_NOT_OWNER.
 */
int cache_shard_read(struct cache_shard *shard, const struct cache_extent *extent, int64_t until,
                     char *out);

/* Fetches those blocks from `first` to `last` that are this shard's. Gives CACHE_FULL. */
int cache_shard_prefetch(struct cache_shard *shard, int64_t first, int64_t last);

/* Gives a block that has no frame one. It needs the block's lock, and gives CACHE_FULL. */
int cache_block_fetch(struct cache_shard *shard, int64_t number, struct cache_block *block);

#endif
