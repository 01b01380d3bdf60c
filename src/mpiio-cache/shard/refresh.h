/* Keeping what a shard knows of the file true when others may have changed it. */
#ifndef CACHE_SHARD_REFRESH_H
#define CACHE_SHARD_REFRESH_H

#include "mpiio-cache/shard/shard.h"

/* A change within one tick of the kernel's clock may leave a time stamp as it is. */
#define CACHE_TICK (10 * CORE_MILLISECOND)

/* The file's stamp, and whether any later change is sure to alter it. */
struct cache_stamp cache_stamp_of(const struct backend_stat *status, bool *sure);

static inline bool cache_stamp_matches(struct cache_stamp stamp, const struct backend_stat *status)
{
    return stamp.ctime && stamp.ctime == status->ctime_ns && stamp.size == (int64_t)status->size;
}

/*
 * Forgets the frames unless the file is sure to be unchanged. If the whole cache is `drained` and
 * at rest, the file's size is the cache's; otherwise it is only a lower bound.
 */
int cache_shard_refresh(struct cache_shard *shard, bool drained);

/* Whether the file has changed since then. */
bool cache_shard_sees_change(struct cache_shard *shard);

/* After a drain in the background, which left the file with this stamp: keeps what it wrote. */
int cache_shard_restamp(struct cache_shard *shard, struct cache_stamp stamp);

/* These bracket a change of the real file's size to `size`, which cuts it if it was longer. */
int cache_shard_before_resize(struct cache_shard *shard, int64_t size);
int cache_shard_after_resize(struct cache_shard *shard, int64_t size, bool cut);

#endif
