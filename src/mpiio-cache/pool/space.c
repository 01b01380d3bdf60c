#include "mpiio-cache/pool/space.h"

#include <sys/resource.h>

enum {
    GROWTH = 16,       /* segments at a time */
    KEPT_WARM = 256,   /* however long they are idle */
    RESERVE = 1 << 20, /* of the medium, which data leaves to the index and to new shards */
};

#define IDLE (2 * CORE_SECOND)

void cache_segment_set(const struct cache_pool *pool, cache_ref ref, enum cache_segment_kind kind,
                       size_t length, cache_ref named)
{
    struct cache_segment *segment = cache_segment_at(pool, ref);
    cache_word_set(&segment->word, cache_segment_value(kind, length, named), ref);
    store_flush(cache_view_of(pool, ref), segment, sizeof segment->word);
}

static cache_ref pop(const struct cache_pool *pool, cache_ref *list)
{
    cache_ref ref = *list;
    *list = cache_segment_at(pool, ref)->next;
    return ref;
}

static void push(const struct cache_pool *pool, cache_ref *list, cache_ref ref)
{
    cache_segment_at(pool, ref)->next = *list;
    *list = ref;
}

/* ---- Growing, under the pool's lock ---- */

static bool allocate(const struct cache_pool *pool, cache_ref ref, size_t count, int64_t reserve)
{
    struct rlimit limit;
    size_t bytes = count * CACHE_SEGMENT, within = ref & (CACHE_VIEW - 1);
    if ((getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         ref + bytes + CORE_MIN((rlim_t)reserve, limit.rlim_cur / 4) > limit.rlim_cur) ||
        store_medium_free(pool->file.fd) < (int64_t)bytes + reserve ||
        store_map_allocate(cache_view_of(pool, ref), within, bytes))
        return false;
    store_map_populate(cache_view_of(pool, ref), within, bytes);
    return true;
}

static int extend(struct cache_pool *pool, size_t count, int64_t reserve)
{
    struct cache_pool_control *control = pool->control;
    uint64_t first = cache_word_get(&pool->words->segments);
    uint32_t views = first / CACHE_VIEW_SEGMENTS + 1;
    count = CORE_MIN(count, (uint64_t)views * CACHE_VIEW_SEGMENTS - first);
    if (views > CACHE_VIEWS_MAX || cache_pool_map(pool, views) ||
        !allocate(pool, cache_segment_ref(first), count, reserve))
        return CACHE_FULL;
    control->views = views;
    for (size_t i = 0; i < count; i++)
        cache_segment_set(pool, cache_segment_ref(first + i), CACHE_UNUSED, 0, 0);
    /* A segment has a valid word before it counts, so a bad one is damage. */
    int error = store_fence(&pool->file);
    if (error)
        return error;
    cache_word_set(&pool->words->segments, first + count, 0);
    /* It counts before it holds anything. */
    if ((error = store_persist(&pool->file, pool->words, sizeof *pool->words)))
        return error;
    for (size_t i = count; i-- > 0;)
        push(pool, &control->warm, cache_segment_ref(first + i));
    control->warm_count += (int64_t)count;
    return 0;
}

/* Adds to the warm segments: up to `count`, and at least one. */
static int warm_up(struct cache_pool *pool, size_t count, int64_t reserve)
{
    struct cache_pool_control *control = pool->control;
    if (control->cold && allocate(pool, control->cold, 1, reserve)) {
        push(pool, &control->warm, pop(pool, &control->cold));
        control->warm_count++;
        return 0;
    }
    int error = extend(pool, count, reserve);
    return error == CACHE_FULL && count > 1 ? extend(pool, 1, reserve) : error;
}

