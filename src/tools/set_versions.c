/* `mpipmem versions`, `verify`, `prune`, `rm` and `recover --all` for a set's snapshots. */
#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "tools/progress.h"
#include "tools/set_series.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Starts a line of output. */
static void print_prefix(const struct snapshot_owner *owner)
{
    core_print_name(stdout, owner->directory);
    printf(": %s ", store_dir_kind(&owner->set));
    core_print_name(stdout, owner->set.name);
    fputs(": ", stdout);
}

typedef enum tool_exit action(const struct snapshot_owner *owner,
                              const struct snapshot_listing *listing,
                              const struct tool_options *options, void *context);

static enum tool_exit each_series(const struct tool_options *options, action *act, void *context,
                                  int *found)
{
    struct tool_series series;
    enum tool_exit status = tool_report(tool_series_find(options, false, &series));
    for (size_t i = 0; i < series.count; i++) {
        const struct snapshot_owner *owner = &series.sets[i].owner;
        struct snapshot_listing listing = {0};
        if (!series.sets[i].on_file_system)
            continue;
        int error = snapshot_series_list(owner->directory, &listing);
        enum tool_exit own = error ? tool_report(error) : act(owner, &listing, options, context);
        status = CORE_MAX(status, own);
        *found += listing.count > 0;
        free(listing.items);
    }
    free(series.sets);
    return status;
}

bool tool_has_set_versions(const struct tool_options *options)
{
    struct tool_series series;
    bool any = !tool_series_find(options, false, &series) && series.count > 0;
    free(series.sets);
    return any;
}

/* ---- versions and verify ---- */

static bool has_same_version(const struct snapshot_reader *a, const struct snapshot_reader *b)
{
    bool same = a->locations && b->locations && a->summary.ranks == b->summary.ranks;
    for (int rank = 0; same && rank < a->summary.ranks; rank++)
        same = a->locations[rank].fingerprint == b->locations[rank].fingerprint;
    return same;
}

static enum tool_exit list_series(const struct snapshot_owner *owner,
                                  const struct snapshot_listing *listing,
                                  const struct tool_options *options, void *table)
{
    struct snapshot_reader readers[2] = {0};
    enum tool_exit status = TOOL_DONE;
    for (size_t i = 0, listed = 0; i < listing->count; i++) {
        if (!listing->items[i].files)
            continue;
        struct snapshot_reader *reader = &readers[listed++ % 2];
        const struct snapshot_summary *found = &reader->summary;
        int error = snapshot_reader_open(owner->directory, &listing->items[i], reader);
        if (error && snapshot_series_has(owner->directory, &listing->items[i]))
            status = tool_report(error);
        if (error || has_same_version(&readers[0], &readers[1]))
            continue;
        tool_print_version(table, options, found->version,
                           &(struct snapshot_version){.bytes = found->bytes,
                                                      .stored = found->bytes,
                                                      .time_ns = found->time * CORE_SECOND},
                           found->ranks);
    }
    snapshot_reader_close(&readers[0]);
    snapshot_reader_close(&readers[1]);
    return status;
}

enum tool_exit tool_list_set_versions(const struct tool_options *options, struct tool_table *table)
{
    return each_series(options, list_series, table, &(int){0});
}

static enum tool_exit verify_series(const struct snapshot_owner *owner,
                                    const struct snapshot_listing *listing,
                                    const struct tool_options *options, void *unused)
{
    struct snapshot_reader reader = {0};
    enum tool_exit status = TOOL_DONE;
    bool wanted = options->version == CORE_VERSION_LATEST;
    (void)unused;
    for (size_t i = 0; i < listing->count; i++) {
        if (!listing->items[i].files)
            continue;
        int error = snapshot_reader_open(owner->directory, &listing->items[i], &reader);
        if (!error && options->version >= 0 && options->version != reader.summary.version)
            continue;
        wanted = true;
        tool_progress_title("verifying");
        if (!error && !(error = snapshot_reader_verify(&reader, 0, 1))) {
            print_prefix(owner);
            printf("version %" PRId64 " is sound\n", reader.summary.version);
        }
        /* A verify holds up no running job, which may have dropped the version meanwhile. */
        if (error && snapshot_series_has(owner->directory, &listing->items[i]))
            status = tool_report(error);
    }
    snapshot_reader_close(&reader);
    if (wanted)
        return status;
    return tool_report(core_fail(MPI_ERR_NO_SUCH_FILE, "%s has no version %" PRId64,
                                 owner->directory, options->version));
}

