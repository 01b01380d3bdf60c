/* The collective calls on a handle: sync, close and changes of size. Rank 0 speaks for all. */
#include "mpiio-cache/client/counters.h"
#include "mpiio-cache/client/names.h"
#include "mpiio-cache/client/preopen.h"
#include "mpiio-cache/rpc/coordinator.h"
#include "mpiio-cache/rpc/size.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/refresh.h"
#include "mpiio-cache/shard/versions.h"
#include "mpiio-cache/shard/write.h"

#include <errno.h>

static int agree(const struct cache *cache, int error)
{
    return core_context_agree(cache->context, error, NULL, 0);
}

static bool is_first(const struct cache *cache)
{
    return cache->context->rank == 0;
}

static bool needs_commit(const struct cache *cache)
{
    return cache_is_transactional(cache->shard) || cache->shard->policy.background;
}

/* What the ranks find out as they come together: each is the greatest that any has. */
enum fact {
    SHARED,  /* other opens may be writing */
    TOUCHED, /* this cache has changed the file since its last sync */
    CHANGED, /* somebody has */
    FACTS
};

/* Collective: every rank's writes are in the cache before anything else is done. */
static int gather(struct cache *cache, int64_t facts[FACTS])
{
    struct cache_shard *shard = cache->shard;
    if (cache->leads)
        cache_check_store(shard);
    facts[SHARED] = cache->joined || shard->control->root.joined;
    facts[TOUCHED] = shard->control->touched;
    facts[CHANGED] = cache->versions && cache->leads && cache_shard_sees_change(shard);
    return core_context_agree(cache->context, cache_shard_refusal(shard), facts, FACTS);
}

/* Every rank drains its own store, and rank 0 has those drained in which the open has no rank. */
static int drain_together(struct cache *cache, int flags)
{
    if (!cache->covers && is_first(cache))
        return cache_step(cache->shard, CACHE_STEP_DRAIN, flags, 0, NULL);
    return cache_shard_drain(cache->shard, flags);
}

/* ---- Level 3 ---- */

/* Whether another cache has writes to the file under way. */
static bool has_company(const struct cache *cache, const char *name)
{
    struct cache_markers markers = {0};
    cache_markers_follow(name, NULL, cache->shard->policy.cache, &markers);
    bool found = markers.count;
    cache_markers_free(&markers);
    return found;
}

/* Collective, once the real file is complete. */
static int make_version(struct cache *cache, const int64_t facts[FACTS], bool closing)
{
    struct cache_shard *shard = cache->shard;
    char name[BACKEND_NAME_MAX] = "";
    if (is_first(cache) && !cache_name_for_versions(shard, name))
        *name = '\0';
    int64_t changes = cache->counters[CACHE_BYTES_WRITTEN] + cache->resizes;
    bool unreported = cache->joined ? changes != cache->versioned
                                    : atomic_exchange(&shard->control->unreported, false);
    if (unreported || (facts[CHANGED] && !facts[TOUCHED] && !facts[SHARED]) ||
        (changes != cache->versioned &&
         (cache_is_bypassed(cache) || (*name && has_company(cache, name)))))
        cache_versions_changed(cache->versions);
    cache->versioned = changes;
    return cache_versions_sync(cache->versions, name, closing);
}

/* ---- Syncing and closing ---- */

/* Collective. Sets *drained if the real file is complete. */
static int complete(struct cache *cache, const int64_t facts[FACTS], bool closing, bool *drained)
{
    struct cache_shard *shard = cache->shard;
    int error = 0;
    *drained = false;
    if (!cache->writable || (closing && cache->scratch) ||
        (!closing && shard->policy.commit == CORE_COMMIT_CLOSE))
        return 0;
    if (!needs_commit(cache))
        error = drain_together(cache, CACHE_DRAIN_UNMARK | (closing ? 0 : CACHE_DRAIN_FLUSH));
    else if (is_first(cache))
        error = cache_ask_coordinator(shard, CACHE_COMMIT, closing, !cache->background);
    if ((error = agree(cache, error)) || cache->background)
        return error;
    *drained = true;
    return cache->versions ? agree(cache, make_version(cache, facts, closing)) : 0;
}

