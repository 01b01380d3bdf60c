/* A shard's head and indexes: reading them, publishing, and making or removing it in one step. */
#include "store/set/shard.h"

#include "core/base/error.h"
#include "store/media/record.h"
#include "store/set/pages.h"
#include "store/set/shard_files.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define HEAD_MAGIC "MPMSETHD"
#define INDEX_MAGIC "MPMSETIX"
#define LEFTOVER ".tmp"
enum { FORMAT = 1, FORMAT_WITH_PARITY = 2, NAME_SIZE = STORE_SHARD_NAME_SIZE };

struct head_record {
    struct store_record record;
    struct store_shard_id id;
};

struct head {
    struct head_record fixed;
    /* The checksum of the index that counts, with the lowest bit replaced by its file's number.
     * So a damaged index is never mistaken for one that a crash left unfinished. */
    _Atomic uint64_t current;
};

static const char *const index_names[] = {"index.0", "index.1"};

static struct head *head_of(const struct store_shard *shard)
{
    return (struct head *)shard->head.base;
}

int store_shard_rank(const char *name)
{
    return store_shard_number_in(name, "", "");
}

bool store_shard_exists(const struct store *dir, int rank)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%d", rank);
    return store_has(dir, name);
}

/* ---- Reading ---- */

static int read_head(struct store_shard *shard, int rank)
{
    int error = store_shard_map_file(shard, "head", &shard->head);
    if (error)
        return error;
    const struct head_record *fixed = &head_of(shard)->fixed;
    enum store_record_status status = store_record_check(
        &fixed->record, HEAD_MAGIC, FORMAT, sizeof *fixed, store_map_length(&shard->head));
    if (status == STORE_RECORD_GOOD) {
        shard->id = fixed->id;
        if (shard->head.size < sizeof(struct head) || shard->id.rank != (uint32_t)rank ||
            shard->id.ranks <= shard->id.rank || shard->id.ranks > INT_MAX ||
            shard->id.name[sizeof shard->id.name - 1] ||
            shard->id.namespace_[sizeof shard->id.namespace_ - 1])
            status = STORE_RECORD_DAMAGED;
    }
    return store_record_error(status, shard->head.path);
}

static int read_index(struct store_shard *shard, uint64_t current)
{
    struct store_map *map = &shard->indexes[current & 1];
    store_map_close(map);
    int error = store_shard_map_file(shard, index_names[current & 1], map);
    if (error)
        return error;
    const struct store_record *record = (const struct store_record *)map->base;
    size_t length = CORE_MIN((size_t)store_map_length(map), map->size);
    enum store_record_status status =
        store_record_check(record, INDEX_MAGIC, FORMAT_WITH_PARITY, sizeof *record, length);
    if (status == STORE_RECORD_GOOD && (record->checksum | 1) != (current | 1))
        status = STORE_RECORD_DAMAGED;
    if (status != STORE_RECORD_GOOD)
        return store_record_error(status, map->path);
    size_t bytes = record->bytes;
    return store_index_decode(&shard->index, record + 1, CORE_MIN(bytes, length) - sizeof *record,
                              map->path);
}

static int read_shard(const struct store *dir, int rank, struct store_shard **shard)
{
    struct store_shard *opened = calloc(1, sizeof *opened);
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%d", rank);
    int error =
        opened ? store_open_child(dir, name, false, &opened->directory) : core_fail_memory();
    if (!error)
        error = read_head(opened, rank);
    /* A listing reads shards that are in use. An index is whole if it counted before and after. */
    for (bool steady = error; !steady;) {
        uint64_t current = head_of(opened)->current;
        error = read_index(opened, current);
        atomic_thread_fence(memory_order_acquire); /* it is read before the second look */
        steady = current == head_of(opened)->current;
    }
    if (error)
        store_shard_close(opened);
    *shard = error ? NULL : opened;
    return error;
}

static int persist_current(const struct store_shard *shard)
{
    const struct head *head = head_of(shard);
    return store_persist(&shard->head, (const void *)&head->current, sizeof head->current);
}

int store_shard_open(const struct store *dir, int rank, struct store_shard **shard)
{
    int error = read_shard(dir, rank, shard);
    /* A killed job may have left the head unflushed. The medium must agree on the index that
     * counts before the other one, or a slot that only it lists, is reused. */
    if (!error && (error = persist_current(*shard))) {
        store_shard_close(*shard);
        *shard = NULL;
    }
    return error;
}

void store_shard_close(struct store_shard *shard)
{
    if (!shard)
        return;
    store_shard_unload(shard);
    store_map_close(&shard->head);
    store_map_close(&shard->indexes[0]);
    store_map_close(&shard->indexes[1]);
    store_index_free(&shard->index);
    store_close(shard->directory);
    free(shard);
}

/* ---- Writing ---- */

