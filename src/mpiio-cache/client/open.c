/* Opening a handle on a file's cache. */
#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "mpiio-cache/client/attach.h"
#include "mpiio-cache/client/preopen.h"
#include "mpiio-cache/client/repositories.h"
#include "mpiio-cache/recovery/sweep.h"
#include "mpiio-cache/rpc/directory.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/read.h"
#include "mpiio-cache/shard/table.h"
#include "mpiio-cache/shard/versions.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <stdlib.h>

/* ---- Whether the cache can serve the file at all ---- */

static void draw_policy(struct cache_attaching *attaching, const struct store *store)
{
    const struct cache_opening *opening = attaching->opening;
    const struct core_hints *hints = opening->hints;
    struct cache_policy *policy = &attaching->policy;
    bool writable = !(opening->amode & MPI_MODE_RDONLY);
    *policy = (struct cache_policy){
        .cache = opening->id,
        .commit = writable ? hints->commit : CORE_COMMIT_WRITE,
        .unique = opening->amode & MPI_MODE_UNIQUE_OPEN,
        .scratch = opening->amode & MPI_MODE_DELETE_ON_CLOSE,
        .limit = hints->cache_size ? hints->cache_size : attaching->pool->control->share,
        .writeback_after = hints->writeback_after * CORE_SECOND,
    };
    bool transactional = policy->commit != CORE_COMMIT_WRITE;
    policy->background = hints->drain == CORE_DRAIN_BACKGROUND && !policy->scratch;
    policy->versioned = writable && hints->failsafe & CORE_LEVEL_CHECKPOINT && !policy->scratch;
    /* A commit is only as good as the log that holds it. */
    if (writable)
        policy->levels = (hints->failsafe & (CORE_LEVEL_NODE | CORE_LEVEL_LOG)) |
                         (transactional || policy->background ? CORE_LEVEL_NODE : 0);
    policy->copies = policy->levels & CORE_LEVEL_LOG ? hints->copies : 0;
    policy->flags = (writable ? CACHE_WRITABLE : 0) | (transactional ? CACHE_TRANSACTIONAL : 0) |
                    (writable && (opening->unmarkable || !policy->levels) ? CACHE_UNMARKED : 0);
    policy->flags |= policy->background ? CACHE_BACKGROUND : 0;
    policy->timed =
        hints->writeback == CORE_WRITEBACK_BACKGROUND && !policy->scratch && !transactional;
    policy->durable = policy->copies || (policy->levels && store_survives_power_loss(store));
    policy->careful = policy->durable || !backend_is_local(attaching->name);
    policy->streams =
        !policy->background && hints->prefetch == CORE_PREFETCH_LAZY && !transactional;
}

static int open_file(struct cache_attaching *attaching)
{
    int amode = attaching->opening->amode;
    const char *name = attaching->name;
    int failed = *name ? backend_open(name, amode & MPI_MODE_RDONLY ? BACKEND_READ : BACKEND_WRITE,
                                      0, &attaching->file)
                       : -ENAMETOOLONG;
    if (failed == -EACCES && amode & MPI_MODE_WRONLY)
        failed = backend_open(name, BACKEND_WRITE | BACKEND_NO_READ, 0, &attaching->file);
    if (!failed)
        failed = backend_fstat(attaching->file, &attaching->status);
    if (!failed && !attaching->opening->context->of_one_job)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION, "its ranks belong to several jobs");
    return backend_check(failed, "open", attaching->opening->name);
}

/* Collective. Sets *servable unless the error is one that plain MPI-IO may well not have. */
static int find_stores(struct cache_attaching *attaching, int error, bool *servable)
{
    struct cache_opening *opening = attaching->opening;
    struct cache_placement *placement = &attaching->placement;
    struct store *store = NULL;
    enum { STORE_FAILED, UNKNOWN, FACTS };
    if (!error && !(error = store_open_hinted(opening->hints, &store)))
        error = cache_pool_join(store, &attaching->pool);
    int64_t facts[FACTS] = {error != 0, false};
    if (!error && !(error = open_file(attaching))) {
        draw_policy(attaching, store);
        cache_pool_sweep_first(attaching->pool, attaching->policy.limit);
        facts[UNKNOWN] =
            !cache_placement_recall(opening, store, attaching->policy.copies, placement);
    }
    error = core_context_agree(opening->context, error, facts, FACTS);
    attaching->store_failed = facts[STORE_FAILED];
    *servable = !error;
    if (!error && facts[UNKNOWN])
        error = cache_placement_find(opening, store, attaching->policy.copies, placement);
    store_close(store);
    if (!error && !(*servable = placement->shards == 1 || core_rpc_is_open()))
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                          "several stores need the manager threads, which pmem_threads or the "
                          "MPI's thread level rules out");
    attaching->policy.shards = placement->shards;
    attaching->policy.index = placement->index;
    attaching->policy.host = placement->host;
    return error;
}

/* Collective: gives up the cache with a warning, unless the user named a store or asked for more.
 */
