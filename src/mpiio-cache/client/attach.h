/* Giving an open its cache: one that the file has already, or a new one. */
#ifndef CACHE_CLIENT_ATTACH_H
#define CACHE_CLIENT_ATTACH_H

#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/client/placement.h"

/* What one rank brings to that. */
struct cache_attaching {
    struct cache_opening *opening;
    const char *name; /* canonical; of the copy, if a version is only read */
    struct cache_pool *pool;
    struct backend_file *file; /* until a shard takes it over */
    struct backend_stat status;
    struct cache_placement placement;
    struct cache_policy policy; /* for a new cache */
    enum core_flush flush;      /* as the user gave it, for stores on other media */
    bool store_failed;          /* the open's error is one of a store */
};

/* Collective. It sets the handle's shard, its counter, and how it stands to the cache. */
int cache_attach(struct cache_attaching *attaching, struct cache *cache);

#endif
