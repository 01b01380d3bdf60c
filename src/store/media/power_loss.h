/*
 * The tests' power-loss mode: MPIPMEM_TEST_POWER_LOSS=SEED[:N].
 *
 * A kill leaves the CPU's caches intact, and so tests no flush. In this mode each mapped file has
 * a shadow that stands for the medium, and a fence copies the flushed lines to it. Whoever next
 * maps the file with no live process beside them, in this mode or not, makes the cut: each line
 * that differs from the shadow keeps its bytes or loses them, as the seed decides.
 *
 * With N, the job dies at its Nth persist point, counted over all its ranks on a host.
 *
 * With MPIPMEM_TEST_CACHE=SIZE, no seed decides: a line that was not flushed survives only if a
 * simulated LRU cache of that size has evicted it. The cache sees the accesses that it is told of.
 */
#ifndef STORE_MEDIA_POWER_LOSS_H
#define STORE_MEDIA_POWER_LOSS_H

#include "store/media/map.h"

bool store_power_loss_is_on(void);

/* Fails if a variable is malformed. */
int store_power_loss_check(void);

/* Whether a cache is simulated, and a read or write of any memory for it to see. */
bool store_power_loss_has_cache(void);
void store_power_loss_access(const void *at, size_t bytes);

/* Collective over the job, at its start: makes its ranks count persist points together. */
void store_power_loss_join_job(void);

/* For map.c. Attaching makes a cut that is due, and in this mode sets map->shadow. */
int store_power_loss_attach(const struct store *store, struct store_map *map, bool created);
int store_power_loss_attach_view(const struct store_map *file, struct store_map *view);
void store_power_loss_detach(struct store_map *map);
void store_power_loss_flush(const struct store_map *map, const void *at, size_t bytes);
int store_power_loss_fence(const struct store_map *map);

/* For store.c, which hides shadows, drops them with their files and sweeps up stray ones. */
bool store_power_loss_owns(const char *name);
uint64_t store_power_loss_inode(const struct store *store, const char *name);
void store_power_loss_drop(const struct store *store, uint64_t inode);
void store_power_loss_sweep(const struct store *parent, const char *directory);

#endif
