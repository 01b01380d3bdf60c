#include "mpiio-cache/recovery/source.h"

#include <errno.h>
#include <stdlib.h>

int cache_source_add(struct cache_source *source, struct cache_item item)
{
    struct cache_item *items = core_grow(source->items, source->count, sizeof item);
    if (!items)
        return core_fail_memory();
    item.order = item.record->order;
    if (item.block != CACHE_ITEM_INTENT)
        item.block = item.record->type == CACHE_RESIZE ? CACHE_ITEM_RESIZE
                                                       : cache_block_of(item.record->offset);
    source->items = items;
    items[source->count++] = item;
    return 0;
}

void *cache_source_keep(struct cache_source *source, const void *from, size_t bytes)
{
    void **owned = core_grow((void *)source->owned, source->owned_count, sizeof *owned);
    if (!owned)
        return NULL;
    source->owned = owned;
    void *copy = owned[source->owned_count++] = calloc(1, bytes);
    return copy && from ? memcpy(copy, from, bytes) : copy;
}

void cache_source_spoil(struct cache_source *source, enum cache_condition condition)
{
    struct cache_finding *finding = &source->finding;
    /* A live one may change under our eyes, which is no damage. */
    if (finding->condition != CACHE_DEAD)
        return;
    finding->condition = condition;
    snprintf(finding->problem, sizeof finding->problem, "%.383s", core_message());
}

static int by_order(const void *left, const void *right)
{
    const struct cache_item *a = left, *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

static int by_block(const void *left, const void *right)
{
    const struct cache_item *a = left, *b = right;
    if (a->block != b->block)
        return a->block < b->block ? -1 : 1;
    if (a->order != b->order)
        return by_order(a, b);
    return (a->record->offset > b->record->offset) - (a->record->offset < b->record->offset);
}

static void sum_up(struct cache_finding *finding, const struct cache_item *item)
{
    const struct cache_record *record = item->record;
    finding->has_intents |= item->block == CACHE_ITEM_INTENT;
    finding->has_resizes |= item->block == CACHE_ITEM_RESIZE;
    finding->has_records |= item->block != CACHE_ITEM_INTENT;
    finding->unsynced += item->block >= 0 ? (int64_t)record->length * record->count : 0;
    finding->last_write = CORE_MAX(finding->last_write, record->date);
}

void cache_source_conclude(struct cache_source *source)
{
    if (!source->count)
        return;
    qsort(source->items, source->count, sizeof *source->items, by_order);
    size_t kept = 0;
    for (size_t first = 0, end; first < source->count; first = end) {
        size_t total = 0;
        for (end = first;
             end < source->count && source->items[end].order == source->items[first].order;)
            total += cache_record_bytes(source->items[end++].record);
        for (size_t i = first; i < end && total == source->items[i].record->total; i++)
            sum_up(&source->finding,
                   memmove(&source->items[kept++], &source->items[i], sizeof *source->items));
    }
    source->count = kept;
    qsort(source->items, source->count, sizeof *source->items, by_block);
}

int cache_item_load(const struct cache_source *source, const struct cache_item *item,
                    char room[CACHE_ITEM_ROOM], const char **data)
{
    size_t bytes = cache_record_bytes(item->record) + item->record->sample, got = 0;
    if ((*data = item->data))
        return 0;
    *data = room;
    int failed = backend_read(source->spill, room, bytes, item->position, &got);
    return backend_check(failed || got == bytes ? failed : -EIO, "read the spilled data of",
                         source->finding.name);
}

const struct cache_item *cache_items_end(const struct cache_source *source,
                                         const struct cache_item *first)
{
    const struct cache_item *end = first;
    while (end < source->items + source->count && end->block == first->block)
        end++;
    return end;
}

void cache_source_close(struct cache_source *source)
{
    if (!source)
        return;
    for (size_t i = 0; i < source->owned_count; i++)
        free(source->owned[i]);
    free((void *)source->owned);
    free(source->items);
    backend_close(source->spill);
    source->format->close(source);
}
