/* Reading the parts and journals of format 1, as records. */
#include "core/base/job.h"
#include "mpiio-cache/format/image.h"
#include "mpiio-cache/format/v1.h"
#include "mpiio-cache/recovery/readers.h"

#include <inttypes.h>
#include <stdlib.h>

#define FOLDER_PREFIX "file-"
#define ASIDE ".aside"

struct v1_source {
    struct cache_source source;
    struct store *store, *folder;
    char folder_name[64], name[80];
    struct store_map map;
    const struct cache_v1_plan *plan;
    struct cache_v1_status *status;
    struct cache_record model; /* what all its records share */
};

static struct v1_source *inner(struct cache_source *source)
{
    return (struct v1_source *)source;
}

static int damaged(const struct v1_source *own, const char *what)
{
    return core_fail(MPI_ERR_IO, "%s is damaged in %s", own->map.path, what);
}

/* ---- Records ---- */

static int add_record(struct v1_source *own, struct cache_record record, struct cache_item item)
{
    record.order = own->model.order;
    record.date = own->model.date;
    record.floor = own->model.floor;
    if (!(item.record = cache_source_keep(&own->source, &record, sizeof record)))
        return core_fail_memory();
    return cache_source_add(&own->source, item);
}

/* Adds a write, which has an order of its own. */
static int add_write(struct v1_source *own, const struct cache_extent *extents, size_t count,
                     const char *data, uint32_t total, int64_t kind)
{
    struct cache_cutter cutter = cache_cutter(extents, count);
    struct cache_extent cut;
    int error = 0;
    own->model.order++;
    for (int64_t at = 0; !error && cache_cut(&cutter, &cut); at = cutter.packed) {
        struct cache_record record = cache_record_for(&cut);
        record.total = total;
        error = add_record(own, record, (struct cache_item){.block = kind, .data = data + at});
    }
    return error;
}

static bool is_zeros(uint64_t witness)
{
    static char zeros[CACHE_BLOCK];
    return witness == core_hash(zeros, sizeof zeros, 0);
}

static int add_slot(struct v1_source *own, const struct cache_v1_slot *slot, const char *bitmap,
                    const char *data)
{
    uint64_t state = cache_word_get(&slot->state);
    uint32_t start = state & 0x1ffff, end = state >> 17 & 0x1ffff, flags = state >> 34;
    if (state ? !cache_word_is_good(slot->state, slot->block) || !(flags & CACHE_V1_TAKEN) ||
                    start > end || end > CACHE_BLOCK || slot->block > INT64_MAX / CACHE_BLOCK
              : !cache_word_is_good(slot->state, 0))
        return damaged(own, "the head of a slot");
    int64_t offset = (int64_t)slot->block * CACHE_BLOCK;
    struct cache_record record =
        cache_record_for(&(struct cache_extent){offset + start, end - start, 0, 1});
    struct cache_item item = {.data = data + start};
    if (flags & CACHE_V1_SCATTERED) {
        /* An image is laid out as a masked record of a whole block is. */
        struct cache_image *image = cache_source_keep(&own->source, NULL, sizeof *image);
        if (!image)
            return core_fail_memory();
        memcpy(image->data, data, CACHE_BLOCK);
        memcpy(image->bits, bitmap, CACHE_BITMAP);
        cache_image_add(image, &record, data + start, CACHE_BLOCK);
        record = cache_record_for(&(struct cache_extent){offset, CACHE_BLOCK, 0, 1});
        record.type = CACHE_MASKED;
        item.data = image->data;
    }
    if (flags & CACHE_V1_WITNESSED && !(record.over_zeros = is_zeros(slot->witness)))
        item.witness = &slot->witness;
    record.total = cache_record_bytes(&record);
    own->model.order++;
    return record.length ? add_record(own, record, item) : 0;
}

