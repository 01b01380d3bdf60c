/* The inside of a handle on a file's cache. */
#ifndef CACHE_CLIENT_HANDLE_H
#define CACHE_CLIENT_HANDLE_H

#include "core/stores.h"
#include "mpiio-cache/rpc/shard_table.h"

enum cache_counter {
    CACHE_BYTES_READ,
    CACHE_BYTES_WRITTEN,
    CACHE_BYTES_REMOTE, /* of both, those that another store owns */
    CACHE_MESSAGES,     /* requests for data or its copies that this rank sent */
    CACHE_MESSAGE_BYTES,
    CACHE_COUNTERS
};

struct cache {
    MPI_Comm comm;
    int rank;
    struct cache_held *held; /* the part in this rank's store */
    struct cache_part *part;
    uint32_t parts, index, copies;
    struct cache_held **journals; /* those that lie in this rank's store */
    size_t journal_count;

    int number; /* among the cache's opens */
    bool writable;
    bool joined; /* another open made the cache */

    /* Level 3. Each store's leader has a history. */
    bool versioned;
    MPI_Comm leaders;
    struct snapshot_series *history;

    _Atomic int64_t counters[CACHE_COUNTERS];
};

static inline void cache_count(struct cache *cache, enum cache_counter counter, int64_t amount)
{
    atomic_fetch_add_explicit(&cache->counters[counter], amount, memory_order_relaxed);
}

/* An open on its way. */
struct cache_opening {
    MPI_Comm comm;
    int rank;
    int amode;
    struct core_hints *hints;
    char name[BACKEND_NAME_MAX]; /* canonical */
    struct backend_stat file;
    struct store *store;
    struct core_stores stores; /* by their identity */
    int *world;                /* the ranks in MPI_COMM_WORLD */
    bool leads;                /* its store */
    struct cache_gate gate;
    enum core_flush flush; /* as the user gave it, for stores on other media */
    bool bypassed;         /* the new cache must be */
    bool store_failed;     /* the open's error is one of a store */
};

/* ---- create.c ---- */

/* Collective: makes a new cache, and gives the leaders their parts. It leaves the gates. */
int cache_create(struct cache_opening *opening, uint64_t *id, struct cache_held **held);

/* Removes the cache of `part`, which holds nothing unsynced. */
int cache_destroy(const struct cache_part *part);

/* ---- meet.c ---- */

/*
 * Collective: joins the cache that the file has in these stores, or makes one. Gives its id and
 * this open's number.
 */
int cache_meet(struct cache_opening *opening, struct cache *cache, uint64_t *id);

/* ---- prepare.c ---- */

/* Collective: recovers the file of this canonical name, if anything suggests that it needs it. */
int cache_recover_if_needed(MPI_Comm comm, const char *name, const struct core_hints *hints);

/* Whether this thread's last recovery changed the file. Asking resets it. */
bool cache_recovery_changed(const char *name);

/*
 * Collective. A read-only open at a version leaves the file as it is: this restores the version to
 * a temporary file, and gives its name, or "" for any other open.
 */
int cache_copy_version(MPI_Comm comm, const char *name, int amode, const struct core_hints *hints,
                       char copy[BACKEND_NAME_MAX]);

/* ---- cache.c ---- */

/* Frees a handle in any state. Collective if it has a `leaders`. */
void cache_free(struct cache *cache);

/* Takes the handle's open off the cache, and removes that if it was the last. For rank 0. */
int cache_leave(struct cache *cache);

#endif
