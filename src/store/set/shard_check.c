/* Checking a shard's slots against its index, and keeping large ones mapped for the restore. */
#include "store/set/shard.h"

#include "core/base/error.h"
#include "store/set/pages.h"

#include <inttypes.h>
#include <stdlib.h>

/* Leaves `map` for the caller to close. */
static int map_and_check(const struct store_shard *shard, const struct store_entry *entry,
                         struct store_map *map, uint64_t *sums)
{
    int error = entry->bytes ? store_shard_map(shard, entry, map) : 0;
    if (error || !entry->bytes || !(entry->flags & STORE_ENTRY_SUMMED))
        return error;
    store_map_prefetch(map);
    if (store_pages_checksum(map->base, entry->bytes, sums) == entry->checksum)
        return 0;
    return core_fail(MPI_ERR_IO, "version %" PRId64 " is damaged: %s fails its checksum",
                     entry->last, map->path);
}

int store_shard_check_entry(const struct store_shard *shard, const struct store_entry *entry)
{
    struct store_map map = {0};
    int error = map_and_check(shard, entry, &map, NULL);
    store_map_close(&map);
    return error;
}

int store_shard_check(const struct store_shard *shard, int64_t first, int64_t last)
{
    int error = 0;
    for (size_t i = 0; i < shard->index.head.entries && !error; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        if (entry->first <= last && entry->last >= first)
            error = store_shard_check_entry(shard, entry);
    }
    return error;
}

static void free_loaded(struct store_loaded *loaded)
{
    store_map_close(&loaded->map);
    free(loaded->sums);
    free(loaded);
}

static int load_entry(struct store_shard *shard, const struct store_entry *entry)
{
    if (entry->bytes < CORE_MIB || !(entry->flags & STORE_ENTRY_SUMMED))
        return store_shard_check_entry(shard, entry);
    struct store_loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return store_shard_check_entry(shard, entry);
    loaded->entry = *entry;
    loaded->sums = calloc(store_page_count(entry->bytes), sizeof *loaded->sums);
    int error = map_and_check(shard, entry, &loaded->map, loaded->sums);
    if (error || !loaded->sums) {
        free_loaded(loaded);
        return error;
    }
    loaded->next = shard->loaded;
    shard->loaded = loaded;
    return 0;
}

int store_shard_load(struct store_shard *shard, int64_t first, int64_t last)
{
    int error = 0;
    for (size_t i = 0; i < shard->index.head.entries && !error; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        if (entry->first <= last && entry->last >= first && store_entry_is_object(entry))
            error = load_entry(shard, entry);
    }
    return error;
}

void store_shard_unload(struct store_shard *shard)
{
    for (struct store_loaded *loaded; (loaded = shard->loaded);) {
        shard->loaded = loaded->next;
        free_loaded(loaded);
    }
}
