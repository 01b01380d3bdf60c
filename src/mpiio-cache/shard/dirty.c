#include "mpiio-cache/shard/dirty.h"

#include "mpiio-cache/format/extent.h"

void cache_dirty_add(struct cache_state *state, const struct cache_run *run)
{
    uint32_t start = run->offset % CACHE_BLOCK, end = start + run->length;
    if (run->count == 1 && state->start == state->end) {
        state->start = start;
        state->end = end;
    } else if (run->count == 1 && start <= state->end && end >= state->start) {
        state->start = CORE_MIN(state->start, start);
        state->end = CORE_MAX(state->end, end);
    } else if (start < state->start || start + (cache_run_end(run) - run->offset) > state->end) {
        state->flags |= CACHE_SCATTERED;
    }
}

/* Sets bits [start, end), and returns those of any word that were not set before. */
static inline uint64_t set_bits(uint64_t *bitmap, uint32_t start, uint32_t end)
{
    uint64_t fresh = 0, mask = ~(uint64_t)0 << start % 64;
    for (uint32_t word = start / 64, last = (end - 1) / 64; word <= last; word++) {
        if (word == last)
            mask &= ~(uint64_t)0 >> (63 - (end - 1) % 64);
        if (mask & ~bitmap[word]) {
            fresh |= mask;
            bitmap[word] |= mask;
        }
        mask = ~(uint64_t)0;
    }
    return fresh;
}

/* Where the stride divides 64, all words but those at the ends get the same bits. */
static void set_periodic(uint64_t *bitmap, uint32_t start, uint32_t end,
                         const struct cache_run *run)
{
    uint64_t pattern = 0;
    for (uint32_t bit = 0; bit < 64; bit++)
        pattern |= (uint64_t)(((bit - start) & (run->stride - 1)) < (uint64_t)run->length) << bit;
    uint64_t mask = ~(uint64_t)0 << start % 64;
    for (uint32_t word = start / 64; word < (end - 1) / 64; word++, mask = ~(uint64_t)0)
        bitmap[word] |= pattern & mask;
    bitmap[(end - 1) / 64] |= pattern & mask & ~(uint64_t)0 >> (63 - (end - 1) % 64);
}

void cache_dirty_mark(struct cache_part *part, struct cache_slot *slot, const struct cache_run *run)
{
    uint64_t *bitmap = cache_slot_bitmap(slot), fresh = 0;
    uint32_t start = run->offset % CACHE_BLOCK, end = start + (cache_run_end(run) - run->offset);
    if (run->count > 32 && 64 % run->stride == 0) {
        set_periodic(bitmap, start, end, run);
        fresh = 1;
    } else {
        for (int64_t i = 0, at = start; i < run->count; i++, at += run->stride)
            fresh |= set_bits(bitmap, at, at + run->length);
    }
    /* Bits that were set are durable: their writer fenced before it let go of the stripe. */
    if (fresh)
        store_flush(&part->piece.map, bitmap + start / 64, ((end - 1) / 64 - start / 64 + 1) * 8);
}

/* The dirty bits of a word of the block, by the bitmap and the interval together. */
static uint64_t dirty_word(const uint64_t *bitmap, struct cache_state state, uint32_t word)
{
    uint32_t first = word * 64;
    uint32_t start = CORE_MAX(state.start, first), end = CORE_MIN(state.end, first + 64);
    if (start >= end)
        return bitmap[word];
    return bitmap[word] | ~(uint64_t)0 >> (64 - (end - start)) << (start - first);
}

/* The first byte from `at` whose dirty bit differs from those of `skipped`. */
static uint32_t skip(const uint64_t *bitmap, struct cache_state state, uint32_t at,
                     uint64_t skipped)
{
    for (; at < CACHE_BLOCK; at = (at | 63) + 1) {
        uint64_t found = (dirty_word(bitmap, state, at / 64) ^ skipped) >> at % 64;
        if (found)
            return at + __builtin_ctzll(found);
    }
    return CACHE_BLOCK;
}

bool cache_dirty_next(const struct cache_slot *slot, uint32_t *start, uint32_t *end)
{
    struct cache_state state = cache_slot_state(slot);
    if (state.flags & CACHE_SCATTERED) {
        *start = skip(cache_slot_bitmap(slot), state, *end, 0);
        *end = skip(cache_slot_bitmap(slot), state, *start, ~(uint64_t)0);
    } else {
        *start = CORE_MAX(*end, state.start);
        *end = CORE_MAX(*start, state.end);
    }
    return *start < *end;
}
