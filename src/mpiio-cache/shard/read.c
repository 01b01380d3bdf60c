#include "mpiio-cache/shard/read.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/layer.h"

#include <stdlib.h>

/*
 * The kernel caches a local file anyway, and fresh memory costs more than a read. So there a file
 * keeps only so many frames. If they cannot hold it, large reads get none, nor do scattered ones of
 * a page or more, and small sequential ones reuse theirs.
 */
enum { STREAM_FRAMES = 128, LARGE = CACHE_BLOCK / 4, SCATTERED = 4096 };

/* ---- Fetching ---- */

/* How many blocks from this one on, up to `last` and under its lock, are to be fetched together. */
static size_t count_missing(const struct cache_shard *shard, int64_t number,
                            const struct cache_block *block, int64_t last)
{
    size_t count = 1;
    for (int64_t next = number + 1; next <= last && next % CACHE_LOCK_BLOCKS; next++, count++) {
        const struct cache_block *other = block + count;
        if (other->frame || other->layers || !cache_block_is_owned(shard, other) ||
            cache_block_is_blank(shard, next, other))
            break;
    }
    return count;
}

/* Fills a chain of segments with `count` blocks: in one request, where those are dear. */
static int fill(struct cache_shard *shard, int64_t number, const struct cache_block *block,
                size_t count, cache_ref chain)
{
    int64_t offset = number << CACHE_BLOCK_SHIFT;
    char *all = count > 1 && shard->policy.careful ? malloc(count * CACHE_BLOCK) : NULL;
    int error = all ? cache_file_fetch(shard, all, count * CACHE_BLOCK, offset) : 0;
    for (size_t i = 0; i < count && !error; i++) {
        char *data = cache_frame_image(shard->pool, chain)->data;
        if (all)
            memcpy(data, all + i * CACHE_BLOCK, CACHE_BLOCK);
        else if (cache_block_is_blank(shard, number + (int64_t)i, block + i))
            memset(data, 0, CACHE_BLOCK);
        else
            error = cache_file_fetch(shard, data, CACHE_BLOCK, offset + (int64_t)i * CACHE_BLOCK);
        chain = cache_segment_at(shard->pool, chain)->next;
    }
    free(all);
    return error;
}

static int fetch(struct cache_shard *shard, int64_t number, struct cache_block *block, int64_t last,
                 bool evicting)
{
    struct cache_pool *pool = shard->pool;
    int (*take)(struct cache_pool *, size_t, int64_t, cache_ref *) =
        evicting ? cache_segments_evicting : cache_segments_take;
    size_t count = count_missing(shard, number, block, last);
    cache_ref chain;
    int error = take(pool, count, shard->policy.limit, &chain);
    if (error == CACHE_FULL && count > 1)
        error = take(pool, count = 1, shard->policy.limit, &chain);
    if (error)
        return error;
    if ((error = fill(shard, number, block, count, chain))) {
        CORE_KEEPING_MESSAGE(cache_segments_free(pool, chain));
        return error;
    }
    for (size_t i = 0; i < count; i++) {
        cache_ref frame = chain;
        chain = cache_segment_at(pool, frame)->next;
        cache_frame_install(shard, number + (int64_t)i, block + i, frame,
                            cache_frame_sum(pool, frame));
    }
    shard->next_fetch = number + (int64_t)count;
    return 0;
}

int cache_block_fetch(struct cache_shard *shard, int64_t number, struct cache_block *block)
{
    return fetch(shard, number, block, number, false);
}

int cache_shard_prefetch(struct cache_shard *shard, int64_t first, int64_t last)
{
    int error = 0;
    for (int64_t number = first; number <= last && !error; number++) {
        struct cache_block *block;
        pthread_mutex_t *mutex = cache_block_mutex(shard, number);
        if ((error = cache_block_find(shard, number, true, &block)) ||
            (error = cache_mutex_lock(shard->pool, mutex)))
            break;
        if (!block->frame && !block->layers && cache_block_is_owned(shard, block))
            error = fetch(shard, number, block, last, false);
        cache_mutex_unlock(mutex);
    }
    return error;
}

static bool has_enough_frames(const struct cache_shard *shard)
{
    return shard->policy.streams && shard->control->frames >= STREAM_FRAMES;
}

/* Frees the frames that a sequential reader left behind a MiB ago. */
static void drop_behind(struct cache_shard *shard, int64_t number)
{
    int64_t first = (number / CACHE_LOCK_BLOCKS - 2) * CACHE_LOCK_BLOCKS;
    struct cache_block *block;
    if (first < 0 || cache_block_find(shard, first, false, &block) || !block)
        return;
    pthread_mutex_t *mutex = cache_block_mutex(shard, first);
    if (cache_mutex_try(shard->pool, mutex))
        return;
    for (int i = 0; i < CACHE_LOCK_BLOCKS; i++)
        cache_segments_free(shard->pool, cache_frame_remove(shard, block + i));
    cache_mutex_unlock(mutex);
}

/* ---- Composing a block's bytes ---- */

struct reading {
    struct cache_shard *shard;
    int64_t number;
    struct cache_block *block; /* NULL if there is no room for its zone */
    uint32_t start, end;
    int64_t until;
};

