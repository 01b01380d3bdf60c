/*
 * The size of a file that several stores write. Shard 0 keeps it. A store that extends the file
 * tells it so once, and a query then asks only those that have, so most queries are one request.
 */
#ifndef CACHE_RPC_SIZE_H
#define CACHE_RPC_SIZE_H

#include "mpiio-cache/rpc/call.h"

/* After a write that ends at `end`. */
int cache_size_extend(struct cache_shard *shard, int64_t end);

int cache_size_get(struct cache_shard *shard, int64_t *size);

/* For the server: CACHE_LOCAL_SIZE, CACHE_GROWN and CACHE_SIZE; and whether the last would wait. */
int cache_size_serve(struct cache_shard *shard, struct core_request *request, bool may_wait);
bool cache_size_waits(const struct cache_shard *shard);

#endif
