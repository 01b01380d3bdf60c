#include "store/set/parity/spans.h"

#include "core/base/error.h"
#include "store/set/pages.h"

#include <stdlib.h>
#include <string.h>

int store_parity_spans_make(const struct store_parity_header *header, int member,
                            struct store_parity_spans *spans)
{
    const struct store_entry *entries = store_parity_header_entries(header, member);
    size_t count = (size_t)header->member[member].entries + 1;
    if (!(spans->items = calloc(count, sizeof *spans->items)))
        return core_fail_memory();
    spans->count = count;
    for (size_t i = 0, first = 0; i < count; i++) {
        size_t bytes = i ? entries[i - 1].bytes : header->parities * header->rows * STORE_PAGE;
        spans->items[i] = (struct store_parity_span){.first = first, .bytes = bytes};
        first += store_page_count(bytes);
    }
    return 0;
}

int store_parity_spans_map(const struct store_parity_header *header,
                           const struct store_shard *shard, struct store_parity_spans *spans)
{
    int self = store_parity_header_find(header, (int)shard->id.rank);
    const struct store_entry *entries = store_parity_header_entries(header, self);
    int error = store_parity_spans_make(header, self, spans);
    for (size_t i = 0; i < spans->count && !error; i++) {
        struct store_parity_span *span = &spans->items[i];
        const struct store_entry *entry =
            i ? store_index_find_contents(&shard->index, &entries[i - 1])
              : store_index_find_parity(&shard->index, header->stamp, header->layer);
        if (!entry->bytes || (error = store_shard_map(shard, entry, &span->map)))
            continue;
        store_map_prefetch(&span->map);
        span->data = span->map.base + (entry->bytes - span->bytes);
    }
    return error;
}

void store_parity_spans_free(struct store_parity_spans *spans)
{
    for (size_t i = 0; i < spans->count; i++)
        store_map_close(&spans->items[i].map);
    free(spans->items);
    *spans = (struct store_parity_spans){0};
}

struct store_parity_span *store_parity_span_of(const struct store_parity_spans *spans, size_t page)
{
    size_t low = 0, high = spans->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(spans->items[middle].first <= page ? &low : &high) = middle;
    }
    return &spans->items[low];
}

const char *store_parity_spans_read(const struct store_parity_spans *spans, size_t page, char *room)
{
    const struct store_parity_span *span = store_parity_span_of(spans, page);
    size_t at = (page - span->first) * STORE_PAGE;
    size_t size = store_page_size(span->bytes, page - span->first);
    if (size == STORE_PAGE && !span->old)
        return span->data + at;
    if (size == STORE_PAGE) {
        store_parity_combine(2, (const uint8_t[]){1, 1},
                             (const char *const[]){span->data + at, span->old + at}, room);
        return room;
    }
    memset(room, 0, STORE_PAGE);
    for (size_t i = 0; i < size; i++)
        room[i] = (char)(span->data[at + i] ^ (span->old ? span->old[at + i] : 0));
    return room;
}
