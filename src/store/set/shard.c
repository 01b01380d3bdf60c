#include "store/set/shard.h"

#include "core/error.h"
#include "store/media/record.h"
#include "store/set/pages.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define HEAD_MAGIC "MPMSETHD"
#define INDEX_MAGIC "MPMSETIX"
#define LEFTOVER ".tmp"
enum { FORMAT = 1, NAME_SIZE = 32 };

struct head_record {
    struct store_record record;
    struct store_part_id id;
};

struct head {
    struct head_record fixed;
    /* The checksum of the index that counts, with the lowest bit replaced by its file's number.
     * So a damaged index is never mistaken for one that a crash left unfinished. */
    _Atomic uint64_t current;
};

static const char *const index_names[] = {"index.0", "index.1"};

static struct head *head_of(const struct store_part *part)
{
    return (struct head *)part->head.base;
}

/* The number that follows `prefix` in `name`, if `suffix` alone follows that; otherwise -1. */
static int number_in(const char *name, const char *prefix, const char *suffix)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    long number = strtol(name + strlen(prefix), NULL, 10);
    char canonical[NAME_SIZE];
    snprintf(canonical, sizeof canonical, "%s%ld%s", prefix, number, suffix);
    return number >= 0 && number <= INT_MAX && strcmp(name, canonical) == 0 ? (int)number : -1;
}

int store_part_rank(const char *name)
{
    return number_in(name, "", "");
}

/* Within a part, a file that is not there is damage. */
static int map_file(const struct store_part *part, const char *name, struct store_map *map)
{
    int error = store_map_open(part->directory, name, 0, map);
    if (error == MPI_ERR_NO_SUCH_FILE)
        return core_fail(MPI_ERR_IO, "%s is damaged: it lacks %s", part->directory->path, name);
    return error;
}

static int make_file(const struct store *directory, const char *name, size_t bytes,
                     struct store_map *map)
{
    int error = store_has(directory, name) ? store_remove(directory, name) : 0;
    if (!error)
        error = store_map_create(directory, name, bytes, map);
    if (!error && (error = store_map_allocate(map, 0, bytes))) {
        store_map_close(map);
        store_remove(directory, name);
    }
    return error;
}

/* ---- Reading ---- */

static int read_head(struct store_part *part, int rank)
{
    int error = map_file(part, "head", &part->head);
    if (error)
        return error;
    const struct head_record *fixed = &head_of(part)->fixed;
    enum store_record_status verdict = store_record_check(
        &fixed->record, HEAD_MAGIC, FORMAT, sizeof *fixed, store_map_length(&part->head));
    if (verdict == STORE_RECORD_GOOD) {
        part->id = fixed->id;
        if (part->head.size < sizeof(struct head) || part->id.rank != (uint32_t)rank ||
            part->id.ranks <= part->id.rank || part->id.ranks > INT_MAX ||
            part->id.name[sizeof part->id.name - 1] ||
            part->id.namespace_[sizeof part->id.namespace_ - 1])
            verdict = STORE_RECORD_DAMAGED;
    }
    return store_record_error(verdict, part->head.path);
}

static int read_index(struct store_part *part, uint64_t current)
{
    struct store_map *map = &part->indexes[current & 1];
    store_map_close(map);
    int error = map_file(part, index_names[current & 1], map);
    if (error)
        return error;
    const struct store_record *record = (const struct store_record *)map->base;
    size_t length = CORE_MIN((size_t)store_map_length(map), map->size);
    enum store_record_status verdict =
        store_record_check(record, INDEX_MAGIC, FORMAT, sizeof *record, length);
    if (verdict == STORE_RECORD_GOOD && (record->checksum | 1) != (current | 1))
        verdict = STORE_RECORD_DAMAGED;
    if (verdict != STORE_RECORD_GOOD)
        return store_record_error(verdict, map->path);
    size_t bytes = record->bytes;
    return store_index_decode(&part->index, record + 1, CORE_MIN(bytes, length) - sizeof *record,
                              map->path);
}

static int read_part(const struct store *home, int rank, struct store_part **part)
{
    struct store_part *opened = calloc(1, sizeof *opened);
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%d", rank);
    int error =
        opened ? store_open_child(home, name, false, &opened->directory) : core_fail_memory();
    if (!error)
        error = read_head(opened, rank);
    /* A listing reads parts that are in use. An index is whole if it counted before and after. */
    for (bool steady = error; !steady;) {
        uint64_t current = head_of(opened)->current;
        error = read_index(opened, current);
        steady = current == head_of(opened)->current;
    }
    if (error)
        store_part_close(opened);
    *part = error ? NULL : opened;
    return error;
}

