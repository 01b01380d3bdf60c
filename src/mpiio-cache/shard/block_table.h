/* A part's slots: finding the one that holds a block, and which of its bytes are dirty. */
#ifndef CACHE_SHARD_BLOCK_TABLE_H
#define CACHE_SHARD_BLOCK_TABLE_H

#include "mpiio-cache/shard/shard.h"

/* A slot's state, unpacked. */
struct cache_state {
    uint32_t start, end, flags;
};

static inline struct cache_state cache_slot_state(const struct cache_slot *slot)
{
    uint64_t word = cache_piece_get(&slot->state);
    return (struct cache_state){word & 0x1ffff, word >> 17 & 0x1ffff, word >> 34};
}

/* Stores the state and flushes the slot's head. Stores to one line reach the medium in order. */
void cache_slot_set(struct cache_part *part, struct cache_slot *slot, struct cache_state state);

static inline bool cache_state_is_dirty(struct cache_state state)
{
    return state.end > state.start || state.flags & CACHE_SCATTERED;
}

static inline uint32_t cache_slots_count(const struct cache_part *part)
{
    return cache_piece_get(&part->piece.status->extent);
}

static inline struct cache_slot *cache_slot_at(const struct cache_part *part, uint32_t index)
{
    char *group = part->groups + (size_t)(index / CACHE_GROUP_SLOTS) * CACHE_GROUP;
    return (struct cache_slot *)group + index % CACHE_GROUP_SLOTS;
}

/* A group's heads fill one page, so a slot's address tells where its group is. */
static inline char *cache_slot_body(const struct cache_slot *slot, size_t first_at, size_t each)
{
    size_t within = (uintptr_t)slot % CACHE_GROUP_HEADS;
    return (char *)slot - within + first_at + within / sizeof *slot * each;
}

static inline uint64_t *cache_slot_bitmap(const struct cache_slot *slot)
{
    return (uint64_t *)cache_slot_body(slot, CACHE_GROUP_HEADS, CACHE_BITMAP);
}

static inline char *cache_slot_data(const struct cache_slot *slot)
{
    return cache_slot_body(slot, CACHE_GROUP_DATA_AT, CACHE_BLOCK);
}

/* Where the first `count` slots end, from part->groups. */
size_t cache_slots_extent(uint64_t count);

/* ---- Stripes ---- */

static inline uint32_t cache_scatter(uint64_t number)
{
    return (uint32_t)(number * 0x9e3779b97f4a7c15U >> 32);
}

static inline uint32_t cache_stripe_of(uint64_t block)
{
    return cache_scatter(block / CACHE_CHUNK_BLOCKS) / (UINT32_MAX / CACHE_STRIPES + 1);
}

struct cache_stripe *cache_stripe_lock(struct cache_part *part, uint64_t block);

static inline void cache_stripe_unlock(struct cache_stripe *stripe)
{
    pthread_mutex_unlock(&stripe->mutex);
}

void cache_stripes_lock_all(struct cache_part *part);
void cache_stripes_unlock_all(struct cache_part *part);

/* ---- The table. The caller holds the block's stripe. ---- */

static inline uint32_t *cache_bucket_of(const struct cache_part *part, uint64_t block)
{
    uint32_t stripe = cache_stripe_of(block);
    uint32_t bucket = cache_scatter(block) & (part->control->stripes[stripe].buckets - 1);
    return &part->buckets[bucket * CACHE_STRIPES + stripe];
}

static inline struct cache_slot *cache_slot_find(const struct cache_part *part, uint64_t block)
{
    for (uint32_t link = *cache_bucket_of(part, block); link;) {
        struct cache_slot *slot = cache_slot_at(part, link - 1);
        if (slot->block == block) {
            if (!slot->recent)
                slot->recent = true;
            return slot;
        }
        link = slot->next;
    }
    return NULL;
}

/* The block's slot, or an empty one for it; NULL if there is no room, even if it may `evict`. */
struct cache_slot *cache_slot_take(struct cache_part *part, uint64_t block, bool evict);

/* With all stripes held: frees every clean slot, except the filled ones that `keeps` approves. */
int cache_slots_free_clean(struct cache_part *part, bool (*keeps)(const struct cache_slot *));

/* Builds the table from the slots' heads, in a scratch area that is zeroed. */
int cache_slots_index(struct cache_part *part);

/* The scratch bytes that the buckets of `capacity` slots may come to need, and need at first. */
size_t cache_buckets_room(uint64_t capacity);
enum { CACHE_BUCKETS_FIRST = 32 };

#endif
