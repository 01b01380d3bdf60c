#include "mpiio-cache/shard/write.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/layer.h"

#include <time.h>

enum {
    STOCK = 256,  /* nodes that a writer takes at a time */
    DENSE = 4096, /* a write this large gains nothing by waiting for its neighbours */
    SAMPLED = 16, /* a rank's first writes to a generation; later, ever fewer */
};

/* It lags the file system's time stamps, if anything, which errs towards looking for evidence. */
static int64_t coarse_date(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME_COARSE, &time);
    return time.tv_sec * CORE_SECOND + time.tv_nsec;
}

int cache_shard_refusal(const struct cache_shard *shard)
{
    if (!shard->control->aborted && !shard->pool->control->overtaken)
        return 0;
    return core_fail(MPI_ERR_IO,
                     "%s takes no more calls, as the job was ending or a commit failed: what was "
                     "not committed is dropped",
                     cache_shard_name(shard));
}

/* ---- Under the writer's lock ---- */

static int enter(struct cache_shard *shard)
{
    for (;;) {
        int error = cache_mutex_lock(shard->pool, &shard->pool->writer->mutex);
        if (error)
            return error;
        error = shard->control->bypass ? CACHE_NOT_CACHING : cache_shard_refusal(shard);
        if (!error && shard->control->marked)
            return 0;
        cache_mutex_unlock(&shard->pool->writer->mutex);
        if (error || (error = cache_shard_mark(shard)))
            return error;
    }
}

static int find_blocks(const struct cache_shard *shard, const struct cache_batch *batch,
                       struct cache_block *blocks[])
{
    for (size_t i = 0; i < batch->count; i++) {
        blocks[i] = NULL;
        if (batch->records[i].type == CACHE_RESIZE)
            continue;
        int error =
            cache_block_find(shard, cache_block_of(batch->records[i].offset), true, &blocks[i]);
        if (error)
            return error;
        if (!cache_block_is_owned(shard, blocks[i]))
            return CACHE_NOT_OWNER;
    }
    struct cache_writer *writer = shard->pool->writer;
    if (writer->stocked >= 2 * batch->count)
        return 0;
    int error = cache_scratch_take(shard->pool, CACHE_NODE, STOCK, &writer->stock);
    writer->stocked += error ? 0 : STOCK;
    return error;
}

static void describe(struct cache_shard *shard, struct cache_batch *batch)
{
    struct cache_control *control = shard->control;
    uint64_t order = ++control->order;
    int64_t date = coarse_date() + control->skew;
    uint32_t total = 0;
    batch->unmarked = control->unmarkable;
    for (size_t i = 0; i < batch->count; i++)
        total += cache_record_bytes(&batch->records[i]);
    for (struct cache_record *record = batch->records; record < batch->records + batch->count;
         record++) {
        record->order = order;
        record->date = date;
        record->floor = control->floor;
        record->total = total;
        record->transaction = cache_generation(control, control->current)->transaction;
        record->over_zeros = false;
        record->sample = 0;
    }
}

/* Says in the records what the file holds where they write, for recovery to judge it by. */
static void add_evidence(struct cache_shard *shard, struct cache_batch *batch,
                         struct cache_block *const blocks[])
{
    for (size_t i = 0; i < batch->count; i++) {
        struct cache_record *record = &batch->records[i];
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): the count never changes */
        uint32_t oldest = blocks[i] ? blocks[i]->oldest : UINT32_MAX;
        /* An older generation is about to change those bytes. */
        if (oldest && oldest != shard->control->current)
            continue;
        record->over_zeros = cache_block_is_blank(shard, cache_block_of(record->offset), blocks[i]);
        /* A cut that is still to come may remove what a sample would show. */
        if (record->over_zeros || i > 0 || shard->control->cuts)
            continue;
        uint32_t count = ++shard->sampled, bytes = CORE_MIN(record->length, CACHE_SAMPLE_MAX);
        if ((count <= SAMPLED || !(count & (count - 1))) &&
            !cache_file_fetch(shard, batch->sample, bytes, record->offset))
            record->sample = bytes;
    }
}

