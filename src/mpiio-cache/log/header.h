/* Reading and writing the header of a shard or a replica, which lies twice at its ref (I12). */
#ifndef CACHE_LOG_HEADER_H
#define CACHE_LOG_HEADER_H

#include "mpiio-cache/pool/pool.h"

static inline size_t cache_header_size(const struct cache_header *header)
{
    return offsetof(struct cache_header, name) + strlen(header->name) + 1;
}

static inline void cache_header_copy(struct cache_header *to, const struct cache_header *from)
{
    memcpy(to, from, cache_header_size(from));
}

/* Takes the first copy that is whole. Returns false if none is. */
bool cache_header_read(const struct cache_pool *pool, cache_ref ref, struct cache_header *header);

/* Seals it, and makes it durable. */
int cache_header_write(const struct cache_pool *pool, cache_ref ref, struct cache_header *header);

/* After a crash, and before the header is written again: one copy may be torn, or not flushed. */
int cache_header_mend(const struct cache_pool *pool, cache_ref ref);

/* Calls `visit` on the place of each shard in a pool of so many segments, until one fails. */
typedef int cache_shard_visitor(struct cache_pool *pool, cache_ref shard, void *context);
int cache_headers_each(struct cache_pool *pool, uint64_t segments, cache_shard_visitor *visit,
                       void *context);

#endif
