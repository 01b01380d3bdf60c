#include "snapshot/set/segment.h"

#include "core/ending.h"
#include "core/rpc/collective.h"
#include "store/set/pages.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "mpmSETSG"
enum { FORMAT = 1, BATCH_CHUNKS = SNAPSHOT_BATCH / SNAPSHOT_CHUNK };

_Static_assert(sizeof(struct snapshot_segment) == 96, "stored as it is");
_Static_assert(sizeof(struct snapshot_object) == 128, "stored as it is");

static size_t chunk_count(uint64_t bytes)
{
    return (bytes + SNAPSHOT_CHUNK - 1) / SNAPSHOT_CHUNK;
}

static size_t head_size(uint64_t count)
{
    return sizeof(struct snapshot_segment) + count * sizeof(struct snapshot_object);
}

/* Sums the pages of each chunk as a store does, so that the total is the store's checksum. */
static uint64_t sum_chunks(const char *data, uint64_t offset, size_t bytes, uint64_t *sums)
{
    uint64_t total = 0;
    memset(sums, 0, chunk_count(bytes) * sizeof *sums);
    for (size_t at = 0; at < bytes; at += STORE_PAGE) {
        size_t size = CORE_MIN(bytes - at, (size_t)STORE_PAGE);
        uint64_t sum = store_page_sum(data + at, size, (offset + at) / STORE_PAGE);
        sums[at / SNAPSHOT_CHUNK] += sum;
        total += sum;
    }
    return total;
}

/* ---- Writing ---- */

struct writer {
    const struct snapshot_target *target;
    char path[BACKEND_NAME_MAX];
    struct backend_file *file;
    uint64_t start; /* of the segment */
    struct snapshot_segment *segment;
    char *buffer;
    struct store_parity_extraction *extraction; /* NULL unless the shard is lost */
};

static void lay_out(struct snapshot_segment *segment, const struct store_contents *contents)
{
    uint64_t end = head_size(contents->count);
    for (size_t i = 0; i < contents->count; i++) {
        const struct store_entry *entry = &contents->entries[i];
        struct snapshot_object *object = &segment->objects[i];
        *object = (struct snapshot_object){
            .key = {entry->key[0], entry->key[1]},
            .bytes = entry->bytes,
            .written = entry->written,
            .sums = end,
            .data = end + chunk_count(entry->bytes) * sizeof(uint64_t),
            .flags = entry->flags & (STORE_ENTRY_SUMMED | STORE_ENTRY_FIXED)};
        memcpy(object->label, entry->label, sizeof object->label);
        if (entry->bytes >= SNAPSHOT_BATCH)
            object->data = core_round_up((int64_t)object->data, STORE_PAGE);
        end = object->data + object->bytes;
    }
    segment->bytes = core_round_up((int64_t)end, STORE_PAGE);
}

static void exclude(const struct snapshot_target *target, bool on)
{
    if (target->shared)
        store_directory_exclude(target->shared, on);
}

/* Takes the end of the file. Its writers are all on one host, and so agree on its size. */
static int reserve(struct writer *writer)
{
    const struct snapshot_target *target = writer->target;
    struct backend_stat found = {0};
    int result =
        backend_mkdir(snapshot_id_path(target->directory, &target->id, writer->path), 0700);
    if (result && result != -EEXIST)
        return backend_check(result, "create", writer->path);
    snapshot_data_path(target->directory, &target->id, target->file, writer->path);
    exclude(target, true);
    result = backend_open(writer->path, BACKEND_WRITE | BACKEND_CREATE, 0600, &writer->file);
    if (!result)
        result = backend_fstat(writer->file, &found);
    writer->start = found.size;
    if (!result)
        result = backend_truncate(writer->file, writer->start + writer->segment->bytes);
    exclude(target, false);
    return backend_check(result, "create", writer->path);
}

