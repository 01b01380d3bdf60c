/*
 * What the cache keeps on media: version 1. docs/formats/cache.md explains it.
 *
 * A file's cache has one *part* in each store of the open that made it, and with level 2 each part
 * has *journals* in other stores. Both are *pieces*: files in the store's folder for that name.
 */
#ifndef CACHE_FORMAT_V1_H
#define CACHE_FORMAT_V1_H

#include "backend/vfs.h"
#include "core/util.h"
#include "store/media/record.h"

#include <stdatomic.h>

#define CACHE_FORMAT 1
#define CACHE_PLAN_MAGIC "MPMCACHE"
#define CACHE_MARKER_MAGIC "MPMMARKR"
#define CACHE_ENTRY_MAGIC "MPMMARKE"

enum {
    /* A block is the unit of fetching and of space; a chunk, of ownership and of locking. */
    CACHE_BLOCK_SHIFT = 16,
    CACHE_CHUNK_SHIFT = 20,
    CACHE_BLOCK = 1 << CACHE_BLOCK_SHIFT,
    CACHE_CHUNK = 1 << CACHE_CHUNK_SHIFT,
    CACHE_CHUNK_BLOCKS = CACHE_CHUNK / CACHE_BLOCK,
    CACHE_BITMAP = CACHE_BLOCK / 8,

    CACHE_STRIPES = 32,
    CACHE_LANES_MAX = 16,
    CACHE_NOTE_MAX = 512 - 24,
    CACHE_PARTS_MAX = 1 << 20,
    CACHE_SLOTS_MAX = 1 << 28,

    /* Slots come in groups: a page of heads, then all their bitmaps, then all their data. */
    CACHE_GROUP_SLOTS = 64,
    CACHE_GROUP_HEADS = 4096,
    CACHE_GROUP_DATA_AT = CACHE_GROUP_HEADS + CACHE_GROUP_SLOTS * CACHE_BITMAP,
    CACHE_GROUP = CACHE_GROUP_DATA_AT + CACHE_GROUP_SLOTS * CACHE_BLOCK,

    /* Offsets in a piece. The plan is at 0. */
    CACHE_STATUS_AT = 8192,
    CACHE_LANE_HEADS_AT = CACHE_STATUS_AT + 1024,
    CACHE_NOTES_AT = 12288,
    CACHE_SCRATCH_AT = CACHE_NOTES_AT + CACHE_STRIPES * 512,
    CACHE_CONTROL_ROOM = 8192,
    CACHE_JOURNAL_SCRATCH_AT = 12288,
    CACHE_ENTRIES_AT = 16384,
};

enum cache_plan_flags {
    CACHE_WRITABLE = 1,
    CACHE_MARKED = 2,  /* it has a marker beside the file */
    CACHE_DURABLE = 4, /* this piece outlasts a power cut */
};

/* What a piece belongs to. It never changes. The record ends with the name's terminator. */
struct cache_plan {
    struct store_record head;
    uint64_t id; /* of the cache */
    uint64_t job, boot;
    int64_t created;
    struct backend_id file;
    uint32_t parts, index; /* chunk c belongs to part c % parts */
    uint32_t copies, copy; /* 0 is the part itself, and its journals count from 1 */
    uint32_t levels, flags;
    uint32_t lanes, unused;
    uint64_t capacity; /* slots of a part, bytes of a journal */
    uint64_t lanes_at; /* where a part's scratch area ends */
    char name[BACKEND_NAME_MAX];
};

/* A 48-bit value and a 16-bit check, in a word that one store changes. Zeros are never valid. */
typedef _Atomic uint64_t cache_word;
#define CACHE_WORD_MAX (((uint64_t)1 << 48) - 1)

static inline uint64_t cache_word_make(uint64_t value, uint64_t salt)
{
    uint64_t state = value ^ salt * 0xd1342543de82ef95U;
    return value | (core_random(&state) % 0xfffe + 1) << 48;
}

static inline bool cache_word_is_good(uint64_t word, uint64_t salt)
{
    return word == cache_word_make(word & CACHE_WORD_MAX, salt);
}

enum cache_phase {
    CACHE_IDLE,     /* the whole cache is yet to be used, or is finished with */
    CACHE_SYNCED,   /* the real file has all that this part took */
    CACHE_UNSYNCED, /* it may not */
};

/* The real file as its cache last left it. */
struct cache_stamp {
    int64_t ctime;
    uint64_t size;
    int64_t intent; /* the date of a write to it that may not have ended, or 0 */
};

struct cache_status {
    cache_word phase;
    cache_word extent; /* a part's slots; the bytes of a journal's entries */
    union {
        cache_word floor;    /* a journal's entries of earlier epochs are written back */
        cache_word stranger; /* 1: others have changed the file since a part last forgot it */
    };
    struct cache_stamp stamp;
    uint64_t stamp_checksum;
};

/*
 * A slot's state holds its flags and an interval of dirty bytes. With CACHE_SCATTERED, so are the
 * bytes whose bits are set in its bitmap. The block salts the state's check, unless the state is 0.
 */
enum cache_slot_flags {
    CACHE_TAKEN = 1,
    CACHE_FILLED = 2, /* the bytes that are not dirty are the file's */
    CACHE_SCATTERED = 4,
    CACHE_WITNESSED = 8, /* `witness` hashes the file's block from before the dirty bytes */
    CACHE_WRITTEN = 16,  /* since it last changed, its write-back has begun */
};

struct cache_slot {
    _Atomic uint64_t block;
    cache_word state; /* start | end << 17 | flags << 34 */
    uint64_t witness;
    /* The rest is scratch. */
    uint32_t next; /* in its bucket or in the free list, counted from 1 */
    _Atomic uint32_t recent;
    char unused[32];
};

/*
 * The write buffer. A write is whole here before it changes a block, and recovery applies it again.
 * A small one goes to its stripe's note, and a larger one to a lane, whose data lies apart.
 */
struct cache_buffered {
    uint64_t checksum;
    uint64_t offset, length; /* a length of 0 marks an empty one */
};

struct cache_note {
    struct cache_buffered head;
    char data[CACHE_NOTE_MAX];
};

struct cache_lane {
    struct cache_buffered head;
    char unused[40];
};

/* A journal's entry is followed by its runs and their data, and padded to a cache line. */
struct cache_entry {
    uint64_t checksum;
    uint64_t epoch;
    uint32_t runs, bytes;
};

/* A marker lies beside the file: this head, an entry for each part and one for recovery. */
struct cache_marker_head {
    struct store_record head;
    uint64_t id;
    struct backend_id file;
    uint32_t parts;
    uint32_t name_hash;
    char name[192]; /* the file's then, or its end; for messages */
};

/* The start of an intent's first write, by which recovery knows it even if its store is lost. */
struct cache_probe {
    uint64_t offset, length; /* within one page; a length of 0 marks none */
    uint64_t checksum;
};

struct cache_marker_entry {
    struct store_record head;
    uint64_t unsynced;
    struct cache_stamp stamp;
    char where[176]; /* HOST:STORE, for messages */
    struct cache_probe probe;
};

_Static_assert(offsetof(struct cache_plan, name) == 128, "");
_Static_assert(sizeof(struct cache_slot) * CACHE_GROUP_SLOTS == CACHE_GROUP_HEADS, "");
_Static_assert(sizeof(struct cache_note) == 512 && sizeof(struct cache_lane) == 64, "");
_Static_assert(sizeof(struct cache_marker_head) == 256, "");
_Static_assert(sizeof(struct cache_marker_entry) == 256, "");

#endif
