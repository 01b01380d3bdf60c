#include "tools/set_series.h"

#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "snapshot/set/owner.h"

#include <stdlib.h>
#include <string.h>

MPI_Comm tool_comm(void)
{
    return core_job.started ? MPI_COMM_WORLD : MPI_COMM_NULL;
}

int tool_agree(int error)
{
    return core_agree(tool_comm(), error);
}

struct search {
    const struct tool_options *options;
    bool any_name; /* the target is a directory of versions */
    struct tool_series *series;
};

/* The first to name a set says where its series is, and may be the only one that knows. */
static int add(struct tool_series *series, const struct tool_found *set)
{
    for (struct tool_found *known = series->sets; known < series->sets + series->count; known++) {
        bool same_set = store_dir_key(&known->owner.set) == store_dir_key(&set->owner.set);
        if (!same_set &&
            (!*set->owner.directory || strcmp(known->owner.directory, set->owner.directory) != 0))
            continue;
        bool in_use = known->in_use || set->in_use;
        if (!known->is_near && !known->owner.keep && (set->owner.keep || set->is_near))
            *known = *set;
        known->in_use = in_use;
        return 0;
    }
    struct tool_found *more = core_grow(series->sets, series->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    series->sets = more;
    more[series->count++] = *set;
    return 0;
}

static bool is_meant(const struct search *search, const struct store_shard_id *set)
{
    const struct tool_options *options = search->options;
    const char *namespace_ = options->hints.namespace_;
    return (!*namespace_ || strcmp(set->namespace_, namespace_) == 0) &&
           (!options->target || search->any_name || strcmp(set->name, options->target) == 0);
}

static int add_from_root(const struct snapshot_owner *owner, void *context)
{
    const struct search *search = context;
    if (!is_meant(search, &owner->set))
        return 0;
    return add(search->series, &(struct tool_found){*owner, true, true, false});
}

static int add_from_store(const struct store_listing *listing, void *context)
{
    const struct search *search = context;
    struct tool_found set = {.in_use = listing->in_use};
    struct backend_stat found;
    if (listing->deleted || !listing->id || !is_meant(search, listing->id) ||
        (listing->id->kind != STORE_SET_WINDOW && listing->id->kind != STORE_SET_STATE))
        return 0;
    if (!snapshot_owner_read_tag(listing->directory, &set.owner))
        set.owner = (struct snapshot_owner){.set = *listing->id};
    set.on_file_system = *set.owner.directory && !backend_stat(set.owner.directory, &found);
    return add(search->series, &set);
}

static int search_store(const struct store *store, void *search)
{
    return store_dir_list(store, add_from_store, search);
}

static int search_root(struct search *search)
{
    const struct tool_options *options = search->options;
    char root[BACKEND_NAME_MAX];
    int error = 0;
    if (!strchr(options->target, '/') &&
        !snapshot_name_root(options->hints.checkpoint_dir, options->target, root))
        error = snapshot_each_owner(root, add_from_root, search);
    if (error || search->series->count || !strstr(options->target, ".versions") ||
        backend_canonical(options->target, root))
        return error;
    search->any_name = true;
    error = snapshot_each_owner(root, add_from_root, search);
    search->any_name = search->series->count > 0;
    return error;
}

static int gather(struct tool_series *series)
{
    void *all;
    size_t bytes;
    int error = core_gather_all(MPI_COMM_WORLD, series->sets, series->count * sizeof *series->sets,
                                &all, &bytes);
    free(series->sets);
    *series = (struct tool_series){0};
    for (size_t i = 0; i < bytes / sizeof *series->sets && !error; i++)
        error = add(series, (const struct tool_found *)all + i);
    free(all);
    return tool_agree(error);
}

int tool_series_find(const struct tool_options *options, bool together, struct tool_series *series)
{
    struct search search = {.options = options, .series = series};
    *series = (struct tool_series){0};
    int error = options->target ? search_root(&search) : 0;
    if (!error && !search.any_name)
        error = store_each(options->hints.path, options->hints.flush, search_store, &search);
    if (together && core_job.size > 1 && !(error = tool_agree(error)))
        error = gather(series);
    return error;
}

int tool_series_open_newest(const char *directory, struct snapshot_reader *reader)
{
    struct snapshot_listing listing = {0};
    int error = core_job.rank == 0 && *directory ? snapshot_series_list(directory, &listing) : 0;
    while (listing.count > 0 && !listing.items[listing.count - 1].files)
        listing.count--;
    int64_t any = listing.count > 0;
    if (!error && any)
        error = snapshot_reader_open(directory, &listing.items[listing.count - 1], reader);
    free(listing.items);
    if ((error = tool_agree(error)) || core_job.size == 1)
        return error;
    error = core_allreduce_max(MPI_COMM_WORLD, &any, 1);
    return error || !any ? error : snapshot_reader_share(MPI_COMM_WORLD, reader);
}

bool tool_series_is_behind(const struct snapshot_inventory *stores,
                           const struct snapshot_reader *reader)
{
    return stores->version > 0 && stores->opened >= reader->summary.id.opened &&
           (stores->has_fixed || !snapshot_inventory_is_in(stores, reader));
}