/* The program may be writing a pair's ghost cells, so what is summed and written is one copy. */
static int fill_buffer(struct writer *writer, size_t i, const char *from, uint64_t at, size_t bytes)
{
    if (writer->extraction)
        return store_parity_extraction_read(writer->extraction, i, at, bytes, writer->buffer);
    memcpy(writer->buffer, from + at, bytes);
    return 0;
}

static int write_object(struct writer *writer, size_t i, const char *from)
{
    struct snapshot_object *object = &writer->segment->objects[i];
    size_t chunks = chunk_count(object->bytes);
    uint64_t *sums = malloc(chunks * sizeof *sums);
    int error = 0, result = sums ? 0 : -ENOMEM;
    for (uint64_t at = 0; at < object->bytes && !result; at += SNAPSHOT_BATCH) {
        size_t bytes = CORE_MIN(object->bytes - at, SNAPSHOT_BATCH);
        uint64_t offset = writer->start + object->data + at;
        if ((error = fill_buffer(writer, i, from, at, bytes)))
            break;
        object->checksum += sum_chunks(writer->buffer, at, bytes, sums + at / SNAPSHOT_CHUNK);
        result = backend_write(writer->file, writer->buffer, bytes, offset);
        if (bytes == SNAPSHOT_BATCH)
            backend_start_flush(writer->file, offset, bytes);
        core_ending_extend();
    }
    if (!error && !result)
        result =
            backend_write(writer->file, sums, chunks * sizeof *sums, writer->start + object->sums);
    free(sums);
    return error ? error : backend_check(result, "write", writer->path);
}

static int write_entry(struct writer *writer, const struct store_contents *contents, size_t i,
                       const char *stable)
{
    const struct store_entry *entry = &contents->entries[i];
    const struct snapshot_object *object = &writer->segment->objects[i];
    struct store_map map = {0};
    if (!entry->bytes)
        return 0;
    int error = stable || writer->extraction ? 0 : store_shard_map(contents->shard, entry, &map);
    if (!error)
        error = write_object(writer, i, stable ? stable : map.base);
    /* Damage in a store must not push out a sound snapshot. */
    if (!error && object->flags & STORE_ENTRY_SUMMED && object->checksum != entry->checksum)
        error = core_fail(MPI_ERR_IO, "%s is damaged: it fails its checksum",
                          map.path ? map.path : "what the parity gives back");
    store_map_close(&map);
    return error;
}

/* Counts the segments up to the first whose head has not been written. */
static int count_sealed(const struct writer *writer, int *count)
{
    struct snapshot_segment head;
    for (uint64_t offset = 0;; offset += head.bytes, ++*count) {
        size_t got;
        int result = backend_read(writer->file, &head, sizeof head, offset, &got);
        if (result || got < sizeof head || head.bytes == 0)
            return result;
    }
}

static int seal(struct writer *writer)
{
    const struct snapshot_target *target = writer->target;
    struct snapshot_segment *segment = writer->segment;
    size_t bytes = head_size(segment->count);
    int sealed = 0;
    store_record_seal(&segment->record, MAGIC, FORMAT, bytes);
    /* A rank that will not write the mark must itself learn whether its data reached the disk. */
    int result = target->shared ? backend_flush(writer->file) : 0;
    store_persist_point();
    exclude(target, true);
    if (!result)
        result = backend_write(writer->file, segment, bytes, writer->start);
    if (!result)
        result = count_sealed(writer, &sealed);
    exclude(target, false);
    if (result || sealed < target->segments)
        return backend_check(result, "write", writer->path);
    /* All of this host's segments are durable before the mark exists. */
    if ((result = backend_flush(writer->file)))
        return backend_check(result, "write", writer->path);
    return snapshot_series_mark(target->directory, &target->id, target->file, target->files,
                                target->keep);
}

