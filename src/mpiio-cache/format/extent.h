/* Cutting strided runs at the borders of blocks or chunks. */
#ifndef CACHE_FORMAT_EXTENT_H
#define CACHE_FORMAT_EXTENT_H

#include "core/util.h"
#include "mpiio-cache/cache.h"

static inline int64_t cache_run_bytes(const struct cache_run *run)
{
    return run->length * run->count;
}

static inline int64_t cache_run_end(const struct cache_run *run)
{
    return run->offset + (run->count - 1) * run->stride + run->length;
}

static inline bool cache_run_is_contiguous(const struct cache_run *run)
{
    return run->count == 1 || run->stride == run->length;
}

struct cache_cutter {
    const struct cache_run *run, *end;
    int64_t limit;       /* of the bytes to give out */
    int64_t piece, skip; /* how far into the run it is: whole pieces, then bytes */
    int64_t packed;      /* the bytes given out so far */
};

static inline struct cache_cutter cache_cutter(const struct cache_run *runs, size_t count)
{
    return (struct cache_cutter){.run = runs, .end = runs + count, .limit = INT64_MAX};
}

/*
 * Gives the longest next run that crosses no multiple of 2^shift, and in *at its place in the
 * packed buffer. Returns false at the end.
 */
static inline bool cache_cut(struct cache_cutter *cutter, int shift, struct cache_run *cut,
                             int64_t *at)
{
    if (cutter->run == cutter->end || cutter->packed == cutter->limit)
        return false;
    struct cache_run run = *cutter->run;
    if (cache_run_is_contiguous(&run))
        run = (struct cache_run){run.offset, cache_run_bytes(&run), 0, 1};

    int64_t offset = run.offset + cutter->piece * run.stride + cutter->skip;
    int64_t room = ((int64_t)1 << shift) - (offset & (((int64_t)1 << shift) - 1));
    int64_t left = run.length - cutter->skip, allowed = cutter->limit - cutter->packed;
    *cut = (struct cache_run){offset, CORE_MIN(left, CORE_MIN(room, allowed)), run.stride, 1};
    if (cut->length < left) {
        cutter->skip += cut->length;
    } else {
        if (run.count > 1 && !cutter->skip) {
            int64_t fit = CORE_MIN((room - left) / run.stride + 1, allowed / left);
            cut->count = CORE_MIN(run.count - cutter->piece, fit);
        }
        cutter->skip = 0;
        cutter->piece += cut->count;
    }
    if (cutter->piece == run.count) {
        cutter->run++;
        cutter->piece = 0;
    }
    *at = cutter->packed;
    cutter->packed += cache_run_bytes(cut);
    return true;
}

/* Copies `count` pieces between places that advance by their own strides. */
static inline void cache_copy_pieces(char *to, int64_t to_stride, const char *from,
                                     int64_t from_stride, int64_t length, int64_t count)
{
    /* With a constant length, a piece is one load and one store. */
    if (length == 8) {
        for (int64_t i = 0; i < count; i++)
            __builtin_memcpy(to + i * to_stride, from + i * from_stride, 8);
    } else if (length == 4) {
        for (int64_t i = 0; i < count; i++)
            __builtin_memcpy(to + i * to_stride, from + i * from_stride, 4);
    } else {
        for (int64_t i = 0; i < count; i++)
            __builtin_memcpy(to + i * to_stride, from + i * from_stride, length);
    }
}

#endif
