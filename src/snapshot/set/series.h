/*
 * The directory that holds the snapshots of one window or state (docs/formats/set-versions.md).
 *
 * Nothing here needs MPI. Functions that return an int give an MPI error class (core/base/error.h).
 */
#ifndef SNAPSHOT_SET_SERIES_H
#define SNAPSHOT_SET_SERIES_H

#include "backend/vfs.h"
#include "store/media/record.h"
#include "store/set/shard.h"

/* Whose snapshots they are. It is stored in their directory, and as a tag in the stores. */
struct snapshot_owner {
    struct store_record record;
    struct store_shard_id set;        /* with no ranks */
    struct backend_id run;            /* the working directory, if the namespace is the default */
    int64_t keep;                     /* pmem_keep, or 0 without level 3 */
    char directory[BACKEND_NAME_MAX]; /* as the run found it */
    uint64_t adopter;                 /* a hash of the script that adopted the set, or 0 */
};

void snapshot_owner_seal(struct snapshot_owner *owner);
bool snapshot_owner_is_sound(const struct snapshot_owner *owner);

/* Names a snapshot, and orders it among the others: a later one is greater. */
struct snapshot_id {
    int64_t opened;  /* the stamp of the open that made its version */
    int64_t commits; /* the collective commits of that open so far */
    int64_t round;   /* tells apart those with equal `commits` */
};

/* `commits` or `round` of what comes last, and is made without talking to other ranks. */
#define SNAPSHOT_LAST ((int64_t)999999999999)

int snapshot_id_compare(const struct snapshot_id *a, const struct snapshot_id *b);

/* NAME.versions, in `parent` or else the working directory. It has a series for each namespace. */
int snapshot_name_root(const char *parent, const char *name, char root[BACKEND_NAME_MAX]);

/* Calls `visit` on each series in a root, with its `directory` set to where it now is. */
typedef int snapshot_owner_visitor(const struct snapshot_owner *owner, void *context);
int snapshot_each_owner(const char *root, snapshot_owner_visitor *visit, void *context);

/* Makes the series' directory, unless it is there. */
int snapshot_series_create(const struct snapshot_owner *owner);

/* Marks a series as in use until *lock is closed. MPI_ERR_FILE_IN_USE if it is already. */
int snapshot_series_lock(const char *directory, struct backend_file **lock);

/* A series is behind from an open until its last commit is known to be copied. Advice only. */
void snapshot_series_set_behind(const char *directory, bool behind);
bool snapshot_series_is_behind(const char *directory);

/* Removes a series, and then its root, if they hold nothing. */
void snapshot_series_remove_if_empty(const char *directory);

/* ---- The snapshots in a series ---- */

struct snapshot_listing {
    struct snapshot_listed {
        struct snapshot_id id;
        int files; /* 0 if it is not whole */
    } * items;     /* oldest first, for the caller to free */
    size_t count;
};

/* A series that is missing has none. */
int snapshot_series_list(const char *directory, struct snapshot_listing *listing);

/* Whether a snapshot that was listed is still there, and whole. */
bool snapshot_series_has(const char *directory, const struct snapshot_listed *listed);

/* The name of a snapshot's directory, and of its data file or mark number `file`. */
const char *snapshot_id_path(const char *directory, const struct snapshot_id *id,
                             char path[BACKEND_NAME_MAX]);
const char *snapshot_data_path(const char *directory, const struct snapshot_id *id, int file,
                               char path[BACKEND_NAME_MAX]);

/*
 * Says that a data file is durable. If it is the last of `files`, the snapshot is whole, and those
 * beyond the `keep` newest go.
 */
int snapshot_series_mark(const char *directory, const struct snapshot_id *id, int file, int files,
                         int64_t keep);

int snapshot_series_remove(const char *directory, const struct snapshot_id *id);

/*
 * Removes the snapshots before the `keep` newest whole ones. With `unfinished` it removes all that
 * are not whole, which only the holder of the lock may ask for.
 */
int snapshot_series_prune(const char *directory, int64_t keep, bool unfinished);

#endif
