/* The commands of `mpipmem` that go through every store. */
#include "core/stores.h"
#include "core/collective.h"
#include "core/error.h"
#include "core/hints_table.h"
#include "tools/tool.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct walk {
    const struct tool_options *options;
    int (*visit)(const struct store *store, struct walk *walk);
    bool leads; /* this rank goes through its host's stores */
    int stores, found;
    enum tool_exit status;
};

/* One store's error does not keep the others from their turn. */
static int visit_store(const struct store *store, void *context)
{
    struct walk *walk = context;
    enum tool_exit status = tool_report(walk->visit(store, walk));
    walk->status = CORE_MAX(walk->status, status);
    walk->stores++;
    return 0;
}

/* Collective. Of the ranks that would see the same stores, the lowest goes through them. */
static enum tool_exit walk_stores(struct walk *walk)
{
    const struct core_hints *hints = &walk->options->hints;
    int error = 0;
    walk->leads = true;
    if (core_job.started) {
        struct core_stores groups;
        struct core_place here = {core_job_host(), core_hash_text(hints->path, core_job_host())};
        error = core_stores_of_places(MPI_COMM_WORLD, here, &groups);
        walk->leads = !error && groups.store[groups.of_rank[core_job.rank]].leader == core_job.rank;
        core_stores_free(&groups);
    }
    if (walk->leads)
        error = store_each(hints->path, hints->flush, visit_store, walk);
    enum tool_exit status = tool_report(error);
    return CORE_MAX(walk->status, status);
}

/* Collective: the command's status, given that its target must have been found somewhere. */
static enum tool_exit conclude(const struct walk *walk, enum tool_exit status)
{
    int64_t facts[] = {walk->found, status};
    if (core_job.started)
        core_allreduce_max(MPI_COMM_WORLD, facts, CORE_COUNT(facts));
    if (facts[0] || facts[1] || core_job.rank)
        return status;
    return tool_report(core_fail(MPI_ERR_NO_SUCH_FILE, "nothing is kept of %s under pmem_path=%s",
                                 walk->options->target, walk->options->hints.path));
}

/* ---- info ---- */

static void describe_store(const struct store *store, const char *path, const char *remark)
{
    bool private = store->medium == STORE_MEMORY && store_medium_is_private(store->fd);
    bool durable = store_survives_power_loss(store);
    struct core_hints hints = {.flush = store->flush};
    char flush[PATH_MAX];
    core_hint_format(core_hint_find("pmem_flush"), &hints, flush);

    printf("store %s:", core_host_name());
    core_print_name(stdout, path);
    printf("%s\n  medium: %s\n  flush: %s\n", remark, store_medium_name(store->medium), flush);
    printf("  free: %" PRId64 " MiB\n  default cache size: %" PRId64 " MiB\n",
           store_medium_free(store->fd) / CORE_MIB,
           store_medium_share(store->fd, store->medium) / CORE_MIB);
    printf("  survives: a killed process%s%s\n", private ? "" : ", the end of the job",
           durable ? ", a reboot, power loss" : "");
    printf("  does not survive: %s%sthe loss of this host (for that, pmem_failsafe=log)\n",
           private ? "the end of the job, " : "", durable ? "" : "a reboot, power loss, ");
    if (private)
        puts("  warning: its mount looks private to the job, and is likely to be wiped with it");
}

static int show_store(const struct store *store, struct walk *walk)
{
    (void)walk;
    describe_store(store, store->path, "");
    return 0;
}

