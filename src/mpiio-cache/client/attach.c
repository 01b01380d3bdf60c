/*
 * All handles on a file must agree, so a new open joins a live cache of its job if that has a shard
 * in each of its stores and gives all that it asks for. Where no one cache will do, and anybody
 * writes, all of them are bypassed and agree through the real file.
 */
#include "mpiio-cache/client/attach.h"

#include "core/base/job.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/rpc/coordinator.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/life.h"
#include "mpiio-cache/shard/table.h"

#include <stdlib.h>

/* What the ranks see: each takes the greatest value that any has. */
enum sight {
    BUSY,        /* a cache is starting or ending */
    GREATEST_ID, /* of this job's caches */
    LEAST_ID,    /* the same, counted down from the greatest possible */
    WRITTEN,     /* one of them is writable */
    UNFIT,       /* one does not give what this open asks for, or is missing in one of its stores */
    CAREFUL,     /* a new one would have to be, for some store's sake */
    SIGHTS
};

struct attempt {
    struct cache_attaching *attaching;
    struct cache *cache;
    struct cache_identity identity;
    int64_t sights[SIGHTS];
    cache_ref reserved;
    struct cache_sighting *here; /* the caches in a leader's store */
    size_t count;
};

static int agree(const struct attempt *attempt, int error, int64_t *values, int count)
{
    return core_context_agree(attempt->cache->context, error, values, count);
}

/* ---- Looking around ---- */

static void see(struct attempt *attempt, const struct cache_policy *found)
{
    const struct cache_policy *wanted = &attempt->attaching->policy;
    int64_t *sights = attempt->sights;
    sights[GREATEST_ID] = CORE_MAX(sights[GREATEST_ID], (int64_t)found->cache);
    sights[LEAST_ID] = CORE_MAX(sights[LEAST_ID], INT64_MAX - (int64_t)found->cache);
    sights[WRITTEN] |= found->flags & CACHE_WRITABLE;
    if (wanted->flags & CACHE_WRITABLE)
        sights[UNFIT] |= !(found->flags & CACHE_WRITABLE) || wanted->levels & ~found->levels ||
                         wanted->copies > found->copies || wanted->commit != found->commit ||
                         (found->scratch && !wanted->scratch) ||
                         (found->background && wanted->versioned && !found->versioned);
}

/* A rank may hold the file in another store, by another pmem_path. */
static bool is_elsewhere(const struct attempt *attempt, const struct cache_shard *shard)
{
    return shard->pool != attempt->attaching->pool && shard->control->phase == CACHE_OPEN &&
           cache_identity_matches(&attempt->identity, &shard->control->identity);
}

static int see_attached(struct cache_shard *shard, void *context)
{
    struct attempt *attempt = context;
    if (is_elsewhere(attempt, shard)) {
        see(attempt, &shard->policy);
        attempt->sights[UNFIT] = true;
    }
    return 0;
}

/* Collective. The leaders reserve a shard, which keeps other opens of the file out. */
static int look(struct attempt *attempt)
{
    struct cache_attaching *attaching = attempt->attaching;
    int error = 0;
    if (attempt->cache->leads) {
        error = cache_shard_reserve(attaching->pool, &attempt->identity, &attempt->reserved,
                                    &attempt->here, &attempt->count);
        attempt->sights[BUSY] = !attempt->reserved;
        for (size_t i = 0; i < attempt->count; i++) {
            if (attempt->here[i].phase == CACHE_OPEN)
                see(attempt, &attempt->here[i].policy);
        }
        attempt->sights[UNFIT] |= !attempt->sights[GREATEST_ID];
    }
    if (!error && cache_pools()->next)
        error = cache_shards_each(see_attached, attempt);
    attempt->sights[CAREFUL] = attaching->policy.careful;
    error = agree(attempt, error, attempt->sights, SIGHTS);
    attaching->store_failed = error;
    return error;
}

/* ---- Attaching a cache that exists ---- */

static int fetch_routes(struct cache_shard *shard)
{
    size_t bytes = (size_t)shard->policy.shards * (shard->policy.copies + 1) * sizeof(int32_t);
    struct cache_routes *routes = malloc(sizeof *routes + bytes), *none = NULL;
    if (!routes)
        return core_fail_memory();
    routes->references = 1;
    struct cache_head head = cache_head_of(shard, CACHE_ROUTES, 0, 0);
    int error = core_call(
        shard->policy.host, CORE_SERVICE_CACHE,
        &(struct core_request){
            .head = &head, .head_size = sizeof head, .in = routes->ranks, .in_size = bytes});
    if (error || !atomic_compare_exchange_strong(&shard->routes, &none, routes))
        free(routes);
    return error;
}