static int persist_current(const struct store_part *part)
{
    const struct head *head = head_of(part);
    return store_persist(&part->head, (const void *)&head->current, sizeof head->current);
}

int store_part_open(const struct store *home, int rank, struct store_part **part)
{
    int error = read_part(home, rank, part);
    /* A killed job may have left the head unflushed. The medium must agree on the index that
     * counts before the other one, or a slot that only it lists, is reused. */
    if (!error && (error = persist_current(*part))) {
        store_part_close(*part);
        *part = NULL;
    }
    return error;
}

void store_part_close(struct store_part *part)
{
    if (!part)
        return;
    store_map_close(&part->head);
    store_map_close(&part->indexes[0]);
    store_map_close(&part->indexes[1]);
    store_index_free(&part->index);
    store_close(part->directory);
    free(part);
}

/* ---- Writing ---- */

static int make_room(struct store_part *part, int side, size_t bytes)
{
    struct store_map *map = &part->indexes[side];
    size_t room = core_round_up((int64_t)(bytes + bytes / 2), STORE_PAGE);
    int error = 0;
    if (!map->path && store_has(part->directory, index_names[side]))
        error = map_file(part, index_names[side], map);
    else if (!map->path)
        error = make_file(part->directory, index_names[side], room, map);
    if (error || map->size >= bytes)
        return error;
    error = store_map_allocate(map, 0, room);
    return error ? error : store_map_resize(map, room);
}

int store_part_publish(struct store_part *part, struct store_index *index)
{
    if (part->broken)
        return core_fail(part->broken, "%s takes no more versions, as a flush has failed",
                         part->directory->path);
    struct head *head = head_of(part);
    int side = !(head->current & 1);
    size_t bytes = sizeof(struct store_record) + store_index_size(index);
    /* Both files grow, so that taking a version back or deleting one never needs space. */
    int error = make_room(part, side, bytes);
    if (error || (error = make_room(part, !side, bytes)))
        return error;

    struct store_record *record = (struct store_record *)part->indexes[side].base;
    store_index_encode(index, record + 1);
    store_record_seal(record, INDEX_MAGIC, FORMAT, bytes);
    /* The index is whole before the head points to it. */
    if ((error = store_persist(&part->indexes[side], record, bytes)))
        return part->broken = error;
    head->current = (record->checksum & ~(uint64_t)1) | side;
    /* The head points to it before the caller goes on, or reuses what the old one listed. */
    if ((error = persist_current(part)))
        return part->broken = error;

    struct store_index old = part->index;
    part->index = *index;
    *index = old;
    return 0;
}

int store_part_condemn(struct store_part *part)
{
    int64_t stamp = CORE_MAX(core_date(), (int64_t)part->index.head.generation + 1);
    struct store_index index = {
        .head = {
            .generation = stamp, .opened = stamp, .settled = stamp, .flags = STORE_INDEX_DROPPED}};
    int error = store_part_publish(part, &index);
    store_index_free(&index);
    return error;
}

static int write_new(const struct store *home, const char *name, const struct store_part_id *id)
{
    struct store_part *part = calloc(1, sizeof *part);
    int error = part ? store_open_child(home, name, true, &part->directory) : core_fail_memory();
    if (!error)
        error = make_file(part->directory, "head", sizeof(struct head), &part->head);
    if (!error) {
        struct head_record *fixed = &head_of(part)->fixed;
        fixed->id = *id;
        store_record_seal(&fixed->record, HEAD_MAGIC, FORMAT, sizeof *fixed);
        /* Like the first index, this is durable before the part gets its name. */
        error = store_persist(&part->head, fixed, sizeof *fixed);
    }
    if (!error)
        error = store_part_publish(part, &(struct store_index){0});
    store_part_close(part);
    return error;
}

int store_part_create(const struct store *home, const struct store_part_id *id,
                      struct store_part **part)
{
    char name[NAME_SIZE], temporary[NAME_SIZE];
    snprintf(name, sizeof name, "%" PRIu32, id->rank);
    snprintf(temporary, sizeof temporary, "%" PRIu32 LEFTOVER, id->rank);
    *part = NULL;
    int error = store_part_remove(home, (int)id->rank);
    if (!error)
        error = write_new(home, temporary, id);
    if (!error)
        error = store_rename(home, temporary, name);
    return error ? error : read_part(home, (int)id->rank, part);
}

