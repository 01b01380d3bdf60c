/* What the `mpipmem` command does with files' cached data. */
#include "core/error.h"
#include "mpiio-cache/recovery/recover.h"
#include "mpiio-cache/recovery/scan.h"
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

static int match_piece(const struct cache_finding *finding, struct cache_part *part, void *file)
{
    if (finding->condition != CACHE_DEAD || finding->shelf != CACHE_IN_USE ||
        finding->phase != CACHE_UNSYNCED || !backend_id_matches(&finding->file, file))
        return 0;
    return core_fail(
        MPI_ERR_IO,
        "this file has unsynced data under its former name %s: move it back to recover it",
        part->piece.plan->name);
}

static int match_store(const struct store *store, void *file)
{
    return cache_survey(store, NULL, false, match_piece, file);
}

/* Caches go by name, so one of a file that was renamed after the crash has to be searched for. */
static int check_former_names(const struct tool_options *options)
{
    struct backend_stat file;
    if (backend_stat(options->target, &file))
        return 0;
    return store_each(options->hints.path, options->hints.flush, match_store, &file.id);
}

enum tool_exit tool_recover(const struct tool_options *options)
{
    struct cache_recovery recovery;
    int error = recover(options, options->force ? CACHE_FORCE : CACHE_RECOVER, &recovery);
    if (error || (error = check_former_names(options)))
        return tool_report(error);
    core_print_name(stdout, options->target);
    if (recovery.applied)
        printf(": recovered %" PRId64 " bytes\n", recovery.applied);
    else
        puts(recovery.incomplete ? ": not recovered" : ": nothing to recover");
    if (recovery.aside && !options->force)
        core_warn("%s has data set aside from an earlier crash, which --force would apply",
                  recovery.file);
    return recovery.incomplete ? TOOL_FAILED : TOOL_DONE;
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
    if (finding->shelf == CACHE_ASIDE)
        return "set-aside";
    return finding->phase != CACHE_IDLE && (finding->unsynced || finding->lanes) ? "crashed"
                                                                                 : "clean";
}

static int list_piece(const struct cache_finding *finding, struct cache_part *part, void *store)
{
    if (finding->shelf != CACHE_NEW)
        tool_list_row(finding->label.copy ? "journal" : "file",
                      finding->phase == CACHE_IDLE ? 0 : finding->unsynced, describe(finding),
                      ((const struct store *)store)->path,
                      finding->planned ? part->piece.plan->name : part->piece.map.path);
    return 0;
}

int tool_list_files(const struct store *store)
{
    return cache_survey(store, NULL, true, list_piece, (void *)store);
}

struct verification {
    const struct store *store;
    int found, error;
};

static int verify_piece(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    struct verification *verification = context;
    verification->found++;
    if (finding->condition > CACHE_DEAD) {
        verification->error = core_fail(MPI_ERR_IO, "%s", finding->problem);
    } else if (finding->planned) {
        core_print_name(stdout, part->piece.plan->name);
        printf(": the %s in ", finding->label.copy ? "journal" : "cache");
        core_print_name(stdout, verification->store->path);
        puts(finding->condition == CACHE_LIVE ? " is open"
             : finding->label.copy            ? " is sound"
                                              : " has sound records (its data has no checksums)");
    }
    return verification->error;
}

int tool_verify_file(const struct store *store, const struct tool_options *options, int *found)
{
    char file[BACKEND_NAME_MAX], folder[CACHE_PIECE_NAME_MAX];
    struct verification verification = {store, 0, 0};
    if (backend_canonical(options->target, file))
        return 0;
    cache_folder_name(file, folder);
    int error = cache_survey(store, folder, true, verify_piece, &verification);
    *found += verification.found;
    return error;
}
