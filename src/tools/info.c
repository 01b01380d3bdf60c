/* `mpipmem info`: the stores, what they hold and survive, and the hints. */
#include "core/base/error.h"
#include "core/hints/table.h"
#include "core/rpc/stores.h"
#include "tools/walk.h"

#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* As du(1) counts it. Files may come and go meanwhile. */
static int64_t bytes_used(const char *path)
{
    int64_t bytes = 0;
    FTS *tree =
        fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    for (const FTSENT *entry; tree && (entry = fts_read(tree));)
        bytes += entry->fts_info == FTS_F ? entry->fts_statp->st_blocks * S_BLKSIZE : 0;
    if (tree)
        fts_close(tree);
    return bytes;
}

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
    printf("  used: %.1f MiB\n", (double)bytes_used(path) / CORE_MIB);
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

static int show_store(const struct store *store, struct tool_walk *walk)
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
    struct tool_walk walk = {.options = options, .visit = show_store};
    enum tool_exit status = tool_walk_stores(&walk);
    if (status == TOOL_DONE && walk.leads && !walk.stores)
        status = tool_report(show_future_store(&options->hints));
    if (core_job.rank == 0) {
        fputs("hints:", stdout);
        core_hints_print(&options->hints, stdout);
        putchar('\n');
    }
    return status;
}
