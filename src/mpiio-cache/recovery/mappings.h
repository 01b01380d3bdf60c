/*
 * Mapping other jobs' pools. Each file's recovery goes through every pool three times, and most of
 * that time is page faults. So whoever recovers many files keeps the pools mapped in between.
 */
#ifndef CACHE_RECOVERY_MAPPINGS_H
#define CACHE_RECOVERY_MAPPINGS_H

#include "mpiio-cache/pool/pool.h"

/* Starts or ends that, for the whole process. Nothing that was read from a pool is kept. */
void cache_mappings_keep(bool keep);

/* As cache_pool_open. The pool is the caller's alone, until it is put back. */
int cache_mapping_get(const struct store *store, const char *name, struct cache_pool **pool,
                      uint64_t *segments);

/* As cache_pool_close, for a dead job's pool that was opened without an error. */
void cache_mapping_put(struct cache_pool *pool, uint64_t segments);

#endif
