/* Opening a set at its newest whole version, which may be in the stores or on the file system. */
#ifndef SNAPSHOT_SET_RESTART_H
#define SNAPSHOT_SET_RESTART_H

#include "snapshot/set/segment.h"

/* Collective. Fails unless the caller can divide this snapshot among the ranks of `comm`. */
typedef int snapshot_redivider(void *context, MPI_Comm comm, struct snapshot_reader *reader);

struct snapshot_restart {
    /* The caller's */
    MPI_Comm comm;
    struct store_set_options options;
    const struct snapshot_owner *owner;
    bool had_series;              /* on rank 0: an earlier run made the directory */
    bool commits_alone;           /* ranks may commit on their own */
    snapshot_redivider *redivide; /* may be NULL */
    void *context;

    /* The result */
    struct store_set *set;
    bool is_copied;                 /* a snapshot has its version */
    struct snapshot_reader foreign; /* open if that has other ranks; the set is then empty */
    bool is_spilled;                /* this open made it, from the stores */
};

/* Collective. After a failure nothing is open, and no version has been harmed. */
int snapshot_restart(struct snapshot_restart *restart);

#endif