static bool deserves_frame(const struct reading *reading, int64_t offset)
{
    struct cache_shard *shard = reading->shard;
    if (!shard->policy.streams || shard->control->size <= STREAM_FRAMES * CACHE_BLOCK)
        return true;
    int64_t last = atomic_exchange(&shard->next_miss, reading->until);
    bool follows = last == offset || reading->number == shard->next_fetch;
    /* The tail of a read is not a small read. */
    return last != reading->until && reading->until - offset < (follows ? LARGE : SCATTERED);
}

static int show_file(const struct reading *reading, char *out)
{
    struct cache_shard *shard = reading->shard;
    struct cache_block *block = reading->block;
    int64_t number = reading->number, offset = (number << CACHE_BLOCK_SHIFT) + reading->start;
    size_t bytes = reading->end - reading->start;
    if (cache_block_is_blank(shard, number, block)) {
        memset(out, 0, bytes);
        return 0;
    }
    int error = 0;
    if (block && !block->frame && deserves_frame(reading, offset)) {
        bool sequential = number == shard->next_fetch;
        if (sequential && has_enough_frames(shard))
            drop_behind(shard, number);
        error = fetch(shard, number, block,
                      sequential ? INT64_MAX : cache_block_of(reading->until - 1), true);
    }
    if (!block || !block->frame)
        return error > 0 ? error : cache_file_fetch(shard, out, bytes, offset);
    struct cache_segment *segment = cache_segment_at(shard->pool, block->frame);
    if (!segment->recent)
        segment->recent = true;
    memcpy(out, cache_frame_image(shard->pool, block->frame)->data + reading->start, bytes);
    return 0;
}

/* Where generations from `first` to `last` cut the block, as an offset in `out`. */
static size_t cut_within(const struct reading *reading, uint32_t first, uint32_t last)
{
    struct cache_control *control = reading->shard->control;
    int64_t cut = CACHE_UNCUT;
    for (uint32_t serial = first; control->cuts && serial <= last; serial++)
        cut = CORE_MIN(cut, cache_generation(control, serial)->cut);
    uint32_t limit = cache_block_limit(reading->number, cut);
    return CORE_MIN(CORE_MAX(limit, reading->start), reading->end) - reading->start;
}

/* Starts from the newest layer that has all the bytes, or else from the file. */
static int compose(const struct reading *reading, char *out)
{
    struct cache_shard *shard = reading->shard;
    uint32_t start = reading->start, end = reading->end;
    uint32_t serial = shard->control->oldest, current = shard->control->current;
    const struct cache_layer *first =
        cache_layer_at(shard, reading->block ? reading->block->layers : 0);
    const struct cache_layer *whole = NULL;
    for (const struct cache_layer *layer = first; layer;
         layer = cache_layer_at(shard, layer->newer)) {
        if (layer->filled || cache_layer_covers(shard, layer, start, end))
            whole = layer;
    }
    int error = 0;
    if (whole && whole->filled)
        memcpy(out, cache_frame_image(shard->pool, whole->frame)->data + start, end - start);
    else if (whole)
        error = cache_layer_show(shard, whole, start, end, out);
    else if (cut_within(reading, serial, current))
        error = show_file(reading, out);
    else
        memset(out, 0, end - start);

    serial = whole ? whole->serial + 1 : serial;
    for (const struct cache_layer *layer = whole ? cache_layer_at(shard, whole->newer) : first;
         !error; layer = cache_layer_at(shard, layer->newer)) {
        size_t kept = cut_within(reading, serial, layer ? layer->serial : current);
        if (kept < end - start)
            memset(out + kept, 0, end - start - kept);
        if (!layer)
            break;
        error = cache_layer_show(shard, layer, start, end, out);
        serial = layer->serial + 1;
    }
    return error;
}

/* A strided extent is picked from all the bytes that it spans. */
static int gather(const struct reading *reading, const struct cache_extent *extent, char *out)
{
    const struct cache_block *block = reading->block;
    const char *span;
    char *copy = NULL;
    int error = 0;
    if (block && block->frame && !block->layers && !reading->shard->control->cuts)
        span = cache_frame_image(reading->shard->pool, block->frame)->data + reading->start;
    else if ((span = copy = malloc(reading->end - reading->start)))
        error = compose(reading, copy);
    else
        return core_fail_memory();
    if (!error)
        cache_copy_runs(out, extent->length, span, extent->stride, extent->length, extent->count);
    free(copy);
    return error;
}

int cache_shard_read(struct cache_shard *shard, const struct cache_extent *extent, int64_t until,
                     char *out)
{
    struct reading reading = {shard, cache_block_of(extent->offset), .until = until};
    reading.start = cache_within_block(extent->offset);
    reading.end = reading.start + (cache_extent_end(extent) - extent->offset);
    pthread_mutex_t *mutex = cache_block_mutex(shard, reading.number);
    int error = cache_block_find(shard, reading.number, true, &reading.block);
    if (error > 0 || (error = cache_mutex_lock(shard->pool, mutex)))
        return error;
    if (shard->control->bypass)
        error = CACHE_NOT_CACHING;
    else if (reading.block ? !cache_block_is_owned(shard, reading.block) : !cache_owns_all(shard))
        error = CACHE_NOT_OWNER;
    else
        error = extent->count == 1 ? compose(&reading, out) : gather(&reading, extent, out);
    cache_mutex_unlock(mutex);
    return error;
}
