#include "mpiio-cache/format/store_file.h"

#include "core/error.h"
#include "core/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define FOLDER_PREFIX "file-"
#define GATE "gate"

/* ---- Folders ---- */

void cache_folder_name(const char *file, char name[CACHE_PIECE_NAME_MAX])
{
    snprintf(name, CACHE_PIECE_NAME_MAX, FOLDER_PREFIX "%016" PRIx64 "%016" PRIx64,
             core_hash_text(file, 0), core_hash_text(file, 1));
}

bool cache_folder_is(const char *name)
{
    size_t prefix = strlen(FOLDER_PREFIX);
    return strncmp(name, FOLDER_PREFIX, prefix) == 0 && strlen(name) == prefix + 32;
}

int cache_gate_enter(const struct store *store, const char *folder, struct cache_gate *gate)
{
    memset(gate, 0, sizeof *gate);
    snprintf(gate->name, sizeof gate->name, "%s", folder);
    int error = store_duplicate(store, &gate->store);
    if (!error)
        error = store_open_child(store, folder, true, &gate->folder);
    if (!error)
        error = store_lock_take(gate->folder, GATE, STORE_LOCK_CREATE, &gate->lock);
    if (error)
        cache_gate_leave(gate);
    /* Whoever left last may have removed the folder under us. */
    if (error == MPI_ERR_NO_SUCH_FILE && store_exists(store))
        return MPI_ERR_FILE_IN_USE;
    return error;
}

void cache_gate_leave(struct cache_gate *gate)
{
    if (gate->lock) {
        store_remove(gate->folder, GATE);
        store_remove(gate->store, gate->name);
    }
    store_lock_release(gate->lock);
    store_close(gate->folder);
    store_close(gate->store);
    memset(gate, 0, sizeof *gate);
}

/* ---- Names ---- */

void cache_piece_name(struct cache_label label, enum cache_shelf shelf,
                      char name[CACHE_PIECE_NAME_MAX])
{
    static const char *const suffixes[] = {"", ".new", ".aside"};
    snprintf(name, CACHE_PIECE_NAME_MAX, "%016" PRIx64 "-%" PRIu32 "-%" PRIu32 ".%s%s", label.id,
             label.index, label.copy, label.copy ? "journal" : "part", suffixes[shelf]);
}

bool cache_piece_parse(const char *name, struct cache_label *label, enum cache_shelf *shelf)
{
    char *end, expected[CACHE_PIECE_NAME_MAX];
    label->id = strtoull(name, &end, 16);
    label->index = *end ? strtoul(end + 1, &end, 10) : 0;
    label->copy = *end ? strtoul(end + 1, &end, 10) : 0;
    for (*shelf = CACHE_IN_USE; *shelf <= CACHE_ASIDE; ++*shelf) {
        cache_piece_name(*label, *shelf, expected);
        if (strcmp(name, expected) == 0)
            return label->index < CACHE_PARTS_MAX;
    }
    return false;
}

#define NAME_OF(piece, name)                                                                       \
    char name[CACHE_PIECE_NAME_MAX];                                                               \
    cache_piece_name((piece)->label, (piece)->shelf, name)

/* ---- Pieces ---- */

static void locate(struct cache_piece *piece)
{
    piece->plan = (const struct cache_plan *)piece->map.base;
    piece->status = (struct cache_status *)(piece->map.base + CACHE_STATUS_AT);
}

int cache_piece_remap(struct cache_piece *piece, size_t size)
{
    int error = store_map_resize(&piece->map, size);
    locate(piece);
    return error;
}

bool cache_piece_is_sound(const struct cache_piece *piece)
{
    const struct cache_plan *plan = piece->plan;
    return plan->levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG) &&
           (plan->flags & CACHE_DURABLE || plan->boot == core_boot_id());
}

int cache_piece_lock(struct cache_piece *piece)
{
    NAME_OF(piece, name);
    return store_lock_take(piece->folder, name, STORE_LOCK_SHARED, &piece->lock);
}

static int write_plan(struct cache_piece *piece, const struct cache_plan *plan)
{
    struct cache_plan *stored = (struct cache_plan *)piece->map.base;
    size_t bytes = offsetof(struct cache_plan, name) + strlen(plan->name) + 1;
    memcpy(stored, plan, bytes);
    stored->boot = core_boot_id();
    if (store_survives_power_loss(piece->folder))
        stored->flags |= CACHE_DURABLE;
    store_record_seal(&stored->head, CACHE_PLAN_MAGIC, CACHE_FORMAT, bytes);
    /* The plan is durable before the piece gets the name under which it counts. */
    return store_persist(&piece->map, stored, bytes);
}

int cache_piece_create(const struct store *folder, const struct cache_plan *plan, size_t size,
                       size_t bytes, struct cache_piece *piece)
{
    *piece = (struct cache_piece){.label = {plan->id, plan->index, plan->copy}, .shelf = CACHE_NEW};
    NAME_OF(piece, name);
    int error = store_duplicate(folder, &piece->folder);
    if (!error)
        error = store_map_create(folder, name, size, &piece->map);
    if (!error)
        error = cache_piece_lock(piece);
    if (!error)
        error = store_map_allocate(&piece->map, 0, bytes);
    if (error)
        return error;
    locate(piece);
    piece->status->phase = piece->status->extent = piece->status->floor = cache_word_make(0, 0);
    error = cache_piece_set_stamp(piece, (struct cache_stamp){0});
    return error ? error : write_plan(piece, plan);
}

