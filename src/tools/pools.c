/* What `mpipmem ls`, `verify`, `prune` and `rm` do for the solver's pools. */
#include "config.h"

#include "esr/backend/pool.h"
#include "tools/tool.h"

#include <inttypes.h>
#include <string.h>

static int list_pool(const struct esr_pool_listing *pool, void *unused)
{
    (void)unused;
    if (!pool->whole && !pool->bytes)
        return 0;
    char state[32], name[sizeof pool->id.name + 128];
    snprintf(state, sizeof state, "%s%s", pool->whole ? "kept" : "partial",
             pool->in_use ? ",open" : "");
    snprintf(name, sizeof name, "%s (%.1f MiB, namespace with the hash %016" PRIx64 ")",
             pool->id.name, (double)pool->bytes / CORE_MIB, pool->id.namespace_);
    tool_list_row("pool", 0, state, pool->store->path, name);
    return 0;
}

int tool_list_pools(const struct store *store)
{
    return esr_pool_list(store, list_pool, NULL);
}

/* ---- Acting on the pools that a command names ---- */

typedef int action(const struct esr_pool_listing *listing, const struct esr_pool *pool);

struct command {
    const struct tool_options *options;
    action *act; /* NULL if claiming the pool is all */
    int found;
};

static bool is_meant(const struct esr_pool_listing *pool, const struct tool_options *options)
{
    const char *namespace_ = options->hints.namespace_;
    if (*namespace_ && pool->id.namespace_ != esr_pool_namespace(namespace_))
        return false;
    return options->target ? strcmp(pool->id.name, options->target) == 0 : !pool->in_use;
}

static int act_on(const struct esr_pool_listing *listing, void *context)
{
    struct command *command = context;
    if (!is_meant(listing, command->options))
        return 0;
    command->found += listing->whole || listing->bytes;
    struct esr_pool pool;
    int error = esr_pool_claim(listing->store, &listing->id, &pool);
    if (!error && command->act && esr_pool_exists(&pool))
        error = command->act(listing, &pool);
    esr_pool_release(&pool);
    return error;
}

static int run(const struct store *store, const struct tool_options *options, action *act,
               int *found)
{
    struct command command = {.options = options, .act = act};
    int error = esr_pool_list(store, act_on, &command);
    *found += command.found;
    return error;
}

static int verify(const struct esr_pool_listing *listing, const struct esr_pool *pool)
{
    struct esr_pool unopened = *pool;
    unopened.driver = &esr_pool_obj;
    if (esr_pool_has_blocks(pool)) {
#ifdef HAVE_PMEMBLK
        unopened.driver = &esr_pool_blk;
#else
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "checking the pool %s needs a build with libpmemblk", listing->id.name);
#endif
    }
    int error = esr_pool_check(&unopened);
    core_print_name(stdout, listing->store->path);
    fputs(": pool ", stdout);
    core_print_name(stdout, listing->id.name);
    puts(error ? ": damaged" : ": ok");
    return error;
}

int tool_verify_pools(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, verify, found);
}

int tool_prune_pools(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, NULL, found);
}

static int remove_pool(const struct esr_pool_listing *listing, const struct esr_pool *pool)
{
    (void)listing;
    return esr_pool_remove(pool);
}

static int refuse_second_namespace(const struct esr_pool_listing *pool, void *context)
{
    struct command *command = context;
    if (!pool->whole || !is_meant(pool, command->options) || ++command->found == 1)
        return 0;
    return core_fail(MPI_ERR_ARG,
                     "\"%s\" is in several namespaces: choose one with MPIPMEM_NAMESPACE, or all "
                     "with --force",
                     pool->id.name);
}

int tool_remove_pools(const struct store *store, const struct tool_options *options, int *found)
{
    struct command met = {.options = options};
    int error = options->force ? 0 : esr_pool_list(store, refuse_second_namespace, &met);
    *found += error != 0;
    return error ? error : run(store, options, remove_pool, found);
}
