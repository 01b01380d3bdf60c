#include "mpiio-cache/log/append.h"

enum { ROOM = CACHE_SEGMENT - STORE_LINE };

/*
 * Moves `tail` past the record, and returns whether that took a new segment. A whole block has one
 * to itself, which can then become its frame.
 */
static bool advance(struct cache_tail *tail, const struct cache_record *record)
{
    size_t room = cache_record_room(record);
    bool whole = record->length == CACHE_BLOCK;
    bool fresh = !tail->segment || whole || tail->length + room > ROOM;
    tail->length = whole ? ROOM : (fresh ? 0 : tail->length) + room;
    return fresh;
}

size_t cache_log_needs(struct cache_tail tail, const struct cache_batch *batch)
{
    size_t count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        count += advance(&tail, &batch->records[i]);
        tail.segment = 1;
    }
    return count;
}

static void copy_in(const struct cache_pool *pool, cache_ref ref, struct cache_record *record,
                    uint64_t seal_as, const char *data, const char *sample)
{
    const struct store_map *view = cache_view_of(pool, ref);
    char *to = cache_at(pool, ref);
    size_t bytes = cache_record_bytes(record);
    if (seal_as)
        cache_record_seal(record, seal_as, data, sample);
    store_copy(view, to, record, sizeof *record);
    store_copy(view, to + sizeof *record, data, bytes);
    if (record->sample)
        store_copy(view, to + sizeof *record + bytes, sample, record->sample);
}

int cache_log_append(const struct cache_pool *pool, struct cache_append *append,
                     struct cache_batch *batch, const char *data)
{
    struct cache_tail tail = *append->tail;
    cache_ref fresh = append->fresh, segments[CACHE_BATCH_RECORDS];
    for (size_t i = 0; i < batch->count; i++) {
        struct cache_record *record = &batch->records[i];
        uint32_t at = tail.length;
        if (advance(&tail, record)) {
            tail.segment = fresh;
            fresh = cache_segment_at(pool, fresh)->next;
            at = 0;
        }
        segments[i] = tail.segment;
        append->refs[i] = tail.segment + STORE_LINE + at;
        copy_in(pool, append->refs[i], record, append->seal_as, data, batch->sample);
        data += cache_record_bytes(record);
    }
    /* The records are whole before a length covers them (I1). */
    int error = store_fence(&pool->file);
    if (error)
        return error;
    for (size_t i = 0; i < batch->count; i++) {
        size_t end = append->refs[i] - segments[i] + cache_record_room(&batch->records[i]);
        if (i + 1 == batch->count || segments[i + 1] != segments[i])
            cache_segment_set(pool, segments[i], append->kind, end - STORE_LINE, append->shard);
    }
    *append->tail = tail;
    /* They count before anyone reads them, and before the write returns (I4). */
    return store_fence(&pool->file);
}