/* Describes the place where this rank's store would be made, without making it. */
static int show_future_store(const struct core_hints *hints)
{
    char path[PATH_MAX], above[PATH_MAX];
    int error = core_path_expand(hints->path, path);
    if (error)
        return error;
    struct store store = {.path = path};
    memcpy(above, path, sizeof above);
    while ((store.fd = open(*above ? above : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 &&
           *above)
        *strrchr(above, '/') = '\0';
    if (faccessat(store.fd, ".", W_OK, AT_EACCESS) || access(path, F_OK) == 0) {
        close(store.fd);
        return core_fail(MPI_ERR_ACCESS, "pmem_path cannot be \"%s\": no store can be made there",
                         hints->path);
    }
    store.medium = store_medium_of(store.fd);
    store.flush = hints->flush == CORE_FLUSH_AUTO ? store_medium_flush(store.medium) : hints->flush;
    describe_store(&store, path, " (not made yet)");
    close(store.fd);
    return 0;
}

/* docs/hints.md holds this table. */
static void list_hints(void)
{
    puts("| hint | for | values | default | meaning |\n|---|---|---|---|---|");
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        static const char *const kinds[] = {"",       "files", "windows",         "",
                                            "states", "",      "windows, states", "all"};
        printf("| `%s` | %s | %s | %s | %s |\n", hint->key, kinds[hint->kinds], hint->accepted,
               hint->fallback, hint->help);
    }
}

enum tool_exit tool_info(const struct tool_options *options)
{
    if (options->list_hints) {
        if (core_job.rank == 0)
            list_hints();
        return TOOL_DONE;
    }
    struct walk walk = {.options = options, .visit = show_store};
    enum tool_exit status = walk_stores(&walk);
    if (status == TOOL_DONE && walk.leads && !walk.stores)
        status = tool_report(show_future_store(&options->hints));
    if (core_job.rank == 0) {
        fputs("hints:", stdout);
        core_hints_print(&options->hints, stdout);
        putchar('\n');
    }
    return status;
}

/* ---- ls ---- */

void tool_list_row(const char *kind, int64_t unsynced, const char *state, const char *store,
                   const char *name)
{
    static bool headed;
    if (!headed && core_job.rank == 0)
        printf("%-7s  %12s  %-9s  STORE  NAME\n", "KIND", "UNSYNCED", "STATE");
    headed = true;
    printf("%-7s  %12" PRId64 "  %-9s  ", kind, unsynced, state);
    if (core_job.size > 1)
        printf("%s:", core_host_name());
    core_print_name(stdout, store);
    fputs("  ", stdout);
    core_print_name(stdout, name);
    putchar('\n');
    fflush(stdout);
}

static int list_store(const struct store *store, struct walk *walk)
{
    int error = tool_list_files(store);
    if (!error)
        error = tool_list_pools(store);
    return error ? error : tool_list_sets(store, walk->options);
}

enum tool_exit tool_ls(const struct tool_options *options)
{
    return walk_stores(&(struct walk){.options = options, .visit = list_store});
}

/* ---- verify, prune and rm ---- */

static enum tool_exit on_versions(struct walk *walk,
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

static int verify_store(const struct store *store, struct walk *walk)
{
    int error = tool_verify_file(store, walk->options, &walk->found);
    if (!error)
        error = tool_verify_pools(store, walk->options, &walk->found);
    return error ? error : tool_verify_sets(store, walk->options, &walk->found);
}

enum tool_exit tool_verify(const struct tool_options *options)
{
    struct walk walk = {.options = options, .visit = verify_store};
    enum tool_exit status = walk_stores(&walk);
    enum tool_exit complete = tool_report(tool_verify_sets_complete(options));
    return on_versions(&walk, tool_verify_versions, tool_verify_set_versions,
                       CORE_MAX(status, complete));
}

static int prune_store(const struct store *store, struct walk *walk)
{
    if (!walk->options->target)
        tool_prune_files(store);
    int error = tool_prune_sets(store, walk->options, &walk->found);
    return error ? error : tool_prune_pools(store, walk->options, &walk->found);
}

enum tool_exit tool_prune(const struct tool_options *options)
{
    struct walk walk = {.options = options, .visit = prune_store};
    enum tool_exit status = walk_stores(&walk);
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

static int remove_from_store(const struct store *store, struct walk *walk)
{
    int error = tool_remove_sets(store, walk->options, &walk->found);
    return error ? error : tool_remove_pools(store, walk->options, &walk->found);
}

enum tool_exit tool_rm(const struct tool_options *options)
{
    struct walk walk = {.options = options, .visit = remove_from_store};
    /* The versions on the file system go first, or the next run would find them and resume. */
    int error = tool_remove_set_versions(options, &walk.found);
    if (error)
        return core_job.rank == 0 ? tool_report(error) : TOOL_FAILED;
    enum tool_exit file =
        core_job.rank == 0 ? tool_report(tool_remove_file(options, &walk.found)) : TOOL_DONE;
    /* The other ranks serve rank 0 until it is done. */
    if (core_job.started)
        core_agree(MPI_COMM_WORLD, 0);
    enum tool_exit sets = walk_stores(&walk);
    return conclude(&walk, CORE_MAX(file, sets));
}
