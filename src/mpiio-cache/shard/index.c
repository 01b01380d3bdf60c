#include "mpiio-cache/shard/index.h"

/* Zones are only ever added to the front of a bucket, so they are searched without a lock. */
static int search(const struct cache_shard *shard, cache_ref ref, int64_t number,
                  struct cache_zone **found)
{
    struct cache_pool *pool = shard->pool;
    for (*found = NULL; ref;) {
        int error =
            ref >> CACHE_VIEW_SHIFT < pool->mapped ? 0 : cache_pool_map(pool, pool->control->views);
        if (error)
            return error;
        struct cache_zone *zone = cache_at(pool, ref);
        ref = zone->next;
        if (zone->number == number) {
            *found = zone;
            break;
        }
    }
    return 0;
}

static int add_zone(const struct cache_shard *shard, _Atomic cache_ref *bucket, cache_ref first,
                    int64_t number)
{
    cache_ref ref = 0;
    int error = cache_scratch_take(shard->pool, CACHE_ZONE, 1, &ref);
    if (error)
        return error;
    struct cache_zone *zone = memset(cache_at(shard->pool, ref), 0, sizeof *zone);
    zone->number = number;
    zone->next = first;
    if (atomic_compare_exchange_strong(bucket, &first, ref))
        return 0;
    zone->next = 0;
    return cache_scratch_free(shard->pool, CACHE_ZONE, ref);
}

int cache_block_find(const struct cache_shard *shard, int64_t number, bool create,
                     struct cache_block **block)
{
    int64_t wanted = number >> CACHE_ZONE_SHIFT;
    _Atomic cache_ref *bucket = &shard->control->zones[wanted % CACHE_ZONE_BUCKETS];
    struct cache_zone *zone = NULL;
    int error = 0;
    while (!error) {
        cache_ref first = *bucket;
        if ((error = search(shard, first, wanted, &zone)) || zone || !create)
            break;
        error = add_zone(shard, bucket, first, wanted);
    }
    *block = zone ? &zone->blocks[number % CACHE_ZONE_BLOCKS] : NULL;
    return error;
}

static int visit_zone(struct cache_shard *shard, struct cache_zone *zone, int64_t first,
                      cache_block_visitor *visit, void *context)
{
    int error = 0;
    int64_t start = zone->number << CACHE_ZONE_SHIFT;
    for (int64_t i = CORE_MAX(first - start, 0); i < CACHE_ZONE_BLOCKS && !error;) {
        pthread_mutex_t *mutex = cache_block_mutex(shard, start + i);
        if ((error = cache_mutex_lock(shard->pool, mutex)))
            break;
        do
            error = visit(shard, start + i, &zone->blocks[i], context);
        while (++i % CACHE_LOCK_BLOCKS && !error);
        cache_mutex_unlock(mutex);
    }
    return error;
}

int cache_blocks_each(struct cache_shard *shard, int64_t first, cache_block_visitor *visit,
                      void *context)
{
    struct cache_pool *pool = shard->pool;
    int error = 0;
    for (int bucket = 0; bucket < CACHE_ZONE_BUCKETS && !error; bucket++) {
        cache_ref ref = shard->control->zones[bucket];
        error = ref ? cache_pool_map(pool, pool->control->views) : 0;
        while (ref && !error) {
            struct cache_zone *zone = cache_at(pool, ref);
            error = visit_zone(shard, zone, first, visit, context);
            ref = zone->next;
        }
    }
    return error;
}

void cache_zones_free(struct cache_shard *shard)
{
    for (int bucket = 0; bucket < CACHE_ZONE_BUCKETS; bucket++) {
        if (shard->control->zones[bucket])
            cache_scratch_free(shard->pool, CACHE_ZONE,
                               atomic_exchange(&shard->control->zones[bucket], 0));
    }
}
