/* `mpipmem recover` and `restore`: bringing files up to what was promised, or back to a version. */
#include "mpiio-cache/recovery/recover.h"
#include "core/base/job.h"
#include "mpiio-cache/recovery/mappings.h"
#include "tools/find.h"
#include "tools/progress.h"
#include "tools/walk.h"

#include <errno.h>
#include <inttypes.h>

static int act_on_file(const struct tool_options *options, struct cache_recovery *recovery)
{
    static char file[BACKEND_NAME_MAX];
    recovery->file = file;
    recovery->hints = &options->hints;
    int error = backend_canonical(options->target, file);
    if (error)
        return backend_check(error, "find", options->target);
    error = cache_recover(recovery);
    if (!error && recovery->live)
        error = core_fail(MPI_ERR_FILE_IN_USE, "%s is open in a job that is still running", file);
    return error;
}

int tool_act_on_file(const struct tool_options *options, enum cache_aim aim,
                     struct cache_recovery *recovery)
{
    *recovery = (struct cache_recovery){.aim = aim};
    return act_on_file(options, recovery);
}

/* Puts a version in the file's place. Only then does what came after it go, as `aim` says. */
static enum tool_exit go_back(const struct tool_options *options, enum cache_aim aim)
{
    struct cache_recovery recovery;
    enum tool_exit status = tool_report(tool_act_on_file(options, CACHE_PROBE, &recovery));
    struct backend_stat replaced;
    if (backend_stat(options->target, &replaced))
        replaced = (struct backend_stat){0};
    if (status == TOOL_DONE)
        status = tool_restore(options);
    recovery = (struct cache_recovery){.aim = aim, .replaced = &replaced};
    return status == TOOL_DONE ? tool_report(act_on_file(options, &recovery)) : status;
}

enum tool_exit tool_roll_back(const struct tool_options *options)
{
    return options->to ? tool_restore(options) : go_back(options, CACHE_DROP);
}

/* ---- One file ---- */

static bool is_absent(const char *name)
{
    return backend_stat(name, &(struct backend_stat){0}) == -ENOENT;
}

static int recover(const struct tool_options *options, struct cache_recovery *recovery)
{
    return tool_act_on_file(options, options->force ? CACHE_FORCE : CACHE_RECOVER, recovery);
}

/* Tells what a recovery has done. One that has done nothing is told of only if it was `named`. */
static enum tool_exit conclude(const struct tool_options *options,
                               const struct cache_recovery *recovery, bool named)
{
    if (recovery->lacking && tool_file_has_versions(options)) {
        (void)go_back(options, CACHE_SET_ASIDE);
        return TOOL_FAILED;
    }
    if (named || recovery->changed || recovery->incomplete) {
        core_print_name(stdout, options->target);
        if (recovery->applied || (recovery->changed && !recovery->incomplete))
            printf(": recovered %" PRId64 " bytes\n", recovery->applied);
        else
            puts(recovery->incomplete ? ": not recovered" : ": nothing to recover");
        fflush(stdout);
    }
    if (recovery->aside && !options->force)
        core_warn("%s has data set aside from an earlier crash, which --force would apply",
                  recovery->file);
    return recovery->incomplete ? TOOL_FAILED : TOOL_DONE;
}

static enum tool_exit recover_named_file(const struct tool_options *options)
{
    struct cache_recovery recovery;
    tool_progress_title("recovering");
    int error = recover(options, &recovery);
    if (error)
        return tool_report(error);
    if (!recovery.dead && !recovery.aside && is_absent(options->target))
        core_warn("%s does not exist, and has no cached data under pmem_path=%s%s", options->target,
                  options->hints.path,
                  tool_file_has_versions(options) ? "; `mpipmem restore` brings back a version"
                                                  : "");
    return conclude(options, &recovery, true);
}

/* ---- Many ---- */

int tool_options_of_file(const struct tool_options *options, const char *name,
                         struct tool_options *own)
{
    *own = *options;
    own->target = name;
    return core_hints_read(CORE_FILE, name, MPI_INFO_NULL, false, &own->hints);
}

/* A running job's file lacks nothing, so here it is no failure. */
static enum tool_exit recover_found_file(const struct tool_options *options, const char *name,
                                         bool *told)
{
    struct tool_options own;
    struct cache_recovery recovery = {0};
    int error = tool_options_of_file(options, name, &own);
    if (!error)
        error = recover(&own, &recovery);
    bool running = error == MPI_ERR_FILE_IN_USE && recovery.live;
    *told |= error || recovery.changed || recovery.incomplete;
    if (running && !options->all)
        core_warn("%s", core_message());
    return error && !running ? tool_report(error) : conclude(&own, &recovery, false);
}

/*
 * Collective. Each file is led by one rank, so hosts work side by side on files of their own. Names
 * that lead nowhere come last: a file that has moved is listed under its former name too.
 */
static enum tool_exit recover_list(const struct tool_options *options, struct tool_files *files)
{
    enum tool_exit status = TOOL_DONE;
    bool told = false;
    char title[64];
    size_t done = 0;
    cache_mappings_keep(true);
    for (int last = false; last <= true; last++) {
        for (struct tool_file *file = files->list; file < files->list + files->count; file++) {
            if (file->rank != core_job.rank || file->done || (!last && is_absent(file->name)))
                continue;
            file->done = true;
            snprintf(title, sizeof title, "recovering file %zu of %zu", ++done, files->count);
            tool_progress_title(title);
            enum tool_exit own = recover_found_file(options, file->name, &told);
            status = CORE_MAX(status, own);
        }
        told = tool_any(told);
    }
    cache_mappings_keep(false);
    if (!told && options->target && core_job.rank == 0) {
        core_print_name(stdout, options->target);
        puts(": nothing to recover");
    }
    return status;
}

/* What a job has only read, or has drained, stays in the stores for the next. */
static bool may_be_unsynced(const struct cache_finding *finding)
{
    return finding->flags & CACHE_WRITABLE && finding->state != CACHE_RETAINED;
}

static bool is_crashed(const struct cache_finding *finding)
{
    return may_be_unsynced(finding) && finding->condition != CACHE_LIVE &&
           finding->state != CACHE_ASIDE;
}

enum tool_exit tool_recover(const struct tool_options *options)
{
    struct tool_files files = {0};
    enum tool_exit found = TOOL_DONE, recovered = TOOL_DONE, saved = TOOL_DONE;
    bool first = core_job.rank == 0;
    bool many = options->all || tool_any(first && tool_is_directory(options->target));
    /* The stores may know a name that is gone as a directory's. */
    if (many || tool_any(first && is_absent(options->target)))
        found = tool_find_files(options, options->all ? is_crashed : may_be_unsynced, &files);
    if (many || tool_any(files.count > 0))
        recovered = recover_list(options, &files);
    else if (first)
        recovered = recover_named_file(options);
    tool_files_free(&files);
    if (options->all) {
        tool_progress_title("saving windows and states");
        saved = tool_recover_sets(options);
    }
    return CORE_MAX(CORE_MAX(found, recovered), saved);
}