/* The generation frees the segments, and learns how much it would gain by an early drain. */
static void account(struct cache_shard *shard, const struct cache_batch *batch, cache_ref fresh,
                    size_t count)
{
    struct cache_control *control = shard->control;
    struct cache_generation *generation = cache_generation(control, control->current);
    const struct cache_record *last = &batch->records[batch->count - 1];
    int64_t start = batch->records->offset, end = last->offset + cache_record_span(last);
    /* Until other ranks have filled its gaps, a drain would write the file in shreds. */
    bool gapless = end - start == last->total;
    if (gapless && (last->total >= DENSE || start == shard->next_offset))
        shard->dense += last->total;
    shard->next_offset = end;
    if (!fresh)
        return;
    struct cache_segment *segment = cache_segment_at(shard->pool, fresh);
    while (segment->next)
        segment = cache_segment_at(shard->pool, segment->next);
    cache_chain_push(&generation->segments, fresh, &segment->next);
    generation->taken += (int64_t)count;
    generation->dense += shard->dense;
    shard->dense = 0;
    if (!control->dirty_since)
        control->dirty_since = core_now();
}

static int index_records(struct cache_shard *shard, size_t count, const cache_ref records[],
                         struct cache_block *const blocks[])
{
    struct cache_pool *pool = shard->pool;
    pool->writer->indexing = true;
    int error = cache_shard_refusal(shard);
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): each record has its entry */
    for (size_t i = 0; i < count && !error && blocks[i]; i++) {
        const struct cache_record *record = cache_at(pool, records[i]);
        pthread_mutex_t *mutex = cache_block_mutex(shard, cache_block_of(record->offset));
        if (!(error = cache_mutex_lock(pool, mutex))) {
            cache_layer_add(shard, blocks[i], records[i]);
            cache_mutex_unlock(mutex);
        } else if (i > 0) {
            pool->control->broken = true; /* a drain would tear the write */
        }
    }
    atomic_store_explicit(&pool->writer->indexing, false, memory_order_release);
    return error;
}

static int take_segments(const struct cache_shard *shard, size_t count, bool overdraft,
                         cache_ref *chain)
{
    *chain = 0;
    return count ? cache_segments_evicting(shard->pool, count,
                                           overdraft ? INT64_MAX : shard->policy.limit, chain)
                 : 0;
}

static int write_locked(struct cache_shard *shard, struct cache_batch *batch, const char *data,
                        bool overdraft)
{
    struct cache_block *blocks[CACHE_BATCH_RECORDS];
    int error = find_blocks(shard, batch, blocks);
    if (error)
        return error;
    if (shard->tail_epoch != shard->control->epoch) {
        shard->tail_epoch = shard->control->epoch;
        shard->tail = (struct cache_tail){0};
        shard->sampled = 0;
    }
    describe(shard, batch);
    add_evidence(shard, batch, blocks);

    struct cache_append append;
    append.shard = shard->ref;
    append.kind = CACHE_LOG;
    append.tail = &shard->tail;
    append.seal_as = shard->policy.cache;
    size_t needed = cache_log_needs(shard->tail, batch);
    if ((error = take_segments(shard, needed, overdraft, &append.fresh)))
        return error;
    error = cache_log_append(shard->pool, &append, batch, data);
    account(shard, batch, append.fresh, needed);
    return error ? error : index_records(shard, batch->count, append.refs, blocks);
}

int cache_shard_write(struct cache_shard *shard, struct cache_batch *batch, const char *data,
                      bool overdraft)
{
    int error = enter(shard);
    if (error)
        return error;
    error = write_locked(shard, batch, data, overdraft);
    cache_mutex_unlock(&shard->pool->writer->mutex);
    return error;
}

/* ---- Intents ---- */

int cache_shard_intend(struct cache_shard *shard, struct cache_batch *batch, const char *data,
                       cache_ref *intent)
{
    struct cache_tail tail = {0};
    struct cache_append append = {shard->ref, CACHE_INTENT, &tail, .seal_as = shard->policy.cache};
    *intent = 0;
    int error = enter(shard);
    if (error)
        return error;
    describe(shard, batch);
    if (!(error = take_segments(shard, cache_log_needs(tail, batch), true, &append.fresh))) {
        *intent = append.fresh;
        shard->control->intents++;
        error = cache_log_append(shard->pool, &append, batch, data);
    }
    cache_mutex_unlock(&shard->pool->writer->mutex);
    return error == CACHE_FULL ? 0 : error;
}

