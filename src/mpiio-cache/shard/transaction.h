/* A shard's part in a transaction. These may wait for other ranks. */
#ifndef CACHE_SHARD_TRANSACTION_H
#define CACHE_SHARD_TRANSACTION_H

#include "mpiio-cache/shard/shard.h"

/* Makes the file seem `size` long. A record of that must follow. */
int cache_shard_clip(struct cache_shard *shard, int64_t size);

/* Moves what is not committed out of the store and its replicas, to a file among the markers. */
int cache_shard_spill(struct cache_shard *shard);

/* Ends the current transaction, and says so in every copy of the header (I9). */
int cache_shard_prepare(struct cache_shard *shard);

/* The file has had the changes of size of the transactions up to this one (I10). */
int cache_shard_set_truncated(struct cache_shard *shard, uint32_t transaction, int64_t cut);

#endif
