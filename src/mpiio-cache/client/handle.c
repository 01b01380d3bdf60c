/* What a handle does besides reading, writing and syncing. */
#include "mpiio-cache/client/handle.h"

#include "mpiio-cache/rpc/coordinator.h"
#include "mpiio-cache/rpc/size.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/table.h"
#include "mpiio-cache/shard/versions.h"
#include "mpiio-cache/shard/write.h"

#include <stdlib.h>

int cache_news(struct cache *cache)
{
    uint32_t failures = cache->shard->control->failures;
    if (cache->failures != failures && atomic_exchange(&cache->failures, failures) != failures)
        return cache_shard_failure(cache->shard);
    return cache_shard_refusal(cache->shard);
}

void cache_check_store(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    if (!(shard->policy.flags & CACHE_WRITABLE) || !cache_pool_is_lost(shard->pool) ||
        control->bypass || atomic_exchange(&control->loss_is_known, true))
        return;
    bool bypassed = !cache_bypass_all(shard);
    if (bypassed)
        report_note(shard->tally, "a store was deleted under the job");
    core_warn("the store %s has been deleted under this job; %s %s", shard->pool->store->path,
              cache_shard_name(shard),
              bypassed ? "is drained, and is written straight to the file system from now on"
                       : "goes on, but a crash during a drain may leave it incomplete");
}

int cache_leave(struct cache *cache, bool drained)
{
    return cache_ask_coordinator(cache->shard, CACHE_LEAVE, cache->counter, drained);
}

void cache_free(struct cache *cache)
{
    if (cache->versions && !cache->joined)
        cache_versions_watch(cache->shard, NULL);
    cache_versions_close(cache->versions);
    cache_shard_release(cache->shard);
    free(cache);
}

int cache_get_size(struct cache *cache, int64_t *size)
{
    int error = cache_news(cache);
    return error ? error : cache_size_get(cache->shard, size);
}

static int ask_root(struct cache *cache, enum cache_operation operation, int64_t a, int64_t b,
                    int64_t *result)
{
    return cache_ask(cache->shard, 0, cache_head_of(cache->shard, operation, a, b), result);
}

int cache_counter_add(struct cache *cache, int64_t amount, int64_t *before)
{
    return ask_root(cache, CACHE_COUNT, cache->counter, amount, before);
}

int cache_counter_set(struct cache *cache, int64_t value)
{
    return ask_root(cache, CACHE_SET_COUNT, cache->counter, value, NULL);
}

/* No access takes this long. Its holder has died, and MPI has no way to tell. */
#define LOCK_PATIENCE (600 * CORE_SECOND)

int cache_lock(struct cache *cache)
{
    for (int64_t since = core_now(), taken; core_now() - since < LOCK_PATIENCE; core_pause(since)) {
        int error = ask_root(cache, CACHE_LOCK, true, 0, &taken);
        if (error || !taken)
            return error;
    }
    return core_fail(MPI_ERR_IO, "another rank has held %s in atomic mode for ten minutes",
                     cache_shard_name(cache->shard));
}

int cache_unlock(struct cache *cache)
{
    return ask_root(cache, CACHE_LOCK, false, 0, NULL);
}

int cache_bypass(struct cache *cache)
{
    return cache_bypass_all(cache->shard);
}

bool cache_is_bypassed(const struct cache *cache)
{
    return cache->shard->control->bypass == CACHE_BYPASSED;
}
