/* Finding a block's owner, and becoming it. */
#ifndef CACHE_RPC_DIRECTORY_H
#define CACHE_RPC_DIRECTORY_H

#include "mpiio-cache/rpc/call.h"

/* Blocks that an access is about to use. It is likely to go on to `wanted`. */
struct cache_need {
    int64_t first, last, wanted;
    enum { CACHE_TO_PEEK, CACHE_TO_READ, CACHE_TO_WRITE } purpose; /* a peek moves no block */
};

/* Gives the owner of the first, as far as this store knows. Gives CACHE_FULL. */
int cache_owner_find(struct cache_shard *shard, struct cache_need need, uint32_t *owner);

/* After the shard `owner` has answered CACHE_NOT_OWNER. */
void cache_owner_forget(struct cache_shard *shard, int64_t number, uint32_t owner);

/* For the server: CACHE_CLAIM, CACHE_HANDOVER and CACHE_ASSIGN. */
int cache_directory_serve(struct cache_shard *shard, struct core_request *request);

#endif
