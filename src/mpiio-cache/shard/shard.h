/*
 * A part: the blocks of one file that one store owns. Every rank of the store maps it and works on
 * it directly; other stores' ranks ask its host (service.h). No function here uses MPI.
 *
 * Locks, in the order of taking: `pass`; stripes, ascending; `space`; `ledger`.
 */
#ifndef CACHE_SHARD_SHARD_H
#define CACHE_SHARD_SHARD_H

#include "mpiio-cache/cache.h"
#include "mpiio-cache/format/store_file.h"

enum { CACHE_OPENS_MAX = 256, CACHE_TRACES = 16384 };

/* A stripe guards the chunks that hash to it: their slots, its buckets and its note. */
struct cache_stripe {
    _Alignas(STORE_LINE) pthread_mutex_t mutex;
    uint32_t buckets, slots;
    uint32_t evictions; /* counts the slots that it has given up */
    bool noted;         /* its note may be valid */
};

/* What the user chose, as far as a part cares. */
struct cache_policy {
    int64_t limit;   /* pmem_cache_size; 0 for the store's share */
    bool background; /* pmem_writeback */
    bool sole;       /* MPI_MODE_UNIQUE_OPEN: nobody else writes the file */
};

/* The start of the scratch area, which a part's processes share and a crash makes void. */
struct cache_control {
    struct cache_stripe stripes[CACHE_STRIPES];

    struct cache_policy policy;
    bool careful;                /* the real file is flushed before a block counts as clean */
    atomic_bool bypassed;        /* nothing more is cached */
    atomic_bool closed;          /* its last handle is gone */
    _Atomic int64_t size;        /* the file is at least this long */
    _Atomic int64_t disk_size;   /* beyond this, the real file has none of our blocks */
    _Atomic uint64_t epoch;      /* counts the passes of write-back, from 1 */
    _Atomic int64_t dirty_since; /* when the oldest dirty block became so, or 0 */

    _Alignas(STORE_LINE) pthread_mutex_t pass;
    int64_t fresh_ctime;         /* a ctime at which the clean blocks are known to be right, or 0 */
    bool unflushed;              /* blocks have become clean that the real file has yet to flush */
    bool spoilt;                 /* and then a flush failed, so they may be lost */
    _Atomic int64_t next_behind; /* after a failure, no writing behind before this time */
    atomic_bool changed;         /* the real file, since the last version */
    atomic_bool unreported;      /* a change that the host's history was not told of */

    _Alignas(STORE_LINE) pthread_mutex_t space;
    uint32_t free, hand; /* the free list; the clock of eviction */
    int64_t next_growth; /* no new attempt to grow before this time */
    _Atomic int64_t dirty_slots, witnesses, next_miss, fetched, written_back;

    _Alignas(STORE_LINE) pthread_mutex_t ledger;
    int writers;       /* to the real file, now */
    bool marker_named; /* durably */
    struct cache_probe probe;

    /* Beyond `found_size`, the real file is a hole but for the chunks that have left a trace. */
    _Atomic int64_t found_size;
    _Atomic uint8_t traces[CACHE_TRACES / 8];

    _Atomic uint32_t lanes_taken;
    uint32_t lane_room[CACHE_LANES_MAX];

    /* Part 0 keeps these for the whole cache, under `ledger`. */
    bool closing;
    atomic_bool locked;
    bool is_open[CACHE_OPENS_MAX];
    _Atomic int64_t counters[CACHE_OPENS_MAX];
};

_Static_assert(sizeof(struct cache_control) <= CACHE_CONTROL_ROOM, "");

/* One process's hold on a part. */
struct cache_part {
    struct cache_piece piece;
    struct cache_control *control;
    const int32_t *routes; /* the host of copy c of part i is routes[i * (copies + 1) + c] */
    uint32_t *buckets;
    char *groups;
    uint32_t levels;
    struct backend_file *disk;
    struct backend_file *marker;     /* held, by the process that made it */
    struct cache_usage *usage;       /* NULL in a revived part, which does not grow */
    int64_t next_attempt;            /* of the background thread, after a failure */
    struct snapshot_series *history; /* told of changes, under `ledger`; may be NULL */
};

/* ---- part.c ---- */

/*
 * Makes a part in a folder whose gate the caller holds, from a clean leftover if one fits.
 * Its capacity, lanes and lanes_at are chosen here. `ranks` is the number that will share it.
 */
int cache_part_create(const struct cache_gate *gate, const struct cache_plan *wanted,
                      const int32_t *routes, const struct cache_policy *policy, int ranks,
                      struct cache_part *part);

