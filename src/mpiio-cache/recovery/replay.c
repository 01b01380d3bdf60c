#include "mpiio-cache/recovery/replay.h"

#include "mpiio-cache/format/image.h"

#include <errno.h>
#include <stdlib.h>

struct replay {
    const struct cache_source *source;
    const char *name;
    struct backend_file *file;
    uint32_t committed;
    int64_t *bytes;
    struct cache_image image;
    char room[CACHE_ITEM_ROOM];
};

int cache_open_to_write(const char *name, int flags, struct backend_file **file)
{
    /* A deleted file's permissions are not known, so a new one is the user's alone. */
    int failed = backend_open(name, BACKEND_WRITE | flags, 0600, file);
    if (failed == -EACCES)
        failed = backend_open(name, BACKEND_WRITE | BACKEND_NO_READ | flags, 0600, file);
    return backend_check(failed, "write", name);
}

static int begin(const struct cache_source *source, const char *name, int64_t *bytes,
                 struct replay **made)
{
    struct replay *replay = *made = calloc(1, sizeof *replay);
    if (!replay)
        return core_fail_memory();
    replay->source = source;
    replay->name = name;
    replay->bytes = bytes;
    return cache_open_to_write(name, 0, &replay->file);
}

static int end(struct replay *replay, int error)
{
    /* The file has it for good before any header says so (I6). */
    if (!error)
        error = backend_check(backend_flush(replay->file), "flush", replay->name);
    if (replay)
        backend_close(replay->file);
    free(replay);
    return error;
}

static int write_runs(struct replay *replay, const struct backend_iovec *runs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        *replay->bytes += (int64_t)runs[i].length;
    store_persist_point();
    return backend_check(backend_write_list(replay->file, runs, count), "write", replay->name);
}

/* Where the committed changes of size that came after the item cut its block. */
static uint32_t limit_of(const struct replay *replay, const struct cache_item *item)
{
    const struct cache_source *source = replay->source;
    int64_t start = item->block << CACHE_BLOCK_SHIFT, limit = CACHE_BLOCK;
    for (const struct cache_item *cut = source->items; cut->block < 0; cut++) {
        if (cut->block == CACHE_ITEM_RESIZE && cut->order > item->order &&
            cut->record->transaction <= replay->committed)
            limit = CORE_MIN(limit, cut->record->offset - start);
    }
    return CORE_MAX(limit, 0);
}

static int replay_block(struct replay *replay, const struct cache_item *first,
                        const struct cache_item *last)
{
    struct cache_image *image = &replay->image;
    struct backend_iovec runs[256];
    size_t count = 0;
    int error = 0;
    cache_image_empty(image);
    for (const struct cache_item *item = first; item < last && !error; item++) {
        const char *data;
        if (item->record->transaction <= replay->committed &&
            !(error = cache_item_load(replay->source, item, replay->room, &data)))
            cache_image_add(image, item->record, data, limit_of(replay, item));
    }
    for (uint32_t start, end = 0; !error && cache_bits_next(image->bits, &start, &end);) {
        runs[count++] = (struct backend_iovec){(first->block << CACHE_BLOCK_SHIFT) + start,
                                               image->data + start, end - start};
        if (count == CORE_COUNT(runs)) {
            error = write_runs(replay, runs, count);
            count = 0;
        }
    }
    return error || !count ? error : write_runs(replay, runs, count);
}

int cache_source_replay(const struct cache_source *source, uint32_t committed, const char *file,
                        int64_t *bytes)
{
    struct replay *replay;
    int error = begin(source, file, bytes, &replay);
    for (const struct cache_item *item = source->items, *last;
         item < source->items + source->count && !error; item = last) {
        replay->committed = committed;
        last = cache_items_end(source, item);
        error = item->block < 0 ? 0 : replay_block(replay, item, last);
    }
    return end(replay, error);
}

static bool is_in_file(struct replay *replay, const struct cache_item *item)
{
    size_t got;
    const struct cache_record *record = item->record;
    return !backend_read(replay->file, replay->room, record->length, record->offset, &got) &&
           got == record->length && memcmp(replay->room, item->data, got) == 0;
}

int cache_source_fulfil(const struct cache_source *source, bool always, const char *file,
                        int64_t *bytes)
{
    struct replay *replay;
    int error = begin(source, file, bytes, &replay);
    const struct cache_item *stop = source->items + source->count;
    for (const struct cache_item *first = source->items, *last;
         first < stop && first->block == CACHE_ITEM_INTENT && !error; first = last) {
        bool wanted = always;
        for (last = first;
             last < stop && last->block == first->block && last->order == first->order; last++)
            wanted = wanted || is_in_file(replay, last);
        for (const struct cache_item *item = first; item < last && wanted && !error; item++)
            error = write_runs(
                replay,
                &(struct backend_iovec){item->record->offset, item->data, item->record->length}, 1);
    }
    return end(replay, error);
}
