/* A generation's life: it is frozen, written to the file, and folded into the clean frames. */
#ifndef CACHE_SHARD_GENERATION_H
#define CACHE_SHARD_GENERATION_H

#include "mpiio-cache/shard/index.h"

/* Makes `serial` the current generation, and an empty one. */
void cache_generation_start(struct cache_control *control, uint32_t serial, uint32_t transaction);

/*
 * Freezes the current generation, and with `commit` ends its transaction. Gives CACHE_FULL if too
 * many are frozen already.
 */
int cache_generation_freeze(struct cache_shard *shard, bool commit);

/* What was learnt in writing one. */
struct cache_written {
    int64_t end;
    size_t count;
    struct cache_fingerprint fingerprints[CACHE_FINGERPRINTS / 2];
};

/* The rest concerns the oldest generation, which must be frozen, and needs the drain's lock. */
int cache_generation_write(struct cache_shard *shard, struct cache_written *written);

/* Takes it out of the index, and frees it. Unless it was `written`, its data is dropped. */
int cache_generation_fold(struct cache_shard *shard, bool written);

/* Writes a share of what another thread is writing. It needs no lock, and returns whether it did.
 */
bool cache_generation_help(struct cache_shard *shard);

#endif