static int write_segment(const struct snapshot_target *target, int rank,
                         const struct store_contents *contents, char *const *stable,
                         struct store_parity_extraction *extraction)
{
    struct writer writer = {.target = target,
                            .extraction = extraction,
                            .segment = malloc(head_size(contents->count)),
                            .buffer = malloc(SNAPSHOT_BATCH)};
    int error = writer.segment && writer.buffer ? 0 : core_fail_memory();
    if (!error) {
        *writer.segment =
            (struct snapshot_segment){.id = target->id,
                                      .rank = (uint32_t)rank,
                                      .ranks = (uint32_t)target->ranks,
                                      .version = contents->version.number,
                                      .time = contents->version.time,
                                      .fingerprint = store_contents_fingerprint(contents),
                                      .count = contents->count};
        lay_out(writer.segment, contents);
        error = reserve(&writer);
    }
    for (size_t i = 0; i < contents->count && !error; i++)
        error = write_entry(&writer, contents, i, stable ? stable[i] : NULL);
    if (!error)
        error = seal(&writer);
    backend_close(writer.file);
    free(writer.segment);
    free(writer.buffer);
    return error;
}

int snapshot_write_segment(const struct snapshot_target *target, int rank,
                           const struct store_contents *contents, char *const *stable)
{
    return write_segment(target, rank, contents, stable, NULL);
}

int snapshot_write_extracted_segment(const struct snapshot_target *target, int rank,
                                     struct store_parity_extraction *extraction)
{
    return write_segment(target, rank, store_parity_extraction_contents(extraction), NULL,
                         extraction);
}

/* ---- Reading ---- */

static int damaged(const struct snapshot_reader *reader, const char *problem)
{
    return core_fail(MPI_ERR_IO, "%s is damaged: it %s", reader->path, problem);
}

static int read_exactly(const struct snapshot_reader *reader, void *data, size_t bytes,
                        uint64_t offset)
{
    size_t got;
    int result = backend_read(reader->file, data, bytes, offset, &got);
    if (!result && got < bytes)
        return damaged(reader, "is cut short");
    return backend_check(result, "read", reader->path);
}

static int open_file(struct snapshot_reader *reader, int file)
{
    char path[BACKEND_NAME_MAX];
    snapshot_data_path(reader->summary.directory, &reader->summary.id, file, path);
    if (reader->file && strcmp(path, reader->path) == 0)
        return 0;
    backend_close(reader->file);
    reader->file = NULL;
    snprintf(reader->path, sizeof reader->path, "%s", path);
    int result = backend_open(path, BACKEND_READ, 0, &reader->file);
    return result == -ENOENT ? damaged(reader, "is missing") : backend_check(result, "read", path);
}

static bool makes_sense(const struct snapshot_segment *segment, const struct snapshot_id *id)
{
    if (segment->count > STORE_INDEX_MAX_ENTRIES ||
        segment->record.bytes != head_size(segment->count) ||
        snapshot_id_compare(&segment->id, id) != 0 || segment->rank >= segment->ranks ||
        segment->ranks > INT_MAX / sizeof(struct snapshot_location) || segment->version < 0 ||
        segment->version >= STORE_INDEX_MAX_COUNT || segment->bytes < segment->record.bytes ||
        segment->bytes > INT64_MAX)
        return false;
    for (size_t i = 0; i < segment->count; i++) {
        const struct snapshot_object *object = &segment->objects[i];
        if (object->data > segment->bytes || object->bytes > segment->bytes - object->data ||
            object->sums > object->data || object->label[STORE_LABEL_SIZE - 1])
            return false;
    }
    return true;
}

/* Makes reader->segment the one at `offset` of the open file, or NULL. */
static int read_head(struct snapshot_reader *reader, uint64_t offset)
{
    struct store_record record;
    free(reader->segment);
    reader->segment = NULL;
    int error = read_exactly(reader, &record, sizeof record, offset);
    if (error)
        return error;
    if (record.bytes < head_size(0) || record.bytes > head_size(STORE_INDEX_MAX_ENTRIES))
        return damaged(reader, "fails its checksum");
    struct snapshot_segment *segment = malloc(record.bytes);
    error = segment ? read_exactly(reader, segment, record.bytes, offset) : core_fail_memory();
    if (!error)
        error = store_record_error(
            store_record_check(&segment->record, MAGIC, FORMAT, sizeof *segment, record.bytes),
            reader->path);
    if (!error && !makes_sense(segment, &reader->summary.id))
        error = damaged(reader, "does not describe this version");
    if (error)
        free(segment);
    else
        reader->segment = segment;
    return error;
}

