/* Reads and writes manifests. Nothing that is read leaves this file unchecked. */
#include "mpiio-cache/history_internal.h"

#include <errno.h>
#include <stdlib.h>

#define MANIFEST_MAGIC "mpmHISTM"
#define MANIFEST_FORMAT 1

static uint64_t table_offset(uint64_t index)
{
    return sizeof(struct history_head) + index * sizeof(struct history_extent);
}

/* A sum over the extents, so that ranks can each take a part. The seed pins each to its place. */
static uint64_t table_checksum(const struct history_extent *extents, size_t count, uint64_t first)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += core_hash(&extents[i], sizeof *extents, first + i);
    return sum;
}

static int damaged(const struct cache_history *history, int64_t version, const char *problem)
{
    char name[CACHE_DISK_NAME_MAX];
    return cache_history_damaged(cache_history_name(history, version, HISTORY_MANIFEST, name),
                                 problem);
}

/* Reads exactly `bytes` at `offset`, and gives the manifest's length if asked. */
static int read_manifest(const struct cache_history *history, int64_t version, void *data,
                         size_t bytes, uint64_t offset, uint64_t *length)
{
    char name[CACHE_DISK_NAME_MAX];
    struct cache_disk *manifest;
    struct cache_disk_stat found = {0};
    size_t got = 0;
    cache_history_name(history, version, HISTORY_MANIFEST, name);
    int result = cache_disk_open(name, CACHE_DISK_READ, 0, &manifest);
    if (result == -ENOENT)
        return damaged(history, version, "is missing");
    if (!result)
        result = cache_disk_read(manifest, data, bytes, offset, &got);
    if (!result && length) {
        result = cache_disk_fstat(manifest, &found);
        *length = found.size;
    }
    cache_disk_close(manifest);
    if (!result && got < bytes)
        return damaged(history, version, "is cut short");
    return cache_disk_check(result, "read", name);
}

static bool head_makes_sense(const struct history_head *head, int64_t version)
{
    if (head->version != version || head->size > INT64_MAX || head->stored > INT64_MAX ||
        head->floor > head->size || head->extents > head->stored)
        return false;
    return history_is_full(head) ||
           (head->base >= 1 && head->base < head->first && head->first <= version &&
            version - head->first < HISTORY_DELTAS_MAX);
}

int cache_history_read_head(const struct cache_history *history, int64_t version,
                            struct history_head *head)
{
    uint64_t length = 0;
    int error = read_manifest(history, version, head, sizeof *head, 0, &length);
    if (error)
        return error;
    enum store_verdict verdict = store_record_check(&head->record, MANIFEST_MAGIC, MANIFEST_FORMAT,
                                                    sizeof *head, sizeof *head);
    if (verdict == STORE_RECORD_NEWER) {
        char name[CACHE_DISK_NAME_MAX];
        return store_record_error(verdict,
                                  cache_history_name(history, version, HISTORY_MANIFEST, name));
    }
    if (verdict != STORE_RECORD_GOOD)
        return damaged(history, version, "fails its checksum");
    if (!head_makes_sense(head, version))
        return damaged(history, version, "does not describe this version");
    if (length < sizeof *head ||
        (length - sizeof *head) / sizeof(struct history_extent) < head->extents)
        return damaged(history, version, "is cut short");
    if (length != table_offset(head->extents))
        return damaged(history, version, "is too long");
    return 0;
}

int cache_history_read_chain(const struct cache_history *history, int64_t version, uint64_t stop,
                             struct history_chain *chain)
{
    struct history_head *head = chain->heads;
    int error = cache_history_read_head(history, version, head);
    for (chain->count = 1; !error && !history_is_full(head); chain->count++) {
        if (stop != 0 && head->parent_token == stop)
            break;
        bool on_base = head->version == head->first;
        int64_t number = on_base ? head->base : head->version - 1;
        struct history_head *parent = head + 1;
        error = cache_history_read_head(history, number, parent);
        if (error)
            break;
        /* These also bound the walk: `first` never changes, and the version falls toward it. */
        if (parent->token != head->parent_token || parent->base != head->base ||
            (!on_base && parent->first != head->first))
            error = damaged(history, number, "is not the one that the next delta builds on");
        head = parent;
    }
    return error;
}