/* Adds a note or a lane, if it is whole. */
static int add_buffered(struct v1_source *own, const struct cache_v1_buffered *head, size_t data_at,
                        size_t room, int64_t kind)
{
    const char *data = own->map.base + data_at;
    uint64_t place = head->offset ^ head->length << 40;
    room = data_at < own->map.size ? CORE_MIN(room, own->map.size - data_at) : 0;
    if (!head->length || head->length > room || head->offset > INT64_MAX - CACHE_V1_CHUNK * 2 ||
        head->checksum != (core_hash(data, head->length, 0) ^ core_random(&place)))
        return 0;
    struct cache_extent extent = {(int64_t)head->offset, (int64_t)head->length, 0, 1};
    return add_write(own, &extent, 1, data, head->length, kind);
}

static int read_part(struct v1_source *own)
{
    const struct cache_v1_plan *plan = own->plan;
    size_t groups = plan->lanes_at + (size_t)plan->lanes * CACHE_V1_CHUNK;
    uint64_t slots = cache_word_get(&own->status->extent);
    bool unsynced = cache_word_get(&own->status->phase) == CACHE_V1_UNSYNCED;
    int error = own->map.size < CACHE_V1_SCRATCH_AT ? damaged(own, "its length") : 0;
    for (uint64_t i = 0; i < slots && unsynced && !error; i++) {
        size_t group = groups + i / CACHE_V1_GROUP_SLOTS * CACHE_V1_GROUP,
               k = i % CACHE_V1_GROUP_SLOTS;
        size_t data = group + CACHE_V1_GROUP_DATA_AT + k * CACHE_BLOCK;
        if (data + CACHE_BLOCK > own->map.size)
            return damaged(own, "its length");
        const char *base = own->map.base;
        error = add_slot(own, (const struct cache_v1_slot *)(base + group) + k,
                         base + group + CACHE_V1_GROUP_HEADS + k * CACHE_BITMAP, base + data);
    }
    /* A note holds a small write that may not have reached its slot. */
    for (size_t i = 0, at = CACHE_V1_NOTES_AT; i < CACHE_V1_NOTES && unsynced && !error;
         i++, at += CACHE_V1_NOTE_ROOM)
        error = add_buffered(own, (const void *)(own->map.base + at),
                             at + sizeof(struct cache_v1_buffered),
                             CACHE_V1_NOTE_ROOM - sizeof(struct cache_v1_buffered), 0);
    for (size_t i = 0; i < plan->lanes && !error; i++)
        error = add_buffered(
            own, (const void *)(own->map.base + CACHE_V1_LANE_HEADS_AT + i * STORE_LINE),
            plan->lanes_at + i * CACHE_V1_CHUNK, CACHE_V1_CHUNK, CACHE_ITEM_INTENT);
    return error;
}

static bool entry_is_sound(const struct cache_v1_entry *entry, uint64_t position)
{
    const struct cache_extent *extents = (const struct cache_extent *)(entry + 1);
    uint64_t sum = core_hash(&entry->epoch, sizeof *entry - sizeof entry->checksum, 0);
    sum = core_hash(extents, entry->extents * sizeof *extents, sum);
    if (entry->checksum != (core_hash(extents + entry->extents, entry->bytes, 0) ^ sum ^ position))
        return false;
    int64_t bytes = 0;
    for (const struct cache_extent *at = extents; at < extents + entry->extents; at++) {
        if (at->offset < 0 || at->length < 1 || at->length > CACHE_V1_CHUNK || at->count < 1 ||
            at->count > CACHE_V1_CHUNK ||
            (at->count > 1 && (at->stride < at->length || at->stride > CACHE_V1_CHUNK)))
            return false;
        bytes += cache_extent_bytes(at);
    }
    return bytes == entry->bytes;
}

static int read_journal(struct v1_source *own)
{
    uint64_t end = cache_word_get(&own->status->extent);
    int error = CACHE_V1_ENTRIES_AT + end > own->map.size ? damaged(own, "its length") : 0;
    for (uint64_t at = 0, size; at < end && !error; at += size) {
        const struct cache_v1_entry *entry =
            (const void *)(own->map.base + CACHE_V1_ENTRIES_AT + at);
        const struct cache_extent *extents = (const struct cache_extent *)(entry + 1);
        size = core_round_up(
            (int64_t)(sizeof *entry + entry->extents * sizeof *extents) + entry->bytes, STORE_LINE);
        if (end - at < sizeof *entry || size > end - at || !entry_is_sound(entry, at))
            return damaged(own, "an entry");
        if (entry->epoch >= cache_word_get(&own->status->floor))
            error = add_write(own, extents, entry->extents,
                              (const char *)(extents + entry->extents), entry->bytes, 0);
    }
    return error;
}

