#include "mpiio-cache/recovery/sweep.h"

#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/recovery/readers.h"

#include <stdlib.h>

#define STALE (24 * 3600 * CORE_SECOND)
#define RECLAIM_EVERY (60 * CORE_SECOND)

/* Removes the markers of a source's cache if `discard`, and returns whether it has any. */
static bool has_markers(const struct cache_finding *finding, bool discard)
{
    struct cache_markers markers = {0};
    bool any = cache_markers_add(finding->name, finding->cache, &markers) != 0;
    for (size_t i = 0; i < markers.count; i++) {
        any |= markers.list[i].id.kind < CACHE_MARKER_SPILL;
        if (discard && markers.list[i].id.kind != CACHE_MARKER_KEPT)
            cache_marker_discard(&markers.list[i]);
    }
    cache_markers_free(&markers);
    return any;
}

/* While a marker counts on a shard, or in place of markers, its presence tells that it is not lost.
 */
static bool is_needless(const struct cache_finding *finding)
{
    if (finding->state == CACHE_RETAINED || !(finding->flags & CACHE_WRITABLE) || !finding->levels)
        return true;
    if (finding->state == CACHE_ASIDE || finding->condition != CACHE_DEAD || finding->has_records ||
        finding->has_intents || has_markers(finding, false))
        return false;
    return finding->state == CACHE_FINISHED || !(finding->flags & CACHE_UNMARKED) ||
           finding->shards == 1;
}

static int sweep_source(struct cache_source *source, void *context)
{
    struct cache_sweep *sweep = context;
    const struct cache_finding *finding = &source->finding;
    bool free_to_go = finding->condition != CACHE_LIVE && finding->described &&
                      (!sweep->age || core_date() - cache_last_use(finding) >= sweep->age);
    bool needless = free_to_go && is_needless(finding);
    if (!needless &&
        !(free_to_go && sweep->is_unwanted && sweep->is_unwanted(finding, sweep->context))) {
        sweep->kept += finding->copy ? 0 : finding->unsynced;
        return 0;
    }
    if (!needless)
        has_markers(finding, true);
    if (!source->format->remove(source) && sweep->tell)
        sweep->tell(source);
    return 0;
}

static int notice(const struct store *store, const char *name, void *own)
{
    uint64_t job;
    (void)store;
    return (cache_pool_parse(name, &job) || strncmp(name, "file-", 5) == 0 ||
            strcmp(name, CACHE_STORE_LOCK) == 0) &&
           strcmp(name, own) != 0;
}

void cache_store_sweep(const struct store *store, struct cache_sweep *sweep)
{
    struct store_lock *lock;
    if (cache_store_lock(store, &lock))
        return;
    cache_scan(store, &(struct cache_scan){.thorough = true}, sweep_source, sweep);
    cache_pools_trim(store);
    cache_store_unlock(store, lock);
}

/* pmem_cache_size bounds the store, so what others hold there counts. The default allows for it. */
static void sweep_for(struct cache_pool *pool, int64_t age, int64_t limit)
{
    struct cache_sweep sweep = {.age = age};
    if (store_list(pool->store, notice, pool->name))
        cache_store_sweep(pool->store, &sweep);
    pool->control->foreign = limit == pool->control->share ? 0 : sweep.kept / CACHE_BLOCK;
    if (!age && sweep.kept > limit / 2)
        core_warn_once("the cache in %s is short of room, as other jobs hold %lld MiB there: see "
                       "`mpipmem ls`, and then `mpipmem prune` or `mpipmem rm FILE`",
                       pool->store->path, (long long)(sweep.kept / CORE_MIB));
}

void cache_pool_sweep_first(struct cache_pool *pool, int64_t limit)
{
    if (!pool->control->swept && !atomic_exchange(&pool->control->swept, true))
        sweep_for(pool, STALE, limit);
}

bool cache_pool_reclaim(struct cache_pool *pool, int64_t limit)
{
    int64_t due = pool->next_reclaim;
    if (core_now() < due ||
        !atomic_compare_exchange_strong(&pool->next_reclaim, &due, core_now() + RECLAIM_EVERY))
        return false;
    sweep_for(pool, 0, limit);
    return true;
}

/* ---- At the end of a job ---- */

static int wind_up(struct cache_pool *pool, cache_ref ref, void *needed)
{
    struct cache_header header;
    if (!cache_header_read(pool, ref, &header) || header.state == CACHE_ACTIVE ||
        (header.state == CACHE_RETAINED && header.flags & CACHE_BACKGROUND))
        *(bool *)needed = true;
    return 0;
}

bool cache_pool_wind_up(struct cache_pool *pool)
{
    bool needed = false;
    return !cache_pool_map(pool, pool->control->views) &&
           !cache_headers_each(pool, cache_word_get(&pool->words->segments), wind_up, &needed) &&
           !needed;
}
