#include "mpiio-cache/shard/transaction.h"

#include "mpiio-cache/log/header.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/generation.h"
#include "mpiio-cache/shard/layer.h"

#include <stdlib.h>

enum { SAMPLED = 16 }; /* layers of a spill */

/* ---- Changes of size ---- */

int cache_shard_clip(struct cache_shard *shard, int64_t size)
{
    struct cache_control *control = shard->control;
    struct cache_pause pause;
    int error = cache_writers_pause(shard->pool, &pause);
    if (error)
        return error;
    struct cache_generation *generation = cache_generation(control, control->current);
    control->cuts += generation->cut == CACHE_UNCUT;
    cache_lower(&generation->cut, size);
    generation->unspilled_cut = CORE_MIN(generation->unspilled_cut, size);
    generation->size = size;
    control->size = size;
    cache_lower(&control->floor, size);
    for (cache_ref ref = generation->layers; ref && !error;
         ref = cache_layer_at(shard, ref)->next) {
        struct cache_layer *layer = cache_layer_at(shard, ref);
        pthread_mutex_t *mutex = cache_block_mutex(shard, layer->block);
        uint32_t limit = cache_block_limit(layer->block, size);
        if (limit < CACHE_BLOCK && !(error = cache_mutex_lock(shard->pool, mutex))) {
            cache_layer_clip(shard, layer, limit);
            cache_mutex_unlock(mutex);
        }
    }
    cache_writers_resume(shard->pool, &pause);
    return error;
}

int cache_shard_set_truncated(struct cache_shard *shard, uint32_t transaction, int64_t cut)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    header.truncated = transaction;
    cache_fingerprints_drop(&header, cut, INT64_MAX);
    return cache_shard_publish(shard, &header);
}

/* ---- Committing ---- */

int cache_shard_prepare(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    int64_t taken = cache_generation(control, control->current)->taken;
    int error;
    for (int64_t since = core_now(); (error = cache_generation_freeze(shard, true)) == CACHE_FULL;
         core_pause(since)) {
        if (control->failed)
            return cache_shard_failure(shard);
    }
    struct cache_header header;
    if (error || (error = cache_shard_edit(shard, &header)))
        return error;
    header.prepared = ++control->prepared;
    control->committing = control->failed = false;
    if (shard->policy.background) {
        shard->pool->control->has_deferred = true;
        /* The next checkpoint is likely to be as large, as are the neighbours' whose replicas are
         * here. They should find their memory ready. */
        struct cache_pool_control *pool = shard->pool->control;
        int64_t next = taken + taken / 16, room = shard->policy.limit / CACHE_BLOCK - pool->used;
        cache_raise(&pool->wanted, CORE_MIN(next, room) + next * shard->policy.copies);
    }
    /* With no transaction, recovery does not ask, and the replicas need not know. */
    if (!cache_is_transactional(shard))
        return cache_shard_save(shard, NULL);
    if ((error = cache_shard_save(shard, &header)) || !shard->policy.copies)
        return error;
    /* Even while the job ends: a replica that lags would undo a commit that is half drained (I9).
     */
    struct cache_replicas replicas = cache_replicas_of(shard, shard->policy.index);
    return cache_replicas_update(&replicas, &header);
}

/* ---- Spilling ---- */

struct spill {
    struct cache_shard *shard;
    struct cache_generation *generation;
    struct backend_file *file;
    int64_t length;
    int sampled;
    struct cache_image image;
    struct cache_record record;
    char data[sizeof(struct cache_image) + CACHE_SAMPLE_MAX];
};

static int append(struct spill *spill)
{
    struct cache_shard *shard = spill->shard;
    struct cache_record *record = &spill->record;
    record->order = ++shard->control->order;
    record->floor = shard->control->floor;
    record->total = cache_record_bytes(record);
    record->transaction = spill->generation->transaction;
    cache_record_seal(record, shard->policy.cache, spill->data, spill->data + record->total);
    store_persist_point();
    int error = backend_write(spill->file, record, cache_record_room(record), spill->length);
    spill->length += (int64_t)cache_record_room(record);
    return cache_shard_check(shard, error, "keep uncommitted data beside");
}

static int append_resize(struct spill *spill, int64_t size)
{
    spill->record = (struct cache_record){.type = CACHE_RESIZE, .offset = size};
    return append(spill);
}

static int append_layer(struct spill *spill, struct cache_layer *layer)
{
    struct cache_shard *shard = spill->shard;
    struct cache_block *block;
    uint32_t first, end = 0, start, last;
    layer->spilled_at = -1;
    int error = cache_layer_merge(shard, layer, false, &spill->image);
    if (error || !cache_bits_next(spill->image.bits, &first, &end) ||
        (error = cache_block_find(shard, layer->block, false, &block)))
        return error;
    uint32_t solid = end - first;
    for (last = end; cache_bits_next(spill->image.bits, &start, &end);)
        last = end;

    struct cache_record *record = &spill->record;
    *record = cache_record_for(
        &(struct cache_extent){(layer->block << CACHE_BLOCK_SHIFT) + first, last - first, 0, 1});
    memcpy(spill->data, spill->image.data + first, record->length);
    if (solid < record->length) {
        record->type = CACHE_MASKED;
        memcpy(spill->data + record->length, spill->image.bits, CACHE_BITMAP);
    }
    record->over_zeros = cache_block_is_blank(shard, layer->block, block);
    uint32_t sample = CORE_MIN(solid, CACHE_SAMPLE_MAX);
    if (!record->over_zeros && spill->sampled++ < SAMPLED &&
        !cache_file_fetch(shard, spill->data + cache_record_bytes(record), sample, record->offset))
        record->sample = sample;
    layer->spilled_at = spill->length;
    return append(spill);
}