static bool extents_make_sense(const struct history_head *head,
                               const struct history_extent *extents, size_t count)
{
    uint64_t data_size = history_data_size(head);
    for (size_t i = 0; i < count; i++) {
        const struct history_extent *extent = &extents[i];
        if (extent->length == 0 || extent->length > HISTORY_EXTENT_MAX ||
            extent->offset > head->size || extent->length > head->size - extent->offset ||
            extent->position > data_size || extent->length > data_size - extent->position)
            return false;
    }
    return true;
}

/* Reads extents [first, first + count) and sees that they are in bounds. */
static int read_extents(const struct cache_history *history, const struct history_head *head,
                        uint64_t first, size_t count, struct history_extent *extents)
{
    int error = read_manifest(history, head->version, extents, count * sizeof *extents,
                              table_offset(first), NULL);
    if (!error && !extents_make_sense(head, extents, count))
        return damaged(history, head->version, "lists an extent that cannot be");
    return error;
}

static int compare_sum(const struct cache_history *history, const struct history_head *head,
                       uint64_t sum)
{
    if (sum == head->table_checksum)
        return 0;
    return damaged(history, head->version, "fails its checksum");
}

int cache_history_read_share(const struct cache_history *history, const struct history_head *head,
                             struct history_share *share)
{
    uint64_t first = cache_history_share_start(history, head->extents, history->rank);
    size_t count = cache_history_share_start(history, head->extents, history->rank + 1) - first;
    /* The next rank's first extent tells where this share ends. */
    bool more = first + count < head->extents;
    struct history_extent *items = calloc(count + 1, sizeof *items);
    *share = (struct history_share){.extents = {items, count}};
    int error = items ? read_extents(history, head, first, count + more, items)
                      : cache_disk_check(-ENOMEM, "read", history->directory);
    error = cache_history_agree(history, error);
    if (error || !items)
        return error;
    if (!more)
        items[count].offset = head->size;
    share->from = history->rank == 0 ? 0 : items[0].offset;
    share->to = items[count].offset;
    uint64_t sum = cache_history_sum(history, table_checksum(items, count, first), NULL);
    return compare_sum(history, head, sum);
}

int cache_history_check_table(const struct cache_history *history, const struct history_head *head)
{
    struct history_extent *extents = (struct history_extent *)history->buffer;
    const size_t batch = HISTORY_BUFFER_SIZE / sizeof *extents;
    uint64_t sum = 0;
    for (uint64_t first = 0; first < head->extents; first += batch) {
        size_t count = head->extents - first < batch ? head->extents - first : batch;
        int error = read_extents(history, head, first, count, extents);
        if (error)
            return error;
        sum += table_checksum(extents, count, first);
    }
    return compare_sum(history, head, sum);
}

static int write_extents(const char *name, const struct history_extents *extents, uint64_t first,
                         bool flush)
{
    struct cache_disk *manifest;
    int result = cache_disk_open(name, CACHE_DISK_WRITE, 0, &manifest);
    if (!result)
        result = cache_disk_write(manifest, extents->items, extents->count * sizeof *extents->items,
                                  table_offset(first));
    /* This host's part of the table is durable before rank 0 lists the version. */
    if (!result && flush)
        result = cache_disk_flush(manifest);
    int closed = cache_disk_close(manifest);
    return result ? result : closed;
}

int cache_history_write_table(const struct cache_history *history,
                              const struct history_extents *extents, struct history_head *head)
{
    char name[CACHE_DISK_NAME_MAX];
    uint64_t first;
    uint64_t stored = 0;
    for (size_t i = 0; i < extents->count; i++)
        stored += extents->items[i].length;
    head->stored = cache_history_sum(history, stored, NULL);
    head->extents = cache_history_sum(history, extents->count, &first);
    head->table_checksum =
        cache_history_sum(history, table_checksum(extents->items, extents->count, first), NULL);

    cache_history_name(history, head->version, HISTORY_MANIFEST, name);
    int result = extents->count ? write_extents(name, extents, first, history->rank != 0) : 0;
    return cache_history_agree(history, cache_disk_check(result, "write", name));
}

int cache_history_write_head(struct cache_disk *manifest, struct history_head *head)
{
    store_record_seal(&head->record, MANIFEST_MAGIC, MANIFEST_FORMAT, sizeof *head);
    int result = cache_disk_write(manifest, head, sizeof *head, 0);
    /* The head, and rank 0's part of the table, are durable before the version is listed. */
    return result ? result : cache_disk_flush(manifest);
}
