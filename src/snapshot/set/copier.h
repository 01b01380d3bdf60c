/*
 * Copies the versions of an open set to its series, one at a time, on a thread of its own.
 *
 * A commit starts a copy if one is due and no rank is still at the last. The version's slots are
 * pinned meanwhile, so later commits go to others and never wait.
 */
#ifndef SNAPSHOT_SET_COPIER_H
#define SNAPSHOT_SET_COPIER_H

#include "snapshot/set/series.h"
#include "store/set/set.h"

#include <pthread.h>

struct snapshot_copier;

struct snapshot_copier_options {
    struct store_set *set;
    const struct snapshot_owner *owner; /* borrowed */
    int64_t version;                    /* that the run starts from */
    bool is_copied;                     /* the series has that version */
    /* If ranks may commit on their own: the mutex that is held around every call on the set. */
    pthread_mutex_t *guard;
    struct report_tally *tally; /* may be NULL */
};

/* Local. */
int snapshot_copier_start(const struct snapshot_copier_options *options,
                          struct snapshot_copier **copier);

/* store_set_commit, which may start a copy. One that fails is warned of, and is no error here. */
int snapshot_copier_commit(struct snapshot_copier *copier, enum store_commit_scope scope);

/* Takes a request of another rank's copier. It never waits. */
int snapshot_copier_serve(struct snapshot_copier *copier, const void *head, int64_t *result);

/* Collective. Returns once no copy is under way and, with `save`, the last version is whole. */
int snapshot_copier_finish(struct snapshot_copier *copier, bool save);

/* For a job that is about to end: copies the last version, with no word to other ranks. */
void snapshot_copier_save(struct snapshot_copier *copier);

/* The nanoseconds that this rank may need for the copy under way and then another. */
int64_t snapshot_copier_time_needed(struct snapshot_copier *copier, uint64_t bytes);

/* Local. Waits for the copy under way. NULL is accepted. */
void snapshot_copier_stop(struct snapshot_copier *copier);

#endif
