#include "mpiio-cache/shard/ownership.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"

int cache_directory_claim(struct cache_shard *shard, uint32_t claimant, int64_t first,
                          size_t needed, size_t *count, uint32_t owners[])
{
    struct cache_block *blocks;
    int error = cache_block_find(shard, first, true, &blocks);
    for (size_t i = 0; i < *count && !error; i++) {
        owners[i] = 0;
        if (atomic_compare_exchange_strong(&blocks[i].claimed, &owners[i], claimant + 1))
            owners[i] = (claimant + 1) | CACHE_GRANTED;
        else if (i >= needed && owners[i] != claimant + 1)
            *count = i + 1;
    }
    return error;
}

int cache_directory_assign(struct cache_shard *shard, uint32_t owner, int64_t first, size_t count)
{
    struct cache_block *blocks;
    int error = cache_block_find(shard, first, true, &blocks);
    for (size_t i = 0; i < count && !error; i++)
        blocks[i].claimed = owner + 1;
    return error;
}

static int give(struct cache_shard *shard, int64_t number, struct cache_block *block, bool writing,
                bool *given)
{
    pthread_mutex_t *mutex = cache_block_mutex(shard, number);
    int error = cache_mutex_lock(shard->pool, mutex);
    if (error)
        return error;
    *given = cache_block_is_owned(shard, block) && !block->layers && !block->busy &&
             (writing || !block->frame);
    if (*given && !(error = cache_block_invalidate(shard, block)))
        block->owner = 0;
    cache_mutex_unlock(mutex);
    return error;
}

/* The next owner's writes would make them look like another program's. */
static int drop_fingerprints(struct cache_shard *shard, int64_t first, size_t count)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    bool dropped = cache_fingerprints_drop(&header, first << CACHE_BLOCK_SHIFT,
                                           (first + (int64_t)count) << CACHE_BLOCK_SHIFT);
    return cache_shard_save(shard, dropped ? &header : NULL);
}

int cache_blocks_give(struct cache_shard *shard, int64_t first, bool writing, size_t *count,
                      bool *written)
{
    struct cache_block *blocks;
    struct cache_pause pause;
    size_t wanted = *count;
    *count = *written = 0;
    int error = cache_block_find(shard, first, false, &blocks);
    if (error || !blocks || !cache_block_is_owned(shard, blocks))
        return error ? error : CACHE_NOT_OWNER;
    if (blocks->oldest)
        return 0;
    /* No writer is between finding a block its own and indexing its record. */
    if ((error = cache_writers_pause(shard->pool, &pause)))
        return error;
    for (bool given = true; *count < wanted && given && !error; *count += given && !error) {
        error = give(shard, first + (int64_t)*count, &blocks[*count], writing, &given);
        *written |= given && blocks[*count].written;
    }
    cache_writers_resume(shard->pool, &pause);
    /* A fingerprint that stays can only raise a doubt, but a block that is not taken is lost. */
    if (*count)
        drop_fingerprints(shard, first, *count);
    return *count ? 0 : error;
}

int cache_block_take(struct cache_shard *shard, int64_t number, struct cache_block *block,
                     bool fresh, bool written)
{
    pthread_mutex_t *mutex = cache_block_mutex(shard, number);
    int error = cache_mutex_lock(shard->pool, mutex);
    if (error)
        return error;
    if (!fresh)
        error = cache_block_invalidate(shard, block);
    if (block->frame)
        cache_segment_at(shard->pool, block->frame)->frame = CACHE_CLEAN;
    block->written = block->written || written;
    block->refused = false;
    block->owner = shard->policy.index + 1;
    cache_mutex_unlock(mutex);
    return error;
}