static int fall_back(const struct cache_attaching *attaching, int error)
{
    const struct cache_opening *opening = attaching->opening;
    struct core_hints *hints = opening->hints;
    char message[CORE_MESSAGE_MAX];
    snprintf(message, sizeof message, "%s", core_message());
    /* A store that is merely full is no wrong hint, but no handle may go behind another's cache. */
    bool full = attaching->pool && error == MPI_ERR_NO_SPACE;
    int64_t insists = (full ? cache_is_live(opening->name, hints)
                            : attaching->store_failed && hints->path_given) ||
                      ((hints->failsafe & ~CORE_LEVEL_NODE || hints->commit != CORE_COMMIT_WRITE) &&
                       !(opening->amode & MPI_MODE_RDONLY));
    core_context_agree(opening->context, 0, &insists, 1);
    if (insists && attaching->store_failed && !full && !strstr(message, "pmem_path"))
        return core_hints_refuse(opening->comm, core_fail(error, "pmem_path cannot be \"%s\": %s",
                                                          hints->path, message));
    if (insists)
        return core_hints_refuse(opening->comm,
                                 core_fail(error, "cannot cache %s: %s", opening->name, message));
    if (opening->context->rank == 0 && full)
        core_warn_once("files go through plain MPI-IO while %s", message);
    else if (opening->context->rank == 0 && attaching->store_failed)
        core_warn_once("files go through plain MPI-IO, as the default store cannot be used: %s",
                       message);
    else if (opening->context->rank == 0)
        core_warn_once("%s goes through plain MPI-IO: %s", opening->name, message);
    report_note(opening->tally, message);
    hints->cache = false;
    return 0;
}

/* ---- Setting up the handle ---- */

/* Collective. In the background, the coordinator makes versions alone, and after the close too. */
static int open_versions(const struct cache_attaching *attaching, struct cache *cache)
{
    const struct cache_opening *opening = attaching->opening;
    struct cache_versions *versions = NULL;
    bool alone = cache->shard->policy.background;
    MPI_Comm comm = MPI_COMM_NULL;
    cache_repositories_add(opening->hints);
    if (alone && (cache->context->rank > 0 || cache->shard->versions ||
                  (cache->joined && core_rpc_is_open())))
        return 0;
    int error = alone ? 0 : core_from_mpi(PMPI_Comm_dup(opening->comm, &comm));
    if (!error)
        error = cache_versions_open(comm, attaching->name, &cache->shard->control->identity.id,
                                    opening->hints, &versions);
    if (!error && opening->recovered)
        cache_versions_changed(versions);
    if (!alone)
        cache->versions = versions;
    if (alone || !cache->joined)
        cache_versions_watch(cache->shard, versions);
    return error;
}

/* Each store fetches an equal share of the file, as far as it has room. */
static int prefetch(struct cache_shard *shard)
{
    uint32_t shards = cache_owns_all(shard) ? 1 : shard->policy.shards, owner;
    int64_t blocks = cache_block_of(shard->control->data_end + CACHE_BLOCK - 1);
    int64_t share = core_round_up((blocks + shards - 1) / shards, CACHE_LOCK_BLOCKS);
    int64_t first = shards > 1 ? share * shard->policy.index : 0;
    int64_t end = CORE_MIN(first + CORE_MIN(share, shard->policy.limit / CACHE_BLOCK), blocks);
    int outcome = 0;
    for (int64_t last; first < end && !outcome; first = last + 1) {
        uint64_t data, hole;
        last = CORE_MIN(first | (CACHE_ZONE_BLOCKS - 1), end - 1);
        if (!backend_next_data(shard->file, first << CACHE_BLOCK_SHIFT, &data, &hole) &&
            data >> CACHE_BLOCK_SHIFT > (uint64_t)last) {
            last = (int64_t)CORE_MIN(data >> CACHE_BLOCK_SHIFT, (uint64_t)end) - 1;
            continue;
        }
        if (shards > 1)
            outcome = cache_owner_find(shard, (struct cache_need){first, last, last, 0}, &owner);
        if (!outcome)
            outcome = cache_shard_prefetch(shard, first, last);
    }
    return CORE_MAX(outcome, 0);
}

static void report_in_hints(const struct cache_attaching *attaching, const struct cache *cache)
{
    const struct cache_policy *policy = &cache->shard->policy;
    struct core_hints *hints = attaching->opening->hints;
    hints->cache_size = policy->limit;
    if (!hints->log_size)
        hints->log_size = cache_replica_share(attaching->pool->control->share);
    if (cache->writable) {
        hints->failsafe |= attaching->policy.levels;
        hints->drain = cache->background ? CORE_DRAIN_BACKGROUND : CORE_DRAIN_WAIT;
    }
    if (!*hints->checkpoint_dir)
        snapshot_locate(attaching->opening->file, "", hints->checkpoint_dir);
    if (cache->context->rank == 0)
        core_hints_log(hints, attaching->name);
}

