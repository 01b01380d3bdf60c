/*
 * What the first release kept in a store: format 1, which is only read. docs/formats/cache-1.md
 * describes it, and these names are its own: a *part* is a shard, and a *journal* a replica.
 */
#ifndef CACHE_FORMAT_V1_H
#define CACHE_FORMAT_V1_H

#include "mpiio-cache/format/format.h"

#define CACHE_V1_PLAN_MAGIC "MPMCACHE"
#define CACHE_V1_MARKER_MAGIC "MPMMARKR"
#define CACHE_V1_ENTRY_MAGIC "MPMMARKE"

enum {
    CACHE_V1_CHUNK = 1 << 20,
    CACHE_V1_NOTES = 32,
    CACHE_V1_LANES = 16,
    CACHE_V1_PARTS_MAX = 1 << 20,

    /* Slots come in groups: a page of heads, then all their bitmaps, then all their data. */
    CACHE_V1_GROUP_SLOTS = 64,
    CACHE_V1_GROUP_HEADS = 4096,
    CACHE_V1_GROUP_DATA_AT = CACHE_V1_GROUP_HEADS + CACHE_V1_GROUP_SLOTS * CACHE_BITMAP,
    CACHE_V1_GROUP = CACHE_V1_GROUP_DATA_AT + CACHE_V1_GROUP_SLOTS * CACHE_BLOCK,

    /* Offsets in a part or a journal. The plan is at 0. */
    CACHE_V1_STATUS_AT = 8192,
    CACHE_V1_LANE_HEADS_AT = 9216,
    CACHE_V1_NOTES_AT = 12288,
    CACHE_V1_NOTE_ROOM = 512,
    CACHE_V1_SCRATCH_AT = 28672,
    CACHE_V1_ENTRIES_AT = 16384,
};

enum cache_v1_plan_flags { CACHE_V1_WRITABLE = 1, CACHE_V1_MARKED = 2, CACHE_V1_DURABLE = 4 };

struct cache_v1_plan {
    struct store_record head;
    uint64_t id, job, boot;
    int64_t created;
    struct backend_id file;
    uint32_t parts, index, copies, copy;
    uint32_t levels, flags;
    uint32_t lanes, unused;
    uint64_t capacity, lanes_at;
    char name[BACKEND_NAME_MAX];
};

enum cache_v1_phase { CACHE_V1_IDLE, CACHE_V1_SYNCED, CACHE_V1_UNSYNCED };

struct cache_v1_stamp {
    int64_t ctime, size;
    int64_t intent; /* the date of a write to the file that may not have ended, or 0 */
};

struct cache_v1_status {
    cache_word phase;
    cache_word extent; /* a part's slots; the bytes of a journal's entries */
    cache_word floor;  /* a journal's entries of earlier epochs are written back */
    struct cache_v1_stamp stamp;
    uint64_t stamp_checksum;
};

enum cache_v1_slot_flags {
    CACHE_V1_TAKEN = 1,
    CACHE_V1_SCATTERED = 4, /* the bytes whose bits are set are dirty too */
    CACHE_V1_WITNESSED = 8, /* `witness` hashes the file's block from before the dirty bytes */
};

struct cache_v1_slot {
    uint64_t block;
    cache_word state; /* start | end << 17 | flags << 34, salted with the block unless 0 */
    uint64_t witness;
    char unused[40];
};

/* The head of a note, which its data follows, or of a lane. */
struct cache_v1_buffered {
    uint64_t checksum, offset, length;
};

/* A journal's entry is followed by its extents and their data, and padded to a cache line. */
struct cache_v1_entry {
    uint64_t checksum, epoch;
    uint32_t extents, bytes;
};

struct cache_v1_marker_head {
    struct store_record head;
    uint64_t id;
    struct backend_id file;
    uint32_t parts, name_hash;
    char name[192];
};

struct cache_v1_marker_entry {
    struct store_record head;
    uint64_t unsynced;
    struct cache_v1_stamp stamp;
    char where[176];
    uint64_t probe[3];
};

_Static_assert(offsetof(struct cache_v1_plan, name) == 128, "");
_Static_assert(sizeof(struct cache_v1_marker_head) == 256, "");
_Static_assert(sizeof(struct cache_v1_marker_entry) == 256, "");

#endif
