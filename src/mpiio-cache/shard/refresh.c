#include "mpiio-cache/shard/refresh.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/read.h"

/* Blocks that a drain has written in part, and that are fetched so as to be kept. */
enum { COMPLETED_MAX = 256 };

struct cache_stamp cache_stamp_of(const struct backend_stat *status, bool *sure)
{
    /* Where time stamps count whole seconds, as on OrangeFS, a write may not move them at all. */
    *sure = status->ctime_ns % CORE_SECOND && core_date() - status->ctime_ns > CACHE_TICK;
    return (struct cache_stamp){status->ctime_ns, (int64_t)status->size};
}

static int set_stamp(struct cache_shard *shard, struct cache_stamp stamp, bool sure)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    shard->control->stamp = stamp;
    shard->control->stamp_is_sure = sure;
    stamp.ctime = sure ? stamp.ctime : 0;
    bool same = header.stamp.ctime == stamp.ctime && (!sure || header.stamp.size == stamp.size);
    header.stamp = stamp;
    return cache_shard_save(shard, same ? NULL : &header);
}

/* Also gives the stamp that the shard has, and whether it is sure. */
static int look(struct cache_shard *shard, struct backend_stat *status, struct cache_stamp *stamp,
                bool *sure)
{
    int error = cache_mutex_lock(shard->pool, &shard->control->header);
    if (error)
        return error;
    *stamp = shard->control->stamp;
    *sure = shard->control->stamp_is_sure;
    cache_mutex_unlock(&shard->control->header);
    return cache_shard_check(shard, backend_revalidate(shard->file, status), "examine");
}

bool cache_shard_sees_change(struct cache_shard *shard)
{
    struct backend_stat status;
    struct cache_stamp stamp;
    bool sure;
    return look(shard, &status, &stamp, &sure) || !cache_stamp_matches(stamp, &status);
}

int cache_shard_refresh(struct cache_shard *shard, bool drained)
{
    struct cache_control *control = shard->control;
    struct backend_stat status;
    struct cache_stamp stamp;
    bool sure, touched = atomic_exchange(&control->touched, false);
    int error = look(shard, &status, &stamp, &sure);
    if (error)
        return error;
    int64_t size = (int64_t)status.size;
    if (drained)
        control->size = control->floor = size;
    else if (!cache_is_transactional(shard))
        cache_raise(&control->size, size);
    if (sure && !touched && cache_stamp_matches(stamp, &status))
        return 0;
    if (!shard->policy.unique) {
        cache_raise(&control->data_end, size);
        error = cache_shard_invalidate(shard, 0);
    }
    stamp = cache_stamp_of(&status, &sure);
    return error ? error : set_stamp(shard, stamp, sure);
}

/* Another may have written the bytes that this cache did not, so those are read again. */
static int keep_own(struct cache_shard *shard, int64_t number, struct cache_block *block,
                    void *context)
{
    int *completed = context;
    if (block->frame && cache_segment_at(shard->pool, block->frame)->own)
        return 0;
    int error = cache_block_invalidate(shard, block);
    if (!error && block->written && !block->layers && cache_block_is_owned(shard, block) &&
        number << CACHE_BLOCK_SHIFT < shard->control->data_end && (*completed)++ < COMPLETED_MAX)
        cache_block_fetch(shard, number, block);
    return error;
}

int cache_shard_restamp(struct cache_shard *shard, struct cache_stamp stamp)
{
    int completed = 0;
    shard->control->touched = false;
    cache_raise(&shard->control->data_end, stamp.size);
    int error = cache_blocks_each(shard, 0, keep_own, &completed);
    return error ? error : set_stamp(shard, stamp, stamp.ctime);
}

int cache_shard_before_resize(struct cache_shard *shard, int64_t size)
{
    struct cache_header header;
    cache_lower(&shard->control->floor, size);
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    return cache_fingerprints_drop(&header, size, INT64_MAX) ? cache_shard_publish(shard, &header)
                                                             : cache_shard_save(shard, NULL);
}

static int forget(struct cache_shard *shard, int64_t number, struct cache_block *block, void *size)
{
    if (!cache_block_limit(number, *(const int64_t *)size) && !block->busy)
        block->written = block->refused = false;
    return cache_block_invalidate(shard, block);
}

int cache_shard_after_resize(struct cache_shard *shard, int64_t size, bool cut)
{
    struct cache_control *control = shard->control;
    control->touched = true;
    if (!cut) {
        cache_raise(&control->size, size);
        return 0;
    }
    control->size = control->floor = size;
    cache_lower(&control->data_end, size);
    return cache_blocks_each(shard, cache_block_of(size), forget, &size);
}