/* Gives MPI_ERR_NO_SUCH_FILE if the cache has ended. It takes a descriptor of its own. */
static int attach_live(const struct attempt *attempt, uint64_t id, struct cache_shard **shard)
{
    const struct cache_attaching *attaching = attempt->attaching;
    struct backend_file *file = NULL;
    *shard = NULL;
    int failed = backend_duplicate(attaching->file, &file);
    if (failed)
        return core_nonzero(backend_check(failed, "open", attaching->name));
    int error = cache_shard_attach(attaching->pool, id, &file, attempt->cache->writable, shard);
    backend_close(file);
    if (!error && !(*shard)->routes && ((*shard)->policy.shards > 1 || (*shard)->policy.copies))
        error = fetch_routes(*shard);
    return error;
}

/* Collective. Sets *joined unless the cache is ending. */
static int join(struct attempt *attempt, bool *joined)
{
    struct cache *cache = attempt->cache;
    uint64_t id = attempt->sights[GREATEST_ID];
    int error = 0;
    if (cache->context->rank == 0 && !(error = attach_live(attempt, id, &cache->shard)))
        error = cache_ask(cache->shard, 0, cache_head_of(cache->shard, CACHE_JOIN, false, 0),
                          &cache->counter);
    error = agree(attempt, error == MPI_ERR_NO_SUCH_FILE ? 0 : error, &cache->counter, 1);
    if (error || !(*joined = cache->counter)) {
        cache_shard_release(cache->shard);
        cache->shard = NULL;
        return error;
    }
    cache->joined = true;
    if (cache->context->rank > 0)
        return attach_live(attempt, id, &cache->shard);
    /* A new open sees what others have synced since the cache was made. */
    if (cache_is_pending(cache->shard->control))
        return 0;
    return cache_step(cache->shard, CACHE_STEP_REFRESH, false, 0, NULL);
}

/* ---- Getting other caches out of the way ---- */

struct clearing {
    struct attempt *attempt;
    bool bypassing; /* if not, it only waits for their commits, and ends those that are closed */
};

static int clear(struct cache_shard *shard, void *context)
{
    const struct clearing *clearing = context;
    int error = 0;
    if (!clearing->bypassing)
        error = cache_ask_coordinator(shard, CACHE_SETTLE, 0, 0);
    /* A reader that cannot join sees what has been committed. */
    else if (!cache_is_transactional(shard) || clearing->attempt->cache->writable)
        error = cache_bypass_all(shard);
    return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
}

static int clear_elsewhere(struct cache_shard *shard, void *context)
{
    return is_elsewhere(((const struct clearing *)context)->attempt, shard) ? clear(shard, context)
                                                                            : 0;
}

/* Collective. */
static int clear_all(struct attempt *attempt, bool bypassing)
{
    struct clearing clearing = {attempt, bypassing};
    int error = cache_shards_each(clear_elsewhere, &clearing);
    for (size_t i = 0; i < attempt->count && !error; i++) {
        struct cache_shard *shard = NULL;
        if (attempt->here[i].phase == CACHE_OPEN &&
            !(error = attach_live(attempt, attempt->here[i].policy.cache, &shard)))
            error = clear(shard, &clearing);
        error = error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
        cache_shard_release(shard);
    }
    return agree(attempt, error, NULL, 0);
}

/* ---- Making a cache ---- */

static void give_routes(struct cache_shard *shard, struct cache_routes *routes)
{
    if (routes)
        routes->references++;
    cache_routes_release(atomic_exchange(&shard->routes, routes));
}

static int make_replicas(const struct attempt *attempt, struct cache_shard *shard)
{
    const struct cache_attaching *attaching = attempt->attaching;
    const struct core_hints *hints = attaching->opening->hints;
    struct cache_replica_place place = {hints->log_size, .flush = attaching->flush,
                                        .avoid = shard->pool->identity};
    struct cache_replicas replicas = cache_replicas_of(shard, shard->policy.index);
    struct cache_header header;
    memcpy(place.stores, attaching->placement.neighbours, sizeof place.stores);
    if (!attaching->placement.by_environment)
        memcpy(place.pattern, hints->path, sizeof place.pattern);
    cache_header_read(shard->pool, shard->ref, &header);
    return cache_replicas_create(&replicas, &header, &place);
}

