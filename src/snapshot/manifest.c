/* Reads and writes manifests. Nothing that is read leaves this file unchecked. */
#include "snapshot/internal.h"

#include <errno.h>
#include <stdlib.h>

#define MANIFEST_MAGIC "mpmHISTM"
#define MANIFEST_FORMAT 1

static uint64_t table_offset(uint64_t index)
{
    return sizeof(struct snapshot_head) + index * sizeof(struct snapshot_extent);
}

/* A sum over the extents, so that ranks can each take a share. The seed pins each to its place. */
static uint64_t table_checksum(const struct snapshot_extent *extents, size_t count, uint64_t first)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += core_hash(&extents[i], sizeof *extents, first + i);
    return sum;
}

static int damaged(const struct snapshot_series *series, int64_t version, const char *problem)
{
    char name[BACKEND_NAME_MAX];
    return snapshot_damaged(snapshot_name(series, version, SNAPSHOT_MANIFEST, name), problem);
}

/* Reads exactly `bytes` at `offset`, and gives the manifest's length if asked. */
static int read_manifest(const struct snapshot_series *series, int64_t version, void *data,
                         size_t bytes, uint64_t offset, uint64_t *length)
{
    char name[BACKEND_NAME_MAX];
    struct backend_file *manifest;
    struct backend_stat found = {0};
    size_t got = 0;
    snapshot_name(series, version, SNAPSHOT_MANIFEST, name);
    int result = backend_open(name, BACKEND_READ, 0, &manifest);
    if (result == -ENOENT)
        return damaged(series, version, "is missing");
    if (!result)
        result = backend_read(manifest, data, bytes, offset, &got);
    if (!result && length) {
        result = backend_fstat(manifest, &found);
        *length = found.size;
    }
    backend_close(manifest);
    if (!result && got < bytes)
        return damaged(series, version, "is cut short");
    return backend_check(result, "read", name);
}

static bool head_makes_sense(const struct snapshot_head *head, int64_t version)
{
    if (head->version != version || head->size > INT64_MAX || head->stored > INT64_MAX ||
        head->floor > head->size || head->extents > head->stored)
        return false;
    return snapshot_is_full(head) ||
           (head->base >= 1 && head->base < head->first && head->first <= version &&
            version - head->first < SNAPSHOT_DELTAS_MAX);
}

int snapshot_read_head(const struct snapshot_series *series, int64_t version,
                       struct snapshot_head *head)
{
    uint64_t length = 0;
    int error = read_manifest(series, version, head, sizeof *head, 0, &length);
    if (error)
        return error;
    enum store_record_status status = store_record_check(
        &head->record, MANIFEST_MAGIC, MANIFEST_FORMAT, sizeof *head, sizeof *head);
    if (status == STORE_RECORD_NEWER) {
        char name[BACKEND_NAME_MAX];
        return store_record_error(status, snapshot_name(series, version, SNAPSHOT_MANIFEST, name));
    }
    if (status != STORE_RECORD_GOOD)
        return damaged(series, version, "fails its checksum");
    if (!head_makes_sense(head, version))
        return damaged(series, version, "does not describe this version");
    if (length < sizeof *head ||
        (length - sizeof *head) / sizeof(struct snapshot_extent) < head->extents)
        return damaged(series, version, "is cut short");
    if (length != table_offset(head->extents))
        return damaged(series, version, "is too long");
    return 0;
}

int snapshot_read_chain(const struct snapshot_series *series, int64_t version, uint64_t stop,
                        struct snapshot_chain *chain)
{
    struct snapshot_head *head = chain->heads;
    int error = snapshot_read_head(series, version, head);
    for (chain->count = 1; !error && !snapshot_is_full(head); chain->count++) {
        if (stop != 0 && head->parent_token == stop)
            break;
        bool on_base = head->version == head->first;
        int64_t number = on_base ? head->base : head->version - 1;
        struct snapshot_head *parent = head + 1;
        error = snapshot_read_head(series, number, parent);
        if (error)
            break;
        /* These also bound the walk: `first` never changes, and the version falls toward it. */
        if (parent->token != head->parent_token || parent->base != head->base ||
            (!on_base && parent->first != head->first))
            error = damaged(series, number, "is not the one that the next delta builds on");
        head = parent;
    }
    return error;
}

static bool extents_make_sense(const struct snapshot_head *head,
                               const struct snapshot_extent *extents, size_t count)
{
    uint64_t data_size = snapshot_data_size(head);
    for (size_t i = 0; i < count; i++) {
        const struct snapshot_extent *extent = &extents[i];
        if (extent->length == 0 || extent->length > SNAPSHOT_EXTENT_MAX ||
            extent->offset > head->size || extent->length > head->size - extent->offset ||
            extent->position > data_size || extent->length > data_size - extent->position)
            return false;
    }
    return true;
}

