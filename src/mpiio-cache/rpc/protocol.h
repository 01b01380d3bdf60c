/* The orders that ranks give one another about pieces, and the means to give one to many. */
#ifndef CACHE_RPC_PROTOCOL_H
#define CACHE_RPC_PROTOCOL_H

#include "core/fan_out.h"
#include "mpiio-cache/rpc/shard_table.h"

enum cache_verb {
    /* To a live part. r0, r1 are the request's results. */
    CACHE_READ,  /* the runs, to `in`; if `value`, just the start of the only one will do */
    CACHE_WRITE, /* the runs, from `out`; r0 is the epoch for the journals, or 0 if needless */
    CACHE_WRITE_SMALL, /* the same; r1 tells whether it was done */
    CACHE_SIZE,        /* r0 */
    CACHE_WRITE_BACK,  /* with the cache_pass_flags in `value`; r0 is the journals' new floor */
    CACHE_BYPASS,      /* r0 likewise */
    CACHE_REFRESH,     /* `value` tells whether the file was resized */
    CACHE_CHANGES,     /* r0: whether the file changed since the last time; r1: unreported */

    /* To part 0. `number` is that of an open. */
    CACHE_JOIN,  /* r0 is a new open's number, or a cache_refusal */
    CACHE_LEAVE, /* r0 tells whether it was the last */
    CACHE_COUNT, /* adds `value` to its counter; r0 is the value before */
    CACHE_SET_COUNT,
    CACHE_LOCK, /* takes the lock if `value`, else frees it; r0 tells whether it was taken */

    /* To a live journal. */
    CACHE_APPEND, /* the runs, from `out`, in the epoch `value`; r0 tells that it is full */
    CACHE_TRIM,   /* to the floor `value` */

    /* To any live piece. */
    CACHE_SET_PHASE, /* to `value`, from or to CACHE_IDLE */
    CACHE_END,       /* lets go of it; and removes it, if `value` */

    /* To a rank: `out` is a cache_commission. r0 tells that the gate was taken: try again. */
    CACHE_MAKE_JOURNAL,

    CACHE_VISIT_VERBS, /* from here on: see visit.h */
};

enum cache_refusal { CACHE_NOT_NOW = -1, CACHE_TOO_MANY = -2 };

/* A request's head. Its runs, if any, follow it. */
struct cache_order {
    int32_t verb, number;
    struct cache_label label;
    int64_t value;
};

struct cache_commission {
    struct cache_plan plan; /* a capacity of 0 asks for the default */
    enum core_flush flush;
    uint64_t owner;         /* the identity of the part's store */
    char pattern[PATH_MAX]; /* of the journal's store; "" for that of the rank's environment */
};

/* The handler of CORE_SERVICE_CACHE. */
core_handler cache_serve;

/* Waits, serving, for a random time that grows with the round of attempts at some gates. */
void cache_back_off(int round, uint64_t *random);

/* The rank through which this process, which holds `part`, reaches a piece of the same cache. */
int cache_route(const struct cache_part *part, struct cache_label label);

/* Gives one order to part `index` of the cache of `part`. `results` may be NULL. */
int cache_ask(const struct cache_part *part, uint32_t index, struct cache_order order,
              int64_t results[CORE_RESULTS]);

enum cache_audience { CACHE_TO_PARTS = 1, CACHE_TO_JOURNALS = 2, CACHE_TO_ALL = 3 };

/* Gives one order to many pieces of that cache, and the greatest of each result to `results`. */
int cache_tell(const struct cache_part *part, enum cache_audience audience,
               struct cache_order order, int64_t results[CORE_RESULTS]);

/* Gives CACHE_WRITE_BACK or CACHE_BYPASS to `count` parts from `first`; trims their journals. */
int cache_tell_write_back(const struct cache_part *part, uint32_t first, uint32_t count,
                          struct cache_order order);

#endif
