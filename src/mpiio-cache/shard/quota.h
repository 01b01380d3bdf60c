/*
 * How many slots the parts in a store hold together, which pmem_cache_size bounds. The count lies
 * in a scratch file that the store's first user makes and its last removes.
 */
#ifndef CACHE_SHARD_QUOTA_H
#define CACHE_SHARD_QUOTA_H

#include "store/media/store.h"

struct cache_usage;

/* The first user also reclaims what dead jobs left clean a day ago or more. */
int cache_usage_open(const struct store *store, struct cache_usage **opened);
void cache_usage_close(struct cache_usage *usage);

/* What pmem_cache_size defaults to in this store. */
int64_t cache_usage_share(const struct cache_usage *usage);

/*
 * Grants up to `slots`, within `limit` bytes (0: the share) and the room on the medium. Before it
 * refuses, it reclaims all that dead jobs left clean.
 */
uint32_t cache_usage_take(struct cache_usage *usage, uint32_t slots, int64_t limit);
void cache_usage_give(struct cache_usage *usage, uint32_t slots);

/* Gives back the slots of a dead part, if anyone is counting, and removes a count that is stale. */
void cache_usage_forget(const struct store *store, uint32_t slots);

/* Removes all that dead jobs left clean in a store. */
void cache_usage_reclaim(const struct store *store);

#endif
