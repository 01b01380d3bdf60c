#include "mpiio-cache/shard/generation.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/layer.h"

#include <errno.h>
#include <stdlib.h>

/* A share of a drain is the layers of one such range, so that it meets the file system's stripes.
 */
enum { SHARE_BLOCKS = 64, RUNS_MAX = 1024, IMAGES_MAX = 16 };

void cache_generation_start(struct cache_control *control, uint32_t serial, uint32_t transaction)
{
    *cache_generation(control, serial) = (struct cache_generation){
        .transaction = transaction, .cut = CACHE_UNCUT, .unspilled_cut = CACHE_UNCUT};
    control->epoch++;
    control->current = serial;
}

int cache_generation_freeze(struct cache_shard *shard, bool commit)
{
    struct cache_control *control = shard->control;
    struct cache_pause pause;
    int error = cache_writers_pause(shard->pool, &pause);
    if (error)
        return error;
    struct cache_generation *generation = cache_generation(control, control->current);
    if (control->current - control->oldest == CACHE_GENERATIONS - 1) {
        error = CACHE_FULL;
    } else {
        generation->last_order = control->order;
        control->dirty_since = 0;
        cache_generation_start(control, control->current + 1, generation->transaction + commit);
    }
    cache_writers_resume(shard->pool, &pause);
    return error;
}

/* ---- Writing ---- */

/* Sorts the first `count` layers of a list by their blocks, and leaves the rest in *list. */
static cache_ref sort(const struct cache_shard *shard, cache_ref *list, size_t count)
{
    if (count == 1) {
        cache_ref one = *list;
        *list = cache_layer_at(shard, one)->next;
        cache_layer_at(shard, one)->next = 0;
        return one;
    }
    cache_ref a = sort(shard, list, count / 2), b = sort(shard, list, count - count / 2);
    cache_ref sorted, *end = &sorted;
    while (a && b) {
        cache_ref *least =
            cache_layer_at(shard, a)->block < cache_layer_at(shard, b)->block ? &a : &b;
        *end = *least;
        end = &cache_layer_at(shard, *least)->next;
        *least = *end;
    }
    *end = a ? a : b;
    return sorted;
}

/* Runs on their way to the file. Some point into images that were merged for them. */
struct output {
    struct cache_shard *shard;
    struct cache_written *written; /* NULL for a helper */
    int failed;                    /* a negative errno */
    size_t count, used;
    struct cache_image *images;
    struct backend_iovec runs[RUNS_MAX];
};

static void put(struct output *output)
{
    struct cache_written *written = output->written;
    if (!output->count || output->failed)
        return;
    const struct backend_iovec *last = &output->runs[output->count - 1];
    output->failed = cache_file_put(output->shard, output->runs, output->count);
    if (output->shard->policy.careful || output->shard->policy.background)
        backend_start_flush(output->shard->file, output->runs->offset,
                            last->offset + last->length - output->runs->offset);
    if (written) {
        size_t i = written->count++ % CORE_COUNT(written->fingerprints);
        written->fingerprints[i] = cache_fingerprint_of(last);
        written->end = (int64_t)(last->offset + last->length);
    }
    output->count = 0;
}

static void add_run(struct output *output, int64_t block, uint32_t start, uint32_t end,
                    const char *data)
{
    if (output->count == RUNS_MAX)
        put(output);
    if (!output->failed && start < end)
        output->runs[output->count++] =
            (struct backend_iovec){(block << CACHE_BLOCK_SHIFT) + start, data, end - start};
}

static void add_image(struct output *output, int64_t block, const struct cache_image *image,
                      bool with_gaps)
{
    uint32_t start, end = 0, first = CACHE_BLOCK, last = 0;
    while (cache_bits_next(image->bits, &start, &end)) {
        first = CORE_MIN(first, start);
        last = end;
        if (!with_gaps)
            add_run(output, block, start, end, image->data + start);
    }
    if (with_gaps)
        add_run(output, block, first, last, image->data + first);
}

/* Adds the entries from where they lie in the log, if they are plain and do not overlap. */
static bool add_in_place(struct output *output, const struct cache_layer *layer)
{
    const struct cache_pool *pool = output->shard->pool;
    const struct cache_entry *sorted[CACHE_LAYER_ENTRIES], *entry;
    size_t count = 0;
    for (cache_ref ref = layer->first; ref; ref = entry->next) {
        entry = cache_at(pool, ref);
        if (!entry->solid || entry->spilled || count == CORE_COUNT(sorted))
            return false;
        size_t i = count++;
        for (; i > 0 && sorted[i - 1]->start > entry->start; i--)
            sorted[i] = sorted[i - 1];
        sorted[i] = entry;
    }
    for (size_t i = 1; i < count; i++) {
        if (sorted[i]->start < sorted[i - 1]->end)
            return false;
    }
    for (size_t i = 0; i < count; i++)
        add_run(output, layer->block, sorted[i]->start, sorted[i]->end,
                cache_record_data(cache_at(pool, sorted[i]->record)));
    return true;
}

