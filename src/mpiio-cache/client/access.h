/* What reads and writes share: cutting a request into batches, and finding where each goes. */
#ifndef CACHE_CLIENT_ACCESS_H
#define CACHE_CLIENT_ACCESS_H

#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/rpc/directory.h"

struct cache_access {
    struct cache *cache;
    int purpose;        /* as in a cache_need */
    int64_t end, ahead; /* of the request, and the blocks beyond it that are worth claiming */
    int64_t since;      /* when it first had to try again */
};

struct cache_access cache_access_begin(struct cache *cache, int purpose, int64_t start,
                                       int64_t end);

/* Takes the next records from the cutter. Returns false at the end. */
bool cache_batch_fill(struct cache_batch *batch, struct cache_cutter *cutter);

/* The owner of a block. Gives CACHE_NOT_CACHING. */
int cache_access_owner(struct cache_access *access, int64_t number, uint32_t *owner);

/* Copies to `part` up to `most` records from `first` on that have one owner, and gives that. */
int cache_access_split(struct cache_access *access, const struct cache_batch *batch, size_t first,
                       size_t most, struct cache_batch *part, uint32_t *owner);

/* Sends a batch to its owner. Gives that one's outcome. */
int cache_access_send(struct cache_access *access, uint32_t owner, struct cache_batch_head *head,
                      struct core_request *request);

/* Deals with an outcome that calls for another try, and gives 0 then. Others it gives back. */
int cache_access_retry(struct cache_access *access, int outcome, const struct cache_batch *part,
                       uint32_t owner);

static inline size_t cache_batch_bytes(const struct cache_batch *batch)
{
    size_t bytes = 0;
    for (size_t i = 0; i < batch->count; i++)
        bytes += cache_record_bytes(&batch->records[i]);
    return bytes;
}

#endif
