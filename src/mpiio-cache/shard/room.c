#include "mpiio-cache/shard/room.h"

#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/table.h"
#include "mpiio-cache/shard/transaction.h"
#include "mpiio-cache/shard/write.h"

/* Beyond this, a stream's writers wait for the drain: fresh memory would cost them more. */
#define BACKLOG (4 * CORE_MIB)

/* So much is worth a drain that ends in a flush. */
#define FLUSH_WORTH (32 * CORE_MIB)

int cache_shard_relieve(struct cache_shard *shard)
{
    return cache_is_transactional(shard) ? cache_shard_spill(shard) : cache_shard_drain(shard, 0);
}

int64_t cache_shard_weight(const struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    int64_t taken = 0;
    for (uint32_t serial = control->oldest; serial <= control->current; serial++)
        taken += cache_generation(control, serial)->taken;
    return taken;
}

void cache_shard_drain_early(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    uint32_t serial = control->current;
    /* If it fails, the data stays in the log, and the next sync tells. */
    for (int64_t since = core_now(); core_now() >= shard->next_attempt; core_pause(since)) {
        if (cache_shard_drain(shard, CACHE_DRAIN_IF_IDLE))
            shard->next_attempt = core_now() + CORE_SECOND;
        if (control->current != serial || cache_generation(control, serial)->dense < BACKLOG)
            break;
    }
}

static void drain_on_worker(void *argument)
{
    struct cache_shard *shard = argument;
    if (cache_shard_drain(shard, CACHE_DRAIN_IF_IDLE | CACHE_DRAIN_NOW))
        shard->next_attempt = core_now() + CORE_SECOND;
    shard->drain_due = false;
    cache_shard_release(shard);
}

void cache_shard_drain_behind(struct cache_shard *shard)
{
    const struct cache_policy *policy = &shard->policy;
    int64_t dense = cache_generation(shard->control, shard->control->current)->dense;
    if (dense < (policy->streams ? BACKLOG : FLUSH_WORTH) || !policy->timed || policy->background ||
        shard->drain_due || core_now() < shard->next_attempt ||
        atomic_exchange(&shard->drain_due, true))
        return;
    shard->drain_work =
        (struct core_work){.run = drain_on_worker, .argument = cache_shard_find(policy->cache)};
    if (core_work_submit(&shard->drain_work)) {
        shard->drain_due = false;
        cache_shard_release(shard);
    }
}

/* ---- When the store is full ---- */

struct heaviest {
    const struct cache_pool *pool;
    uint64_t cache;
    int64_t weight;
};

static int weigh(struct cache_shard *shard, void *context)
{
    struct heaviest *heaviest = context;
    int64_t weight = cache_shard_weight(shard);
    if (shard->pool == heaviest->pool && shard->writable && weight > heaviest->weight &&
        shard->control->phase == CACHE_OPEN && (shard->routes || !shard->policy.copies))
        *heaviest = (struct heaviest){shard->pool, shard->policy.cache, weight};
    return 0;
}

/* Another file's trouble is for its own calls to report. */
static void relieve_heaviest(const struct cache_shard *own)
{
    struct heaviest heaviest = {own->pool, 0, cache_shard_weight(own)};
    cache_shards_each(weigh, &heaviest);
    struct cache_shard *other = heaviest.cache ? cache_shard_find(heaviest.cache) : NULL;
    if (other)
        cache_shard_relieve(other);
    cache_shard_release(other);
}

static int write_through(struct cache_shard *shard, struct cache_batch *batch, const char *data)
{
    int error = 0;
    for (size_t i = 0; i < batch->count && !error;) {
        struct cache_extent extent = cache_batch_join(batch, &i);
        int64_t done;
        error = cache_shard_write_through(shard, &extent, data, &done);
        /* Some block has new records, or another owner. The writer will try again. */
        if (!error && done < cache_extent_bytes(&extent))
            error = CACHE_NOT_OWNER;
        data += done;
    }
    batch->records->order = 0;
    return error;
}

static int write_anyhow(struct cache_shard *shard, struct cache_batch *batch, const char *data)
{
    struct cache_pool_control *pool = shard->pool->control;
    int error = CACHE_FULL;
    /* A drain in the background is about to make room. */
    for (int64_t since = core_now(); error == CACHE_FULL && cache_shards_are_pending(shard->pool);
         core_pause(since))
        error = cache_shard_write(shard, batch, data, false);
    if (error == CACHE_FULL) {
        relieve_heaviest(shard);
        error = cache_shard_write(shard, batch, data, false);
    }
    if (error != CACHE_FULL || (error = cache_shard_relieve(shard)) ||
        (error = cache_shard_write(shard, batch, data, false)) != CACHE_FULL)
        return error;
    /* The room is with files that only other ranks have open, or there is none. */
    pool->pressed = core_now();
    error = cache_shard_write(shard, batch, data, true);
    return error == CACHE_FULL && !cache_is_transactional(shard) ? write_through(shard, batch, data)
                                                                 : error;
}

int cache_shard_write_anyhow(struct cache_shard *shard, struct cache_batch *batch, const char *data)
{
    struct report_tally *store = shard->pool->tally;
    report_add(store, REPORT_WAITS, 1);
    report_enter(store);
    int outcome = write_anyhow(shard, batch, data);
    report_leave(store);
    return outcome;
}
