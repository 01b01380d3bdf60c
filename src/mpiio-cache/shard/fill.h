/* Bringing blocks in from the real file. */
#ifndef CACHE_SHARD_FILL_H
#define CACHE_SHARD_FILL_H

#include "mpiio-cache/shard/block_table.h"

/* Reads the real file, with zeros beyond its end. */
int cache_fetch_bytes(struct cache_part *part, void *data, size_t bytes, int64_t offset);

/*
 * Fills the slots of consecutive blocks that are not NULL or filled already, around their dirty
 * bytes, with one read for each stretch of them. The caller holds their stripe.
 */
int cache_fetch(struct cache_part *part, struct cache_slot *const slots[], int count);

/* Fetches a few blocks spread over the file, whose contents will show a rewrite after a crash. */
int cache_fetch_samples(struct cache_part *part);

/* How many of the runs, from the first, lie in its chunk; and their bytes. */
size_t cache_runs_in_chunk(const struct cache_run *runs, size_t count, int64_t *bytes);

#endif
