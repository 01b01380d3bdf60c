/* A shard's side of who owns which block. Ranges of blocks lie within one zone. */
#ifndef CACHE_SHARD_OWNERSHIP_H
#define CACHE_SHARD_OWNERSHIP_H

#include "mpiio-cache/shard/index.h"

/* The shard whose directory has the block's zone. */
static inline uint32_t cache_home_of(const struct cache_shard *shard, int64_t number)
{
    return (number >> CACHE_ZONE_SHIFT) % shard->policy.shards;
}

/* An owner plus 1, with this bit if the claimant has just become it. */
#define CACHE_GRANTED (1U << 31)

/*
 * At the home: gives `claimant` those blocks that nobody owns. Beyond the first `needed`, it stops
 * at one that is another's, and lowers *count. Gives CACHE_FULL.
 */
int cache_directory_claim(struct cache_shard *shard, uint32_t claimant, int64_t first,
                          size_t needed, size_t *count, uint32_t owners[]);

/* At the home: records a handover. */
int cache_directory_assign(struct cache_shard *shard, uint32_t owner, int64_t first, size_t count);

/*
 * At the owner: gives up the leading blocks that have no records (I7), nor frames unless they are
 * wanted for `writing`. Sets *count to their number, and *written if the cache has written any.
 * Gives CACHE_NOT_OWNER.
 */
int cache_blocks_give(struct cache_shard *shard, int64_t first, bool writing, size_t *count,
                      bool *written);

/* At the claimant: makes a block this shard's. It may have been another's, unless it is `fresh`. */
int cache_block_take(struct cache_shard *shard, int64_t number, struct cache_block *block,
                     bool fresh, bool written);

#endif