static void start_tally(const struct cache_attaching *attaching, const struct cache *cache)
{
    struct report_tally *tally = attaching->opening->tally;
    const struct cache_policy *policy = &cache->shard->policy;
    struct cache_pool *pool = attaching->pool;
    cache->shard->tally = tally;
    pool->tally = store_tally(pool->store);
    report_peak(pool->tally, REPORT_CACHE_LIMIT, policy->limit);
    report_peak(pool->tally, REPORT_CACHE_PEAK, pool->control->used * CACHE_BLOCK);
    report_add(tally, REPORT_CACHED_OPENS, !cache_is_bypassed(cache));
    report_peak(tally, REPORT_STORES, policy->shards);
    if (!cache->writable)
        return;
    report_peak(tally, REPORT_AS_OF, policy->commit);
    report_survival(tally,
                    policy->levels | (attaching->policy.versioned ? CORE_LEVEL_CHECKPOINT : 0),
                    policy->copies, store_survives_power_loss(pool->store));
}

/* The marker that says that the file is new is the cache's from now on. */
static void take_creating(struct cache_opening *opening, struct cache_shard *shard)
{
    shard->creating = (struct cache_held_marker){opening->creating_lock, strdup(opening->file)};
    shard->control->root.creating = true;
    opening->creating = false;
    opening->creating_lock = NULL;
}

/* Collective. `error` is this rank's own so far. */
static int set_up(struct cache_attaching *attaching, struct cache *cache, int error)
{
    struct cache_opening *opening = attaching->opening;
    bool fetches = opening->hints->prefetch == CORE_PREFETCH_EAGER;
    if ((attaching->policy.versioned || fetches) &&
        (error = core_context_agree(cache->context, error, NULL, 0)))
        return error;
    struct cache_shard *shard = cache->shard;
    if (!error) {
        cache->covers = shard->policy.shards == attaching->policy.shards;
        cache->background = attaching->policy.background && shard->policy.background;
        cache->failures = shard->control->failures - shard->control->failed;
        if (attaching->policy.versioned)
            error = open_versions(attaching, cache);
    }
    if (!error && fetches && cache->leads && !shard->control->bypass)
        error = prefetch(shard);
    error = core_context_agree(cache->context, error, NULL, 0);
    if (!error && opening->creating && !cache->joined)
        take_creating(opening, shard);
    return error;
}

static int open_handle(struct cache_attaching *attaching, struct cache *cache)
{
    const struct cache_opening *opening = attaching->opening;
    cache->context = opening->context;
    cache->writable = attaching->policy.flags & CACHE_WRITABLE;
    cache->scratch = attaching->policy.scratch;
    cache->leads = attaching->policy.host == core_job.rank;
    cache->next_offset = -1;
    int error = cache_attach(attaching, cache);
    /* Without a counter there is no cache, and all ranks know it. */
    if (!cache->counter || attaching->store_failed)
        return error;
    if ((error = set_up(attaching, cache, error)) && cache->context->rank == 0 && cache->shard)
        CORE_KEEPING_MESSAGE(cache_leave(cache, false));
    if (error)
        return core_context_agree(cache->context, error, NULL, 0);
    report_in_hints(attaching, cache);
    if (opening->tally)
        start_tally(attaching, cache);
    return 0;
}

static int open_named(struct cache_opening *opening, const char *name, struct cache **opened)
{
    struct cache_attaching attaching = {opening, name, .flush = opening->hints->flush};
    struct cache *cache = calloc(1, sizeof *cache);
    bool servable;
    int error = find_stores(&attaching, cache ? 0 : core_fail_memory(), &servable);
    if (!error)
        error = open_handle(&attaching, cache);
    if (error && cache)
        CORE_KEEPING_MESSAGE(cache_free(cache));
    else
        *opened = cache;
    if (error && (!servable || attaching.store_failed))
        error = fall_back(&attaching, error);
    backend_close(attaching.file);
    cache_routes_release(attaching.placement.routes);
    return error;
}

int cache_open(struct cache_opening *opening, struct cache **cache)
{
    char copy[BACKEND_NAME_MAX];
    *cache = NULL;
    /* A name with a prefix may have come to mean another file, now that there is one. */
    if (backend_canonical(opening->name, opening->file))
        *opening->file = '\0';
    int error = cache_copy_version(opening, copy);
    if (error || !*copy)
        return error ? error : open_named(opening, opening->file, cache);

    error = open_named(opening, copy, cache);
    /* Every rank has the copy open by now, and it goes with the last of them. */
    if (opening->context->rank == 0)
        backend_remove(copy);
    if (!error && !*cache)
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                          "pmem_version on a read-only open needs the cache");
    return error;
}

/* ---- Whether the job has it open ---- */

struct search {
    struct cache_identity identity;
    bool found;
};

static int find_attached(struct cache_shard *shard, void *context)
{
    struct search *search = context;
    search->found |= shard->control->phase == CACHE_OPEN &&
                     cache_identity_matches(&search->identity, &shard->control->identity);
    return 0;
}

bool cache_is_live(const char *name, const struct core_hints *hints)
{
    char file[BACKEND_NAME_MAX];
    struct backend_stat status;
    if (backend_canonical(name, file) || backend_stat(file, &status))
        return false;
    struct search search = {cache_identity_of(file, &status), false};
    cache_shards_each(find_attached, &search);
    return search.found || cache_store_has_open(hints, file, &status);
}