static int make_room(struct store_shard *shard, int side, size_t bytes)
{
    struct store_map *map = &shard->indexes[side];
    size_t room = core_round_up((int64_t)(bytes + bytes / 2), STORE_PAGE);
    int error = 0;
    if (!map->path && store_has(shard->directory, index_names[side]))
        error = store_shard_map_file(shard, index_names[side], map);
    else if (!map->path)
        error = store_shard_make_file(shard->directory, index_names[side], room, false, map);
    if (error || map->size >= bytes)
        return error;
    error = store_map_allocate(map, 0, room);
    return error ? error : store_map_resize(map, room);
}

/* An index without parity stays one that the first release can read. */
static uint32_t format_of(const struct store_index *index)
{
    return store_index_has_parity(index) ? FORMAT_WITH_PARITY : FORMAT;
}

int store_shard_publish(struct store_shard *shard, struct store_index *index)
{
    if (shard->broken)
        return core_fail(shard->broken, "%s takes no more versions, as a flush has failed",
                         shard->directory->path);
    struct head *head = head_of(shard);
    int side = !(head->current & 1);
    size_t bytes = sizeof(struct store_record) + store_index_size(index);
    /* Both files grow, so that taking a version back or deleting one never needs space. */
    int error = make_room(shard, side, bytes);
    if (error || (error = make_room(shard, !side, bytes)))
        return error;

    struct store_record *record = (struct store_record *)shard->indexes[side].base;
    store_index_encode(index, record + 1);
    store_record_seal(record, INDEX_MAGIC, format_of(index), bytes);
    /* The index is whole before the head points to it. */
    if ((error = store_persist(&shard->indexes[side], record, bytes)))
        return shard->broken = error;
    head->current = (record->checksum & ~(uint64_t)1) | side;
    /* The head points to it before the caller goes on, or reuses what the old one listed. */
    if ((error = persist_current(shard)))
        return shard->broken = error;

    struct store_index old = shard->index;
    shard->index = *index;
    *index = old;
    return 0;
}

int store_shard_mark_deleted(struct store_shard *shard)
{
    int64_t stamp = CORE_MAX(core_date(), (int64_t)shard->index.head.generation + 1);
    struct store_index index = {.head = {.generation = stamp,
                                         .opened = stamp,
                                         .confirmed = stamp,
                                         .flags = STORE_INDEX_DROPPED}};
    int error = store_shard_publish(shard, &index);
    store_index_free(&index);
    return error;
}

static int write_new(const struct store *dir, const char *name, const struct store_shard_id *id)
{
    struct store_shard *shard = calloc(1, sizeof *shard);
    int error = shard ? store_open_child(dir, name, true, &shard->directory) : core_fail_memory();
    if (!error)
        error = store_shard_make_file(shard->directory, "head", sizeof(struct head), false,
                                      &shard->head);
    if (!error) {
        struct head_record *fixed = &head_of(shard)->fixed;
        fixed->id = *id;
        store_record_seal(&fixed->record, HEAD_MAGIC, FORMAT, sizeof *fixed);
        /* Publishing the first index fences this too, before the shard gets its name. */
        store_flush(&shard->head, fixed, sizeof *fixed);
    }
    if (!error)
        error = store_shard_publish(shard, &(struct store_index){0});
    store_shard_close(shard);
    return error;
}

int store_shard_create(const struct store *dir, const struct store_shard_id *id,
                       struct store_shard **shard)
{
    char name[NAME_SIZE], temporary[NAME_SIZE];
    snprintf(name, sizeof name, "%" PRIu32, id->rank);
    snprintf(temporary, sizeof temporary, "%" PRIu32 LEFTOVER, id->rank);
    *shard = NULL;
    int error = store_shard_remove(dir, (int)id->rank);
    if (!error)
        error = write_new(dir, temporary, id);
    if (!error)
        error = store_rename(dir, temporary, name);
    return error ? error : read_shard(dir, (int)id->rank, shard);
}

static int remove_file(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    return store_remove(directory, name);
}

int store_shard_remove_leftover(const struct store *dir, const char *name)
{
    if (store_shard_number_in(name, "", LEFTOVER) < 0 || !store_has(dir, name))
        return 0;
    struct store *directory;
    int error = store_open_child(dir, name, false, &directory)
                    ? 0
                    : store_list(directory, remove_file, NULL);
    store_close(directory);
    return error ? error : store_remove(dir, name);
}

int store_shard_remove(const struct store *dir, int rank)
{
    char name[NAME_SIZE], temporary[NAME_SIZE];
    snprintf(name, sizeof name, "%d", rank);
    snprintf(temporary, sizeof temporary, "%d" LEFTOVER, rank);
    int error = store_shard_remove_leftover(dir, temporary);
    if (error || !store_has(dir, name))
        return error;
    error = store_rename(dir, name, temporary);
    return error ? error : store_shard_remove_leftover(dir, temporary);
}