static int enter_segment(struct snapshot_reader *reader, int file, uint64_t offset)
{
    const struct snapshot_segment *segment = reader->segment;
    struct snapshot_summary *summary = &reader->summary;
    if (!reader->locations) {
        if (!(reader->locations = malloc(segment->ranks * sizeof *reader->locations)))
            return core_fail_memory();
        summary->ranks = (int)segment->ranks;
        for (int rank = 0; rank < summary->ranks; rank++)
            reader->locations[rank] = (struct snapshot_location){.file = -1};
    }
    if (segment->ranks != (uint32_t)summary->ranks || reader->locations[segment->rank].file >= 0)
        return damaged(reader, "does not describe this version");
    reader->locations[segment->rank] =
        (struct snapshot_location){segment->version, segment->fingerprint, offset, file};
    summary->version = CORE_MAX(summary->version, segment->version);
    summary->time = CORE_MAX(summary->time, segment->time);
    for (size_t i = 0; i < segment->count; i++)
        summary->bytes += segment->objects[i].bytes;
    return 0;
}

static int walk_file(struct snapshot_reader *reader, int file)
{
    struct backend_stat found = {0};
    int error = open_file(reader, file);
    if (!error)
        error = backend_check(backend_fstat(reader->file, &found), "read", reader->path);
    uint64_t offset = 0;
    while (!error && (offset < found.size || offset == 0)) {
        error = read_head(reader, offset);
        if (!error && !(error = enter_segment(reader, file, offset)))
            offset += reader->segment->bytes;
    }
    return !error && offset > found.size ? damaged(reader, "is cut short") : error;
}

int snapshot_reader_open(const char *directory, const struct snapshot_listed *listed,
                         struct snapshot_reader *reader)
{
    snapshot_reader_close(reader);
    snprintf(reader->summary.directory, sizeof reader->summary.directory, "%s", directory);
    reader->summary.id = listed->id;
    int error = 0;
    for (int file = 0; file < listed->files && !error; file++)
        error = walk_file(reader, file);
    for (int rank = 0; rank < reader->summary.ranks && !error; rank++)
        if (reader->locations[rank].file < 0)
            error = core_fail(MPI_ERR_IO, "%s is damaged: it lacks rank %d",
                              snapshot_id_path(directory, &listed->id, reader->path), rank);
    if (error)
        snapshot_reader_close(reader);
    return error;
}

int snapshot_reader_share(MPI_Comm comm, struct snapshot_reader *reader)
{
    int rank;
    PMPI_Comm_rank(comm, &rank);
    if (rank != 0)
        snapshot_reader_close(reader);
    int error = core_broadcast(&reader->summary, sizeof reader->summary, 0, comm);
    size_t bytes = (size_t)reader->summary.ranks * sizeof *reader->locations;
    if (!error && rank != 0 && !(reader->locations = malloc(bytes)))
        error = core_fail_memory();
    error = core_agree(comm, error);
    return error ? error : core_broadcast(reader->locations, bytes, 0, comm);
}

void snapshot_reader_close(struct snapshot_reader *reader)
{
    backend_close(reader->file);
    free(reader->locations);
    free(reader->segment);
    memset(reader, 0, sizeof *reader);
}