static int make_shard(struct attempt *attempt, bool bypassed)
{
    struct cache_attaching *attaching = attempt->attaching;
    struct cache *cache = attempt->cache;
    /* A cache that has ended since the file was opened may have changed it. */
    int failed = backend_revalidate(attaching->file, &attaching->status);
    int error = failed ? backend_check(failed, "examine", attaching->name)
                       : cache_shard_start(attaching->pool, attempt->reserved, &attaching->policy,
                                           attaching->name, &attaching->status, &attaching->file,
                                           &cache->shard);
    if (error)
        return error;
    struct cache_shard *shard = cache->shard;
    attempt->reserved = 0;
    give_routes(shard, attaching->placement.routes);
    shard->control->bypass = bypassed ? CACHE_BYPASSED : CACHE_CACHING;
    if (cache->context->rank == 0)
        error = cache_ask(shard, 0, cache_head_of(shard, CACHE_JOIN, true, 0), &cache->counter);
    return error || !shard->policy.copies ? error : make_replicas(attempt, shard);
}

/* Collective, but the last step's error is this rank's own. */
static int create(struct attempt *attempt, bool bypassed)
{
    struct cache_attaching *attaching = attempt->attaching;
    struct cache *cache = attempt->cache;
    attaching->policy.careful = attempt->sights[CAREFUL];
    attaching->policy.streams &= !attaching->policy.careful;
    int error =
        agree(attempt, cache->leads ? make_shard(attempt, bypassed) : 0, &cache->counter, 1);
    attaching->store_failed = error;
    if (error && cache->shard) {
        CORE_KEEPING_MESSAGE(cache_shard_end(cache->shard));
        cache_shard_release(cache->shard);
        cache->shard = NULL;
    }
    if (error)
        return error;
    /* Every shard is there before another open may join any. */
    if (cache->leads) {
        cache->shard->control->phase = CACHE_OPEN;
        return 0;
    }
    error = cache_shard_attach(attaching->pool, attaching->policy.cache, &attaching->file,
                               cache->writable, &cache->shard);
    if (!error)
        give_routes(cache->shard, attaching->placement.routes);
    return error;
}

/* Collective. Sets *done unless it is too early to tell. */
static int try_to_attach(struct attempt *attempt, bool *settled, bool *done)
{
    const int64_t *sights = attempt->sights;
    int error = look(attempt);
    if (error || sights[BUSY])
        return error;
    if (sights[GREATEST_ID] && sights[GREATEST_ID] == INT64_MAX - sights[LEAST_ID] &&
        !sights[UNFIT])
        return join(attempt, done);
    bool conflict = sights[GREATEST_ID] && (sights[WRITTEN] || attempt->cache->writable);
    /* A cache that is closed, and only waits for its drain, is in nobody's way for long. */
    if (conflict && !*settled) {
        *settled = true;
        return clear_all(attempt, false);
    }
    if (conflict && attempt->attaching->policy.flags & CACHE_TRANSACTIONAL && sights[WRITTEN])
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "%s is open for writing with other hints or ranks, so pmem_commit cannot "
                         "hold: close it first",
                         attempt->attaching->name);
    if (conflict && (error = clear_all(attempt, true)))
        return error;
    *done = true;
    if (conflict && !(attempt->attaching->policy.flags & CACHE_TRANSACTIONAL))
        report_note(attempt->attaching->opening->tally,
                    "it was open twice at once, with other hints or ranks");
    return create(attempt, conflict && !(attempt->attaching->policy.flags & CACHE_TRANSACTIONAL));
}

int cache_attach(struct cache_attaching *attaching, struct cache *cache)
{
    uint64_t random = attaching->policy.cache;
    bool settled = false, done = false;
    for (int round = 0;; round++) {
        struct attempt attempt = {attaching, cache,
                                  cache_identity_of(attaching->name, &attaching->status),
                                  .reserved = 0};
        int error = try_to_attach(&attempt, &settled, &done);
        if (attempt.reserved)
            CORE_KEEPING_MESSAGE(cache_shard_unreserve(attaching->pool, attempt.reserved));
        free(attempt.here);
        if (error || done)
            return error;
        core_back_off(round, &random);
    }
}