static int take(struct cache_pool *pool, size_t count, int64_t limit, int64_t reserve,
                cache_ref *chain)
{
    struct cache_pool_control *control = pool->control;
    bool cached = limit != CACHE_UNCACHED;
    int64_t most = limit / CACHE_BLOCK;
    int64_t room =
        cached ? CORE_MAX(most - control->foreign, most / 4) - control->used : (int64_t)count;
    int error = room < (int64_t)count ? CACHE_FULL : 0;
    while (!error && control->warm_count < (int64_t)count)
        error = warm_up(pool, CORE_MIN(room - control->warm_count, GROWTH), reserve);
    *chain = 0;
    if (error)
        return error;
    for (size_t i = 0; i < count; i++) {
        push(pool, chain, pop(pool, &control->warm));
        cache_segment_at(pool, *chain)->uncached = !cached;
    }
    control->warm_count -= (int64_t)count;
    control->used += cached ? (int64_t)count : 0;
    control->taken = true;
    report_peak(pool->tally, REPORT_CACHE_PEAK, control->used * CACHE_BLOCK);
    return 0;
}

/* ---- Segments ---- */

int cache_segments_take(struct cache_pool *pool, size_t count, int64_t limit, cache_ref *chain)
{
    int error = cache_mutex_lock(pool, &pool->control->mutex);
    if (error)
        return error;
    error = take(pool, count, limit, RESERVE, chain);
    cache_mutex_unlock(&pool->control->mutex);
    return error;
}

int cache_segments_free(struct cache_pool *pool, cache_ref chain)
{
    struct cache_pool_control *control = pool->control;
    struct cache_segment *last = NULL;
    int64_t count = 0, cached = 0;
    bool emptied = false;
    for (cache_ref ref = chain; ref; ref = last->next, count++) {
        last = cache_segment_at(pool, ref);
        last->frame = CACHE_NO_FRAME;
        cached += !last->uncached;
        if (cache_word_get(&last->word)) {
            cache_segment_set(pool, ref, CACHE_UNUSED, 0, 0);
            emptied = true;
        }
    }
    /* They are empty on the medium before they are written again (I2). */
    int error = emptied ? store_fence(&pool->file) : 0;
    if (!last || error || control->overtaken || (error = cache_mutex_lock(pool, &control->mutex)))
        return error;
    last->next = control->warm;
    control->warm = chain;
    control->warm_count += count;
    control->used -= cached;
    cache_mutex_unlock(&control->mutex);
    return 0;
}

/* ---- Scratch ---- */

static cache_ref *link_of(const struct cache_pool *pool, cache_ref item)
{
    return cache_at(pool, item);
}

static int cut_up(struct cache_pool *pool, enum cache_scratch kind)
{
    size_t each = kind == CACHE_NODE ? CACHE_NODE_BYTES : CACHE_ZONE_BYTES;
    cache_ref segment, *list = &pool->control->scratch[kind];
    int error = take(pool, 1, CACHE_UNCACHED, 0, &segment);
    for (size_t i = (CACHE_SEGMENT - STORE_LINE) / each; !error && i-- > 0;) {
        cache_ref item = segment + STORE_LINE + i * each;
        *link_of(pool, item) = *list;
        *list = item;
    }
    return error;
}

int cache_scratch_take(struct cache_pool *pool, enum cache_scratch kind, size_t count,
                       cache_ref *chain)
{
    cache_ref *list = &pool->control->scratch[kind];
    int error = cache_mutex_lock(pool, &pool->control->mutex);
    if (error)
        return error;
    cache_ref *end = list;
    for (size_t i = 0; i < count && !error; i++) {
        if (*end) {
            end = link_of(pool, *end);
        } else if (!(error = cut_up(pool, kind))) {
            end = list;
            i = -1;
        }
    }
    if (!error) {
        cache_ref first = *list;
        *list = *end;
        *end = *chain;
        *chain = first;
    }
    cache_mutex_unlock(&pool->control->mutex);
    return error;
}

int cache_scratch_free(struct cache_pool *pool, enum cache_scratch kind, cache_ref chain)
{
    cache_ref *end = &chain;
    while (*end)
        end = link_of(pool, *end);
    int error = chain ? cache_mutex_lock(pool, &pool->control->mutex) : 0;
    if (!chain || error)
        return error;
    *end = pool->control->scratch[kind];
    pool->control->scratch[kind] = chain;
    cache_mutex_unlock(&pool->control->mutex);
    return 0;
}

