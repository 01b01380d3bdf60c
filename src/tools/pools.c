/* What `mpipmem ls`, `verify`, `prune` and `rm` do for the solver's pools. */
#include "config.h"

#include "esr/backend/pool.h"
#include "tools/ls.h"

#include <inttypes.h>
#include <string.h>

static int list_pool(const struct esr_pool_listing *pool, void *listing)
{
    if (!pool->whole && !pool->bytes)
        return 0;
    char state[32], remark[128];
    snprintf(state, sizeof state, "%s%s", pool->whole ? "kept" : "partial",
             pool->in_use ? ",open" : "");
    snprintf(remark, sizeof remark, "(%.1f MiB, namespace with the hash %016" PRIx64 ")",
             (double)pool->bytes / CORE_MIB, pool->id.namespace_);
    tool_list_row(listing, &(struct tool_row){.kind = "pool",
                                              .state = state,
                                              .name = pool->id.name,
                                              .store = pool->store,
                                              .time = pool->time,
                                              .open = pool->in_use,
                                              .remark = remark,
                                              .bytes = pool->bytes});
    return 0;
}

int tool_list_pools(const struct store *store, struct tool_listing *listing)
{
    return esr_pool_list(store, list_pool, listing);
}

static void tell(const struct esr_pool_listing *pool, const char *finding, const char *reason)
{
    core_print_name(stdout, pool->store->path);
    fputs(": pool ", stdout);
    core_print_name(stdout, pool->id.name);
    printf(": %s%s\n", finding, reason);
}

/* ---- Acting on the pools that a command names ---- */

typedef int action(const struct esr_pool_listing *listing, const struct esr_pool *pool,
                   const struct tool_options *options);

struct command {
    const struct tool_options *options;
    action *act;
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
    if (!error && esr_pool_exists(&pool))
        error = command->act(listing, &pool, command->options);
    else if (!error && listing->bytes) /* the claim has done it */
        tell(listing, "removed", ", as a crash had cut short its making");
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

static int verify(const struct esr_pool_listing *listing, const struct esr_pool *pool,
                  const struct tool_options *options)
{
    (void)options;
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
    tell(listing, error ? "damaged" : "ok", "");
    return error;
}

int tool_verify_pools(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, verify, found);
}

static int delete_pool(const struct esr_pool_listing *listing, const struct esr_pool *pool,
                       const char *reason)
{
    int error = esr_pool_remove(pool);
    if (!error)
        tell(listing, "removed", reason);
    return error;
}

static int prune(const struct esr_pool_listing *listing, const struct esr_pool *pool,
                 const struct tool_options *options)
{
    char reason[64];
    if (options->target || !options->age || !tool_is_old(options, listing->time))
        return 0;
    return delete_pool(listing, pool, tool_unused_since(listing->time, reason));
}

int tool_prune_pools(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, prune, found);
}

static int remove_pool(const struct esr_pool_listing *listing, const struct esr_pool *pool,
                       const struct tool_options *options)
{
    (void)options;
    return delete_pool(listing, pool, "");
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
