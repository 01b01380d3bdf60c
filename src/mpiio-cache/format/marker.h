/*
 * Markers: what lies beside a file, in `.NAME.mpipmem/`, while a cache may hold writes to it.
 *
 * A job that reaches none of the stores learns from a marker which of them had unsynced data.
 * Markers also tell the writes of another cache of the same file, a *friend*, from a stranger's:
 * one that ends before the others leaves the file's ctime behind, in the name of an empty file.
 */
#ifndef CACHE_FORMAT_MARKER_H
#define CACHE_FORMAT_MARKER_H

#include "mpiio-cache/format/v1.h"

/* Makes and holds the marker, with no part unsynced. *marker is NULL if the directory forbids. */
int cache_marker_create(const struct cache_plan *plan, const struct backend_stat *file,
                        struct backend_file **marker);

/* Opens the marker of plan->name, job and id. */
int cache_marker_open(const struct cache_plan *plan, struct backend_file **marker);

/* Seals and writes an entry: that of a part, or the one after the last, which is recovery's. */
int cache_marker_write(struct backend_file *marker, const char *file, uint32_t index,
                       struct cache_marker_entry *entry, bool flush);

/* Whether some part left the file with this ctime, or is writing to it. */
bool cache_marker_explains(struct backend_file *marker, uint32_t parts, int64_t ctime);

/* Makes the marker's name durable. */
int cache_marker_flush_name(const struct cache_plan *plan);

/*
 * Removes the marker of plan->name, job and id; with the last one, the directory too. With `vouch`,
 * the friends learn that the file as it is now is no stranger's work.
 */
int cache_marker_remove(const struct cache_plan *plan, bool vouch);

/* Whether another cache has, or had, the file open for writing beside this one. */
bool cache_marker_has_friends(const struct cache_plan *plan);

/* Whether the file has a marker that may be a dead job's, or else could have none at all. */
bool cache_marker_calls_for_recovery(const char *file);

struct cache_marker {
    uint64_t job, id;
    bool live;
    bool unsure;        /* locks do not reach here, so it may be live on other hosts */
    char old_name[192]; /* if the file had another when the marker was made */
    bool blank;         /* its maker got no further than creating it */
    struct backend_id file;
    uint32_t parts;                     /* 0 if the head is damaged */
    struct cache_marker_entry *entries; /* parts + 1; a damaged one reads as unsynced */
};

struct cache_markers {
    struct cache_marker *list;
    size_t count;
    int64_t left_ctime; /* the newest that a friend left behind, or 0 */
};

int cache_markers_read(const char *file, struct cache_markers *markers);
void cache_markers_free(struct cache_markers *markers);

#endif
