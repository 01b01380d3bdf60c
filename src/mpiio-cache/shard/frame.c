#include "mpiio-cache/shard/frame.h"

void cache_frame_install(struct cache_shard *shard, int64_t number, struct cache_block *block,
                         cache_ref frame, uint64_t sum)
{
    struct cache_segment *segment = cache_segment_at(shard->pool, frame);
    segment->shard = shard->ref;
    segment->block = number;
    segment->sum = sum;
    segment->next = 0;
    segment->own = false;
    segment->recent = false;
    segment->frame = CACHE_CLEAN;
    block->frame = frame;
    shard->control->frames++;
    shard->pool->control->frames++;
}

cache_ref cache_frame_remove(struct cache_shard *shard, struct cache_block *block)
{
    cache_ref frame = block->frame;
    if (frame) {
        cache_segment_at(shard->pool, frame)->frame = CACHE_NO_FRAME;
        block->frame = 0;
        shard->control->frames--;
        shard->pool->control->frames--;
    }
    return frame;
}

int cache_block_invalidate(struct cache_shard *shard, struct cache_block *block)
{
    for (cache_ref ref = block->layers; ref;) {
        struct cache_layer *layer = cache_at(shard->pool, ref);
        layer->filled = false;
        ref = layer->newer;
    }
    return block->frame ? cache_segments_free(shard->pool, cache_frame_remove(shard, block)) : 0;
}

static int invalidate(struct cache_shard *shard, int64_t number, struct cache_block *block,
                      void *unused)
{
    (void)number, (void)unused;
    block->refused = false;
    return cache_block_invalidate(shard, block);
}

int cache_shard_invalidate(struct cache_shard *shard, int64_t offset)
{
    return cache_blocks_each(shard, cache_block_of(offset), invalidate, NULL);
}

/* ---- Eviction, by the clock ---- */

static bool evict(struct cache_pool *pool, cache_ref frame)
{
    struct cache_segment *segment = cache_segment_at(pool, frame);
    if (!segment->frame || atomic_exchange(&segment->recent, false))
        return false;
    struct cache_shard shard = {.pool = pool, .ref = segment->shard};
    int64_t number = segment->block;
    pthread_mutex_t *mutex = cache_block_mutex(&shard, number);
    if (cache_mutex_try(pool, mutex))
        return false;
    /* If it is still that block's frame, its shard is still there. */
    struct cache_block *block = NULL;
    if (segment->frame && segment->shard == shard.ref && segment->block == number) {
        shard.control = cache_control_at(pool, shard.ref);
        cache_block_find(&shard, number, false, &block);
    }
    bool evicted = block && !cache_segments_free(pool, cache_frame_remove(&shard, block));
    cache_mutex_unlock(mutex);
    report_add(pool->tally, REPORT_EVICTIONS, evicted);
    return evicted;
}

int cache_segments_evicting(struct cache_pool *pool, size_t count, int64_t limit, cache_ref *chain)
{
    struct cache_pool_control *control = pool->control;
    int error = cache_segments_take(pool, count, limit, chain);
    if (error != CACHE_FULL)
        return error;
    uint64_t segments = cache_word_get(&pool->words->segments);
    if (cache_pool_map(pool, control->views))
        return CACHE_FULL;
    for (uint64_t i = 0; i < 2 * segments && control->frames && error == CACHE_FULL; i++) {
        if (evict(pool, cache_segment_ref(control->hand++ % segments)))
            error = cache_segments_take(pool, count, limit, chain);
    }
    return error;
}
