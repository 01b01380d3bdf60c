/* Acting on a dead cache's remains. A kill at any point leaves what it takes to do so again. */
#ifndef CACHE_RECOVERY_APPLY_H
#define CACHE_RECOVERY_APPLY_H

#include "mpiio-cache/recovery/remains.h"

/* Writes what is committed to the file. */
int cache_remains_apply(const struct cache_inventory *inventory, struct cache_remains *remains);

/*
 * Removes them. If the file is `whole`, so go the files that the program had replaced. With a
 * `stamp`, frames that were right for it are handed on to this job.
 */
int cache_remains_remove(const struct cache_inventory *inventory, struct cache_remains *remains,
                         bool whole, const struct cache_stamp *stamp);

int cache_remains_set_aside(const struct cache_inventory *inventory, struct cache_remains *remains);

/* Moves the file's ctime on, so that a store that comes back finds that its data is not wanted. */
void cache_file_disown(const char *name);

#endif