/* Joins the other processes that use a part. */
int cache_part_attach(const struct store *store, const struct store *folder,
                      struct cache_label label, struct cache_part *part);

/* Makes a dead part, which is open and checked, fit to be written back. It applies its notes. */
int cache_part_revive(struct cache_part *part);

/* Opens the real file for a revived part, with backend_flags. */
int cache_part_reach(struct cache_part *part, int flags);

/* Checks every slot of a part that is merely open; gives the number of dirty bytes. */
int cache_part_check(struct cache_part *part, int64_t *dirty);

/* Makes durable what a killed job left unflushed in a checked part, before anything builds on it.
 */
int cache_part_settle(const struct cache_part *part);

/* These accept a part that failed to open. */
int cache_part_remove(struct cache_part *part);
void cache_part_close(struct cache_part *part);

static inline bool cache_part_is_kept(const struct cache_part *part)
{
    return part->levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG);
}

static inline void cache_raise(_Atomic int64_t *value, int64_t least)
{
    int64_t seen = atomic_load_explicit(value, memory_order_relaxed);
    while (seen < least && !atomic_compare_exchange_weak(value, &seen, least))
        continue;
}

/* ---- read.c and write.c. No run crosses a chunk's border, and all are this part's. ---- */

/* Bytes beyond the file's end read as zeros. */
int cache_part_read(struct cache_part *part, const struct cache_run *runs, size_t count,
                    void *data);
int cache_part_write(struct cache_part *part, const struct cache_run *runs, size_t count,
                     const void *data);

/* The start of a contiguous run, where it lies in the part. No lock keeps it there. */
struct cache_loan {
    const char *data;
    int64_t bytes;
    uint64_t block;
    uint32_t evictions;
};

/* Fails unless the whole run is cached, and in few stretches of slots. */
bool cache_part_lend(struct cache_part *part, const struct cache_run *run, struct cache_loan *loan);

/* Whether the blocks have stayed in place since they were lent. */
bool cache_loan_has_held(struct cache_part *part, const struct cache_loan *loan);

/*
 * Writes up to CACHE_NOTE_MAX bytes within one block, whole or not at all. Without room for the
 * block, it changes nothing and sets *done to false.
 */
int cache_part_write_small(struct cache_part *part, int64_t offset, size_t length, const void *data,
                           bool *done);

/* For a revived part: does again the write that a note holds. */
int cache_part_apply_note(struct cache_part *part, const struct cache_note *note);

/* ---- fetch.c ---- */

/* Fetches the part's blocks while there is room. */
int cache_part_prefetch(struct cache_part *part);

/* ---- writeback.c ---- */

enum cache_pass_flags {
    CACHE_PASS_FLUSH = 1,   /* flush the real file, even if the part is not careful */
    CACHE_PASS_SETTLE = 2,  /* become CACHE_SYNCED, unless written to meanwhile */
    CACHE_PASS_REFRESH = 4, /* then forget what others may have changed */
    CACHE_PASS_SHED = 8,    /* then free most blocks that were written whole */
};

/* Writes every dirty byte back. Writes of epochs before *epoch are then in the real file. */
int cache_part_write_back(struct cache_part *part, int flags, uint64_t *epoch);

/* Follows a write of a whole new chunk, and may write back. A failure leaves the data dirty. */
void cache_part_write_behind(struct cache_part *part);

/* Forgets what others may have changed. With `resized`, that is everything clean. */
int cache_part_refresh(struct cache_part *part, bool resized);

/* Empties the part for good. */
int cache_part_bypass(struct cache_part *part, uint64_t *epoch);

/* ---- witness.c ---- */

/* The witness of a block's contents; NULL stands for zeros. */
uint64_t cache_witness(const void *block);

/*
 * Whether the file has some page's worth of a write, where zeros count only if `zeros`. *exists
 * tells whether the write starts within the file.
 */
bool cache_witness_finds(struct backend_file *file, int64_t offset, const char *data,
                         int64_t length, bool zeros, bool *exists);

/* The probe of a write. Zeros give none, as a stranger's hole would pass for them. */
struct cache_probe cache_probe_of(const struct backend_iovec *write);
bool cache_probe_is_in(struct backend_file *file, const struct cache_probe *probe);

/* What the real file's contents say about a dead part's blocks. */
struct cache_evidence {
    int64_t contrary; /* blocks that are neither as the part found nor as it wrote them */
    int64_t landed;  /* blocks of which the file has dirty bytes: it has not been rewritten since */
    int64_t torn;    /* blocks that look like a write-back cut short */
    int64_t unknown; /* writes over the file's contents that have no witness */
};
int cache_part_examine(struct cache_part *part, struct cache_evidence *evidence);

#endif
