/* Draining a shard. All of this may wait for other ranks, so no handler may call it. */
#ifndef CACHE_SHARD_DRAIN_H
#define CACHE_SHARD_DRAIN_H

#include "mpiio-cache/shard/shard.h"

enum cache_drain_flags {
    CACHE_DRAIN_FLUSH = 1,   /* even if the shard is not careful */
    CACHE_DRAIN_UNMARK = 2,  /* if nothing has been written meanwhile */
    CACHE_DRAIN_NOW = 4,     /* without waiting for a drain in the background */
    CACHE_DRAIN_IF_IDLE = 8, /* not if another thread is at it */
};

/*
 * Drains all that has been written, unless that needs a commit. If another thread is at it, this
 * one helps.
 */
int cache_shard_drain(struct cache_shard *shard, int flags);

/* Drains the transactions up to this one, which all shards have prepared (I9). */
int cache_shard_drain_committed(struct cache_shard *shard, uint32_t transaction, int flags);

/* Drops all that has not been drained, and the marker. */
int cache_shard_discard(struct cache_shard *shard);

/* Waits until what is committed has been drained. It fails if that has. */
int cache_shard_await(struct cache_shard *shard);

/* The error of the last drain that failed. */
int cache_shard_failure(struct cache_shard *shard);

/* Keeps this thread's error for that. */
void cache_shard_keep_failure(struct cache_shard *shard, int error);

#endif
