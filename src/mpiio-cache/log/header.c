#include "mpiio-cache/log/header.h"

#include "mpiio-cache/pool/space.h"

static enum store_record_status read_copy(const struct cache_pool *pool, cache_ref ref,
                                          struct cache_header *header)
{
    /* A live pool may change under our eyes, so it is the copy that is checked. */
    const struct cache_header *stored = cache_at(pool, ref);
    size_t least = offsetof(struct cache_header, name) + 1, bytes = stored->head.bytes;
    bytes = CORE_MAX(CORE_MIN(bytes, sizeof *header), least);
    memcpy(header, stored, bytes);
    enum store_record_status status =
        store_record_check(&header->head, CACHE_HEADER_MAGIC, CACHE_FORMAT, least, bytes);
    header->name[bytes - least] = '\0';
    if (status == STORE_RECORD_GOOD && header->state &&
        (header->index >= header->shards || header->state > CACHE_ASIDE))
        return STORE_RECORD_DAMAGED;
    return status;
}

bool cache_header_read(const struct cache_pool *pool, cache_ref ref, struct cache_header *header)
{
    if (read_copy(pool, ref, header) == STORE_RECORD_GOOD)
        return true;
    enum store_record_status second = read_copy(pool, ref + CACHE_HEADER_ROOM, header);
    if (second == STORE_RECORD_GOOD)
        return true;
    memset(header, 0, offsetof(struct cache_header, name) + 1);
    /* Until its second copy is whole for the first time, nothing depends on a header. */
    return second == STORE_RECORD_BLANK;
}

int cache_header_write(const struct cache_pool *pool, cache_ref ref, struct cache_header *header)
{
    size_t bytes = cache_header_size(header);
    store_record_seal(&header->head, CACHE_HEADER_MAGIC, CACHE_FORMAT, bytes);
    int error = 0;
    for (int copy = 0; copy < 2 && !error; copy++) {
        store_copy(cache_view_of(pool, ref), cache_at(pool, ref + copy * CACHE_HEADER_ROOM), header,
                   bytes);
        /* One copy is whole while the other changes (I12), and both before the caller goes on. */
        error = store_fence(&pool->file);
    }
    return error;
}

int cache_header_mend(const struct cache_pool *pool, cache_ref ref)
{
    struct cache_header header;
    bool first = read_copy(pool, ref, &header) == STORE_RECORD_GOOD;
    const struct store_map *view = cache_view_of(pool, ref);
    char *good = cache_at(pool, first ? ref : ref + CACHE_HEADER_ROOM);
    /* The copy that was read outlasts a power cut before the other is touched. */
    int error = store_persist(view, good, CACHE_HEADER_ROOM);
    if (error || !first)
        return error;
    store_copy(view, good + CACHE_HEADER_ROOM, good, cache_header_size(&header));
    /* The second is whole before the first is written again (I12). */
    return store_fence(view);
}

static bool is_segment(cache_ref ref, uint64_t segments)
{
    uint64_t within = ref % CACHE_VIEW - CACHE_VIEW_GAP;
    uint64_t number = ref / CACHE_VIEW * CACHE_VIEW_SEGMENTS + within / CACHE_SEGMENT;
    return number < segments && cache_segment_ref(number) == ref;
}

int cache_headers_each(struct cache_pool *pool, uint64_t segments, cache_shard_visitor *visit,
                       void *context)
{
    int error = 0;
    cache_ref table = cache_word_get(&pool->words->table);
    for (uint64_t seen = 0; table && !error; seen++) {
        uint64_t word = is_segment(table, segments) ? cache_segment_at(pool, table)->word : 0;
        if (seen == segments || !cache_word_is_good(word, table) ||
            CACHE_VALUE_KIND(word) != CACHE_TABLE)
            return core_fail(MPI_ERR_IO, "%s is damaged in its list of files", pool->file.path);
        for (int i = 0; i < CACHE_TABLE_SHARDS && !error; i++)
            error = visit(pool, table + STORE_LINE + i * CACHE_SHARD_ROOM, context);
        table = CACHE_VALUE_REF(word & CACHE_WORD_MAX);
    }
    return error;
}