enum tool_exit tool_verify_set_versions(const struct tool_options *options, int *found)
{
    return each_series(options, verify_series, NULL, found);
}

/* ---- prune and rm ---- */

/* A snapshot's number is in its files, so it is read before they go. -1 if it cannot be. */
static int read_numbers(const char *directory, const struct snapshot_listing *listing,
                        int64_t **numbers)
{
    struct snapshot_reader reader = {0};
    if (!(*numbers = calloc(listing->count + 1, sizeof **numbers)))
        return core_fail_memory();
    for (size_t i = 0; i < listing->count; i++) {
        bool whole = listing->items[i].files &&
                     !snapshot_reader_open(directory, &listing->items[i], &reader);
        (*numbers)[i] = whole ? reader.summary.version : -1;
    }
    snapshot_reader_close(&reader);
    return 0;
}

static void tell_removed(const struct snapshot_owner *owner, const struct snapshot_listing *before,
                         const int64_t *numbers)
{
    for (size_t i = 0; i < before->count; i++) {
        if (snapshot_series_has(owner->directory, &before->items[i]))
            continue;
        print_prefix(owner);
        if (numbers[i] < 0)
            puts("removed an unfinished or damaged version");
        else
            printf("removed version %" PRId64 "\n", numbers[i]);
    }
}

static int prune_locked(const struct snapshot_owner *owner, int64_t keep)
{
    struct backend_file *lock;
    struct snapshot_listing before = {0};
    int64_t *numbers = NULL;
    int error = snapshot_series_lock(owner->directory, &lock);
    if (!error && !(error = snapshot_series_list(owner->directory, &before)) &&
        !(error = read_numbers(owner->directory, &before, &numbers)) &&
        !(error = snapshot_series_prune(owner->directory, keep, true))) {
        tell_removed(owner, &before, numbers);
        snapshot_series_remove_if_empty(owner->directory);
    }
    backend_close(lock);
    free(numbers);
    free(before.items);
    return error;
}

static enum tool_exit prune_series(const struct snapshot_owner *owner,
                                   const struct snapshot_listing *listing,
                                   const struct tool_options *options, void *unused)
{
    int64_t keep = options->keep > 0 ? options->keep : options->age ? 1 : CORE_MAX(owner->keep, 1);
    int64_t whole = 0;
    struct snapshot_reader reader = {0};
    (void)unused;
    for (size_t i = listing->count; i-- > 0;) {
        if (!listing->items[i].files)
            continue;
        whole++;
        if (options->age && !snapshot_reader_open(owner->directory, &listing->items[i], &reader) &&
            !tool_is_old(options, (reader.summary.time + 1) * CORE_SECOND))
            keep = CORE_MAX(keep, whole);
    }
    snapshot_reader_close(&reader);
    int error = prune_locked(owner, keep);
    if (!error) {
        print_prefix(owner);
        printf("kept %" PRId64 " of %" PRId64 " versions\n", CORE_MIN(keep, whole), whole);
    }
    return tool_report(error);
}

enum tool_exit tool_prune_set_versions(const struct tool_options *options, int *found)
{
    return each_series(options, prune_series, NULL, found);
}

static int check_one_namespace(const struct tool_options *options, const struct tool_series *series)
{
    for (size_t i = 1; i < series->count && !options->force; i++) {
        const char *first = series->sets[0].owner.set.namespace_;
        const char *other = series->sets[i].owner.set.namespace_;
        if (strcmp(first, other) != 0)
            return core_fail(MPI_ERR_ARG,
                             "\"%s\" is in the namespaces \"%s\" and \"%s\": choose one with "
                             "MPIPMEM_NAMESPACE, or all with --force",
                             options->target, first, other);
    }
    return 0;
}

