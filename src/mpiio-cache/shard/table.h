/* The shards that a store has, and those of them that this process has attached. */
#ifndef CACHE_SHARD_TABLE_H
#define CACHE_SHARD_TABLE_H

#include "mpiio-cache/shard/shard.h"

struct cache_identity cache_identity_of(const char *name, const struct backend_stat *status);
bool cache_identity_matches(const struct cache_identity *a, const struct cache_identity *b);

/* ---- In the store ---- */

struct cache_sighting {
    enum cache_phase phase;
    struct cache_policy policy;
    struct cache_identity identity;
    cache_ref ref;
    bool pending;   /* a commit is being drained in the background */
    bool undrained; /* that, or its drain has failed */
};

/* Lists the store's shards of a file, or of all if that is NULL, newest first. Free the list. */
int cache_shards_list(struct cache_pool *pool, const struct cache_identity *file,
                      struct cache_sighting **list, size_t *count);

/*
 * The same, and unless one of them is opening or ending, it reserves a shard for the file: one that
 * has kept its frames, if there is one. Until cache_shard_start or cache_shard_unreserve, that
 * keeps other opens of the file out. *reserved is 0 if they are in the way.
 */
int cache_shard_reserve(struct cache_pool *pool, const struct cache_identity *file,
                        cache_ref *reserved, struct cache_sighting **list, size_t *count);
void cache_shard_unreserve(struct cache_pool *pool, cache_ref reserved);

/* Whether any of the store's shards is pending. */
bool cache_shards_are_pending(struct cache_pool *pool);

/* Frees a shard that nobody has attached, with its frames. */
void cache_shard_free(struct cache_pool *pool, cache_ref ref);

/* ---- In this process ---- */

/*
 * Attaches the store's shard of a cache, or gives MPI_ERR_NO_SUCH_FILE. It takes over *file, unless
 * it has one that is as good.
 */
int cache_shard_attach(struct cache_pool *pool, uint64_t cache, struct backend_file **file,
                       bool writable, struct cache_shard **found);

/* Another reference to one that is attached, or NULL. */
struct cache_shard *cache_shard_find(uint64_t cache);

/* NULL is accepted. Whoever is the last to let go of an ended shard frees it. */
void cache_shard_release(struct cache_shard *shard);

/* These take and drop the reference by which a host answers for the shard until the cache ends. */
void cache_shard_host(struct cache_shard *shard);
void cache_shard_dismiss(struct cache_shard *shard);

/* Calls `visit` on each, with no lock held, and gives the first error. */
int cache_shards_each(int (*visit)(struct cache_shard *shard, void *context), void *context);

/* NULL is accepted. */
void cache_routes_release(struct cache_routes *routes);

#endif
