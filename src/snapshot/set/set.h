/*
 * A set (store/set/set.h) that outlives its stores: level 3 for windows and states.
 *
 * Its open takes the newest whole version, from the stores or from the set's snapshots, and its
 * commits are copied there in the background if pmem_failsafe has `checkpoint`. For all else, use
 * the stored set itself. Collective calls fail on all ranks or on none.
 */
#ifndef SNAPSHOT_SET_SET_H
#define SNAPSHOT_SET_SET_H

#include "snapshot/set/restart.h"

#include <pthread.h>

struct snapshot_set;

struct snapshot_set_options {
    /* If ranks may commit on their own: the mutex that is held around every call on the set. */
    pthread_mutex_t *guard;
    /* If it may be opened on another number of ranks. */
    snapshot_redivider *redivide;
    void *context;
};

/* Collective. */
int snapshot_set_open(MPI_Comm comm, const struct store_set_options *stored,
                      const struct snapshot_set_options *options, struct snapshot_set **set);

struct store_set *snapshot_set_stored(const struct snapshot_set *set);

/* For the time that the caller adds to a commit. NULL without a report. */
struct report_tally *snapshot_set_tally(const struct snapshot_set *set);

/* The version that was opened, or last committed. */
int64_t snapshot_set_version(const struct snapshot_set *set);

/* As store_set_add and store_set_commit. */
int snapshot_set_add(struct snapshot_set *set, const struct store_object_options *options,
                     struct store_object **object);
int snapshot_set_commit(struct snapshot_set *set, enum store_commit_scope scope);

/* Whether the version is one of another number of ranks, of which the stores hold nothing yet. */
bool snapshot_set_is_foreign(const struct snapshot_set *set);

/*
 * Local, until the first commit. Reads what any rank had in the version that was opened. `offset`
 * and `bytes` are as for snapshot_reader_read, and `bytes` is at most SNAPSHOT_BATCH.
 */
int snapshot_set_read(struct snapshot_set *set, int rank, const char *key, uint64_t offset,
                      size_t bytes, void *data);

/* The nanoseconds that this rank may need to have a commit of `bytes` on the file system. */
int64_t snapshot_set_time_needed(const struct snapshot_set *set, uint64_t bytes);

/* Collective. With level 3, returns once the last version is whole on the file system. */
int snapshot_set_save(struct snapshot_set *set);

/* Local, after snapshot_set_save. */
void snapshot_set_close(struct snapshot_set *set);

/* Collective. As store_set_drop, which here deletes the snapshots too, and store_set_abandon. */
int snapshot_set_drop(struct snapshot_set *set);
int snapshot_set_abandon(struct snapshot_set *set, int error);

/* Collective. As store_set_delete, for the snapshots too. */
int snapshot_set_delete(MPI_Comm comm, const struct store_set_options *stored, int64_t version);

#endif