int tool_remove_set_versions(const struct tool_options *options, int *found)
{
    struct tool_series series;
    int error = tool_series_find(options, true, &series);
    bool any = false;
    for (size_t i = 0; i < series.count; i++)
        any |= series.sets[i].on_file_system;
    if (!error && any)
        error = check_one_namespace(options, &series);
    for (size_t i = 0; i < series.count && !error && core_job.rank == 0; i++) {
        const struct tool_found *set = &series.sets[i];
        if (set->on_file_system && set->in_use)
            error = core_fail(MPI_ERR_FILE_IN_USE, "%s \"%s\" is in use",
                              store_dir_kind(&set->owner.set), set->owner.set.name);
        else if (set->on_file_system)
            error = prune_locked(&set->owner, 0);
    }
    *found += any;
    free(series.sets);
    return tool_agree(error);
}

/* ---- recover --all ---- */

/* The series must not go to a directory that has only taken over the path of the run's. */
static int check_not_moved(const struct snapshot_owner *owner)
{
    const char *at = strstr(owner->set.namespace_, "@/");
    char run[BACKEND_NAME_MAX];
    struct backend_stat found;
    if (!at || !owner->run.inode)
        return 0;
    int length = snprintf(run, sizeof run, "%s/", at + 1);
    if (strncmp(owner->directory, run, (size_t)length) != 0)
        return 0;
    if (!backend_stat(run, &found) && !backend_id_differs(&found.id, &owner->run))
        return 0;
    return core_fail(MPI_ERR_NO_SUCH_FILE,
                     "its run directory is no longer at %s: run the program where that now is",
                     run);
}

static int copy_stores(const struct snapshot_owner *owner, struct snapshot_inventory *stores)
{
    struct backend_file *lock = NULL;
    struct snapshot_listed written;
    struct snapshot_reader reader = {0};
    int error = core_job.rank == 0 ? check_not_moved(owner) : 0;
    if (!error && core_job.rank == 0)
        error = snapshot_series_lock(owner->directory, &lock);
    if (!(error = tool_agree(error)) && !(error = snapshot_inventory_elect(stores)))
        error = snapshot_inventory_write(stores, owner, owner->keep, &written);
    if (!error && core_job.rank == 0 &&
        !(error = snapshot_reader_open(owner->directory, &written, &reader))) {
        snapshot_series_set_behind(owner->directory, false);
        print_prefix(owner);
        printf("saved version %" PRId64 "\n", reader.summary.version);
    }
    snapshot_reader_close(&reader);
    backend_close(lock);
    return tool_agree(error);
}

static int recover_set(const struct tool_options *options, const struct snapshot_owner *owner)
{
    struct snapshot_inventory stores;
    struct snapshot_reader reader = {0};
    snapshot_inventory_open(tool_comm(), &options->hints, &owner->set, &stores);
    int error = snapshot_inventory_scan_hosts(&stores);
    /* A snapshot that cannot be read is one more reason to make another. */
    if (!error && tool_series_open_newest(owner->directory, &reader))
        snapshot_reader_close(&reader);
    if (!error && tool_series_is_behind(&stores, &reader))
        error = copy_stores(owner, &stores);
    snapshot_reader_close(&reader);
    CORE_KEEPING_MESSAGE(snapshot_inventory_close(&stores));
    if (error)
        core_describe("%s \"%s\": %s", store_dir_kind(&owner->set), owner->set.name,
                      core_message());
    return error;
}

enum tool_exit tool_recover_sets(const struct tool_options *options)
{
    struct tool_series series;
    int error = tool_series_find(options, true, &series);
    enum tool_exit status = core_job.rank == 0 ? tool_report(error) : TOOL_DONE;
    for (size_t i = 0; i < series.count && !error; i++) {
        const struct tool_found *set = &series.sets[i];
        int failure = set->owner.keep && !set->in_use ? recover_set(options, &set->owner) : 0;
        if (failure && core_job.rank == 0)
            status = tool_report(failure);
    }
    free(series.sets);
    return status;
}
