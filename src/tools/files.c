/* What the `mpipmem` command does with files' cached data. */
#include "core/context.h"
#include "core/error.h"
#include "core/job.h"
#include "mpiio-cache/recovery/recover.h"
#include "mpiio-cache/recovery/scan.h"
#include "mpiio-cache/recovery/sweep.h"
#include "tools/tool.h"

#include <inttypes.h>

static int recover(const struct tool_options *options, enum cache_aim aim,
                   struct cache_recovery *recovery)
{
    static char file[BACKEND_NAME_MAX];
    *recovery = (struct cache_recovery){.file = file, .hints = &options->hints, .aim = aim};
    int error = backend_canonical(options->target, file);
    if (error)
        return backend_check(error, "find", options->target);
    error = cache_recover(recovery);
    if (!error && recovery->live)
        error = core_fail(MPI_ERR_FILE_IN_USE, "%s is open in a job that is still running", file);
    return error;
}

enum tool_exit tool_recover(const struct tool_options *options)
{
    struct cache_recovery recovery;
    int error = recover(options, options->force ? CACHE_FORCE : CACHE_RECOVER, &recovery);
    if (error)
        return tool_report(error);
    core_print_name(stdout, options->target);
    if (recovery.applied)
        printf(": recovered %" PRId64 " bytes\n", recovery.applied);
    else
        puts(recovery.incomplete ? ": not recovered"
             : recovery.changed  ? ": recovered 0 bytes"
                                 : ": nothing to recover");
    if (recovery.aside && !options->force)
        core_warn("%s has data set aside from an earlier crash, which --force would apply",
                  recovery.file);
    return recovery.incomplete ? TOOL_FAILED : TOOL_DONE;
}

/* What several hosts know of is recovered by the one that comes first. Live jobs are left alone. */
static enum tool_exit recover_files_of_host(const struct tool_options *options)
{
    struct cache_names names;
    enum tool_exit status = tool_report(cache_dead_files(&options->hints, NULL, &names));
    for (size_t i = 0; i < names.count; i++) {
        struct cache_recovery recovery = {names.list[i], &options->hints, .aim = CACHE_RECOVER};
        if (tool_report(cache_recover(&recovery)) != TOOL_DONE || recovery.incomplete)
            status = TOOL_FAILED;
        if (recovery.changed) {
            core_print_name(stdout, recovery.file);
            printf(": recovered %" PRId64 " bytes\n", recovery.applied);
        }
    }
    cache_names_free(&names);
    return status;
}

enum tool_exit tool_recover_files(const struct tool_options *options)
{
    enum tool_exit status = core_is_first_of_host() ? recover_files_of_host(options) : TOOL_DONE;
    /* Until here, every rank answers for its host's stores. */
    if (core_job.started)
        core_context_agree(core_context_of_job(), 0, NULL, 0);
    return status;
}

enum tool_exit tool_roll_back(const struct tool_options *options)
{
    struct cache_recovery recovery;
    if (options->to)
        return tool_restore(options);
    enum tool_exit status = tool_report(recover(options, CACHE_PROBE, &recovery));
    if (status == TOOL_DONE)
        status = tool_restore(options);
    /* Only once the version is in place does what came after it go. */
    return status == TOOL_DONE ? tool_report(recover(options, CACHE_DROP, &recovery)) : status;
}

int tool_remove_file(const struct tool_options *options, int *found)
{
    struct cache_recovery recovery;
    int error = recover(options, CACHE_DROP_ALL, &recovery);
    *found += recovery.dead + recovery.aside + recovery.live;
    return error;
}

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

static int list_source(struct cache_source *source, void *unused)
{
    const struct cache_finding *finding = &source->finding;
    (void)unused;
    tool_list_row(finding->copy ? "journal" : "file", finding->unsynced, describe(finding),
                  source->store->path, finding->name);
    return 0;
}

int tool_list_files(const struct store *store)
{
    return cache_scan(store, &(struct cache_scan){.thorough = true}, list_source, NULL);
}

static void tell_pruned(const struct cache_source *source)
{
    if (!source->finding.has_records)
        return;
    core_print_name(stdout, source->finding.name);
    printf(": removed %" PRId64 " unsynced bytes, as the file has been deleted or replaced\n",
           source->finding.unsynced);
}

void tool_prune_files(const struct store *store)
{
    cache_store_sweep(store, &(struct cache_sweep){.orphans = true, .tell = tell_pruned});
}

static int verify_source(struct cache_source *source, void *found)
{
    const struct cache_finding *finding = &source->finding;
    ++*(int *)found;
    if (finding->condition > CACHE_DEAD)
        return core_fail(MPI_ERR_IO, "%s", finding->problem);
    core_print_name(stdout, finding->name);
    printf(": the %s in ", finding->copy ? "journal" : "cache");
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