/* ---- What recovery does with one ---- */

static int settle(struct cache_source *source)
{
    const struct store_map *map = &inner(source)->map;
    /* A power cut from here on finds it as it was read. */
    return source->count ? store_persist(map, map->base, map->size) : 0;
}

static int set_word(struct v1_source *own, cache_word *word, uint64_t value)
{
    cache_word_set(word, value, 0);
    /* What recovery does next counts on it (I13). */
    return store_persist(&own->map, word, sizeof *word);
}

/* Only a change of state can be recorded. The rest is done again, with the same outcome. */
static int amend(struct cache_source *source, const struct cache_amendment *amendment)
{
    struct v1_source *own = inner(source);
    char name[sizeof own->name + sizeof ASIDE];
    if (amendment->state == CACHE_FINISHED && own->status)
        return set_word(own, &own->status->phase, CACHE_V1_IDLE);
    if (amendment->state != CACHE_ASIDE || strstr(own->name, ASIDE))
        return 0;
    snprintf(name, sizeof name, "%s" ASIDE, own->name);
    return store_rename(own->folder, own->name, name);
}

static int remove_source(struct cache_source *source)
{
    struct v1_source *own = inner(source);
    int error = store_remove(own->folder, own->name);
    if (!error && !store_lock_is_held(own->folder, "gate"))
        error = store_remove(own->folder, "gate");
    if (!error && !store_lock_is_held(own->store, "usage"))
        error = store_remove(own->store, "usage");
    return error ? error : store_remove(own->store, own->folder_name);
}

static void close_source(struct cache_source *source)
{
    struct v1_source *own = inner(source);
    store_map_close(&own->map);
    store_close(own->folder);
    store_close(own->store);
    free(own);
}

static const struct cache_source_format format = {settle, amend, remove_source, NULL, close_source};

/* ---- Scanning ---- */

static int read_head(struct v1_source *own)
{
    const struct cache_finding *finding = &own->source.finding;
    const struct cache_v1_plan *plan = (const struct cache_v1_plan *)own->map.base;
    struct cache_v1_status *status = (struct cache_v1_status *)(own->map.base + CACHE_V1_STATUS_AT);
    if (store_map_length(&own->map) < CACHE_V1_ENTRIES_AT)
        return damaged(own, "its length");
    if (store_record_check(&plan->head, CACHE_V1_PLAN_MAGIC, 1,
                           offsetof(struct cache_v1_plan, name) + 1,
                           sizeof *plan) != STORE_RECORD_GOOD ||
        ((const char *)plan)[plan->head.bytes - 1] || plan->id != finding->cache ||
        plan->index != finding->index || plan->index >= plan->parts ||
        plan->lanes > CACHE_V1_LANES || plan->lanes_at > (uint64_t)4 * CORE_GIB)
        return damaged(own, "its plan");
    if (!cache_word_is_good(status->phase, 0) || !cache_word_is_good(status->extent, 0) ||
        !cache_word_is_good(status->floor, 0))
        return damaged(own, "its status");
    own->plan = plan;
    own->status = status;
    return 0;
}

