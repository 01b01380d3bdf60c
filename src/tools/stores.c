/* `mpipmem verify`, `prune` and `rm`, whose target may be of any kind, and in any store. */
#include "core/base/error.h"
#include "core/base/job.h"
#include "tools/walk.h"

/* Collective: the command's status, given that its target must have been found somewhere. */
static enum tool_exit conclude(const struct tool_walk *walk, enum tool_exit status)
{
    if (tool_any(walk->found || status != TOOL_DONE) || core_job.rank)
        return status;
    return tool_report(core_fail(MPI_ERR_NO_SUCH_FILE, "nothing is kept of %s under pmem_path=%s",
                                 walk->options->target, walk->options->hints.path));
}

static enum tool_exit on_versions(struct tool_walk *walk,
                                  enum tool_exit (*act)(const struct tool_options *),
                                  enum tool_exit (*act_on_sets)(const struct tool_options *, int *),
                                  enum tool_exit status)
{
    if (core_job.rank == 0) {
        enum tool_exit own = act_on_sets(walk->options, &walk->found);
        status = CORE_MAX(status, own);
    }
    if (core_job.rank == 0 && tool_file_has_versions(walk->options)) {
        enum tool_exit own = act(walk->options);
        status = CORE_MAX(status, own);
        walk->found++;
    }
    return conclude(walk, status);
}

static int verify_store(const struct store *store, struct tool_walk *walk)
{
    int error = tool_verify_file(store, walk->options, &walk->found);
    if (!error)
        error = tool_verify_pools(store, walk->options, &walk->found);
    return error ? error : tool_verify_sets(store, walk->options, &walk->found);
}

enum tool_exit tool_verify(const struct tool_options *options)
{
    struct tool_walk walk = {.options = options, .visit = verify_store};
    enum tool_exit status = tool_walk_stores(&walk);
    enum tool_exit complete = tool_report(tool_verify_sets_complete(options));
    return on_versions(&walk, tool_verify_versions, tool_verify_set_versions,
                       CORE_MAX(status, complete));
}

static int prune_store(const struct store *store, struct tool_walk *walk)
{
    int error = walk->options->target ? 0 : tool_prune_files(store, walk->options);
    if (!error)
        error = tool_prune_sets(store, walk->options, &walk->found);
    return error ? error : tool_prune_pools(store, walk->options, &walk->found);
}

enum tool_exit tool_prune(const struct tool_options *options)
{
    struct tool_walk walk = {.options = options, .visit = prune_store};
    enum tool_exit status = tool_walk_stores(&walk);
    if (!options->target)
        return status;
    if (core_job.rank == 0 && !walk.found && tool_is_directory(options->target) &&
        !tool_has_set_versions(options)) {
        enum tool_exit own = tool_prune_directory(options);
        status = CORE_MAX(status, own);
        walk.found++;
    }
    return on_versions(&walk, tool_prune_versions, tool_prune_set_versions, status);
}

static int remove_from_store(const struct store *store, struct tool_walk *walk)
{
    int error = tool_remove_sets(store, walk->options, &walk->found);
    return error ? error : tool_remove_pools(store, walk->options, &walk->found);
}

enum tool_exit tool_rm(const struct tool_options *options)
{
    struct tool_walk walk = {.options = options, .visit = remove_from_store};
    /* The versions on the file system go first, or the next run would find them and resume. */
    int error = tool_remove_set_versions(options, &walk.found);
    if (error)
        return tool_report_once(error);
    enum tool_exit file = core_job.rank == 0 ? tool_remove_file(options, &walk.found) : TOOL_DONE;
    /* The other ranks serve rank 0 until it is done. */
    tool_any(false);
    enum tool_exit sets = tool_walk_stores(&walk), status = CORE_MAX(file, sets);
    /* A state may be called as a directory is, and then the files in that are not meant. */
    if (!tool_any(walk.found || status != TOOL_DONE))
        status = tool_remove_directory(options, &walk.found);
    return conclude(&walk, status);
}
