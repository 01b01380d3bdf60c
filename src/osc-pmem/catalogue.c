/* Listing and deleting windows that are not open. */
#include "osc-pmem/catalogue.h"

#include "core/base/error.h"
#include "core/rpc/collective.h"
#include "snapshot/set/set.h"
#include "store/set/dir.h"
#include "store/set/set.h"

#include <stdlib.h>
#include <string.h>

struct catalogue {
    const char *namespace_;
    struct entry {
        mpipmem_win_entry shown;
        char name[CORE_NAME_MAX];
    } * entries;
    size_t count;
};

static int add_entry(struct catalogue *catalogue, const struct store_shard *shard,
                     const struct store_version *version)
{
    struct entry *more = core_grow(catalogue->entries, catalogue->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    catalogue->entries = more;
    struct entry *entry = &catalogue->entries[catalogue->count++];
    memcpy(entry->name, shard->id.name, sizeof entry->name);
    entry->shown = (mpipmem_win_entry){
        .rank = (int)shard->id.rank,
        .ranks = (int)shard->id.ranks,
        .version = version->number,
        .bytes = (int64_t)store_index_bytes(&shard->index, version->number),
        .time = version->time,
    };
    return 0;
}

/* A damaged shard has no versions to show; `mpipmem verify` names it. */
static int add_shard(const struct store *directory, int rank, void *catalogue)
{
    struct store_shard *shard;
    if (store_shard_open(directory, rank, &shard))
        return 0;
    const struct store_index *index = &shard->index;
    int error = 0;
    for (size_t i = 0; i < index->head.versions && !error; i++)
        if (index->versions[i].number > 0 || index->head.versions == 1)
            error = add_entry(catalogue, shard, &index->versions[i]);
    store_shard_close(shard);
    return error;
}

static int add_set(const struct store_listing *set, void *context)
{
    struct catalogue *catalogue = context;
    if (set->deleted || !set->id || set->id->kind != STORE_SET_WINDOW ||
        strcmp(set->id->namespace_, catalogue->namespace_) != 0)
        return 0;
    return store_dir_each_shard(set->directory, add_shard, catalogue);
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    if (!order)
        order = a->shown.rank - b->shown.rank;
    return order ? order : a->shown.version < b->shown.version ? -1 : 1;
}

int osc_catalogue_list(MPI_Info info, mpipmem_win_visitor *visit, void *context)
{
    struct core_hints hints;
    struct catalogue catalogue = {.namespace_ = hints.namespace_};
    struct store *store = NULL;
    int error = core_hints_read(CORE_WINDOW, NULL, info, true, &hints);
    if (!error)
        error = store_open_hinted(&hints, &store);
    if (!error)
        error = store_dir_list(store, add_set, &catalogue);
    store_close(store);
    if (!error && catalogue.count > 0)
        qsort(catalogue.entries, catalogue.count, sizeof *catalogue.entries, compare_entries);
    for (size_t i = 0; i < catalogue.count && !error; i++) {
        catalogue.entries[i].shown.name = catalogue.entries[i].name;
        visit(&catalogue.entries[i].shown, context);
    }
    free(catalogue.entries);
    return error;
}

int mpipmem_win_list(MPI_Info info, mpipmem_win_visitor *visit, void *context)
{
    return core_raise_comm(MPI_COMM_SELF, visit ? osc_catalogue_list(info, visit, context)
                                                : core_fail(MPI_ERR_ARG, "the visitor is NULL"));
}

static int delete_from(MPI_Comm comm, const char *name, int64_t version, MPI_Info info)
{
    struct core_hints hints;
    struct store_set_options options = {.kind = STORE_SET_WINDOW, .name = name, .hints = &hints};
    int error = core_hints_load(comm, CORE_WINDOW, name, info, &hints);
    return error ? error : snapshot_set_delete(comm, &options, version);
}

int mpipmem_win_delete(MPI_Comm comm, const char *name, MPI_Info info)
{
    return core_raise_comm(comm, delete_from(comm, name, -1, info));
}

int mpipmem_win_delete_version(MPI_Comm comm, const char *name, int64_t version, MPI_Info info)
{
    int error = core_agree(comm, version > 0 ? 0 : core_fail(MPI_ERR_ARG, "versions count from 1"));
    return core_raise_comm(comm, error ? error : delete_from(comm, name, version, info));
}
