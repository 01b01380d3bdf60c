/*
 * What a rank does for a recovery in the stores of its host. This is the one place where a rank
 * opens a store that is not its own, so that a job can restart on fewer ranks.
 */
#ifndef CACHE_RECOVERY_AGENT_H
#define CACHE_RECOVERY_AGENT_H

#include "core/rpc/rpc.h"
#include "mpiio-cache/recovery/evidence.h"

enum cache_agent_operation {
    /* `out` is a cache_search. */
    CACHE_AGENT_FIND, /* `in` gets the stores that have anything of the file, as cache_sites */
    CACHE_AGENT_LOCK, /* and read one; `in` gets the findings. result[0] tells that it is taken. */

    CACHE_AGENT_UNLOCK,

    /* To one source of a locked store. Those that write give the bytes in result[0]. */
    CACHE_AGENT_EXAMINE, /* `in` gets the evidence; `flag` says whether to read the file */
    CACHE_AGENT_SETTLE,
    CACHE_AGENT_AMEND,
    CACHE_AGENT_REPLAY,
    CACHE_AGENT_FULFIL,      /* `flag` is `always` */
    CACHE_AGENT_KEEP_FRAMES, /* if they were right for the file with the `stamp` */
    CACHE_AGENT_REMOVE,
};

struct cache_agent_head {
    enum cache_agent_operation operation;
    uint32_t source;
    uint64_t token; /* names the locked store */
    bool flag;
    struct cache_scope scope;
    struct cache_amendment amendment;
    struct cache_stamp stamp;
};

struct cache_search {
    enum core_flush flush;
    bool own_only;       /* only this rank's store, and not all that the pattern matches */
    bool by_environment; /* and that by its own environment */
    bool has_id;
    struct backend_id id;
    char file[BACKEND_NAME_MAX];
    char path[PATH_MAX]; /* a pattern to find, or a store to lock */
};

struct cache_site {
    uint64_t identity;
    bool own; /* it is the store of the rank that found it */
    char path[PATH_MAX];
};

/* The handler of CORE_SERVICE_RECOVERY. result[1] tells that `in` was too small. */
core_handler cache_agent_serve;

#endif
