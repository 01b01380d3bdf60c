/* Naming, making, mapping and removing the files in a shard, most of which are its slots. */
#include "store/set/shard_files.h"

#include "core/base/error.h"
#include "store/media/huge_pages.h"
#include "store/media/power_loss.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

int store_shard_number_in(const char *name, const char *prefix, const char *suffix)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    long number = strtol(name + strlen(prefix), NULL, 10);
    char canonical[STORE_SHARD_NAME_SIZE];
    snprintf(canonical, sizeof canonical, "%s%ld%s", prefix, number, suffix);
    return number >= 0 && number <= INT_MAX && strcmp(name, canonical) == 0 ? (int)number : -1;
}

int store_shard_map_file(const struct store_shard *shard, const char *name, struct store_map *map)
{
    int error = store_map_open(shard->directory, name, 0, map);
    if (error == MPI_ERR_NO_SUCH_FILE)
        return core_fail(MPI_ERR_IO, "%s is damaged: it lacks %s", shard->directory->path, name);
    return error;
}

static int make_empty_file(const struct store *directory, const char *name, size_t bytes,
                           struct store_map *map)
{
    int error = store_has(directory, name) ? store_remove(directory, name) : 0;
    return error ? error : store_map_create(directory, name, bytes, map);
}

int store_shard_make_file(const struct store *directory, const char *name, size_t bytes,
                          bool huge_pages, struct store_map *map)
{
    int error = make_empty_file(directory, name, bytes, map);
    if (!error && huge_pages && directory->medium == STORE_MEMORY && !store_power_loss_is_on())
        store_map_use_huge_pages(map);
    if (!error && (error = store_map_allocate(map, 0, bytes))) {
        store_map_close(map);
        store_remove(directory, name);
    }
    return error;
}

/* ---- Slots ---- */

const char *store_shard_name_slot(uint32_t slot, char name[STORE_SHARD_NAME_SIZE])
{
    snprintf(name, STORE_SHARD_NAME_SIZE, "data.%" PRIu32, slot);
    return name;
}

int store_shard_map(const struct store_shard *shard, const struct store_entry *entry,
                    struct store_map *map)
{
    char name[STORE_SHARD_NAME_SIZE];
    int error = store_shard_map_file(shard, store_shard_name_slot(entry->slot, name), map);
    if (!error && (uint64_t)store_map_length(map) != entry->bytes) {
        error = core_fail(MPI_ERR_IO,
                          "version %" PRId64 " is damaged: %s has %" PRId64 " bytes, not %" PRIu64,
                          entry->last, map->path, store_map_length(map), entry->bytes);
        store_map_close(map);
    }
    if (!error && shard->directory->medium == STORE_DISK)
        store_map_use_small_pages(map);
    return error;
}

int store_shard_make_slot(const struct store_shard *shard, uint32_t slot, size_t bytes,
                          bool huge_pages, struct store_map *map)
{
    char name[STORE_SHARD_NAME_SIZE];
    int error = store_shard_make_file(shard->directory, store_shard_name_slot(slot, name), bytes,
                                      huge_pages, map);
    if (!error && shard->directory->medium == STORE_DISK)
        store_map_use_small_pages(map);
    else if (!error)
        store_map_populate(map, 0, bytes);
    return error;
}

bool store_shard_prefers_writes(const struct store_shard *shard)
{
    return shard->directory->medium == STORE_MEMORY && shard->directory->flush == CORE_FLUSH_NONE &&
           !store_power_loss_is_on();
}

int store_shard_make_empty_slot(const struct store_shard *shard, uint32_t slot, size_t bytes,
                                struct store_map *map)
{
    char name[STORE_SHARD_NAME_SIZE];
    return make_empty_file(shard->directory, store_shard_name_slot(slot, name), bytes, map);
}

int store_shard_remove_slot(const struct store_shard *shard, uint32_t slot)
{
    char name[STORE_SHARD_NAME_SIZE];
    return store_has(shard->directory, store_shard_name_slot(slot, name))
               ? store_remove(shard->directory, name)
               : 0;
}

uint64_t store_shard_slot_bytes(const struct store_shard *shard, uint32_t slot)
{
    char name[STORE_SHARD_NAME_SIZE];
    struct stat status;
    if (fstatat(shard->directory->fd, store_shard_name_slot(slot, name), &status,
                AT_SYMLINK_NOFOLLOW))
        return 0;
    return S_ISREG(status.st_mode) && status.st_nlink == 1 ? (uint64_t)status.st_size : 0;
}

int store_shard_reuse_slot(const struct store_shard *shard, uint32_t slot, struct store_map *map)
{
    char name[STORE_SHARD_NAME_SIZE];
    int error = store_shard_map_file(shard, store_shard_name_slot(slot, name), map);
    if (error || (error = store_map_allocate(map, 0, map->size)))
        return error;
    if (shard->directory->medium == STORE_DAX)
        store_map_populate(map, 0, map->size);
    else
        store_map_prefetch(map);
    memset(map->base, 0, map->size);
    return 0;
}

struct sweep {
    bool listed[STORE_INDEX_MAX_SLOTS];
    store_shard_keeper *keeps;
    void *context;
};

static int remove_unlisted(const struct store *directory, const char *name, void *context)
{
    const struct sweep *sweep = context;
    int slot = store_shard_number_in(name, "data.", "");
    if (slot < 0 || (slot < STORE_INDEX_MAX_SLOTS &&
                     (sweep->listed[slot] || (sweep->keeps && sweep->keeps(sweep->context, slot)))))
        return 0;
    return store_remove(directory, name);
}

int store_shard_sweep_but(const struct store_shard *shard, store_shard_keeper *keeps, void *context)
{
    if (shard->broken) /* either index may be the one that counts */
        return 0;
    struct sweep *sweep = calloc(1, sizeof *sweep);
    if (!sweep)
        return core_fail_memory();
    sweep->keeps = keeps;
    sweep->context = context;
    for (size_t i = 0; i < shard->index.head.entries; i++)
        sweep->listed[shard->index.entries[i].slot] = true;
    int error = store_list(shard->directory, remove_unlisted, sweep);
    free(sweep);
    return error;
}

int store_shard_sweep(const struct store_shard *shard)
{
    return store_shard_sweep_but(shard, NULL, NULL);
}

static int add_size(const struct store *directory, const char *name, void *total)
{
    struct stat status;
    if (fstatat(directory->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        *(uint64_t *)total += status.st_size;
    return 0;
}

uint64_t store_shard_footprint(const struct store_shard *shard)
{
    uint64_t total = 0;
    store_list(shard->directory, add_size, &total);
    return total;
}
