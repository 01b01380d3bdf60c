#include "mpiio-cache/shard/layer.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"

#include <errno.h>
#include <stdlib.h>

/* A write this small to a block that has a frame goes into that, since it is being read too. */
enum { SMALL = 4096 };

/* ---- Spilled entries ---- */

int cache_spill_open(struct cache_shard *shard, uint32_t serial, bool create,
                     struct backend_file **file)
{
    char beside[BACKEND_NAME_MAX], path[BACKEND_NAME_MAX];
    int error = 0;
    pthread_mutex_lock(&shard->mutex);
    if (!shard->spill || shard->spill_serial != serial) {
        backend_close(shard->spill);
        shard->spill = NULL;
        shard->spill_serial = serial;
        cache_shard_marker_place(shard, cache_shard_name(shard), beside);
        error = cache_marker_path(beside, cache_shard_marker_id(shard, CACHE_MARKER_SPILL), path);
        if (!error)
            error = backend_open(path, BACKEND_WRITE | (create ? BACKEND_CREATE : 0), 0600,
                                 &shard->spill);
        /* It has its name for good before a header counts on it. */
        if (!error && create && shard->policy.careful)
            error = backend_flush_parent(path);
    }
    *file = shard->spill;
    pthread_mutex_unlock(&shard->mutex);
    return cache_shard_check(shard, error, "keep uncommitted data beside");
}

void cache_spill_close(struct cache_shard *shard, bool remove)
{
    char beside[BACKEND_NAME_MAX];
    pthread_mutex_lock(&shard->mutex);
    if (remove || shard->spill_serial < shard->control->oldest) {
        backend_close(shard->spill);
        shard->spill = NULL;
    }
    pthread_mutex_unlock(&shard->mutex);
    if (remove) {
        cache_shard_marker_place(shard, cache_shard_name(shard), beside);
        cache_marker_remove(beside, cache_shard_marker_id(shard, CACHE_MARKER_SPILL), NULL);
    }
}

/* Gives the entry's record, followed by its data. *copy is then to be freed. */
static int load(struct cache_shard *shard, const struct cache_layer *layer,
                const struct cache_entry *entry, const struct cache_record **record, void **copy)
{
    *copy = NULL;
    if (!entry->spilled) {
        *record = cache_at(shard->pool, entry->record);
        return 0;
    }
    struct backend_file *file;
    size_t got, room = sizeof **record + sizeof(struct cache_image) + CACHE_SAMPLE_MAX;
    int error = cache_spill_open(shard, layer->serial, false, &file);
    if (error || !(*record = *copy = malloc(room)))
        return error ? error : core_fail_memory();
    error = backend_read(file, *copy, room, entry->record, &got);
    const char *data = cache_record_data(*record);
    if (!error &&
        (!cache_record_is_sound(*record, shard->policy.cache, got) ||
         (*record)->sum != cache_record_sum(*record, data, data + cache_record_bytes(*record))))
        error = -EIO;
    return cache_shard_check(shard, error, "read the uncommitted data of");
}

/* ---- Reading ---- */

#define FOR_EACH_ENTRY(entry, shard, layer)                                                        \
    for (struct cache_entry * (entry) = (layer)->first ? cache_at((shard)->pool, (layer)->first)   \
                                                       : NULL;                                     \
         (entry); (entry) = (entry)->next ? cache_at((shard)->pool, (entry)->next) : NULL)

int cache_layer_show(struct cache_shard *shard, const struct cache_layer *layer, uint32_t start,
                     uint32_t end, char *out)
{
    FOR_EACH_ENTRY(entry, shard, layer)
    {
        uint32_t stop = CORE_MIN(end, entry->end);
        if (CORE_MAX(start, entry->start) >= stop)
            continue;
        const struct cache_record *record;
        void *copy;
        int error = load(shard, layer, entry, &record, &copy);
        if (!error)
            cache_record_show(record, cache_record_data(record), start, stop, out);
        free(copy);
        if (error)
            return error;
    }
    if (layer->frame)
        cache_image_show(cache_frame_image(shard->pool, layer->frame), start, end, out);
    return 0;
}

bool cache_layer_covers(const struct cache_shard *shard, const struct cache_layer *layer,
                        uint32_t start, uint32_t end)
{
    for (uint32_t before = end; start < end && start != before;) {
        before = start;
        FOR_EACH_ENTRY(entry, shard, layer)
        {
            if (entry->solid && entry->start <= start && start < entry->end)
                start = entry->end;
        }
    }
    if (start >= end || !layer->frame)
        return start >= end;
    uint32_t from, to = start;
    return cache_bits_next(cache_frame_image(shard->pool, layer->frame)->bits, &from, &to) &&
           from == start && to >= end;
}

