/*
 * A pool: the one file through which a job uses a store. It holds the segments of all its files.
 *
 * Each process maps it in views as it grows. Whoever takes one of the pool's locks also maps what
 * the others have added, so every ref that is met under a lock can be followed.
 */
#ifndef CACHE_POOL_POOL_H
#define CACHE_POOL_POOL_H

#include "mpiio-cache/format/format.h"
#include "store/media/lock.h"

enum {
    CACHE_WRITERS = 256, /* more ranks than that share */
    CACHE_BLOCK_LOCKS = 512,
    CACHE_POOL_NAME_MAX = 32,
};

/* The sizes of what scratch segments are cut into. */
enum cache_scratch { CACHE_NODE, CACHE_ZONE, CACHE_SCRATCH_KINDS };
enum { CACHE_NODE_BYTES = 64, CACHE_ZONE_BYTES = 8192 + 64 };

/* A rank's place in the pool. */
struct cache_writer {
    _Alignas(128) pthread_mutex_t mutex;
    atomic_bool indexing; /* until then, its write has changed nothing that others see */
    uint32_t stocked;
    cache_ref stock;         /* nodes, so that indexing cannot fail */
    pthread_mutex_t helping; /* held while it has a share of some drain */
};

/* What the job's ranks share. */
struct cache_pool_control {
    _Atomic uint32_t views;
    _Atomic uint32_t members;
    atomic_bool broken;    /* a rank has died or hung in the middle of a change */
    atomic_bool overtaken; /* a hung writer may yet write to its segments, so none is reused */
    atomic_bool lost;      /* the store has been deleted */
    atomic_bool swept;
    atomic_bool has_dormant;  /* some shard may only be keeping its frames */
    _Atomic int64_t pressed;  /* when a writer last lacked room that other files take */
    atomic_bool has_deferred; /* some commit has been left to a drain in the background */
    _Atomic int64_t frames;   /* that could be evicted */
    int64_t share;            /* the default of pmem_cache_size */
    _Atomic int64_t foreign;  /* segments that other jobs' pools use */
    _Atomic int64_t requests; /* to and from other stores, but for those that carry data */

    _Alignas(64) pthread_mutex_t mutex;
    _Atomic int64_t used; /* segments that count towards pmem_cache_size */
    _Atomic int64_t warm_count;
    cache_ref warm, cold; /* free segments: with their memory, and without */
    cache_ref scratch[CACHE_SCRATCH_KINDS];
    cache_ref free_shards, shards;
    _Atomic uint64_t hand;  /* where eviction looks next */
    _Atomic int64_t wanted; /* free segments to keep ready */
    atomic_bool taken;      /* some segment, since `last_taken` was set */
    _Atomic int64_t last_taken;

    struct {
        _Alignas(64) pthread_mutex_t mutex;
    } blocks[CACHE_BLOCK_LOCKS];
    struct cache_writer writers[CACHE_WRITERS];
};

_Static_assert(CACHE_POOL_SCRATCH_AT + sizeof(struct cache_pool_control) <= CACHE_VIEW_GAP, "");

/* A pool as one process has it. */
struct cache_pool {
    struct store *store;
    uint64_t identity; /* of the store */
    char name[CACHE_POOL_NAME_MAX];
    struct store_lock *lock;
    struct store_map file; /* it maps nothing but the head */
    const struct cache_pool_head *head;
    struct cache_pool_words *words;
    struct cache_pool_control *control;
    struct cache_writer *writer;
    _Atomic(struct report_tally *) tally; /* of the store; NULL without a report */

    pthread_mutex_t mapping;
    _Atomic uint32_t mapped;
    _Atomic int64_t next_reclaim; /* of what dead jobs left in the store */
    _Atomic uint64_t populated;   /* segments whose pages this process has mapped ahead */
    struct cache_pool *next;
    struct store_map views[];
};

static inline const struct store_map *cache_view_of(const struct cache_pool *pool, cache_ref ref)
{
    return &pool->views[ref >> CACHE_VIEW_SHIFT];
}

static inline void *cache_at(const struct cache_pool *pool, cache_ref ref)
{
    return cache_view_of(pool, ref)->base + (ref & (CACHE_VIEW - 1));
}

/* ---- This job's pools ---- */

/* Joins the job's pool in `store`, or makes it. It stays until cache_pools_leave. */
int cache_pool_join(const struct store *store, struct cache_pool **found);

/* The first of those that this process has joined; each has the `next`. */
struct cache_pool *cache_pools(void);

/* The last process to leave a pool removes it, if `is_empty` says so. */
void cache_pools_leave(bool (*is_empty)(struct cache_pool *pool));

/* Whether the store has been deleted under the job. The pool still works, but outlasts nothing. */
bool cache_pool_is_lost(struct cache_pool *pool);

/* Maps the first `count` views. */
int cache_pool_map(struct cache_pool *pool, uint32_t count);

/* ---- Any job's ---- */

bool cache_pool_parse(const char *name, uint64_t *job);

/*
 * Maps a pool that this process has not joined, and gives in *segments how many can be read. A
 * damaged one is MPI_ERR_IO, and one of a later format MPI_ERR_UNSUPPORTED_DATAREP. One that its
 * maker never finished is MPI_ERR_NO_SUCH_FILE. Close it in any case.
 */
int cache_pool_open(const struct store *store, const char *name, struct cache_pool **opened,
                    uint64_t *segments);
void cache_pool_close(struct cache_pool *pool);

/* ---- Locks ---- */

void cache_mutex_init(pthread_mutex_t *mutex);

/* These fail, without the lock, if the pool is broken or cannot be mapped. */
int cache_lock_slowly(struct cache_pool *pool, pthread_mutex_t *mutex, int tried);

static inline int cache_mutex_lock(struct cache_pool *pool, pthread_mutex_t *mutex)
{
    int tried = pthread_mutex_trylock(mutex);
    const struct cache_pool_control *control = pool->control;
    if (!tried && !control->broken && control->views <= pool->mapped)
        return 0;
    return cache_lock_slowly(pool, mutex, tried);
}

/* The same, but a lock that is held gives MPI_ERR_PENDING, and no message. */
int cache_mutex_try(struct cache_pool *pool, pthread_mutex_t *mutex);

/* The same, for a lock whose holder may wait for other ranks: it serves their requests meanwhile.
 */
int cache_mutex_await(struct cache_pool *pool, pthread_mutex_t *mutex);

static inline void cache_mutex_unlock(pthread_mutex_t *mutex)
{
    pthread_mutex_unlock(mutex);
}

/* Waits for the store's writes to end, and holds up new ones until cache_writers_resume. */
struct cache_pause {
    uint32_t count;
    bool held[CACHE_WRITERS];
};
int cache_writers_pause(struct cache_pool *pool, struct cache_pause *pause);
void cache_writers_resume(struct cache_pool *pool, const struct cache_pause *pause);

static inline uint32_t cache_writers(const struct cache_pool *pool)
{
    return CORE_MIN(pool->control->members, CACHE_WRITERS);
}

#endif
