#include "mpiio-cache/shard/block_table.h"

#include "core/error.h"
#include "mpiio-cache/shard/quota.h"

#include <string.h>

enum { EVICTIONS = CACHE_CHUNK_BLOCKS };

void cache_slot_set(struct cache_part *part, struct cache_slot *slot, struct cache_state state)
{
    int change = cache_state_is_dirty(state) - cache_state_is_dirty(cache_slot_state(slot));
    uint64_t value = state.start | (uint64_t)state.end << 17 | (uint64_t)state.flags << 34;
    atomic_store_explicit(&slot->state, cache_word_make(value, value ? slot->block : 0),
                          memory_order_release);
    store_flush(&part->piece.map, slot, sizeof *slot);
    if (change)
        part->control->dirty_slots += change;
}

size_t cache_slots_extent(uint64_t count)
{
    size_t rest = count % CACHE_GROUP_SLOTS;
    return count / CACHE_GROUP_SLOTS * CACHE_GROUP +
           (rest ? CACHE_GROUP_DATA_AT + rest * CACHE_BLOCK : 0);
}

/* ---- Stripes ---- */

struct cache_stripe *cache_stripe_lock(struct cache_part *part, uint64_t block)
{
    struct cache_stripe *stripe = &part->control->stripes[cache_stripe_of(block)];
    /* Most holders are done in under a microsecond, and sleeping costs ten. */
    for (int tries = 0; tries < 100; tries++) {
        if (pthread_mutex_trylock(&stripe->mutex) == 0)
            return stripe;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    pthread_mutex_lock(&stripe->mutex);
    return stripe;
}

void cache_stripes_lock_all(struct cache_part *part)
{
    for (int i = 0; i < CACHE_STRIPES; i++)
        pthread_mutex_lock(&part->control->stripes[i].mutex);
}

void cache_stripes_unlock_all(struct cache_part *part)
{
    for (int i = 0; i < CACHE_STRIPES; i++)
        pthread_mutex_unlock(&part->control->stripes[i].mutex);
}

/* ---- Buckets ---- */

size_t cache_buckets_room(uint64_t capacity)
{
    size_t buckets = CACHE_BUCKETS_FIRST;
    while (buckets * CACHE_STRIPES < capacity)
        buckets *= 2;
    return buckets * CACHE_STRIPES * sizeof(uint32_t);
}

static void chain(struct cache_part *part, uint32_t *head, uint32_t link)
{
    cache_slot_at(part, link - 1)->next = *head;
    *head = link;
}

static uint32_t unchain(struct cache_part *part, uint32_t *head)
{
    uint32_t link = *head;
    if (link)
        *head = cache_slot_at(part, link - 1)->next;
    return link;
}

/* Each stripe doubles its own buckets, so that no other has to stop. Without room, chains grow. */
static void double_buckets(struct cache_part *part, uint32_t index)
{
    struct cache_stripe *stripe = &part->control->stripes[index];
    const struct store_map *map = &part->piece.map;
    size_t bytes = 2 * sizeof(uint32_t) * stripe->buckets * CACHE_STRIPES;
    if (bytes > cache_buckets_room(part->piece.plan->capacity) ||
        store_map_allocate(map, (char *)part->buckets - map->base, bytes))
        return;
    uint32_t all = 0, link;
    for (uint32_t i = 0; i < stripe->buckets; i++) {
        while ((link = unchain(part, &part->buckets[i * CACHE_STRIPES + index])))
            chain(part, &all, link);
        part->buckets[(stripe->buckets + i) * CACHE_STRIPES + index] = 0;
    }
    stripe->buckets *= 2;
    while ((link = unchain(part, &all)))
        chain(part, cache_bucket_of(part, cache_slot_at(part, link - 1)->block), link);
}

static void enter(struct cache_part *part, uint32_t link)
{
    uint64_t block = cache_slot_at(part, link - 1)->block;
    struct cache_stripe *stripe = &part->control->stripes[cache_stripe_of(block)];
    chain(part, cache_bucket_of(part, block), link);
    if (++stripe->slots == 2 * stripe->buckets)
        double_buckets(part, cache_stripe_of(block));
}

/* A fence must follow before the slot is used again, or a crash could pair it with new data. */
static void release(struct cache_part *part, uint32_t link)
{
    struct cache_slot *slot = cache_slot_at(part, link - 1);
    uint32_t *head = cache_bucket_of(part, slot->block);
    while (*head != link)
        head = &cache_slot_at(part, *head - 1)->next;
    unchain(part, head);
    struct cache_stripe *stripe = &part->control->stripes[cache_stripe_of(slot->block)];
    stripe->slots--;
    stripe->evictions++;
    cache_slot_set(part, slot, (struct cache_state){0});
    chain(part, &part->control->free, link);
}

/* ---- Finding room, under `space` ---- */

/* Gives space to `count` slots of one group, from `first`. */
static int allocate(const struct cache_part *part, const struct cache_slot *first, size_t count)
{
    const struct store_map *map = &part->piece.map;
    size_t data = cache_slot_data(first) - map->base;
    int error = store_map_allocate(map, (char *)first - map->base, count * sizeof *first);
    if (!error)
        error = store_map_allocate(map, (char *)cache_slot_bitmap(first) - map->base,
                                   count * CACHE_BITMAP);
    if (!error && !(error = store_map_allocate(map, data, count * CACHE_BLOCK)))
        store_map_populate(map, data, count * CACHE_BLOCK);
    return error;
}

/* Adds slots: an eighth more each time, so that a small file stays small. */
static void grow(struct cache_part *part)
{
    struct cache_piece *piece = &part->piece;
    uint32_t count = cache_slots_count(part);
    if (!part->usage || count == piece->plan->capacity || core_now() < part->control->next_growth)
        return;
    uint64_t wanted = CORE_MIN(count / 8 + 1, CACHE_GROUP_SLOTS - count % CACHE_GROUP_SLOTS);
    wanted = CORE_MIN(wanted, piece->plan->capacity - count);
    uint32_t more = cache_usage_take(part->usage, wanted, part->control->policy.limit);
    if (!more || allocate(part, cache_slot_at(part, count), more)) {
        cache_usage_give(part->usage, more);
        part->control->next_growth = core_now() + CORE_SECOND / 10;
        return;
    }
    for (uint32_t i = count; i < count + more; i++)
        cache_slot_set(part, cache_slot_at(part, i), (struct cache_state){0});
    /* The heads are valid before they are counted, and counted before they hold data. */
    if (store_fence(&piece->map) || cache_piece_set(piece, &piece->status->extent, count + more))
        return;
    for (uint32_t link = count + more; link > count; link--)
        chain(part, &part->control->free, link);
}

/* Frees the slot if it is clean and idle. The caller works on `chunk`, and holds its stripe. */
static bool try_to_evict(struct cache_part *part, uint32_t link, uint64_t chunk)
{
    struct cache_slot *slot = cache_slot_at(part, link - 1);
    uint64_t block = slot->block;
    if (block / CACHE_CHUNK_BLOCKS == chunk || cache_state_is_dirty(cache_slot_state(slot)) ||
        atomic_exchange(&slot->recent, false))
        return false;
    struct cache_stripe *stripe = &part->control->stripes[cache_stripe_of(block)];
    bool held = cache_stripe_of(block) == cache_stripe_of(chunk * CACHE_CHUNK_BLOCKS);
    if (!held && pthread_mutex_trylock(&stripe->mutex))
        return false;
    struct cache_state state = cache_slot_state(slot);
    bool evicted = state.flags & CACHE_TAKEN && !cache_state_is_dirty(state);
    if (evicted)
        release(part, link);
    if (!held)
        cache_stripe_unlock(stripe);
    return evicted;
}

static void evict_some(struct cache_part *part, uint64_t chunk)
{
    struct cache_control *control = part->control;
    uint32_t count = cache_slots_count(part), evicted = 0;
    uint32_t wanted = CORE_MIN(count / 8 + 1, EVICTIONS);
    if (control->dirty_slots >= count)
        return;
    /* The clock's first round may only clear the marks of recent use. */
    for (uint64_t step = 0; step < 2 * (uint64_t)count && evicted < wanted; step++) {
        control->hand = control->hand % count + 1;
        evicted += try_to_evict(part, control->hand, chunk);
    }
    /* They are taken in the clock's order, so that a chunk's blocks tend to adjoin. */
    uint32_t reversed = control->free, link;
    for (control->free = 0; (link = unchain(part, &reversed));)
        chain(part, &control->free, link);
    /* The slots are free on the medium before they get new data. */
    if (evicted && store_fence(&part->piece.map))
        control->free = 0;
}

struct cache_slot *cache_slot_take(struct cache_part *part, uint64_t block, bool evict)
{
    struct cache_control *control = part->control;
    struct cache_slot *slot = cache_slot_find(part, block);
    if (slot || control->bypassed)
        return slot;

