/* Reads and writes extents in batches of up to one buffer, however small each of them is. */
#include "snapshot/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define GAP_MAX ((uint64_t)8 << 10)    /* reading through this much costs less than a request */
#define UNSENT_MAX ((uint64_t)1 << 20) /* written bytes that make it worth starting the medium */
#define IOVECS_MAX 64

static uint64_t start_of(const struct snapshot_extent *extent, enum snapshot_address address)
{
    return address == SNAPSHOT_BY_OFFSET ? extent->offset : extent->position;
}

uint64_t snapshot_checksum(const struct snapshot_extent *extent, const char *data)
{
    return core_hash(data, extent->length, extent->offset);
}

int snapshot_extents_add(struct snapshot_extents *extents, struct snapshot_extent extent)
{
    struct snapshot_extent *items = core_grow(extents->items, extents->count, sizeof *items);
    if (!items)
        return -ENOMEM;
    extents->items = items;
    extents->items[extents->count++] = extent;
    return 0;
}

/* What lies past the end of the file reads as zeros. */
static int read_padded(struct backend_file *file, char *data, size_t bytes, uint64_t offset)
{
    size_t got;
    int result = backend_read(file, data, bytes, offset, &got);
    memset(data + got, 0, bytes - got);
    return result;
}

static bool ascends(const struct snapshot_extent *extent)
{
    return extent[0].offset >= extent[-1].offset + extent[-1].length;
}

/* How many of the extents, the first of which fits, one read of at most `room` bytes can fetch. */
static size_t one_span(const struct snapshot_extent *extents, size_t count,
                       enum snapshot_address address, size_t room)
{
    uint64_t from = start_of(&extents[0], address);
    size_t taken = 1;
    for (uint64_t to = from + extents[0].length; taken < count; taken++) {
        uint64_t next = start_of(&extents[taken], address);
        if (!ascends(&extents[taken]) || next < to || next - to > GAP_MAX ||
            next + extents[taken].length - from > room)
            break;
        to = next + extents[taken].length;
    }
    return taken;
}

/* Reads a span to the end of what the buffer holds, and closes its gaps. */
static int read_span(struct backend_file *file, const struct snapshot_extent *extents, size_t count,
                     enum snapshot_address address, char *buffer, size_t *filled)
{
    const struct snapshot_extent *last = &extents[count - 1];
    uint64_t from = start_of(&extents[0], address);
    char *span = buffer + *filled;
    int result = read_padded(file, span, start_of(last, address) + last->length - from, from);
    for (size_t i = 0; i < count; i++) {
        const char *bytes = span + (start_of(&extents[i], address) - from);
        if (bytes != buffer + *filled)
            memmove(buffer + *filled, bytes, extents[i].length);
        *filled += extents[i].length;
    }
    return result;
}

int snapshot_read_extents(struct snapshot_series *series, struct backend_file *file,
                          const struct snapshot_extents *extents, enum snapshot_address address,
                          snapshot_visitor *visit, void *context)
{
    int result = 0;
    for (size_t next = 0; result == 0 && next < extents->count;) {
        size_t first = next;
        size_t filled = 0;
        do {
            const struct snapshot_extent *span = &extents->items[next];
            size_t count =
                one_span(span, extents->count - next, address, SNAPSHOT_BUFFER_SIZE - filled);
            result = read_span(file, span, count, address, series->buffer, &filled);
            next += count;
        } while (result == 0 && next < extents->count && ascends(&extents->items[next]) &&
                 filled + extents->items[next].length <= SNAPSHOT_BUFFER_SIZE);
        if (result == 0)
            result = visit(&extents->items[first], next - first, series->buffer, context);
    }
    return result;
}

static bool all_zero(const char *data, size_t bytes)
{
    return data[0] == 0 && memcmp(data, data + 1, bytes - 1) == 0;
}

/* Visits each run of blocks that are not zero, of the `bytes` at `offset` that `data` holds. */
static int visit_blocks(const char *data, uint64_t offset, size_t bytes, snapshot_visitor *visit,
                        void *context)
{
    struct snapshot_extent run[SNAPSHOT_BUFFER_SIZE / SNAPSHOT_EXTENT_MAX + 1];
    size_t count = 0;
    for (uint64_t at = offset, end = offset + bytes; at < end;) {
        uint64_t length = CORE_MIN(SNAPSHOT_EXTENT_MAX - at % SNAPSHOT_EXTENT_MAX, end - at);
        bool zero = all_zero(data + (at - offset), length);
        if (!zero)
            run[count++] = (struct snapshot_extent){.offset = at, .position = at, .length = length};
        at += length;
        if (count > 0 && (zero || at == end)) {
            int result = visit(run, count, data + (run[0].offset - offset), context);
            if (result)
                return result;
            count = 0;
        }
    }
    return 0;
}

int snapshot_scan(struct snapshot_series *series, struct backend_file *file, uint64_t from,
                  uint64_t to, snapshot_visitor *visit, void *context)
{
    int result = 0;
    while (result == 0 && from < to) {
        uint64_t hole = 0;
        result = backend_next_data(file, from, &from, &hole);
        for (uint64_t end = CORE_MIN(hole, to); result == 0 && from < end;) {
            size_t bytes = CORE_MIN(SNAPSHOT_BUFFER_SIZE - from % SNAPSHOT_BUFFER_SIZE, end - from);
            result = read_padded(file, series->buffer, bytes, from);
            if (result == 0)
                result = visit_blocks(series->buffer, from, bytes, visit, context);
            from += bytes;
        }
    }
    return result;
}

int snapshot_scan_gaps(struct snapshot_series *series, struct backend_file *file,
                       const struct snapshot_share *share, snapshot_visitor *visit, void *context)
{
    uint64_t from = share->from;
    for (size_t i = 0; i < share->extents.count; i++) {
        const struct snapshot_extent *extent = &share->extents.items[i];
        int result = snapshot_scan(series, file, from, extent->offset, visit, context);
        if (result)
            return result;
        from = extent->offset + extent->length;
    }
    return snapshot_scan(series, file, from, share->to, visit, context);
}

static void send_on(struct snapshot_writer *writer, uint64_t from, uint64_t to)
{
    struct snapshot_range *unsent = &writer->unsent;
    if (from != unsent->to) /* scattered writes are left for the flush to sort */
        unsent->from = from;
    unsent->to = to;
    if (to - unsent->from >= UNSENT_MAX) {
        backend_start_flush(writer->file, unsent->from, to - unsent->from);
        unsent->from = to;
    }
}

int snapshot_write_extents(struct snapshot_writer *writer, const struct snapshot_extent *extents,
                           size_t count, const char *data)
{
    struct backend_iovec iovecs[IOVECS_MAX];
    for (size_t next = 0; next < count;) {
        size_t used = 0;
        for (; next < count; data += extents[next++].length) {
            uint64_t start = start_of(&extents[next], writer->address);
            if (used > 0 && iovecs[used - 1].offset + iovecs[used - 1].length == start)
                iovecs[used - 1].length += extents[next].length;
            else if (used < IOVECS_MAX)
                iovecs[used++] = (struct backend_iovec){start, data, extents[next].length};
            else
                break;
        }
        int result = backend_write_list(writer->file, iovecs, used);
        if (result)
            return result;
        for (size_t i = 0; i < used; i++)
            send_on(writer, iovecs[i].offset, iovecs[i].offset + iovecs[i].length);
    }
    return 0;
}
