/*
 * A shard: one store's share of a file's cache (docs/cache.md). The store's ranks work on it
 * directly, through the control block that follows its header in the pool.
 *
 * Functions return 0, an MPI error class or, where they say so, one of the negative outcomes below.
 */
#ifndef CACHE_SHARD_SHARD_H
#define CACHE_SHARD_SHARD_H

#include "core/base/workers.h"
#include "mpiio-cache/log/append.h"
#include "mpiio-cache/log/replica.h"

enum cache_outcome {
    /* CACHE_FULL is -1. */
    CACHE_NOT_OWNER = -2,
    CACHE_NOT_CACHING = -3, /* the cache is bypassed, or about to be */
};

enum {
    CACHE_GENERATIONS = 8,
    CACHE_ZONE_BUCKETS = 512,
};

#define CACHE_UNCUT INT64_MAX

/* What the open that made the cache decided. It never changes. */
struct cache_policy {
    uint64_t cache;
    uint32_t shards, index, copies, levels, flags;
    int host; /* the rank that answers for this shard */
    enum core_commit commit;
    bool background; /* pmem_drain */
    bool timed;      /* it is drained before anyone asks */
    bool careful;    /* a drain is flushed before it retires anything (I6) */
    bool durable;    /* so is a write that goes straight to the file */
    bool streams;    /* it takes the shortcuts for a local file system */
    bool unique;     /* nobody else writes the file */
    bool scratch;    /* the file is deleted when it is closed */
    bool versioned;
    int64_t limit, log_size, writeback_after;
};

/* How an open knows the file. */
struct cache_identity {
    struct backend_id id;
    uint64_t device, node, name_hash;
};

struct cache_generation {
    _Atomic cache_ref layers, segments;
    _Atomic int64_t dense; /* bytes in large or sequential writes without gaps */
    _Atomic int64_t taken; /* segments */
    uint64_t last_order;   /* once it is frozen */
    uint32_t transaction;
    bool spilled;

    /* If it changes the size: the least, the last, and the least since it was last spilled. */
    _Atomic int64_t cut;
    int64_t size, unspilled_cut;
};

enum cache_phase { CACHE_OPENING, CACHE_OPEN, CACHE_ENDED, CACHE_RETAINING, CACHE_DORMANT };
enum cache_bypass { CACHE_CACHING, CACHE_STOPPING, CACHE_BYPASSED };

/* What only shard 0 keeps, for the whole cache. */
struct cache_root {
    pthread_mutex_t commit, completion;
    atomic_int opens; /* -1 once the cache is ending */
    atomic_bool joined, locked;
    bool draining, creating; /* these markers exist */
    _Atomic uint32_t committed;
    _Atomic uint64_t closes; /* a bit for each pending transaction that a close committed */
};

/* What the shard has told its parent of the file's growth, and been told: see rpc/size.h. */
struct cache_sizing {
    _Atomic int64_t told;             /* its answer to the last query */
    _Atomic uint32_t epoch, reported; /* equal while the next query is sure to come here */
    atomic_uint grown;                /* a bit for each child that has reported */
    atomic_bool busy;                 /* it is asking those */
    pthread_mutex_t reporting, polling;
};

struct cache_control {
    cache_ref next; /* in the pool's list; that, `phase` and `attached` are under the pool's lock */
    _Atomic enum cache_phase phase;
    int attached;
    struct cache_identity identity;
    struct cache_policy policy;
    uint32_t mode; /* the file's permissions */

    /* The generations from `oldest` to `current`, each at its serial number modulo their count. */
    _Atomic uint32_t oldest, current;
    _Atomic uint32_t epoch; /* writers' tails are void once it changes */
    _Atomic enum cache_bypass bypass;
    atomic_bool marked;
    atomic_bool unmarkable; /* an attempt to make the marker has failed */
    atomic_int cuts;        /* generations whose cut is not done yet */
    _Atomic int64_t size;   /* the greatest that this store knows of */
    _Atomic int64_t
        data_end;          /* beyond it, the file has only what is in blocks that are `written` */
    _Atomic int64_t floor; /* for the records */
    _Atomic int64_t accepted; /* the file system takes a file this long */
    _Atomic int64_t skew;     /* its clock, less ours */
    struct cache_sizing sizing;
    _Atomic uint32_t failures; /* of drains in the background */
    atomic_bool aborted;       /* the transaction has been dropped */
    atomic_bool in_doubt;      /* other shards may have prepared it, so only recovery may drop it */

    _Alignas(64) _Atomic uint64_t order;

    _Alignas(64) pthread_mutex_t header, drain;
    struct cache_generation generations[CACHE_GENERATIONS];
    atomic_int intents;
    _Atomic uint32_t markings;
    _Atomic int64_t dirty_since;
    _Atomic cache_ref cursor; /* the next layer that a helper may drain */
    atomic_int helper_error;
    atomic_bool unflushed;  /* the file has been written since it was flushed */
    atomic_bool exposed;    /* and some of those bytes are no longer in the log */
    atomic_bool damaged;    /* and then a flush failed */
    atomic_bool touched;    /* it has been written since `stamp` */
    atomic_bool unreported; /* by a process that keeps no versions */
    struct cache_stamp stamp;
    bool stamp_is_sure; /* any later change would alter it */

