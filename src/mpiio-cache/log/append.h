/* Appending records to a log. */
#ifndef CACHE_LOG_APPEND_H
#define CACHE_LOG_APPEND_H

#include "mpiio-cache/format/record.h"
#include "mpiio-cache/pool/space.h"

/* The segment that a writer is filling. Zeros are a tail with none. */
struct cache_tail {
    cache_ref segment;
    uint32_t length; /* of its records */
};

/* How many more segments the batch needs. */
size_t cache_log_needs(struct cache_tail tail, const struct cache_batch *batch);

struct cache_append {
    cache_ref shard;
    enum cache_segment_kind kind;
    struct cache_tail *tail;
    cache_ref fresh;                     /* the chain of segments that cache_log_needs asked for */
    uint64_t seal_as;                    /* the cache's id; 0 if the records are sealed already */
    cache_ref refs[CACHE_BATCH_RECORDS]; /* where they went */
};

/* The records count, and are durable, when this returns. It does not change the chain. */
int cache_log_append(const struct cache_pool *pool, struct cache_append *append,
                     struct cache_batch *batch, const char *data);

#endif