/* Reads extents [first, first + count) and sees that they are in bounds. */
static int read_extents(const struct snapshot_series *series, const struct snapshot_head *head,
                        uint64_t first, size_t count, struct snapshot_extent *extents)
{
    int error = read_manifest(series, head->version, extents, count * sizeof *extents,
                              table_offset(first), NULL);
    if (!error && !extents_make_sense(head, extents, count))
        return damaged(series, head->version, "lists an extent that cannot be");
    return error;
}

static int compare_sum(const struct snapshot_series *series, const struct snapshot_head *head,
                       uint64_t sum)
{
    if (sum == head->table_checksum)
        return 0;
    return damaged(series, head->version, "fails its checksum");
}

int snapshot_read_share(const struct snapshot_series *series, const struct snapshot_head *head,
                        struct snapshot_share *share)
{
    uint64_t first = snapshot_share_start(series, head->extents, series->rank);
    size_t count = snapshot_share_start(series, head->extents, series->rank + 1) - first;
    /* The next rank's first extent tells where this share ends. */
    bool more = first + count < head->extents;
    struct snapshot_extent *items = calloc(count + 1, sizeof *items);
    *share = (struct snapshot_share){.extents = {items, count}};
    int error = items ? read_extents(series, head, first, count + more, items)
                      : backend_check(-ENOMEM, "read", series->directory);
    error = snapshot_agree(series, error);
    if (error || !items)
        return error;
    if (!more)
        items[count].offset = head->size;
    share->from = series->rank == 0 ? 0 : items[0].offset;
    share->to = items[count].offset;
    uint64_t sum = snapshot_sum(series, table_checksum(items, count, first), NULL);
    return compare_sum(series, head, sum);
}

int snapshot_check_table(const struct snapshot_series *series, const struct snapshot_head *head)
{
    struct snapshot_extent *extents = (struct snapshot_extent *)series->buffer;
    const size_t batch = SNAPSHOT_BUFFER_SIZE / sizeof *extents;
    uint64_t sum = 0;
    for (uint64_t first = 0; first < head->extents; first += batch) {
        size_t count = head->extents - first < batch ? head->extents - first : batch;
        int error = read_extents(series, head, first, count, extents);
        if (error)
            return error;
        sum += table_checksum(extents, count, first);
    }
    return compare_sum(series, head, sum);
}

static int write_extents(const char *name, const struct snapshot_extents *extents, uint64_t first,
                         bool flush)
{
    struct backend_file *manifest;
    int result = backend_open(name, BACKEND_WRITE, 0, &manifest);
    if (!result)
        result = backend_write(manifest, extents->items, extents->count * sizeof *extents->items,
                               table_offset(first));
    /* This host's share of the table is durable before rank 0 lists the version. */
    if (!result && flush)
        result = backend_flush(manifest);
    int closed = backend_close(manifest);
    return result ? result : closed;
}

int snapshot_write_table(const struct snapshot_series *series,
                         const struct snapshot_extents *extents, struct snapshot_head *head)
{
    char name[BACKEND_NAME_MAX];
    uint64_t first;
    uint64_t stored = 0;
    for (size_t i = 0; i < extents->count; i++)
        stored += extents->items[i].length;
    head->stored = snapshot_sum(series, stored, NULL);
    head->extents = snapshot_sum(series, extents->count, &first);
    head->table_checksum =
        snapshot_sum(series, table_checksum(extents->items, extents->count, first), NULL);

    snapshot_name(series, head->version, SNAPSHOT_MANIFEST, name);
    int result = extents->count ? write_extents(name, extents, first, series->rank != 0) : 0;
    return snapshot_agree(series, backend_check(result, "write", name));
}

int snapshot_copy_table(const struct snapshot_series *from, const struct snapshot_head *head,
                        struct backend_file *manifest)
{
    int error = 0;
    for (uint64_t at = table_offset(0), end = table_offset(head->extents); at < end && !error;
         at += SNAPSHOT_BUFFER_SIZE) {
        size_t bytes = CORE_MIN(end - at, SNAPSHOT_BUFFER_SIZE);
        if (!(error = read_manifest(from, head->version, from->buffer, bytes, at, NULL)))
            error = backend_check(backend_write(manifest, from->buffer, bytes, at),
                                  "copy a manifest of", from->directory);
    }
    return error;
}

int snapshot_write_head(struct backend_file *manifest, struct snapshot_head *head)
{
    store_record_seal(&head->record, MANIFEST_MAGIC, MANIFEST_FORMAT, sizeof *head);
    int result = backend_write(manifest, head, sizeof *head, 0);
    /* The head, and rank 0's share of the table, are durable before the version is listed. */
    return result ? result : backend_flush(manifest);
}
