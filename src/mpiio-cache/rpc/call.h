/* Requests between the shards of a cache. */
#ifndef CACHE_RPC_CALL_H
#define CACHE_RPC_CALL_H

#include "core/rpc/fan_out.h"
#include "mpiio-cache/shard/shard.h"

enum { CACHE_CHILDREN = 4 }; /* of a shard, in their tree */

/* `a` and `b` are the head's values, and r0 and r1 the request's results. */
enum cache_operation {
    /* To a block's owner, with a batch. r0 is a cache_outcome, or 0. */
    CACHE_GET,     /* its extents, to `in`; the read goes on to the offset a */
    CACHE_PUT,     /* from `out`; `in` gets the sealed batch, for the replicas */
    CACHE_RELIEVE, /* no batch: a replica is full */

    /* Of the b blocks from a. r0 is a cache_outcome, or else the number of those that it covers. */
    CACHE_CLAIM,    /* to their home; `needed` of them are; `in` gets their owners */
    CACHE_HANDOVER, /* to their owner; `needed` says whether to write; r1: any is written */
    CACHE_ASSIGN,   /* to their home, after that */

    CACHE_ROUTES, /* to any shard's host */
    CACHE_GROWN,  /* to a shard's parent */
    CACHE_SIZE,   /* r0: the greatest that the shard and those below it know of */

    /* To shard 0. */
    CACHE_JOIN,      /* r0 is the ref of the open's counter, or 0 if the cache is ending */
    CACHE_LEAVE,     /* frees the counter a; b says that all stores are drained */
    CACHE_COUNT,     /* adds b to the counter a; r0 is its value before */
    CACHE_SET_COUNT, /* to b */
    CACHE_LOCK,      /* takes it if a, else frees it; r0 tells whether it was taken */
    CACHE_COMMIT,    /* a says whether it is a close, b whether to wait for the drain */
    CACHE_SETTLE,    /* drains what is committed, and ends the cache if nobody has it open */

    /* Steps, which go to all shards: see steps.h. */
    CACHE_STEPS,
};

struct cache_head {
    int32_t operation;
    uint32_t origin; /* the shard that asks, or at which a step began */
    uint64_t cache;
    int64_t a, b;
    uint32_t needed;
    bool alone; /* a step is not to be passed on */
};

struct cache_batch_head {
    struct cache_head head;
    struct cache_batch batch;
};

static inline struct cache_head cache_head_of(const struct cache_shard *shard, int operation,
                                              int64_t a, int64_t b)
{
    return (struct cache_head){operation, shard->policy.index, shard->policy.cache, a, b, 0, false};
}

/* The rank through which this process reaches a shard: itself, for that of its own store. */
int cache_route(const struct cache_shard *shard, uint32_t index);

/* Sends a request, whose head is set, to a shard. */
int cache_send(struct cache_shard *shard, uint32_t index, struct core_request *request);

/* The same for one that is all head. `result` may be NULL. */
int cache_ask(struct cache_shard *shard, uint32_t index, struct cache_head head, int64_t *result);

/* For a handler: the shard that the request is for, to be released; or an error. */
int cache_shard_of(const struct core_request *request, struct cache_shard **shard);

#endif
