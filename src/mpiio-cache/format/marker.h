/*
 * Markers: small files in `.NAME.mpipmem/` beside a file, for those who do not reach the stores.
 *
 * Each has one writer and is never changed, so hosts need no locks to keep them right. Its writer
 * does hold a lock on it, by which others tell a live job from a dead one where locks reach.
 */
#ifndef CACHE_FORMAT_MARKER_H
#define CACHE_FORMAT_MARKER_H

#include "mpiio-cache/format/format.h"

#define CACHE_MARKER_MAGIC "MPMDIRTY"

enum cache_marker_kind {
    CACHE_MARKER_DIRTY,    /* the shard has records that count (I5) */
    CACHE_MARKER_DRAINING, /* what a sync or close has covered is still on its way to the file */
    CACHE_MARKER_CREATING, /* the file is new, and nothing is committed yet */
    CACHE_MARKER_MOVED,    /* the cache's markers lie under the name that this one holds */
    CACHE_MARKER_LEFT,     /* the file has gone to another directory, and has the name held */
    CACHE_MARKER_SPILL,    /* no marker, but the shard's spilled records */
    CACHE_MARKER_KEPT,     /* no marker, but a link to a file that the program has replaced */
};

/* All that a marker's own name tells. */
struct cache_marker_id {
    uint64_t job, cache;
    uint32_t index;
    enum cache_marker_kind kind;
};

/* What it holds, up to the name's terminator. */
struct cache_marker_body {
    struct store_record head;
    struct backend_id file;
    uint32_t shards, unused;
    char store[256]; /* HOST:PATH */
    char name[BACKEND_NAME_MAX];
};

/* The directory of a file's markers, and the path of one. They give a negative errno. */
int cache_marker_directory(const char *file, char directory[BACKEND_NAME_MAX]);
int cache_marker_path(const char *file, struct cache_marker_id id, char path[BACKEND_NAME_MAX]);

struct cache_marking {
    struct cache_marker_id id;
    const char *file;  /* beside which it goes */
    const char *named; /* the name that it holds */
    struct backend_id identity;
    uint32_t shards, mode; /* the file's permissions */
    const char *store;
    bool flush;

    struct backend_file *lock; /* it takes no descriptor; close it after the removal */
    int64_t date;              /* by the file system's clock */
};

/* Gives a negative errno. */
int cache_marker_create(struct cache_marking *marking);

/* Removes one, closes its `lock` if that is given, and removes the directory with the last. */
int cache_marker_remove(const char *file, struct cache_marker_id id, struct backend_file **lock);

/* Makes that durable. It gives a negative errno too. */
int cache_marker_flush_removal(const char *file);

struct cache_marker {
    struct cache_marker_id id;
    int format;
    enum { CACHE_HOLDER_DEAD, CACHE_HOLDER_LIVE, CACHE_HOLDER_UNKNOWN } holder;
    bool blank;   /* its writer got no further than creating it */
    bool is_new;  /* if it is blank: that was a moment ago */
    bool whole;   /* if not, the body is zeros */
    char *beside; /* the name under which it lies */
    struct cache_marker_body body;
};

struct cache_markers {
    struct cache_marker *list;
    size_t count;
};

/* Adds those that lie beside the name `file`, of either format. */
int cache_markers_read(const char *file, struct cache_markers *markers);

/*
 * The same, and those that the file has under other names: in its directory, or where a marker of
 * the kind CACHE_MARKER_MOVED leads. Without `status`, the directory is not searched. Those of the
 * cache `own`, unless that is 0, are passed over unread: it may have one for each store.
 */
int cache_markers_follow(const char *file, const struct backend_stat *status, uint64_t own,
                         struct cache_markers *markers);

/* Adds those of one cache that lie beside a name, unless they have been read. */
int cache_markers_add(const char *name, uint64_t cache, struct cache_markers *markers);

void cache_markers_free(struct cache_markers *markers);

/* Makes one that was read outlast a power cut. It gives a negative errno. */
int cache_marker_flush(const struct cache_marker *marker);

/* Removes one that was read. */
int cache_marker_discard(const struct cache_marker *marker);

/* Whether its writer was on this host. One on another may be alive, whatever its lock seems to say.
 */
bool cache_marker_is_near(const struct cache_marker *marker);

/* Whether the file may have any. It is one system call. */
bool cache_markers_exist(const char *file);

#endif
