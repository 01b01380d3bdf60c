/* Exactly which bytes of a block were written: an interval, and a bitmap once that won't do. */
#ifndef CACHE_SHARD_DIRTY_H
#define CACHE_SHARD_DIRTY_H

#include "mpiio-cache/shard/block_table.h"

/* Adds a run within the block to `state`, which becomes CACHE_SCATTERED if it must. */
void cache_dirty_add(struct cache_state *state, const struct cache_run *run);

/* Sets and flushes the run's bits in the slot's bitmap. */
void cache_dirty_mark(struct cache_part *part, struct cache_slot *slot,
                      const struct cache_run *run);

/* Finds the first dirty range [*start, *end) at or after *end, which starts at 0. */
bool cache_dirty_next(const struct cache_slot *slot, uint32_t *start, uint32_t *end);

static inline bool cache_dirty_is_whole(struct cache_state state)
{
    return state.end - state.start == CACHE_BLOCK;
}

#endif
