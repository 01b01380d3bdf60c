/*
 * What the cache keeps in a store: format 2. docs/formats/cache.md describes it, and docs/cache.md
 * has the terms and the numbered invariants. Fields marked as scratch mean nothing after a crash.
 */
#ifndef CACHE_FORMAT_FORMAT_H
#define CACHE_FORMAT_FORMAT_H

#include "backend/vfs.h"
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/format/word.h"
#include "store/media/map.h"
#include "store/media/record.h"

#define CACHE_FORMAT 2
#define CACHE_POOL_MAGIC "MPMCPOOL"
#define CACHE_HEADER_MAGIC "MPMSHARD"

/* An offset in a pool. 0 refers to nothing. */
typedef uint64_t cache_ref;

enum {
    CACHE_BITMAP = CACHE_BLOCK / 8,

    /* A pool is mapped in views. Each starts with a gap, which in the first is the pool's head. */
    CACHE_VIEW_SHIFT = 26,
    CACHE_VIEW = 1 << CACHE_VIEW_SHIFT,
    CACHE_VIEWS_MAX = 1 << 14,
    CACHE_VIEW_GAP = 128 << 10,
    CACHE_POOL_WORDS_AT = 8192,
    CACHE_POOL_SCRATCH_AT = 12288,

    /* A frame's bytes lie where the data of a segment's first record does. */
    CACHE_FRAME_AT = 2 * STORE_LINE,
    CACHE_SEGMENT = CACHE_FRAME_AT + CACHE_BLOCK + CACHE_BITMAP,
    CACHE_VIEW_SEGMENTS = (CACHE_VIEW - CACHE_VIEW_GAP) / CACHE_SEGMENT,

    /* A table is a segment of shards. Each has two copies of its header, and then scratch. */
    CACHE_TABLE_SHARDS = 3,
    CACHE_SHARD_ROOM = 24 << 10,
    CACHE_HEADER_ROOM = 4608,

    CACHE_SAMPLE_MAX = 256,
    CACHE_FINGERPRINTS = 8,
};

struct cache_pool_head {
    struct store_record head;
    uint64_t job, boot;
    uint64_t durable;         /* the pool outlasts a power cut */
    char directory[PATH_MAX]; /* where the job started */
};

struct cache_pool_words {
    cache_word segments; /* how many there are */
    cache_word table;    /* the newest; each names the one before */
};

static inline cache_ref cache_segment_ref(uint64_t number)
{
    return number / CACHE_VIEW_SEGMENTS * CACHE_VIEW + CACHE_VIEW_GAP +
           number % CACHE_VIEW_SEGMENTS * CACHE_SEGMENT;
}

/* ---- Segments ---- */

enum cache_segment_kind { CACHE_UNUSED, CACHE_LOG, CACHE_INTENT, CACHE_TABLE };

enum cache_frame_state {
    CACHE_NO_FRAME,
    CACHE_CLEAN,     /* it has the file's bytes, and `sum` is their checksum */
    CACHE_UNCLAIMED, /* the same, unless another shard has come to own the block */
};

struct cache_segment {
    /*
     * Salted with the segment's ref: its kind, the length of its records and the ref of their
     * shard. A table has that of the table before it.
     */
    cache_word word;

    /* For a frame. A later job may use it, but only until the host reboots. */
    cache_ref shard;
    int64_t block;
    uint64_t sum;
    _Atomic uint32_t frame;

    /* Scratch. */
    atomic_bool recent;
    bool own;      /* the frame holds nothing but what this cache wrote */
    bool uncached; /* it does not count towards pmem_cache_size */
    cache_ref next;
    uint64_t newest; /* order, in a replica */
    uint64_t unused;
};

static inline uint64_t cache_segment_value(enum cache_segment_kind kind, size_t length,
                                           cache_ref ref)
{
    return kind | length / STORE_LINE << 2 | ref / STORE_LINE << 13;
}

#define CACHE_VALUE_KIND(value) ((enum cache_segment_kind)((value)&3))
#define CACHE_VALUE_LENGTH(value) (((value) >> 2 & 2047) * STORE_LINE)
#define CACHE_VALUE_REF(value) (((value) >> 13) * STORE_LINE)

/* ---- Records ---- */

enum cache_record_type {
    CACHE_DATA = 1,
    CACHE_RESIZE = 2, /* to `offset` */
    CACHE_MASKED = 3, /* data of which only some bytes count; a block's bitmap follows it */
};

/* It is followed by its data and its sample, and padded to a cache line. */
struct cache_record {
    uint32_t check; /* of the rest of this head, seeded with the cache's id */
    uint8_t type;
    bool over_zeros; /* the file had nothing where this writes */
    uint16_t sample; /* or else it had so many known bytes, from `offset` on */
    uint64_t sum;    /* of the data and the sample */
    uint64_t order;
    int64_t offset;
    int64_t date;  /* by the file system's clock */
    int64_t floor; /* the file was at least this long, for good */
    uint32_t length;
    uint16_t stride, count;
    uint32_t total; /* the data of all records of this order */
    uint32_t transaction;
};

/* ---- A shard's header ---- */

enum cache_header_state {
    CACHE_FREE,
    CACHE_ACTIVE,
    CACHE_RETAINED, /* closed and drained: only its frames are of use */
    CACHE_FINISHED, /* nothing of the whole cache matters any more */
    CACHE_ASIDE,    /* kept for the user to decide on */
};

enum cache_flags {
    CACHE_WRITABLE = 1,
    CACHE_UNMARKED = 2,      /* no marker could be made for it */
    CACHE_TRANSACTIONAL = 4, /* only what is committed counts */
    CACHE_BACKGROUND = 8,    /* its frames are kept for later jobs */
    CACHE_DECIDED = 16,      /* a recovery has made `prepared` the last commit of all shards */
};

/* By this a later open tells that nobody has changed the file. A ctime of 0 tells nothing. */
struct cache_stamp {
    int64_t ctime, size;
};

/* Some bytes that the cache has put in the file, by which recovery tells a rewritten one. */
struct cache_fingerprint {
    int64_t offset;
    uint32_t length, sum;
};

/* It ends with the name's terminator. */
struct cache_header {
    struct store_record head;
    uint64_t cache;    /* the id, which all shards and replicas share */
    uint64_t sequence; /* counts the header's changes */
    int64_t created;
    struct backend_id file;
    uint32_t shards, index;
    uint32_t copies, copy; /* 0 is the shard itself, and its replicas count from 1 */
    uint32_t levels, flags;
    uint32_t state;
    uint32_t prepared;  /* it has all of the transactions up to this one */
    uint32_t truncated; /* their changes of size are done, up to this one */
    uint32_t orphaned;  /* it was set aside only because its name no longer led to the file */
    uint64_t retired;   /* records up to this order no longer count */
    int64_t spilled;    /* the bytes that count in the spill file */
    struct cache_stamp stamp;
    struct cache_fingerprint fingerprints[CACHE_FINGERPRINTS];
    char name[BACKEND_NAME_MAX];
};

_Static_assert(sizeof(struct cache_segment) == STORE_LINE, "");
_Static_assert(sizeof(struct cache_record) == STORE_LINE, "");
_Static_assert(offsetof(struct cache_header, name) == 272, "");
_Static_assert(sizeof(struct cache_header) <= CACHE_HEADER_ROOM, "");
_Static_assert(STORE_LINE + CACHE_TABLE_SHARDS * CACHE_SHARD_ROOM <= CACHE_SEGMENT, "");

#endif
