/* A source: one shard or replica as recovery reads it, whatever its format. */
#ifndef CACHE_RECOVERY_SOURCE_H
#define CACHE_RECOVERY_SOURCE_H

#include "mpiio-cache/format/record.h"

enum cache_condition {
    CACHE_LIVE,
    CACHE_DEAD,    /* whole, and nobody's */
    CACHE_UNSOUND, /* whole in form, but its store makes no promise for what has happened */
    CACHE_DAMAGED,
    CACHE_NEWER, /* of a later format */
};

/* What there is to know of one. It travels between ranks. */
struct cache_finding {
    uint64_t cache, job; /* the first is 0 if only its pool is known */
    uint32_t index, copy;
    int format;
    enum cache_condition condition;
    char problem[384]; /* if it is unsound, damaged or newer */

    bool described; /* if not, the rest is zero, and the name is that of a file in the store */
    bool orphaned;
    uint32_t shards, copies, levels, flags, state, prepared, truncated;
    int64_t created;
    struct backend_id file;

    /* These take a thorough scan. */
    bool has_records, has_intents, has_resizes;
    int64_t unsynced;   /* bytes */
    int64_t last_write; /* by the file system's clock */

    char name[BACKEND_NAME_MAX];
};

/* When it was opened or, after a thorough scan of a dead one, last written; 0 if unknown. */
static inline int64_t cache_last_use(const struct cache_finding *finding)
{
    return CORE_MAX(finding->created, finding->last_write);
}

/* A record that counts. */
struct cache_item {
    int64_t block; /* or one of the two below */
    uint64_t order;
    const struct cache_record *record;
    const char *data; /* NULL if it lies in the spill file, at `position` */
    int64_t position;
    const uint64_t *witness; /* format 1: the checksum of the file's block from before */
};

enum { CACHE_ITEM_RESIZE = -1, CACHE_ITEM_INTENT = -2 };

/* What a recovery records in every copy of a header. Zeros change nothing. */
struct cache_amendment {
    enum cache_header_state state; /* CACHE_FREE changes nothing either */
    bool orphaned, decided, replayed;
    uint32_t committed, truncated;
};

struct cache_source;

struct cache_source_format {
    /* Makes what was read durable, since a kill may have kept it from being flushed. */
    int (*settle)(struct cache_source *source);
    int (*amend)(struct cache_source *source, const struct cache_amendment *amendment);
    int (*remove)(struct cache_source *source);
    /* Calls `visit` on each block that it has clean, until one gives other than 0. May be NULL. */
    int (*frames)(struct cache_source *source,
                  int (*visit)(int64_t number, const char *data, void *context), void *context);
    void (*close)(struct cache_source *source);
};

struct cache_source {
    const struct cache_source_format *format;
    struct cache_finding finding;
    const struct store *store; /* while the scan is at it */
    const char *directory;     /* where its job started, or NULL */
    bool kept;                 /* a visitor has taken it over */

    struct cache_item *items; /* after a thorough scan: by block, and then by order */
    size_t count;
    void **owned; /* memory that items point to */
    size_t owned_count;
    struct backend_file *spill;

    struct cache_stamp stamp; /* of the file, as its frames have it */
    struct cache_fingerprint fingerprints[CACHE_FINGERPRINTS];
};

/* ---- For the readers ---- */

int cache_source_add(struct cache_source *source, struct cache_item item);

/* A copy of `bytes` that lasts as long as the source, or NULL. Without `from` they are zeros. */
void *cache_source_keep(struct cache_source *source, const void *from, size_t bytes);

/* Drops the writes that are not whole (I3), sorts the items, and sums them up in the finding. */
void cache_source_conclude(struct cache_source *source);

/* Takes this thread's message as its problem, unless it has one. */
void cache_source_spoil(struct cache_source *source, enum cache_condition condition);

/* ---- For its users ---- */

/* An item's data, followed by its sample. `room` is used if it is not in memory. */
enum { CACHE_ITEM_ROOM = CACHE_BLOCK + CACHE_BITMAP + CACHE_SAMPLE_MAX };
int cache_item_load(const struct cache_source *source, const struct cache_item *item,
                    char room[CACHE_ITEM_ROOM], const char **data);

/* The end of the items that have the same block as `first`. */
const struct cache_item *cache_items_end(const struct cache_source *source,
                                         const struct cache_item *first);

/* NULL is accepted. */
void cache_source_close(struct cache_source *source);

#endif