static int remove_file(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    return store_remove(directory, name);
}

int store_part_remove_leftover(const struct store *home, const char *name)
{
    if (number_in(name, "", LEFTOVER) < 0 || !store_has(home, name))
        return 0;
    struct store *directory;
    int error = store_open_child(home, name, false, &directory)
                    ? 0
                    : store_list(directory, remove_file, NULL);
    store_close(directory);
    return error ? error : store_remove(home, name);
}

int store_part_remove(const struct store *home, int rank)
{
    char name[NAME_SIZE], temporary[NAME_SIZE];
    snprintf(name, sizeof name, "%d", rank);
    snprintf(temporary, sizeof temporary, "%d" LEFTOVER, rank);
    int error = store_part_remove_leftover(home, temporary);
    if (error || !store_has(home, name))
        return error;
    error = store_rename(home, name, temporary);
    return error ? error : store_part_remove_leftover(home, temporary);
}

/* ---- Slots ---- */

static const char *name_slot(uint32_t slot, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "data.%" PRIu32, slot);
    return name;
}

int store_part_map(const struct store_part *part, const struct store_piece *piece,
                   struct store_map *map)
{
    char name[NAME_SIZE];
    int error = map_file(part, name_slot(piece->slot, name), map);
    if (!error && (uint64_t)store_map_length(map) != piece->bytes) {
        error = core_fail(MPI_ERR_IO,
                          "version %" PRId64 " is damaged: %s has %" PRId64 " bytes, not %" PRIu64,
                          piece->last, map->path, store_map_length(map), piece->bytes);
        store_map_close(map);
    }
    return error;
}

int store_part_make_slot(const struct store_part *part, uint32_t slot, size_t bytes,
                         struct store_map *map)
{
    char name[NAME_SIZE];
    int error = make_file(part->directory, name_slot(slot, name), bytes, map);
    if (!error)
        store_map_populate(map, 0, bytes);
    return error;
}

int store_part_remove_slot(const struct store_part *part, uint32_t slot)
{
    char name[NAME_SIZE];
    return store_has(part->directory, name_slot(slot, name)) ? store_remove(part->directory, name)
                                                             : 0;
}

static int remove_unlisted(const struct store *directory, const char *name, void *listed)
{
    int slot = number_in(name, "data.", "");
    if (slot < 0 || (slot < STORE_INDEX_MAX_SLOTS && ((bool *)listed)[slot]))
        return 0;
    return store_remove(directory, name);
}

int store_part_sweep(const struct store_part *part)
{
    if (part->broken) /* either index may be the one that counts */
        return 0;
    bool *listed = calloc(STORE_INDEX_MAX_SLOTS, sizeof *listed);
    if (!listed)
        return core_fail_memory();
    for (size_t i = 0; i < part->index.head.pieces; i++)
        listed[part->index.pieces[i].slot] = true;
    int error = store_list(part->directory, remove_unlisted, listed);
    free(listed);
    return error;
}

int store_part_check_piece(const struct store_part *part, const struct store_piece *piece)
{
    struct store_map map = {0};
    int error = piece->bytes ? store_part_map(part, piece, &map) : 0;
    if (!error && map.base && piece->flags & STORE_PIECE_SUMMED &&
        store_pages_checksum(map.base, piece->bytes) != piece->checksum)
        error = core_fail(MPI_ERR_IO, "version %" PRId64 " is damaged: %s fails its checksum",
                          piece->last, map.path);
    store_map_close(&map);
    return error;
}

int store_part_check(const struct store_part *part, int64_t first, int64_t last)
{
    int error = 0;
    for (size_t i = 0; i < part->index.head.pieces && !error; i++) {
        const struct store_piece *piece = &part->index.pieces[i];
        if (piece->first <= last && piece->last >= first)
            error = store_part_check_piece(part, piece);
    }
    return error;
}

static int add_size(const struct store *directory, const char *name, void *total)
{
    struct stat status;
    if (fstatat(directory->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        *(uint64_t *)total += status.st_size;
    return 0;
}

uint64_t store_part_footprint(const struct store_part *part)
{
    uint64_t total = 0;
    store_list(part->directory, add_size, &total);
    return total;
}
