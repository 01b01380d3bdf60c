/* What `mpipmem ls`, `verify` and `rm` do for files' cached data. */
#include "core/base/job.h"
#include "mpiio-cache/recovery/scan.h"
#include "tools/find.h"
#include "tools/ls.h"
#include "tools/progress.h"

#include <inttypes.h>

/* ---- ls ---- */

static const char *describe(const struct cache_finding *finding)
{
    if (finding->condition == CACHE_LIVE)
        return "open";
    if (finding->condition >= CACHE_DAMAGED)
        return finding->condition == CACHE_NEWER ? "newer" : "damaged";
    if (finding->state == CACHE_ASIDE)
        return "set-aside";
    return finding->has_records || finding->has_intents ? "crashed" : "clean";
}

static const char *kind_of(const struct cache_finding *finding)
{
    return finding->copy ? "journal" : "cache";
}

static int list_source(struct cache_source *source, void *listing)
{
    const struct cache_finding *finding = &source->finding;
    tool_list_row(listing, &(struct tool_row){.kind = finding->copy ? "journal" : "file",
                                              .state = describe(finding),
                                              .name = finding->name,
                                              .store = source->store,
                                              .unsynced = finding->unsynced,
                                              .time = cache_last_use(finding),
                                              .open = finding->condition == CACHE_LIVE});
    return 0;
}

int tool_list_files(const struct store *store, struct tool_listing *listing)
{
    return cache_scan(store, &(struct cache_scan){.thorough = true}, list_source, listing);
}

/* ---- verify ---- */

static int verify_source(struct cache_source *source, void *found)
{
    const struct cache_finding *finding = &source->finding;
    ++*(int *)found;
    if (finding->condition > CACHE_DEAD)
        return core_fail(MPI_ERR_IO, "%s", finding->problem);
    core_print_name(stdout, finding->name);
    printf(": the %s in ", kind_of(finding));
    core_print_name(stdout, source->store->path);
    puts(finding->condition == CACHE_LIVE       ? " is open"
         : finding->copy || finding->format > 1 ? " is sound"
                                                : " has sound records (its data has no checksums)");
    return 0;
}

int tool_verify_file(const struct store *store, const struct tool_options *options, int *found)
{
    char file[BACKEND_NAME_MAX];
    struct backend_stat status;
    if (backend_canonical(options->target, file))
        return 0;
    struct cache_scan scan = {file, backend_stat(file, &status) ? NULL : &status.id,
                              .thorough = true};
    return cache_scan(store, &scan, verify_source, found);
}

/* ---- rm ---- */

enum tool_exit tool_remove_file(const struct tool_options *options, int *found)
{
    struct cache_recovery recovery;
    int error = tool_act_on_file(options, CACHE_DROP_ALL, &recovery);
    *found += recovery.dead + recovery.aside + recovery.live;
    if (!error && recovery.dead + recovery.aside > 0) {
        core_print_name(stdout, options->target);
        printf(": removed its cached data, with %" PRId64 " unsynced bytes\n", recovery.dropped);
        fflush(stdout);
    }
    return tool_report(error);
}

static bool is_any(const struct cache_finding *finding)
{
    (void)finding;
    return true;
}

enum tool_exit tool_remove_directory(const struct tool_options *options, int *found)
{
    struct tool_files files;
    enum tool_exit status = tool_find_files(options, is_any, &files);
    tool_progress_end();
    for (const struct tool_file *file = files.list; file < files.list + files.count; file++) {
        struct tool_options own;
        if (file->rank != core_job.rank)
            continue;
        int error = tool_options_of_file(options, file->name, &own);
        enum tool_exit removal = error ? tool_report(error) : tool_remove_file(&own, found);
        status = CORE_MAX(status, removal);
    }
    tool_files_free(&files);
    return status;
}