int cache_piece_replan(struct cache_piece *piece, const struct cache_plan *plan)
{
    NAME_OF(piece, before);
    piece->label.id = plan->id;
    NAME_OF(piece, after);
    int error = store_rename(piece->folder, before, after);
    return error ? error : write_plan(piece, plan);
}

int cache_piece_damaged(const struct cache_piece *piece, const char *what)
{
    NAME_OF(piece, name);
    return core_fail(MPI_ERR_IO, "%s/%s is damaged in %s", piece->folder->path, name, what);
}

static bool plan_is_sound(const struct cache_plan *plan, struct cache_label label)
{
    return plan->head.bytes <= sizeof *plan && ((const char *)plan)[plan->head.bytes - 1] == '\0' &&
           plan->id == label.id && plan->index == label.index && plan->copy == label.copy &&
           plan->index < plan->parts && plan->parts <= CACHE_PARTS_MAX &&
           plan->copies <= CORE_COPIES_MAX && plan->lanes <= CACHE_LANES_MAX &&
           plan->capacity <= (plan->copy ? CACHE_WORD_MAX : CACHE_SLOTS_MAX) &&
           plan->lanes_at <= (uint64_t)4 * CORE_GIB && plan->lanes_at % STORE_PAGE == 0;
}

int cache_piece_open(const struct store *folder, const char *name, struct cache_piece *piece)
{
    memset(piece, 0, sizeof *piece);
    if (!cache_piece_parse(name, &piece->label, &piece->shelf))
        return core_fail(MPI_ERR_BAD_FILE, "%s/%s is not of the cache", folder->path, name);
    int error = store_duplicate(folder, &piece->folder);
    if (!error)
        error = store_map_open(folder, name, 0, &piece->map);
    if (error)
        return error;
    if (piece->map.size < CACHE_ENTRIES_AT)
        return cache_piece_damaged(piece, "its length");

    const struct cache_plan *plan = (const struct cache_plan *)piece->map.base;
    enum store_record_status verdict =
        store_record_check(&plan->head, CACHE_PLAN_MAGIC, CACHE_FORMAT,
                           offsetof(struct cache_plan, name) + 1, CACHE_STATUS_AT);
    if (verdict == STORE_RECORD_NEWER) {
        store_record_error(verdict, piece->map.path);
        return MPI_ERR_UNSUPPORTED_DATAREP;
    }
    if (verdict != STORE_RECORD_GOOD || !plan_is_sound(plan, piece->label))
        return cache_piece_damaged(piece, "its plan");
    locate(piece);
    const struct cache_status *status = piece->status;
    if (!cache_word_is_good(status->phase, 0) || !cache_word_is_good(status->extent, 0) ||
        !cache_word_is_good(status->floor, 0) || cache_piece_get(&status->extent) > plan->capacity)
        return cache_piece_damaged(piece, "its status");
    return 0;
}

int cache_piece_shelve(struct cache_piece *piece, enum cache_shelf shelf)
{
    NAME_OF(piece, before);
    char after[CACHE_PIECE_NAME_MAX];
    cache_piece_name(piece->label, shelf, after);
    int error = shelf == piece->shelf ? 0 : store_rename(piece->folder, before, after);
    if (!error)
        piece->shelf = shelf;
    return error;
}

int cache_piece_remove(const struct cache_piece *piece)
{
    NAME_OF(piece, name);
    return piece->folder ? store_remove(piece->folder, name) : 0;
}

void cache_piece_store_path(const struct cache_piece *piece, char path[PATH_MAX])
{
    const char *folder = piece->folder->path;
    snprintf(path, PATH_MAX, "%.*s", (int)(strrchr(folder, '/') - folder), folder);
}

void cache_piece_remove_folder(const struct cache_piece *piece)
{
    char path[PATH_MAX];
    struct store *store;
    cache_piece_store_path(piece, path);
    if (!store_open(path, piece->folder->flush, false, &store))
        store_remove(store, piece->folder->path + strlen(path) + 1);
    store_close(store);
}

void cache_piece_close(struct cache_piece *piece)
{
    store_map_close(&piece->map);
    store_lock_release(piece->lock);
    store_close(piece->folder);
    memset(piece, 0, sizeof *piece);
}

int cache_piece_set(const struct cache_piece *piece, cache_word *word, uint64_t value)
{
    *word = cache_word_make(value, 0);
    return store_persist(&piece->map, word, sizeof *word);
}

int cache_piece_set_stamp(const struct cache_piece *piece, struct cache_stamp stamp)
{
    piece->status->stamp = stamp;
    piece->status->stamp_checksum = core_hash(&stamp, sizeof stamp, 0);
    return store_persist(&piece->map, piece->status, sizeof *piece->status);
}

struct cache_stamp cache_piece_stamp(const struct cache_piece *piece)
{
    struct cache_stamp stamp = piece->status->stamp;
    if (piece->status->stamp_checksum == core_hash(&stamp, sizeof stamp, 0))
        return stamp;
    /* A write may have been under way, at a time that explains nothing. */
    return (struct cache_stamp){.intent = 1};
}

void cache_piece_init_mutex(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}
