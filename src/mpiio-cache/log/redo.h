/*
 * The write buffer, which makes a write whole or absent after a crash (see format.h).
 *
 * A note is never cleared after its write: it stays the newest write to its stripe's blocks, so
 * applying it again is harmless, and that saves a fence. Whatever else changes those blocks drops
 * the note first. A lane belongs to one write, which may span stores, and is cleared after it.
 */
#ifndef CACHE_LOG_REDO_H
#define CACHE_LOG_REDO_H

#include "mpiio-cache/shard/block_table.h"

/* Makes the write durable in the stripe's note. */
int cache_note_write(struct cache_part *part, struct cache_stripe *stripe, int64_t offset,
                     size_t length, const void *data);

/* Empties the stripe's note, durably. */
int cache_note_drop(struct cache_part *part, struct cache_stripe *stripe);

/* The note of a stripe, if it is whole. */
const struct cache_note *cache_note_get(const struct cache_part *part, int stripe);

/* Takes a free lane, or gives -1: try again. Clearing it gives it back. */
int cache_lane_take(struct cache_part *part);
int cache_lane_clear(struct cache_part *part, int lane);

/* Makes the write durable in the lane. */
int cache_lane_write(struct cache_part *part, int lane, int64_t offset, size_t length,
                     const void *data);

/* Empties and flushes all lanes of a part that is merely open. */
void cache_lanes_wipe(const struct cache_part *part);

/* A lane's data, if it is whole. The part may be merely open. */
const char *cache_lane_get(const struct cache_part *part, int lane, struct cache_buffered *head);

#endif