static void add_layer(struct output *output, const struct cache_layer *layer)
{
    struct cache_shard *shard = output->shard;
    if (layer->frame && !layer->first) {
        /* Only where nobody else writes are the bytes in between still the file's (I11). */
        add_image(output, layer->block, cache_frame_image(shard->pool, layer->frame),
                  shard->policy.unique && layer->filled);
        return;
    }
    if (!layer->frame && add_in_place(output, layer))
        return;
    if (output->used == IMAGES_MAX) {
        put(output);
        output->used = 0;
    }
    if (!output->images && !(output->images = malloc(IMAGES_MAX * sizeof *output->images)))
        output->failed = -ENOMEM;
    else if (cache_layer_merge(shard, layer, true, &output->images[output->used]))
        output->failed = -EIO;
    else
        add_image(output, layer->block, &output->images[output->used++], false);
}

static cache_ref end_of_share(const struct cache_shard *shard, cache_ref ref)
{
    int64_t share = cache_layer_at(shard, ref)->block / SHARE_BLOCKS;
    while (ref && cache_layer_at(shard, ref)->block / SHARE_BLOCKS == share)
        ref = cache_layer_at(shard, ref)->next;
    return ref;
}

static int write_share(struct cache_shard *shard, cache_ref ref, cache_ref end,
                       struct cache_written *written)
{
    struct output output;
    memset(&output, 0, offsetof(struct output, runs));
    output.shard = shard;
    output.written = written;
    for (; ref != end && !output.failed; ref = cache_layer_at(shard, ref)->next)
        add_layer(&output, cache_layer_at(shard, ref));
    put(&output);
    free(output.images);
    return output.failed;
}

/* Returns whether there was one to take. */
static bool take_share(struct cache_shard *shard, struct cache_written *written)
{
    struct cache_control *control = shard->control;
    cache_ref first = control->cursor, end = 0;
    if (!first || cache_pool_map(shard->pool, shard->pool->control->views))
        return false;
    while (first && !atomic_compare_exchange_weak(&control->cursor, &first,
                                                  end = end_of_share(shard, first)))
        continue;
    int failed = first ? write_share(shard, first, end, written) : 0;
    if (failed) {
        control->helper_error = failed;
        control->cursor = 0;
    }
    return first;
}

bool cache_generation_help(struct cache_shard *shard)
{
    pthread_mutex_t *helping = &shard->pool->writer->helping;
    /* A local file system lets one rank write at a time, and the others would only spin. */
    if (!shard->control->cursor || shard->policy.streams || !shard->writable ||
        cache_mutex_try(shard->pool, helping))
        return false;
    bool helped = take_share(shard, NULL);
    cache_mutex_unlock(helping);
    return helped;
}

static int await_helpers(struct cache_pool *pool)
{
    int error = 0;
    for (uint32_t i = 0; i < cache_writers(pool) && !error; i++) {
        if (!(error = cache_mutex_await(pool, &pool->control->writers[i].helping)))
            cache_mutex_unlock(&pool->control->writers[i].helping);
    }
    return error;
}

int cache_generation_write(struct cache_shard *shard, struct cache_written *written)
{
    struct cache_control *control = shard->control;
    struct cache_generation *generation = cache_generation(control, control->oldest);
    cache_ref list = generation->layers;
    size_t count = 0;
    for (cache_ref ref = list; ref; ref = cache_layer_at(shard, ref)->next)
        count++;
    if (!count)
        return 0;
    cache_ref first = sort(shard, &list, count);
    generation->layers = first;
    cache_ref rest = end_of_share(shard, first);
    control->helper_error = 0;
    control->cursor = rest;
    int failed = write_share(shard, first, rest, written);
    while (!failed && take_share(shard, written))
        continue;
    /* A share is left over only if the pool could not be mapped. */
    if (atomic_exchange(&control->cursor, 0) && !failed)
        failed = -ENOMEM;
    int error = rest ? await_helpers(shard->pool) : 0;
    failed = failed ? failed : control->helper_error;
    return error ? error : cache_shard_check(shard, failed, "write");
}

/* ---- Folding ---- */

