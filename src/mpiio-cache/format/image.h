/* An image of a block: its bytes, and a bit for each that has been written. */
#ifndef CACHE_FORMAT_IMAGE_H
#define CACHE_FORMAT_IMAGE_H

#include "mpiio-cache/format/record.h"

struct cache_image {
    char data[CACHE_BLOCK];
    uint64_t bits[CACHE_BITMAP / 8];
};

static inline void cache_image_empty(struct cache_image *image)
{
    memset(image->bits, 0, sizeof image->bits);
}

/* Forgets what was written from `limit` on. */
void cache_image_clip(struct cache_image *image, uint32_t limit);

/* Lays over it what a record writes below `limit`. */
void cache_image_add(struct cache_image *image, const struct cache_record *record, const char *data,
                     uint32_t limit);

/* Lays another image over it. */
void cache_image_merge(struct cache_image *image, const struct cache_image *over);

/* Finds the first written run [*start, *end) at or after *end. Returns false if there is none. */
bool cache_bits_next(const uint64_t *bits, uint32_t *start, uint32_t *end);

/* These lay bytes over `out`, which holds those of the block from `start` to `end`. */
void cache_image_show(const struct cache_image *image, uint32_t start, uint32_t end, char *out);
void cache_record_show(const struct cache_record *record, const char *data, uint32_t start,
                       uint32_t end, char *out);

#endif