int snapshot_reader_seek(struct snapshot_reader *reader, int rank)
{
    const struct snapshot_location *location = &reader->locations[rank];
    if (reader->file && reader->segment && reader->segment->rank == (uint32_t)rank)
        return 0;
    int error = open_file(reader, (int)location->file);
    if (!error)
        error = read_head(reader, location->offset);
    if (!error && reader->segment->rank != (uint32_t)rank) {
        free(reader->segment);
        reader->segment = NULL;
        return damaged(reader, "has changed while it was read");
    }
    return error;
}

const struct snapshot_object *snapshot_reader_find(const struct snapshot_reader *reader,
                                                   const char *key)
{
    struct store_entry named = store_entry_named(key);
    for (size_t i = 0; i < reader->segment->count; i++)
        if (memcmp(reader->segment->objects[i].key, named.key, sizeof named.key) == 0)
            return &reader->segment->objects[i];
    return NULL;
}

static int fails_checksum(const struct snapshot_reader *reader,
                          const struct snapshot_object *object)
{
    const char *label = object->label + (object->label[0] == STORE_KEY_CARRIED[0]);
    return core_fail(MPI_ERR_IO, "%s is damaged: \"%s\" of rank %" PRIu32 " fails its checksum",
                     reader->path, label, reader->segment->rank);
}

/* Reads at most a batch, and adds its checksum to *total. */
static int read_batch(struct snapshot_reader *reader, const struct snapshot_object *object,
                      uint64_t offset, size_t bytes, char *data, uint64_t *total)
{
    uint64_t start = reader->locations[reader->segment->rank].offset;
    uint64_t stored[BATCH_CHUNKS], sums[BATCH_CHUNKS];
    size_t sum_bytes = chunk_count(bytes) * sizeof *sums;
    int error = read_exactly(reader, stored, sum_bytes,
                             start + object->sums + offset / SNAPSHOT_CHUNK * sizeof *sums);
    if (error || (error = read_exactly(reader, data, bytes, start + object->data + offset)))
        return error;
    *total += sum_chunks(data, offset, bytes, sums);
    return memcmp(stored, sums, sum_bytes) == 0 ? 0 : fails_checksum(reader, object);
}

/* With `discard`, `data` is room for one batch. */
static int read_range(struct snapshot_reader *reader, const struct snapshot_object *object,
                      uint64_t offset, uint64_t bytes, char *data, bool discard)
{
    uint64_t total = 0;
    int error = 0;
    for (uint64_t at = 0; at < bytes && !error; at += SNAPSHOT_BATCH)
        error = read_batch(reader, object, offset + at, CORE_MIN(bytes - at, SNAPSHOT_BATCH),
                           discard ? data : data + at, &total);
    if (!error && bytes == object->bytes && total != object->checksum)
        return fails_checksum(reader, object);
    return error;
}

int snapshot_reader_read(struct snapshot_reader *reader, const struct snapshot_object *object,
                         uint64_t offset, size_t bytes, void *data)
{
    return read_range(reader, object, offset, bytes, data, false);
}

int snapshot_reader_read_key(struct snapshot_reader *reader, int rank, const char *key,
                             uint64_t offset, size_t bytes, void *data)
{
    int error = snapshot_reader_seek(reader, rank);
    if (error)
        return error;
    const struct snapshot_object *object = snapshot_reader_find(reader, key);
    if (!object || offset > object->bytes || bytes > object->bytes - offset)
        return damaged(reader, "does not hold what its shapes say");
    return snapshot_reader_read(reader, object, offset, bytes, data);
}

int snapshot_reader_verify(struct snapshot_reader *reader, int first, int step)
{
    char *buffer = malloc(SNAPSHOT_BATCH);
    int error = buffer ? 0 : core_fail_memory();
    for (int rank = first; rank < reader->summary.ranks && !error; rank += step) {
        error = snapshot_reader_seek(reader, rank);
        for (size_t i = 0; !error && i < reader->segment->count; i++) {
            const struct snapshot_object *object = &reader->segment->objects[i];
            error = read_range(reader, object, 0, object->bytes, buffer, true);
        }
    }
    free(buffer);
    return error;
}
