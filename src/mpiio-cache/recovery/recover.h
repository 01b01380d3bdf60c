/* Bringing a file up to what dead jobs were promised. One rank leads, over all hosts. */
#ifndef CACHE_RECOVERY_RECOVER_H
#define CACHE_RECOVERY_RECOVER_H

#include "backend/vfs.h"
#include "core/hints/hints.h"

#include <stddef.h>

enum cache_aim {
    CACHE_RECOVER,          /* as hints->recover says */
    CACHE_RECOVER_IF_PLAIN, /* only where nothing is missing or in doubt; else it says nothing */
    CACHE_FORCE,            /* also what is in doubt or set aside */
    CACHE_PROBE,            /* change nothing: only count */
    CACHE_SET_ASIDE,        /* all that dead jobs left, in silence */
    CACHE_DROP,             /* remove that */
    CACHE_DROP_ALL          /* and what is set aside */
};

/* A rank of the open whose pmem_path is not the leader's. */
struct cache_other_path {
    int rank; /* in MPI_COMM_WORLD */
    const char *pattern;
};

struct cache_recovery {
    const char *file; /* canonical */
    const struct core_hints *hints;
    enum cache_aim aim;
    bool announces;    /* print a line if the file is changed */
    bool keeps_frames; /* hand those in the job's own stores on to it */
    bool near_first;   /* ask other hosts only if this one lacks something that it knows of */
    uint64_t only;     /* the one cache to drop, or 0 */
    /* If given, a drop sets aside the data of any file but this one. Zeros stand for none. */
    const struct backend_stat *replaced;
    const struct cache_other_path *others;
    size_t other_count;

    /* The outcome. */
    int dead, live, aside; /* caches found */
    int64_t applied;       /* bytes */
    int64_t dropped;       /* unsynced bytes, by the last three aims */
    bool changed;
    bool incomplete; /* it has warned that some data did not reach the file */
    bool lacking;    /* under pmem_recover=version: the caller is to go back to one */
};

int cache_recover(struct cache_recovery *recovery);

/*
 * Recovers the files of dead jobs that started in `directory`, where that is plain. With
 * `first_shards`, only those whose first shard this host has, so that one host leads. Returns
 * whether it has passed over another shard.
 */
bool cache_recover_directory(const struct core_hints *hints, const char *directory,
                             bool first_shards);

#endif