    _Atomic uint32_t prepared, completed; /* transactions */
    _Atomic uint32_t last;                /* that will ever be drained, once one is aborted */
    atomic_bool committing, failed;
    atomic_bool loss_is_known; /* of the store */
    _Atomic uint32_t drain_failures;
    int error; /* of the last drain that failed */
    char message[CORE_MESSAGE_MAX];

    _Atomic int64_t frames, fetched, written_back;
    struct cache_root root;
    _Atomic cache_ref zones[CACHE_ZONE_BUCKETS];
};

_Static_assert(2 * CACHE_HEADER_ROOM + sizeof(struct cache_control) <= CACHE_SHARD_ROOM, "");

/* For each shard, its host and then those of its replicas. Caches may share one. */
struct cache_routes {
    atomic_int references;
    int32_t ranks[];
};

/* A marker of the whole cache that this process has made. */
struct cache_held_marker {
    struct backend_file *lock;
    char *beside;
};

/* A shard as one process has it. All its handles on the file share this. */
struct cache_shard {
    struct cache_pool *pool;
    cache_ref ref;
    struct cache_control *control;
    struct cache_policy policy;
    _Atomic(struct backend_file *) file;
    struct backend_file *read_only; /* what `file` was before a writer came */
    atomic_bool writable;
    _Atomic(struct report_tally *) tally;  /* NULL without a report */
    _Atomic(struct cache_routes *) routes; /* NULL if there is no other shard and no replica */

    /* Under this rank's writer lock. */
    struct cache_tail tail;
    uint32_t tail_epoch, sampled;
    int64_t next_offset, dense;

    _Atomic int64_t next_fetch;   /* the block after the last that was fetched */
    _Atomic int64_t next_miss;    /* the offset after the last read that found no frame */
    _Atomic int64_t next_attempt; /* of a drain in the background */

    atomic_bool drain_due, completion_due;
    struct core_work drain_work, completion_work;

    pthread_mutex_t mutex;         /* for the rest */
    int64_t data_start, data_stop; /* a range of the file that is known to be no hole */
    struct backend_file *marker;   /* the lock on the marker, if this process has made that */
    struct cache_held_marker draining, creating;
    uint32_t marking;
    struct backend_file *spill;
    uint32_t spill_serial;
    struct cache_versions *versions;

    /* Under the table's lock. */
    int references;
    bool hosted; /* one of them lasts until the cache ends */
    struct cache_shard *next, **link;
};

static inline struct cache_control *cache_control_at(const struct cache_pool *pool, cache_ref ref)
{
    return cache_at(pool, ref + 2 * CACHE_HEADER_ROOM);
}

static inline struct cache_generation *cache_generation(struct cache_control *control,
                                                        uint32_t serial)
{
    return &control->generations[serial % CACHE_GENERATIONS];
}

static inline bool cache_is_transactional(const struct cache_shard *shard)
{
    return shard->policy.flags & CACHE_TRANSACTIONAL;
}

/* Whether a commit is still to be drained. One that was aborted half way is left to recovery. */
static inline bool cache_has_commit_due(const struct cache_control *control)
{
    return control->completed < control->prepared && control->completed < control->last;
}

/* Whether that is under way in the background, so that waiting for it has an end. */
static inline bool cache_is_pending(const struct cache_control *control)
{
    return control->phase == CACHE_OPEN && control->policy.background && !control->failed &&
           cache_has_commit_due(control);
}

/* A process that has only read the file leaves it to the host, whose descriptor can write. */
static inline bool cache_shard_can_drain(const struct cache_shard *shard)
{
    return shard->writable || !(shard->policy.flags & CACHE_WRITABLE);
}

/* Whether every block is this shard's, with no need to ask. */
static inline bool cache_owns_all(const struct cache_shard *shard)
{
    return shard->policy.shards == 1 || !(shard->policy.flags & CACHE_WRITABLE);
}

static inline struct cache_replicas cache_replicas_of(const struct cache_shard *shard,
                                                      uint32_t index)
{
    const struct cache_policy *policy = &shard->policy;
    const int32_t *hosts =
        policy->copies ? shard->routes->ranks + (size_t)index * (policy->copies + 1) + 1 : NULL;
    return (struct cache_replicas){policy->cache, index, policy->copies, hosts};
}

static inline void cache_raise(_Atomic int64_t *value, int64_t least)
{
    for (int64_t seen = *value; seen < least && !atomic_compare_exchange_weak(value, &seen, least);)
        continue;
}

static inline void cache_lower(_Atomic int64_t *value, int64_t most)
{
    for (int64_t seen = *value; seen > most && !atomic_compare_exchange_weak(value, &seen, most);)
        continue;
}

#endif