static int add_entries(struct cache_shard *shard, const struct cache_layer *layer, bool spilled,
                       struct cache_image *image)
{
    cache_image_empty(image);
    FOR_EACH_ENTRY(entry, shard, layer)
    {
        if (entry->spilled && !spilled)
            continue;
        const struct cache_record *record;
        void *copy;
        int error = load(shard, layer, entry, &record, &copy);
        if (!error)
            cache_image_add(image, record, cache_record_data(record), entry->end);
        free(copy);
        if (error)
            return error;
    }
    return 0;
}

int cache_layer_merge(struct cache_shard *shard, const struct cache_layer *layer, bool spilled,
                      struct cache_image *image)
{
    int error = add_entries(shard, layer, spilled, image);
    if (!error && layer->frame)
        cache_image_merge(image, cache_frame_image(shard->pool, layer->frame));
    return error;
}

/* ---- Changing ---- */

void cache_layer_clip(struct cache_shard *shard, struct cache_layer *layer, uint32_t limit)
{
    FOR_EACH_ENTRY(entry, shard, layer)
    entry->end = CORE_MIN(entry->end, limit);
    if (layer->frame)
        cache_image_clip(cache_frame_image(shard->pool, layer->frame), limit);
    layer->filled = false;
}

uint32_t cache_layer_strip(const struct cache_shard *shard, struct cache_layer *layer, bool all,
                           cache_ref *chain)
{
    uint32_t count = 0;
    layer->last = layer->count = 0;
    for (cache_ref *link = &layer->first, ref; (ref = *link);) {
        struct cache_entry *entry = cache_at(shard->pool, ref);
        if (entry->spilled && !all) {
            layer->last = ref;
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        entry->next = *chain;
        *chain = ref;
        count++;
    }
    return count;
}

void cache_layer_append(const struct cache_shard *shard, struct cache_layer *layer, cache_ref node,
                        struct cache_entry entry)
{
    *(struct cache_entry *)cache_at(shard->pool, node) = entry;
    if (layer->last)
        ((struct cache_entry *)cache_at(shard->pool, layer->last))->next = node;
    else
        layer->first = node;
    layer->last = node;
}

static cache_ref take_node(const struct cache_pool *pool)
{
    struct cache_writer *writer = pool->writer;
    cache_ref node = writer->stock;
    writer->stock = *(cache_ref *)cache_at(pool, node);
    writer->stocked--;
    return node;
}

static struct cache_layer *current_layer(struct cache_shard *shard, struct cache_block *block,
                                         int64_t number)
{
    uint32_t serial = shard->control->current;
    cache_ref *link = &block->layers;
    while (*link) {
        struct cache_layer *layer = cache_at(shard->pool, *link);
        if (layer->serial == serial)
            return layer;
        link = &layer->newer;
    }
    cache_ref node = take_node(shard->pool);
    struct cache_layer *layer = cache_at(shard->pool, node);
    *layer = (struct cache_layer){.block = number, .serial = serial};
    cache_chain_push(&cache_generation(shard->control, serial)->layers, node, &layer->next);
    *link = node;
    if (!block->oldest)
        block->oldest = serial;
    return layer;
}

/* Puts the layer's entries into a frame, if one can be had: the block's own if that is right. */
static void absorb(struct cache_shard *shard, struct cache_block *block, struct cache_layer *layer)
{
    struct cache_pool *pool = shard->pool;
    struct cache_generation *generation = cache_generation(shard->control, layer->serial);
    layer->filled = block->frame && block->oldest == layer->serial && !shard->control->cuts &&
                    !generation->spilled;
    cache_ref frame = layer->filled ? cache_frame_remove(shard, block) : 0;
    if (!frame && cache_segments_evicting(pool, 1, shard->policy.limit, &frame))
        return;
    generation->taken++;
    add_entries(shard, layer, false, cache_frame_image(pool, frame));
    layer->frame = frame;
    pool->writer->stocked += cache_layer_strip(shard, layer, false, &pool->writer->stock);
}

void cache_layer_add(struct cache_shard *shard, struct cache_block *block, cache_ref ref)
{
    const struct cache_record *record = cache_at(shard->pool, ref);
    struct cache_layer *layer = current_layer(shard, block, cache_block_of(record->offset));
    bool small = cache_record_bytes(record) <= SMALL;
    if (!layer->frame &&
        (layer->count == CACHE_LAYER_ENTRIES || (layer->count && small && block->frame)))
        absorb(shard, block, layer);
    if (layer->frame) {
        cache_image_add(cache_frame_image(shard->pool, layer->frame), record,
                        cache_record_data(record), CACHE_BLOCK);
        return;
    }
    uint32_t start = cache_within_block(record->offset);
    /* A whole block makes all before it needless. */
    if (record->length == CACHE_BLOCK)
        shard->pool->writer->stocked +=
            cache_layer_strip(shard, layer, true, &shard->pool->writer->stock);
    layer->count += layer->count < CACHE_LAYER_ENTRIES;
    cache_layer_append(shard, layer, take_node(shard->pool),
                       (struct cache_entry){.record = ref,
                                            .start = start,
                                            .end = start + cache_record_span(record),
                                            .solid = record->count == 1});
}