static int append_all(struct spill *spill)
{
    struct cache_shard *shard = spill->shard;
    struct cache_generation *generation = spill->generation;
    int error = cache_spill_open(shard, shard->control->current, true, &spill->file);
    generation->spilled |= !error;
    /* The layers have been clipped already, but what was spilled before has not. */
    if (!error && generation->unspilled_cut != CACHE_UNCUT &&
        !(error = append_resize(spill, generation->unspilled_cut)))
        error = append_resize(spill, generation->size);
    for (cache_ref ref = generation->layers; ref && !error;
         ref = cache_layer_at(shard, ref)->next) {
        struct cache_layer *layer = cache_layer_at(shard, ref);
        layer->spilled_at = -1;
        if (layer->count || layer->frame)
            error = append_layer(spill, layer);
    }
    /* The spill file is as safe as the records are before they go (I6). */
    if (!error && shard->policy.careful)
        error =
            cache_shard_check(shard, backend_flush(spill->file), "keep uncommitted data beside");
    return error;
}

/* Points the layer to the spill file. A frame's layer has given its entries to some writer. */
static int repoint(struct cache_shard *shard, struct cache_layer *layer, cache_ref *nodes,
                   cache_ref *segments)
{
    struct cache_pool *pool = shard->pool;
    pthread_mutex_t *mutex = cache_block_mutex(shard, layer->block);
    int error = *nodes || layer->count ? 0 : cache_scratch_take(pool, CACHE_NODE, 1, nodes);
    if (error || (error = cache_mutex_lock(pool, mutex)))
        return error == CACHE_FULL ? core_fail(MPI_ERR_NO_SPACE, "the store is full") : error;
    cache_layer_strip(shard, layer, false, nodes);
    if (layer->frame) {
        cache_segment_at(pool, layer->frame)->next = *segments;
        *segments = layer->frame;
    }
    layer->frame = 0;
    layer->filled = false;
    if (layer->spilled_at >= 0) {
        cache_ref node = *nodes;
        *nodes = *(cache_ref *)cache_at(pool, node);
        cache_layer_append(
            shard, layer, node,
            (struct cache_entry){.record = layer->spilled_at, .end = CACHE_BLOCK, .spilled = true});
    }
    cache_mutex_unlock(mutex);
    return 0;
}

static int release(struct cache_shard *shard, struct cache_generation *generation)
{
    cache_ref nodes = 0, segments = generation->segments;
    int error = 0;
    for (cache_ref ref = generation->layers; ref && !error;
         ref = cache_layer_at(shard, ref)->next) {
        struct cache_layer *layer = cache_layer_at(shard, ref);
        if (layer->count || layer->frame)
            error = repoint(shard, layer, &nodes, &segments);
    }
    if (error) {
        shard->pool->control->broken = true;
        return error;
    }
    generation->segments = 0;
    generation->taken = 0;
    generation->unspilled_cut = CACHE_UNCUT;
    shard->control->epoch++;
    error = cache_scratch_free(shard->pool, CACHE_NODE, nodes);
    return error ? error : cache_segments_free(shard->pool, segments);
}

/* With the header's lock, and the writers paused. */
static int spill_paused(struct spill *spill, struct cache_header *header)
{
    struct cache_shard *shard = spill->shard;
    struct cache_control *control = shard->control;
    spill->generation = cache_generation(control, control->current);
    /* There is one spill file, and a commit that came in between may have it. */
    if (control->oldest != control->current)
        return CACHE_FULL;
    if (!spill->generation->segments)
        return 0;
    spill->length = header->spilled;
    int error = append_all(spill);
    if (error)
        return error;
    header->retired = control->order;
    header->spilled = spill->length;
    header->sequence++;
    error = cache_header_write(shard->pool, shard->ref, header);
    return error ? error : release(shard, spill->generation);
}

static int try_to_spill(struct spill *spill)
{
    struct cache_shard *shard = spill->shard;
    struct cache_header header;
    struct cache_pause pause;
    int error = cache_shard_await(shard);
    if (error || (error = cache_shard_edit(shard, &header)))
        return error;
    if (!(error = cache_writers_pause(shard->pool, &pause))) {
        error = spill_paused(spill, &header);
        cache_writers_resume(shard->pool, &pause);
    }
    if (error)
        cache_shard_save(shard, NULL);
    return error ? error : cache_shard_publish(shard, &header);
}

int cache_shard_spill(struct cache_shard *shard)
{
    struct spill *spill = calloc(1, sizeof *spill);
    if (!spill)
        return core_fail_memory();
    spill->shard = shard;
    int error;
    for (int64_t since = core_now(); (error = try_to_spill(spill)) == CACHE_FULL;)
        core_pause(since);
    free(spill);
    return error;
}
