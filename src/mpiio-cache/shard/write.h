/* Writing through a shard. None of this waits for another rank, or tells a replica. */
#ifndef CACHE_SHARD_WRITE_H
#define CACHE_SHARD_WRITE_H

#include "mpiio-cache/shard/index.h"

/*
 * Logs and indexes a batch, all or none of it, and seals its records. With `overdraft` it may go
 * beyond pmem_cache_size. Gives CACHE_FULL, CACHE_NOT_OWNER and CACHE_NOT_CACHING.
 */
int cache_shard_write(struct cache_shard *shard, struct cache_batch *batch, const char *data,
                      bool overdraft);

/*
 * These bracket a write that spans owners (I3). Where there is no room, *intent is 0: a write that
 * the file system would take must not fail.
 */
int cache_shard_intend(struct cache_shard *shard, struct cache_batch *batch, const char *data,
                       cache_ref *intent);
int cache_shard_fulfil(struct cache_shard *shard, cache_ref intent);

/*
 * Writes straight to the file, as far as the blocks are this shard's and have no records (I8). The
 * extent is contiguous, or lies in one block. Gives in *done the bytes written.
 */
int cache_shard_write_through(struct cache_shard *shard, const struct cache_extent *extent,
                              const char *data, int64_t *done);

/* Writes any extent to the file with no regard for the cache. */
int cache_shard_write_file(struct cache_shard *shard, const struct cache_extent *extent,
                           const char *data);

/* Why the shard takes no more calls, or 0. */
int cache_shard_refusal(const struct cache_shard *shard);

#endif