/* ---- Shards, which are chained by the first word after their headers ---- */

static void push_shard(const struct cache_pool *pool, cache_ref shard)
{
    *link_of(pool, shard + 2 * CACHE_HEADER_ROOM) = pool->control->free_shards;
    pool->control->free_shards = shard;
}

static int add_table(struct cache_pool *pool)
{
    cache_ref table;
    int error = take(pool, 1, CACHE_UNCACHED, 0, &table);
    if (error)
        return error;
    for (int i = 0; i < CACHE_TABLE_SHARDS; i++) {
        cache_ref shard = table + STORE_LINE + i * CACHE_SHARD_ROOM;
        store_fill(cache_view_of(pool, shard), cache_at(pool, shard), 0, 2 * CACHE_HEADER_ROOM);
    }
    cache_segment_set(pool, table, CACHE_TABLE, 0, cache_word_get(&pool->words->table));
    /* A table is blank, and names the one before, before it is found. */
    if ((error = store_fence(&pool->file)))
        return error;
    cache_word_set(&pool->words->table, table, 1);
    /* It is found before a shard in it counts. */
    error = store_persist(&pool->file, pool->words, sizeof *pool->words);
    for (int i = CACHE_TABLE_SHARDS; !error && i-- > 0;)
        push_shard(pool, table + STORE_LINE + i * CACHE_SHARD_ROOM);
    return error;
}

int cache_shard_take(struct cache_pool *pool, cache_ref *shard)
{
    struct cache_pool_control *control = pool->control;
    int error = cache_mutex_lock(pool, &control->mutex);
    if (error)
        return error;
    if (control->free_shards || !(error = add_table(pool))) {
        *shard = control->free_shards;
        control->free_shards = *link_of(pool, *shard + 2 * CACHE_HEADER_ROOM);
    }
    cache_mutex_unlock(&control->mutex);
    if (error == CACHE_FULL)
        return core_fail(MPI_ERR_NO_SPACE, "the store is full: %s cannot grow", pool->file.path);
    return error;
}

int cache_shard_give(struct cache_pool *pool, cache_ref shard)
{
    int error = cache_mutex_lock(pool, &pool->control->mutex);
    if (error)
        return error;
    push_shard(pool, shard);
    cache_mutex_unlock(&pool->control->mutex);
    return 0;
}

/* ---- In the background ---- */

/* Does one step, so that writers never wait long for the lock. Returns whether there was one. */
static bool adjust(struct cache_pool *pool, bool idle)
{
    struct cache_pool_control *control = pool->control;
    int64_t lack = control->wanted - control->warm_count;
    if (lack > 0 && warm_up(pool, CORE_MIN(lack, GROWTH), RESERVE))
        control->wanted = 0;
    if (lack > 0 || !idle || -lack <= KEPT_WARM)
        return lack > 0;
    /* Its word stays. */
    cache_ref ref = pop(pool, &control->warm);
    store_map_deallocate(cache_view_of(pool, ref), (ref & (CACHE_VIEW - 1)) + STORE_LINE,
                         CACHE_SEGMENT - STORE_LINE);
    push(pool, &control->cold, ref);
    control->warm_count--;
    return true;
}

void cache_space_tend(struct cache_pool *pool)
{
    struct cache_pool_control *control = pool->control;
    if (atomic_exchange(&control->taken, false))
        control->last_taken = core_now();
    bool idle = core_now() - control->last_taken > IDLE;
    for (bool more = true; more && !control->taken && !cache_mutex_lock(pool, &control->mutex);) {
        more = adjust(pool, idle);
        cache_mutex_unlock(&control->mutex);
    }
    if (!control->wanted)
        return;
    /* Each process has page tables of its own. */
    for (uint64_t end = cache_word_get(&pool->words->segments);
         pool->populated < end && !control->cold && !cache_pool_map(pool, control->views);) {
        cache_ref ref = cache_segment_ref(pool->populated++);
        store_map_populate(cache_view_of(pool, ref), ref & (CACHE_VIEW - 1), CACHE_SEGMENT);
    }
}
