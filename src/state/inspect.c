#include "state/inspect.h"

#include "store/set/dir.h"
#include "store/set/set.h"

#include <string.h>

struct inspection {
    const char *prefix, *key, *namespace_;
    state_inspector *visit;
    void *context;
};

static const struct store_entry *find_entry(const struct store_index *index, const char *key,
                                            int64_t version)
{
    for (size_t i = 0; i < index->head.entries; i++)
        if (store_entry_in(&index->entries[i], version) && index->entries[i].bytes > 0 &&
            strcmp(index->entries[i].label, key) == 0)
            return &index->entries[i];
    return NULL;
}

static int inspect_set(const struct store_listing *set, void *context)
{
    const struct inspection *inspection = context;
    const struct store_shard_id *id = set->id;
    struct store_shard *shard;
    if (!id || set->deleted || id->kind != STORE_SET_STATE ||
        strcmp(id->namespace_, inspection->namespace_) != 0 ||
        strncmp(id->name, inspection->prefix, strlen(inspection->prefix)) != 0 ||
        store_shard_open(set->directory, (int)id->rank, &shard))
        return 0;
    int64_t version = store_index_newest(&shard->index);
    const struct store_entry *entry = find_entry(&shard->index, inspection->key, version);
    struct store_map map = {0};
    bool is_mapped = entry && !store_shard_map(shard, entry, &map);
    inspection->visit(id->name, version, is_mapped ? map.base : NULL, is_mapped ? entry->bytes : 0,
                      inspection->context);
    store_map_close(&map);
    store_shard_close(shard);
    return 0;
}

void mpipmem_state_inspect(const char *prefix, const char *key, state_inspector *visit,
                           void *context)
{
    struct core_hints hints;
    struct store *store;
    if (core_hints_read(CORE_STATE, prefix, MPI_INFO_NULL, false, &hints) ||
        store_open_hinted(&hints, &store))
        return;
    store_dir_list(store, inspect_set,
                   &(struct inspection){prefix, key, hints.namespace_, visit, context});
    store_close(store);
}

struct state_settings mpipmem_state_settings(const char *name)
{
    struct core_hints hints;
    struct store *store = NULL;
    if (core_hints_read(CORE_STATE, name, MPI_INFO_NULL, false, &hints))
        return (struct state_settings){0};
    bool flushes = !store_open_hinted(&hints, &store) && hints.flush != CORE_FLUSH_NONE;
    store_close(store);
    return (struct state_settings){hints.failsafe & CORE_LEVEL_LOG, flushes};
}
