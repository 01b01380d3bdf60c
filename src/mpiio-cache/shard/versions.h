/* Level 3 for a cached file: telling its versions what changed, and following it when it is
 * renamed. */
#ifndef CACHE_SHARD_VERSIONS_H
#define CACHE_SHARD_VERSIONS_H

#include "mpiio-cache/shard/shard.h"

struct cache_versions;

/* `comm` has the ranks that make the versions together, and is freed with them; or it is null. */
int cache_versions_open(MPI_Comm comm, const char *name, const struct backend_id *id,
                        const struct core_hints *hints, struct cache_versions **opened);

/* NULL is accepted. */
void cache_versions_close(struct cache_versions *versions);

/* From now on, what this process writes to the file is reported to `versions`, or to none. */
void cache_versions_watch(struct cache_shard *shard, struct cache_versions *versions);

/* These are for whoever changes the real file. */
void cache_versions_wrote(struct cache_shard *shard, const struct backend_iovec *runs,
                          size_t count);
void cache_versions_resized(struct cache_shard *shard, int64_t size);

/* Anything may have changed. */
void cache_versions_changed(struct cache_versions *versions);

/*
 * Collective over their `comm`, once the real file is complete. Rank 0's `name` counts: it is the
 * file's now, or "" if it has been deleted.
 */
int cache_versions_sync(struct cache_versions *versions, char name[BACKEND_NAME_MAX], bool closing);

#endif
