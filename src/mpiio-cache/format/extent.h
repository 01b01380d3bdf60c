/* Strided extents of a file, and cutting them at the borders of blocks. */
#ifndef CACHE_FORMAT_EXTENT_H
#define CACHE_FORMAT_EXTENT_H

#include "core/base/util.h"

#include <string.h>

enum { CACHE_BLOCK_SHIFT = 16, CACHE_BLOCK = 1 << CACHE_BLOCK_SHIFT };

/* `count` runs of `length` bytes. Both are positive; with several runs, stride >= length. */
struct cache_extent {
    int64_t offset, length, stride, count;
};

static inline int64_t cache_extent_bytes(const struct cache_extent *extent)
{
    return extent->length * extent->count;
}

static inline int64_t cache_extent_end(const struct cache_extent *extent)
{
    return extent->offset + (extent->count - 1) * extent->stride + extent->length;
}

static inline bool cache_extent_is_contiguous(const struct cache_extent *extent)
{
    return extent->count == 1 || extent->stride == extent->length;
}

static inline int64_t cache_block_of(int64_t offset)
{
    return offset >> CACHE_BLOCK_SHIFT;
}

static inline uint32_t cache_within_block(int64_t offset)
{
    return offset & (CACHE_BLOCK - 1);
}

struct cache_cutter {
    const struct cache_extent *extent, *end;
    int64_t limit;     /* of the bytes to give out */
    int64_t run, skip; /* how far into the extent it is: whole runs, then bytes */
    int64_t packed;    /* the bytes given out so far */
};

static inline struct cache_cutter cache_cutter(const struct cache_extent *extents, size_t count)
{
    return (struct cache_cutter){.extent = extents, .end = extents + count, .limit = INT64_MAX};
}

/* Gives the longest next extent that lies within one block. Returns false at the end. */
static inline bool cache_cut(struct cache_cutter *cutter, struct cache_extent *cut)
{
    if (cutter->extent == cutter->end || cutter->packed == cutter->limit)
        return false;
    struct cache_extent whole = *cutter->extent;
    if (cache_extent_is_contiguous(&whole))
        whole = (struct cache_extent){whole.offset, cache_extent_bytes(&whole), 0, 1};

    int64_t offset = whole.offset + cutter->run * whole.stride + cutter->skip;
    int64_t room = CACHE_BLOCK - cache_within_block(offset);
    int64_t left = whole.length - cutter->skip, allowed = cutter->limit - cutter->packed;
    *cut = (struct cache_extent){offset, CORE_MIN(left, CORE_MIN(room, allowed)), 0, 1};
    if (cut->length < left) {
        cutter->skip += cut->length;
    } else {
        if (whole.count > 1 && !cutter->skip) {
            int64_t fit = CORE_MIN((room - left) / whole.stride + 1, allowed / left);
            cut->count = CORE_MIN(whole.count - cutter->run, fit);
            cut->stride = cut->count > 1 ? whole.stride : 0;
        }
        cutter->skip = 0;
        cutter->run += cut->count;
    }
    if (cutter->run == whole.count) {
        cutter->extent++;
        cutter->run = 0;
    }
    cutter->packed += cache_extent_bytes(cut);
    return true;
}

/* Copies `count` runs between places that advance by their own strides. */
static inline void cache_copy_runs(char *to, int64_t to_stride, const char *from,
                                   int64_t from_stride, int64_t length, int64_t count)
{
    /* With a constant length, a run is one load and one store. */
    if (length == 8) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 8);
    } else if (length == 4) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, 4);
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * to_stride, from + i * from_stride, length);
    }
}

#endif
