/*
 * The size of a file that several stores write. A store that extends the file tells its parent in
 * the tree of the shards, once, and that one tells its own. A query goes to shard 0, and from there
 * down only those branches that have told. So most queries are one request, and none costs a store
 * more than one for each of its children.
 */
#ifndef CACHE_RPC_SIZE_H
#define CACHE_RPC_SIZE_H

#include "mpiio-cache/rpc/call.h"

/* After a write that ends at `end`. */
int cache_size_extend(struct cache_shard *shard, int64_t end);

int cache_size_get(struct cache_shard *shard, int64_t *size);

/* For the server: CACHE_GROWN and CACHE_SIZE; and whether one would wait for other stores. */
int cache_size_serve(struct cache_shard *shard, struct core_request *request, bool may_wait);
bool cache_size_waits(const struct cache_shard *shard, const struct cache_head *head);

#endif
