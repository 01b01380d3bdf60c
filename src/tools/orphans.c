/* What `mpipmem prune` does for files' cached data, above all that of files which are gone. */
#include "mpiio-cache/recovery/remains.h"
#include "mpiio-cache/recovery/sweep.h"
#include "tools/tool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* The files that were missed in any store, so that each is sought and told of once. */
static struct tool_missing *missing;
static size_t missing_count;

static bool has_lost_directory(const char *name)
{
    char directory[BACKEND_NAME_MAX];
    snprintf(directory, sizeof directory, "%s", name);
    backend_sibling(directory, ".");
    return backend_stat(directory, &(struct backend_stat){0}) == -ENOENT;
}

/* Whether its name no longer leads to its file, nor any other in that directory. */
static bool is_missing(const struct cache_finding *finding)
{
    struct backend_stat status;
    int failed = backend_stat(finding->name, &status);
    if (failed ? failed != -ENOENT : !cache_is_replaced(&finding->file, &status.id))
        return false;
    char *renamed = backend_find_renamed(finding->name, &finding->file);
    free(renamed);
    return !renamed;
}

/* A file that is new to the list is added to it, as TOOL_UNEXAMINED. */
static enum tool_fate fate_of(const struct cache_finding *finding)
{
    for (const struct tool_missing *at = missing; at < missing + missing_count; at++) {
        if (memcmp(&at->id, &finding->file, sizeof at->id) == 0 &&
            strcmp(at->name, finding->name) == 0)
            return at->fate;
    }
    struct tool_missing *more = core_grow(missing, missing_count, sizeof *more);
    if (more) {
        missing = more;
        more[missing_count] = (struct tool_missing){strdup(finding->name), finding->file, 0};
        missing_count += more[missing_count].name != NULL;
    }
    return TOOL_UNEXAMINED;
}

/* A directory that is gone may not be mounted, so then the file's fate counts only with an age. */
static bool may_go(const char *name, enum tool_fate fate, const struct tool_options *options)
{
    return fate == TOOL_DELETED && (options->age || !has_lost_directory(name));
}

static bool is_unwanted(const struct cache_finding *finding, const void *context)
{
    const struct tool_options *options = context;
    /* What was set aside only for want of its file is applied wherever that turns up. */
    if (finding->state == CACHE_ASIDE && (!options->age || !finding->orphaned))
        return options->age;
    return is_missing(finding) &&
           (options->force || may_go(finding->name, fate_of(finding), options));
}

static void tell_pruned(const struct cache_source *source)
{
    const struct cache_finding *finding = &source->finding;
    core_print_name(stdout, finding->name);
    printf(": removed its %s in ", finding->copy ? "journal" : "cache");
    core_print_name(stdout, source->store->path);
    if (finding->has_records)
        printf(", with %" PRId64 " unsynced bytes: %s", finding->unsynced,
               finding->state == CACHE_ASIDE       ? "they were set aside"
               : !finding->levels                  ? "its job had no fail-safe level"
               : has_lost_directory(finding->name) ? "its directory is gone"
                                                   : "the file has been deleted or replaced");
    putchar('\n');
}

static void tell_spared(const struct tool_missing *file)
{
    char inode[48] = "";
    if (file->id.inode)
        snprintf(inode, sizeof inode, " (inode %" PRIu64 ")", file->id.inode);
    core_warn("%s keeps its cached data, as %s%s: `mpipmem recover` under the new name applies it; "
              "`mpipmem rm` under this one, or `mpipmem prune --force`, removes it",
              file->name,
              file->fate == TOOL_MOVED         ? "the file has been moved"
              : has_lost_directory(file->name) ? "its directory may only have been moved"
                                               : "the file may only have been moved",
              inode);
}

int tool_prune_files(const struct store *store, const struct tool_options *options)
{
    struct cache_sweep sweep = {options->age, is_unwanted, options, tell_pruned, 0};
    size_t known = missing_count;
    bool again = false;
    /* The first sweep learns which files are missing. The search for them holds no lock. */
    cache_store_sweep(store, &sweep);
    tool_find_fates(missing, missing_count);
    for (size_t i = known; i < missing_count; i++) {
        if (may_go(missing[i].name, missing[i].fate, options))
            again = true;
        else
            tell_spared(&missing[i]);
    }
    if (again)
        cache_store_sweep(store, &sweep);
    return 0;
}
