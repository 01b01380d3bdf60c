/* The beginning and the end of a shard. */
#ifndef CACHE_SHARD_LIFE_H
#define CACHE_SHARD_LIFE_H

#include "mpiio-cache/shard/shard.h"

/*
 * Sets up a reserved shard, and attaches it as its host. It keeps what frames it has if they are
 * still the file's. Others may then attach it, but other opens wait until it is CACHE_OPEN.
 */
int cache_shard_start(struct cache_pool *pool, cache_ref reserved,
                      const struct cache_policy *policy, const char *name,
                      const struct backend_stat *status, struct backend_file **file,
                      struct cache_shard **started);

/* Says in every copy of the header that the whole cache is drained (I13). */
int cache_shard_finish(struct cache_shard *shard);

/* Drops what is left in the log, and ends the shard and its replicas. With those, it waits. */
int cache_shard_end(struct cache_shard *shard);

/*
 * For recovery: these give a dormant shard to frames that a dead job left. A header says for which
 * file and stamp they hold. `add` gives CACHE_FULL.
 */
int cache_dormant_begin(struct cache_pool *pool, const struct cache_header *header,
                        const struct backend_stat *status, struct cache_shard *dormant);
int cache_dormant_add(struct cache_shard *dormant, int64_t number, const char *data);
void cache_dormant_end(struct cache_shard *dormant);

#endif
