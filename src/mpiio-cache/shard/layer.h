/* What a generation has written to a block. These need the block's lock, or a frozen layer. */
#ifndef CACHE_SHARD_LAYER_H
#define CACHE_SHARD_LAYER_H

#include "mpiio-cache/shard/index.h"

/* Indexes a record of the current generation. It takes at most two nodes of the writer's stock. */
void cache_layer_add(struct cache_shard *shard, struct cache_block *block, cache_ref ref);

/* Lays the layer over `out`, which holds the block's bytes from `start` to `end`. */
int cache_layer_show(struct cache_shard *shard, const struct cache_layer *layer, uint32_t start,
                     uint32_t end, char *out);

/* Whether it has written all of those bytes. */
bool cache_layer_covers(const struct cache_shard *shard, const struct cache_layer *layer,
                        uint32_t start, uint32_t end);

/* Makes an image of it, with or without what has been spilled. */
int cache_layer_merge(struct cache_shard *shard, const struct cache_layer *layer, bool spilled,
                      struct cache_image *image);

/* Forgets what it has written from `limit` on. */
void cache_layer_clip(struct cache_shard *shard, struct cache_layer *layer, uint32_t limit);

/* Moves the entries that are in the log, or all, to the front of `chain`. Returns their number. */
uint32_t cache_layer_strip(const struct cache_shard *shard, struct cache_layer *layer, bool all,
                           cache_ref *chain);

void cache_layer_append(const struct cache_shard *shard, struct cache_layer *layer, cache_ref node,
                        struct cache_entry entry);

static inline const char *cache_record_data(const struct cache_record *record)
{
    return (const char *)(record + 1);
}

/* The spill file of the generation `serial`, which stays open until cache_spill_close. */
int cache_spill_open(struct cache_shard *shard, uint32_t serial, bool create,
                     struct backend_file **file);

/* Closes it unless it is still needed; with `remove`, for good. */
void cache_spill_close(struct cache_shard *shard, bool remove);

#endif