    pthread_mutex_lock(&control->space);
    if (!control->free)
        grow(part);
    if (!control->free && evict)
        evict_some(part, block / CACHE_CHUNK_BLOCKS);
    uint32_t link = unchain(part, &control->free);
    if (link) {
        slot = cache_slot_at(part, link - 1);
        slot->block = block;
        slot->recent = true;
        cache_slot_set(part, slot, (struct cache_state){.flags = CACHE_TAKEN});
    }
    pthread_mutex_unlock(&control->space);
    if (link)
        enter(part, link);
    return slot;
}

int cache_slots_free_clean(struct cache_part *part, bool (*keeps)(const struct cache_slot *))
{
    for (uint32_t link = cache_slots_count(part); link > 0; link--) {
        struct cache_slot *slot = cache_slot_at(part, link - 1);
        struct cache_state state = cache_slot_state(slot);
        if (state.flags & CACHE_TAKEN && !cache_state_is_dirty(state) &&
            !(state.flags & CACHE_FILLED && keeps && keeps(slot)))
            release(part, link);
    }
    /* The slots are free on the medium before they get new data. */
    return store_fence(&part->piece.map);
}

int cache_slots_index(struct cache_part *part)
{
    for (int i = 0; i < CACHE_STRIPES; i++)
        part->control->stripes[i].buckets = CACHE_BUCKETS_FIRST;
    memset(part->buckets, 0, cache_buckets_room(0));
    for (uint32_t link = cache_slots_count(part); link > 0; link--) {
        struct cache_slot *slot = cache_slot_at(part, link - 1);
        struct cache_state state = cache_slot_state(slot);
        if (!(state.flags & CACHE_TAKEN))
            chain(part, &part->control->free, link);
        else if (cache_slot_find(part, slot->block))
            return cache_piece_damaged(&part->piece, "two slots that hold one block");
        else
            enter(part, link);
        part->control->dirty_slots += cache_state_is_dirty(state);
    }
    return 0;
}
