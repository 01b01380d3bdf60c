/*
 * A shard's index: for each block, its frame and its layers. All of it is scratch.
 *
 * A layer is a list of entries, which point to records, with a frame on top once they are many.
 * Unless they say otherwise, these functions need the block's lock.
 */
#ifndef CACHE_SHARD_INDEX_H
#define CACHE_SHARD_INDEX_H

#include "mpiio-cache/format/image.h"
#include "mpiio-cache/shard/shard.h"

enum {
    CACHE_ZONE_SHIFT = 8,
    CACHE_ZONE_BLOCKS = 1 << CACHE_ZONE_SHIFT,
    CACHE_LOCK_BLOCKS = 16, /* that share a lock */
    CACHE_LAYER_ENTRIES = 20,
};

struct cache_block {
    cache_ref layers;         /* the oldest */
    cache_ref frame;          /* with the file's bytes */
    _Atomic uint32_t oldest;  /* that layer's generation, or 0 */
    _Atomic uint32_t owner;   /* plus 1, or 0. It is a hint unless it names this shard. */
    _Atomic uint32_t claimed; /* the same, in the directory of the zone's home */
    uint16_t busy;            /* writes that are going straight to the file */
    atomic_bool written;
    atomic_bool refused; /* the owner would not hand it over */
};

struct cache_zone {
    cache_ref next;
    int64_t number;
    _Alignas(64) struct cache_block blocks[CACHE_ZONE_BLOCKS];
};

struct cache_entry {
    cache_ref next;
    uint64_t record;     /* its ref, or its offset in the spill file */
    uint32_t start, end; /* a change of size may have lowered the end */
    bool solid;          /* it writes all bytes between those */
    bool spilled;
};

struct cache_layer {
    cache_ref next;  /* in its generation */
    cache_ref newer; /* in its block */
    int64_t block;
    cache_ref first, last; /* entries */
    cache_ref frame;
    int64_t spilled_at;
    uint32_t serial;
    uint16_t count; /* of the entries that are in the log, up to CACHE_LAYER_ENTRIES */
    bool filled;    /* the frame's other bytes are right too */
};

_Static_assert(sizeof(struct cache_zone) == CACHE_ZONE_BYTES, "");
_Static_assert(sizeof(struct cache_layer) <= CACHE_NODE_BYTES, "");

/* These need no lock. Without `create`, a block that was never used is NULL. Gives CACHE_FULL. */
int cache_block_find(const struct cache_shard *shard, int64_t number, bool create,
                     struct cache_block **block);

static inline pthread_mutex_t *cache_block_mutex(const struct cache_shard *shard, int64_t number)
{
    uint64_t lock = (shard->ref * 0x9e3779b97f4a7c15U >> 40) + number / CACHE_LOCK_BLOCKS;
    return &shard->pool->control->blocks[lock % CACHE_BLOCK_LOCKS].mutex;
}

static inline bool cache_block_is_owned(const struct cache_shard *shard,
                                        const struct cache_block *block)
{
    return cache_owns_all(shard) || block->owner == shard->policy.index + 1;
}

/* Whether the file has nothing in the block. */
static inline bool cache_block_is_blank(const struct cache_shard *shard, int64_t number,
                                        const struct cache_block *block)
{
    return number << CACHE_BLOCK_SHIFT >= shard->control->data_end && !(block && block->written);
}

/* Calls `visit` on each block from the number `first` on, under its lock, until one fails. */
typedef int cache_block_visitor(struct cache_shard *shard, int64_t number,
                                struct cache_block *block, void *context);
int cache_blocks_each(struct cache_shard *shard, int64_t first, cache_block_visitor *visit,
                      void *context);

/* Frees the zones of a shard that nobody uses, and that has neither layers nor frames. */
void cache_zones_free(struct cache_shard *shard);

/* NULL at the end of a list. */
static inline struct cache_layer *cache_layer_at(const struct cache_shard *shard, cache_ref ref)
{
    return ref ? cache_at(shard->pool, ref) : NULL;
}

static inline struct cache_image *cache_frame_image(const struct cache_pool *pool, cache_ref frame)
{
    return cache_at(pool, frame + CACHE_FRAME_AT);
}

/* Where a change of size to `size` cuts a block. */
static inline uint32_t cache_block_limit(int64_t number, int64_t size)
{
    int64_t start = number << CACHE_BLOCK_SHIFT;
    return size <= start ? 0 : CORE_MIN(size - start, CACHE_BLOCK);
}

#endif