/* The segment that holds all of the layer and nothing else, and so can become its frame; or 0. */
static cache_ref adoptable(const struct cache_shard *shard, const struct cache_layer *layer)
{
    if (!layer->first || layer->first != layer->last || layer->frame)
        return 0;
    const struct cache_entry *entry = cache_at(shard->pool, layer->first);
    bool whole = entry->solid && !entry->spilled && entry->start == 0 && entry->end == CACHE_BLOCK;
    return whole ? entry->record - STORE_LINE : 0;
}

/* Takes those out of the generation's segments, and makes them empty logs (I2). */
static int set_apart(struct cache_shard *shard, struct cache_generation *generation)
{
    const struct cache_pool *pool = shard->pool;
    bool any = false;
    for (cache_ref ref = generation->layers; ref; ref = cache_layer_at(shard, ref)->next) {
        cache_ref segment = adoptable(shard, cache_layer_at(shard, ref));
        if (segment)
            cache_segment_set(pool, segment, CACHE_UNUSED, 0, 0);
        any |= segment != 0;
    }
    cache_ref kept = 0;
    for (cache_ref ref = generation->segments, next; ref; ref = next) {
        struct cache_segment *segment = cache_segment_at(pool, ref);
        next = segment->next;
        if (cache_word_get(&segment->word)) {
            segment->next = kept;
            kept = ref;
        }
    }
    generation->segments = kept;
    return any ? store_fence(&pool->file) : 0;
}

/* Gives the block the frame that it has after the layer, if it is to have one. */
static void update_frame(struct cache_shard *shard, struct cache_block *block,
                         struct cache_layer *layer, cache_ref *freed)
{
    struct cache_pool *pool = shard->pool;
    bool retained = shard->policy.background;
    bool whole = retained && cache_layer_covers(shard, layer, 0, CACHE_BLOCK);
    bool own = whole || (block->frame && cache_segment_at(pool, block->frame)->own);
    cache_ref frame = cache_frame_remove(shard, block);
    cache_ref ready = retained ? adoptable(shard, layer) : 0;
    const struct cache_record *record = ready ? cache_at(pool, ready + STORE_LINE) : NULL;
    if (layer->frame && (layer->filled || (whole && !layer->first))) {
        ready = layer->frame;
        layer->frame = 0;
    }
    if (!ready && !frame && whole)
        cache_segments_evicting(pool, 1, shard->policy.limit, &frame);
    if (!ready && frame &&
        !cache_layer_show(shard, layer, 0, CACHE_BLOCK, cache_frame_image(pool, frame)->data))
        ready = frame;
    if (frame && frame != ready) {
        cache_segment_at(pool, frame)->next = *freed;
        *freed = frame;
    }
    if (ready) {
        cache_frame_install(shard, layer->block, block, ready,
                            record && !record->sample ? record->sum : cache_frame_sum(pool, ready));
        cache_segment_at(pool, ready)->own = own;
    }
}

static int fold_layer(struct cache_shard *shard, cache_ref ref, bool written, cache_ref *nodes,
                      cache_ref *segments)
{
    struct cache_layer *layer = cache_layer_at(shard, ref);
    struct cache_block *block;
    pthread_mutex_t *mutex = cache_block_mutex(shard, layer->block);
    int error = cache_block_find(shard, layer->block, false, &block);
    if (error || (error = cache_mutex_lock(shard->pool, mutex)))
        return error;
    if (written) {
        block->written = true;
        update_frame(shard, block, layer, segments);
    }
    block->layers = layer->newer;
    block->oldest = layer->newer ? cache_layer_at(shard, layer->newer)->serial : 0;
    cache_mutex_unlock(mutex);

    if (layer->frame) {
        cache_segment_at(shard->pool, layer->frame)->next = *segments;
        *segments = layer->frame;
    }
    cache_layer_strip(shard, layer, true, nodes);
    layer->next = *nodes;
    *nodes = ref;
    return 0;
}

int cache_generation_fold(struct cache_shard *shard, bool written)
{
    struct cache_control *control = shard->control;
    struct cache_generation *generation = cache_generation(control, control->oldest);
    int error = written && shard->policy.background ? set_apart(shard, generation) : 0;
    cache_ref nodes = 0, segments = generation->segments;
    for (cache_ref ref = generation->layers, next; ref && !error; ref = next) {
        next = cache_layer_at(shard, ref)->next;
        error = fold_layer(shard, ref, written, &nodes, &segments);
    }
    /* The file has the data, but the index can no longer be trusted to say so. */
    if (error)
        shard->pool->control->broken = true;
    if (generation->spilled)
        cache_spill_close(shard, true);
    control->cuts -= atomic_exchange(&generation->cut, CACHE_UNCUT) != CACHE_UNCUT;
    control->oldest++;
    if (!error)
        error = cache_scratch_free(shard->pool, CACHE_NODE, nodes);
    return error ? error : cache_segments_free(shard->pool, segments);
}
