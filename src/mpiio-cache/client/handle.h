/* The inside of a handle on a file's cache. */
#ifndef CACHE_CLIENT_HANDLE_H
#define CACHE_CLIENT_HANDLE_H

#include "mpiio-cache/cache.h"
#include "mpiio-cache/shard/shard.h"

enum cache_counter {
    CACHE_BYTES_READ,
    CACHE_BYTES_WRITTEN,
    CACHE_BYTES_REMOTE, /* of both, those that another store owns */
    CACHE_MESSAGES,     /* requests for data or its copies that this rank sent */
    CACHE_MESSAGE_BYTES,
    CACHE_COUNTERS
};

struct cache {
    struct core_context *context;
    struct cache_shard *shard;
    int64_t counter; /* the open's, at shard 0 */
    bool writable;
    bool joined;     /* another open made the cache */
    bool leads;      /* among the open's ranks in its store */
    bool covers;     /* the open has ranks in all of the cache's stores */
    bool background; /* its syncs and its close do not wait for the drain */
    bool scratch;
    struct cache_versions *versions; /* if the open's ranks make them together */
    int64_t versioned;               /* what this rank had changed when they last did */

    _Atomic uint32_t failures; /* of the shard's that it has raised */
    _Atomic int64_t next_offset,
        window; /* where a sequential access goes on, and how far it claims */
    _Atomic int64_t resizes;
    _Atomic int64_t counters[CACHE_COUNTERS];
};

static inline void cache_count(struct cache *cache, enum cache_counter counter, int64_t amount)
{
    atomic_fetch_add_explicit(&cache->counters[counter], amount, memory_order_relaxed);
}

/* The error of a drain in the background that this handle has not raised yet, or 0. */
int cache_news(struct cache *cache);

/* Drains and bypasses the cache if its store has been deleted. */
void cache_check_store(struct cache_shard *shard);

/* Takes the handle's open off the cache. For rank 0; `drained` is as in CACHE_LEAVE. */
int cache_leave(struct cache *cache, bool drained);

/* Frees a handle in any state. Collective if it has `versions`. */
void cache_free(struct cache *cache);

#endif
