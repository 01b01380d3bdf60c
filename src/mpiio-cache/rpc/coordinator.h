/* What shard 0 does for the whole cache: commits, their drains, and its end. All of it may wait. */
#ifndef CACHE_RPC_COORDINATOR_H
#define CACHE_RPC_COORDINATOR_H

#include "mpiio-cache/rpc/call.h"

/* Commits all that has been written. Unless it `waits`, the drain follows in the background. */
int cache_coordinator_commit(struct cache_shard *shard, bool closing, bool waits);

/* Drains what is committed, and ends the cache if nobody has it open. */
int cache_coordinator_settle(struct cache_shard *shard);

/* An open has been closed; with `drained`, after it has drained every store. */
int cache_coordinator_leave(struct cache_shard *shard, bool drained);

/* Counts another open, unless the cache is ending. It does not wait. */
bool cache_coordinator_join(struct cache_shard *shard);

/* The name that leads to the file now, and so its versions'. False if none is known. */
bool cache_name_for_versions(const struct cache_shard *shard, char name[BACKEND_NAME_MAX]);

/* Sends the coordinator a request, from any shard of the cache. */
int cache_ask_coordinator(struct cache_shard *shard, enum cache_operation operation, int64_t a,
                          int64_t b);

#endif
