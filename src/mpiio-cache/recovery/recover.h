/* Bringing a file up to every write that dead jobs made to it. One rank leads, over all hosts. */
#ifndef CACHE_RECOVERY_RECOVER_H
#define CACHE_RECOVERY_RECOVER_H

#include "core/hints.h"

#include <stddef.h>

enum cache_aim {
    CACHE_RECOVER, /* as hints->recover says */
    CACHE_FORCE,   /* also what is in doubt or set aside */
    CACHE_PROBE,   /* change nothing: only count */
    CACHE_DROP,    /* remove what dead jobs left */
    CACHE_DROP_ALL /* and what is set aside */
};

/* A rank of the open that needs the recovery. */
struct cache_guest {
    int rank;            /* in MPI_COMM_WORLD */
    uint64_t store;      /* its identity, or 0 if the store does not exist */
    const char *pattern; /* its pmem_path, if that is not the leader's */
};

struct cache_recovery {
    const char *file; /* canonical */
    const struct core_hints *hints;
    enum cache_aim aim;
    /* Clean parts in the guests' stores stay, for the open to take over. */
    const struct cache_guest *guests;
    size_t guest_count;

    /* The outcome. */
    int dead, live, aside; /* caches found */
    int64_t applied;       /* bytes */
    bool incomplete;       /* it has warned that some data did not reach the file */
};

int cache_recover(struct cache_recovery *recovery);

#endif