int cache_shard_fulfil(struct cache_shard *shard, cache_ref intent)
{
    /* It is gone before a later write, over which recovery would apply it. */
    int error = cache_segments_free(shard->pool, intent);
    shard->control->intents -= intent && !error;
    return error;
}

/* ---- Straight to the file ---- */

int cache_shard_write_file(struct cache_shard *shard, const struct cache_extent *extent,
                           const char *data)
{
    struct cache_extent whole = *extent;
    if (cache_extent_is_contiguous(&whole))
        whole = (struct cache_extent){whole.offset, cache_extent_bytes(&whole), 0, 1};
    struct backend_iovec runs[64];
    int error = 0;
    for (int64_t i = 0; i < whole.count && !error;) {
        size_t count = 0;
        for (; count < CORE_COUNT(runs) && i < whole.count; count++, i++)
            runs[count] = (struct backend_iovec){whole.offset + i * whole.stride,
                                                 data + i * whole.length, whole.length};
        error = cache_file_put(shard, runs, count);
    }
    report_add(shard->tally, REPORT_DIRECT, error ? 0 : cache_extent_bytes(extent));
    /* No record has these bytes, so they must be as safe as one would be. */
    if (!error && shard->policy.durable)
        error = backend_flush(shard->file);
    else
        shard->control->exposed = true;
    return cache_shard_check(shard, error, "write");
}

/* Keeps the blocks from changing owner, and returns the number of the first that it could not. */
static int64_t pin(struct cache_shard *shard, int64_t number, int64_t last, int *error)
{
    for (bool pinned = true; number <= last && pinned; number += pinned) {
        struct cache_block *block;
        pthread_mutex_t *mutex = cache_block_mutex(shard, number);
        if ((*error = cache_block_find(shard, number, true, &block)) ||
            (*error = cache_mutex_lock(shard->pool, mutex)))
            break;
        if ((pinned = !block->layers && cache_block_is_owned(shard, block))) {
            block->busy++;
            block->written = true;
        }
        cache_mutex_unlock(mutex);
    }
    return number;
}

static int unpin(struct cache_shard *shard, int64_t number, int64_t end)
{
    int error = 0;
    for (; number < end && !error; number++) {
        struct cache_block *block;
        pthread_mutex_t *mutex = cache_block_mutex(shard, number);
        if ((error = cache_block_find(shard, number, false, &block)) ||
            (error = cache_mutex_lock(shard->pool, mutex)))
            break;
        block->busy--;
        error = cache_block_invalidate(shard, block);
        cache_mutex_unlock(mutex);
    }
    return error;
}

static int write_pinned(struct cache_shard *shard, const struct cache_extent *extent,
                        const char *data)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    bool dropped = cache_fingerprints_drop(&header, extent->offset, cache_extent_end(extent));
    if ((error = cache_shard_save(shard, dropped ? &header : NULL)) ||
        (error = cache_shard_write_file(shard, extent, data)) || shard->policy.careful ||
        (error = cache_shard_edit(shard, &header)))
        return error;
    cache_raise(&shard->control->floor, cache_extent_end(extent));
    cache_fingerprints_add(&header, cache_fingerprint_of(&(struct backend_iovec){
                                        extent->offset, data, extent->length}));
    return cache_shard_save(shard, &header);
}

int cache_shard_write_through(struct cache_shard *shard, const struct cache_extent *extent,
                              const char *data, int64_t *done)
{
    int error = 0;
    int64_t first = cache_block_of(extent->offset);
    int64_t end = pin(shard, first, cache_block_of(cache_extent_end(extent) - 1), &error);
    struct cache_extent part = *extent;
    if (part.count == 1)
        part.length = CORE_MIN(part.length, (end << CACHE_BLOCK_SHIFT) - part.offset);
    *done = end > first ? cache_extent_bytes(&part) : 0;
    if (!*done)
        return error;
    if ((error = write_pinned(shard, &part, data)))
        CORE_KEEPING_MESSAGE(unpin(shard, first, end));
    return error ? error : unpin(shard, first, end);
}
