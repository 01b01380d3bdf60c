/* Steps that all shards of a cache take. They go down a tree, so no store asks more than four. */
#ifndef CACHE_RPC_STEPS_H
#define CACHE_RPC_STEPS_H

#include "mpiio-cache/rpc/call.h"

enum cache_step {
    CACHE_STEP_DRAIN = CACHE_STEPS, /* with the cache_drain_flags a */
    CACHE_STEP_REFRESH,             /* a says whether the cache is drained and at rest */
    CACHE_STEP_BEFORE_RESIZE,       /* to a */
    CACHE_STEP_AFTER_RESIZE,        /* to a; b says whether it may have been cut */
    CACHE_STEP_STOP,                /* no more is cached, and all is drained */
    CACHE_STEP_BYPASS,              /* after that; or, without a, caching goes on */

    /* Of a transaction; a is its number, or a size. */
    CACHE_STEP_RESIZE,
    CACHE_STEP_BEGIN,
    CACHE_STEP_PREPARE,
    CACHE_STEP_ABORT,     /* all after the transaction a; with b, some may have prepared more */
    CACHE_STEP_TRUNCATED, /* to b */
    CACHE_STEP_DRAIN_COMMITTED, /* b has the flags; the result tells of unreported changes */
    CACHE_STEP_RESTAMP,         /* to the ctime a and the size b */
    CACHE_STEP_COMPLETE,
    CACHE_STEP_FAIL, /* with the error a and this thread's message; b: in the background */

    CACHE_STEP_FINISH,
    CACHE_STEP_END,
};

/* Returns when all have taken it, with the greatest of their results if `result` is not NULL. */
int cache_step(struct cache_shard *shard, enum cache_step step, int64_t a, int64_t b,
               int64_t *result);

/* For the server: takes a step and passes it on; and whether that may wait, or take long. */
int cache_step_serve(struct cache_shard *shard, struct core_request *request);
bool cache_step_waits(const struct cache_shard *shard, const struct cache_head *head);

/*
 * Sends the records that the shard `owner` has sealed to its replicas. If one of those is full, the
 * owner gets rid of the records instead.
 */
int cache_replicate(struct cache_shard *shard, uint32_t owner, const struct cache_batch *batch,
                    const char *data, size_t bytes);

/* Writes all back, and from then on has every access go straight to the real file. */
int cache_bypass_all(struct cache_shard *shard);

#endif