/* What other opens have synced is seen once it is in the file. */
static int refresh(struct cache *cache, bool at_rest)
{
    char name[BACKEND_NAME_MAX];
    cache_shard_present_name(cache->shard, name);
    int error = cache_await_drains(name, cache->shard->policy.cache);
    return error ? error : cache_step(cache->shard, CACHE_STEP_REFRESH, at_rest, 0, NULL);
}

int cache_sync(struct cache *cache)
{
    int64_t facts[FACTS];
    bool drained = false;
    int news = cache_news(cache), error = gather(cache, facts);
    /* A refresh in the middle of the drain would forget the frames that it is making. */
    if (!error && cache->background)
        error = agree(cache, is_first(cache) ? refresh(cache, false) : 0);
    if (!error)
        error = complete(cache, facts, false, &drained);
    bool read_only = !(cache->shard->policy.flags & CACHE_WRITABLE);
    if (!error && !cache->background && is_first(cache))
        error = refresh(cache, read_only || (drained && !facts[SHARED]));
    return agree(cache, error || !news ? error : cache_shard_failure(cache->shard));
}

int cache_close(struct cache *cache)
{
    struct core_context *context = cache->context;
    int64_t facts[FACTS];
    bool drained = false;
    int news = cache_news(cache), error = gather(cache, facts);
    if (!error)
        error = complete(cache, facts, true, &drained);
    if (error && !cache_is_transactional(cache->shard))
        core_describe("%s; what is not drained stays in the cache for `mpipmem recover`",
                      core_message());
    if (core_verbose())
        cache_print_counters(cache);
    if (!error && news)
        error = cache_shard_failure(cache->shard);
    int left = 0;
    if (is_first(cache) && error)
        CORE_KEEPING_MESSAGE(cache_leave(cache, false));
    else if (is_first(cache))
        left = cache_leave(cache, drained || !cache->writable);
    cache_free(cache);
    error = core_context_agree(context, error ? error : left, NULL, 0);
    cache_names_tend();
    return error;
}

/* ---- The file's size ---- */

/*
 * Without a transaction, a change of size goes straight to the real file, and one that cuts it
 * comes after all that was written. So no record needs to tell of it.
 */
static int resize_real_file(struct cache_shard *shard, int64_t size, bool only_grow)
{
    int error = only_grow ? 0 : cache_step(shard, CACHE_STEP_BEFORE_RESIZE, size, 0, NULL);
    if (error)
        return error;
    return cache_file_resize_real(shard, only_grow ? INT64_MAX : size, size, only_grow);
}

static int resize_at_once(struct cache *cache, int64_t size, bool only_grow)
{
    struct cache_shard *shard = cache->shard;
    int64_t before = 0;
    int error = is_first(cache) ? cache_size_get(shard, &before) : 0;
    if ((error = core_context_agree(cache->context, error, &before, 1)))
        return error;
    /* Growth waits for no drain in the background, unless a version would show it too early. */
    bool early = cache->background && !shard->policy.versioned && (only_grow || size >= before);
    if (!early && (error = agree(cache, drain_together(cache, CACHE_DRAIN_UNMARK))))
        return error;
    if (!is_first(cache))
        return 0;
    if (early)
        error = cache_file_resize_real(shard, INT64_MAX, size, only_grow);
    else
        error = resize_real_file(shard, size, only_grow);
    return error ? error
                 : cache_step(shard, CACHE_STEP_AFTER_RESIZE, size, !early && !only_grow, NULL);
}

static int resize_in_transaction(struct cache_shard *shard, int64_t size, bool only_grow)
{
    int64_t before;
    int error = cache_size_get(shard, &before);
    if (error || size == before || (only_grow && size < before))
        return error;
    if (!backend_accepts(shard->file, size))
        return cache_shard_check(shard, -EFBIG, "resize");
    if ((error = cache_step(shard, CACHE_STEP_RESIZE, size, 0, NULL)))
        CORE_KEEPING_MESSAGE(cache_step(shard, CACHE_STEP_ABORT, UINT32_MAX, 0, NULL));
    return error;
}

int cache_resize(struct cache *cache, int64_t size, bool only_grow)
{
    /* Every rank's earlier accesses are over before the size changes. */
    int error = agree(cache, cache_news(cache));
    if (error)
        return error;
    cache->resizes++;
    if (!cache_is_transactional(cache->shard))
        error = resize_at_once(cache, size, only_grow);
    else if (is_first(cache))
        error = resize_in_transaction(cache->shard, size, only_grow);
    return agree(cache, error);
}
