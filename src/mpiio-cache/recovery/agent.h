/*
 * Visits: the orders by which one rank recovers a file from dead pieces on any of the job's hosts.
 * A visit holds the gate of the file's folder in one store. The cache_order's `value` names the
 * recovery, its `number` the visit within that, and its label the piece.
 */
#ifndef CACHE_RECOVERY_AGENT_H
#define CACHE_RECOVERY_AGENT_H

#include "mpiio-cache/recovery/scan.h"
#include "mpiio-cache/rpc/protocol.h"

enum cache_visit_verb {
    /* `out` is a cache_errand. */
    CACHE_FIND = CACHE_VISIT_VERBS, /* `in` gets a cache_site for each store that has the folder */
    CACHE_ENTER, /* `in` gets the findings; r0: the gate was taken; r1: there are more */
    CACHE_EXIT,

    /* `out` is a cache_task, which for CACHE_PUT is followed by the data. */
    CACHE_EXAMINE,  /* `in` gets its cache_evidence */
    CACHE_GET_LANE, /* `in` gets its data, and r0 its offset */
    CACHE_PUT,      /* writes to a part, within one chunk */
    CACHE_APPLY,    /* writes a part or a journal to the real file */
    CACHE_FINISH,   /* makes it CACHE_IDLE, with the task's stamp */
    CACHE_REMOVE,
    CACHE_SET_ASIDE,
};

struct cache_errand {
    enum core_flush flush;
    bool unless_same; /* CACHE_FIND: use the rank's own pmem_path, if that is another */
    char file[BACKEND_NAME_MAX];
    char path[PATH_MAX]; /* a pattern to find by, or the store to enter */
};

struct cache_site {
    uint64_t identity;
    char path[PATH_MAX];
};

struct cache_task {
    enum cache_shelf shelf;
    int lane;
    int64_t offset;
    struct cache_stamp stamp;
};

int cache_visit_serve(struct core_request *request);

#endif