static void describe(struct v1_source *own)
{
    const struct cache_v1_plan *plan = own->plan;
    struct cache_finding *finding = &own->source.finding;
    struct cache_v1_stamp stamp = own->status->stamp;
    finding->described = true;
    finding->job = plan->job;
    finding->shards = plan->parts;
    finding->copies = plan->copies;
    finding->levels = plan->levels;
    finding->flags = (plan->flags & CACHE_V1_WRITABLE ? CACHE_WRITABLE : 0) |
                     (plan->flags & CACHE_V1_MARKED ? 0 : CACHE_UNMARKED);
    finding->created = plan->created;
    finding->file = plan->file;
    if (cache_word_get(&own->status->phase) == CACHE_V1_IDLE)
        finding->state = CACHE_FINISHED;
    snprintf(finding->name, sizeof finding->name, "%s", plan->name);
    /* The stamp is the file as the part last left it, unless a write to that was under way. */
    if (own->status->stamp_checksum == core_hash(&stamp, sizeof stamp, 0) && !stamp.intent)
        own->model = (struct cache_record){.date = stamp.ctime, .floor = stamp.size};
    if (!(plan->flags & CACHE_V1_DURABLE) && plan->boot != core_boot_id()) {
        core_describe("%s was not flushed in a way that outlasts the reboot since", own->map.path);
        cache_source_spoil(&own->source, CACHE_UNSOUND);
    }
}

struct folder {
    const struct store *store;
    const char *name;
    const struct cache_scanning *scanning;
};

static bool is_folder_of(const char *name, const char *file)
{
    char expected[64];
    snprintf(expected, sizeof expected, FOLDER_PREFIX "%016" PRIx64 "%016" PRIx64,
             core_hash_text(file, 0), core_hash_text(file, 1));
    return strcmp(name, expected) == 0;
}

/* A name is ID-INDEX-COPY.part or .journal, and then perhaps .new or .aside. */
static int open_source(const struct folder *folder, const struct store *directory, const char *name,
                       struct v1_source *own)
{
    struct cache_finding *finding = &own->source.finding;
    char *end;
    own->source.format = &format;
    own->source.store = folder->store;
    finding->format = 1;
    finding->cache = strtoull(name, &end, 16);
    finding->index = *end ? strtoul(end + 1, &end, 10) : 0;
    finding->copy = *end ? strtoul(end + 1, &end, 10) : 0;
    finding->state = strstr(end, ASIDE)    ? CACHE_ASIDE
                     : strstr(end, ".new") ? CACHE_FINISHED
                                           : CACHE_ACTIVE;
    finding->condition = store_lock_is_held(directory, name) ? CACHE_LIVE : CACHE_DEAD;
    snprintf(finding->name, sizeof finding->name, "%s/%s", directory->path, name);
    snprintf(own->name, sizeof own->name, "%s", name);
    snprintf(own->folder_name, sizeof own->folder_name, "%s", folder->name);
    int error = store_duplicate(folder->store, &own->store);
    if (!error)
        error = store_duplicate(directory, &own->folder);
    return error ? error : store_map_open(directory, name, 0, &own->map);
}

static int read_name(const struct store *directory, const char *name, void *context)
{
    const struct folder *folder = context;
    const struct cache_scan *scan = folder->scanning->scan;
    if (!strstr(name, ".part") && !strstr(name, ".journal"))
        return 0;
    struct v1_source *own = calloc(1, sizeof *own);
    if (!own)
        return core_fail_memory();
    struct cache_finding *finding = &own->source.finding;
    int error = open_source(folder, directory, name, own), fault = error ? 0 : read_head(own);
    if (!error && !fault)
        describe(own);
    if (error || !(cache_scan_wants(scan, finding->name, &finding->file) ||
                   is_folder_of(folder->name, scan->file))) {
        cache_source_close(&own->source);
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    }
    if (!fault && scan->thorough && finding->state != CACHE_FINISHED)
        fault = finding->copy ? read_journal(own) : read_part(own);
    if (fault == MPI_ERR_IO)
        cache_source_spoil(&own->source, CACHE_DAMAGED);
    cache_source_conclude(&own->source);
    return cache_scan_deliver(folder->scanning, &own->source, fault == MPI_ERR_IO ? 0 : fault);
}

int cache_read_v1_folder(const struct store *store, const char *name,
                         const struct cache_scanning *scanning)
{
    struct store *directory;
    if (strncmp(name, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) != 0 ||
        strlen(name) != strlen(FOLDER_PREFIX) + 32)
        return 0;
    int error = store_open_child(store, name, false, &directory);
    if (!error)
        error = store_list(directory, read_name, &(struct folder){store, name, scanning});
    store_close(directory);
    return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
}
