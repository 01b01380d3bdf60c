#include "mpiio-cache/format/image.h"

#define ALL (~(uint64_t)0)

/* Sets those bits of [start, end) that are set in `pattern`, which repeats in every word. */
static inline void set_bits(uint64_t *bits, uint32_t start, uint32_t end, uint64_t pattern)
{
    uint64_t mask = ALL << start % 64;
    for (uint32_t word = start / 64; word < (end - 1) / 64; word++, mask = ALL)
        bits[word] |= pattern & mask;
    bits[(end - 1) / 64] |= pattern & mask & ALL >> (63 - (end - 1) % 64);
}

/* The first bit in [at, end) that differs from those of `skipped`, or else `end`. */
static inline uint32_t skip(const uint64_t *bits, uint32_t at, uint32_t end, uint64_t skipped)
{
    for (; at < end; at = (at | 63) + 1) {
        uint64_t found = (bits[at / 64] ^ skipped) >> at % 64;
        if (found)
            return CORE_MIN(at + __builtin_ctzll(found), end);
    }
    return end;
}

static inline bool next_run(const uint64_t *bits, uint32_t *start, uint32_t *end, uint32_t limit)
{
    *start = skip(bits, *end, limit, 0);
    *end = skip(bits, *start, limit, ALL);
    return *start < *end;
}

bool cache_bits_next(const uint64_t *bits, uint32_t *start, uint32_t *end)
{
    return next_run(bits, start, end, CACHE_BLOCK);
}

void cache_image_clip(struct cache_image *image, uint32_t limit)
{
    for (uint32_t word = limit / 64; word < CORE_COUNT(image->bits); word++)
        image->bits[word] &= word == limit / 64 ? ~(ALL << limit % 64) : 0;
}

void cache_image_show(const struct cache_image *image, uint32_t start, uint32_t end, char *out)
{
    for (uint32_t from, to = start; next_run(image->bits, &from, &to, end);)
        memcpy(out + (from - start), image->data + from, to - from);
}

void cache_image_merge(struct cache_image *image, const struct cache_image *over)
{
    cache_image_show(over, 0, CACHE_BLOCK, image->data);
    for (size_t word = 0; word < CORE_COUNT(image->bits); word++)
        image->bits[word] |= over->bits[word];
}

/* A masked record's bitmap follows its data, and so need not be aligned. */
static void read_mask(const struct cache_record *record, const char *data, uint64_t *bits)
{
    memcpy(bits, data + record->length, CACHE_BITMAP);
}

/* Shows what lies within [start, end) of one run, which begins at `first`. */
static inline void show_run(const char *data, uint32_t first, uint32_t length, uint32_t start,
                            uint32_t end, char *out)
{
    uint32_t from = CORE_MAX(first, start), to = CORE_MIN(first + length, end);
    if (from < to)
        memcpy(out + (from - start), data + (from - first), to - from);
}

static void show_masked(const struct cache_record *record, const char *data, uint32_t start,
                        uint32_t end, char *out)
{
    uint64_t bits[CACHE_BITMAP / 8];
    uint32_t first = cache_within_block(record->offset);
    read_mask(record, data, bits);
    for (uint32_t from, to = first; next_run(bits, &from, &to, first + record->length);)
        show_run(data + (from - first), from, to - from, start, end, out);
}

static void show_strided(const struct cache_record *record, const char *data, uint32_t start,
                         uint32_t end, char *out)
{
    uint32_t first = cache_within_block(record->offset), length = record->length;
    uint32_t stride = record->stride;
    if (end <= first)
        return;
    /* Only the runs at the two ends can be cut. */
    uint32_t low = start > first ? (start - first) / stride : 0;
    uint32_t high = CORE_MIN((end - 1 - first) / stride, record->count - 1U);
    if (low > high)
        return;
    show_run(data + low * length, first + low * stride, length, start, end, out);
    if (high > low + 1)
        cache_copy_runs(out + (first + (low + 1) * stride - start), stride,
                        data + (low + 1) * length, length, length, high - low - 1);
    show_run(data + high * length, first + high * stride, length, start, end, out);
}

void cache_record_show(const struct cache_record *record, const char *data, uint32_t start,
                       uint32_t end, char *out)
{
    if (record->type == CACHE_MASKED)
        show_masked(record, data, start, end, out);
    else if (record->count > 1)
        show_strided(record, data, start, end, out);
    else
        show_run(data, cache_within_block(record->offset), record->length, start, end, out);
}

static void mark_masked(uint64_t *bits, const struct cache_record *record, const char *data,
                        uint32_t start, uint32_t end)
{
    uint64_t mask[CACHE_BITMAP / 8];
    read_mask(record, data, mask);
    for (uint32_t from, to = start; next_run(mask, &from, &to, end);)
        set_bits(bits, from, to, ALL);
}

void cache_image_add(struct cache_image *image, const struct cache_record *record, const char *data,
                     uint32_t limit)
{
    uint32_t start = cache_within_block(record->offset);
    uint32_t end = CORE_MIN(start + cache_record_span(record), limit);
    if (start >= end)
        return;
    cache_record_show(record, data, 0, limit, image->data);
    if (record->type == CACHE_MASKED) {
        mark_masked(image->bits, record, data, start, end);
    } else if (record->count == 1) {
        set_bits(image->bits, start, end, ALL);
    } else if (record->count > 32 && 64 % record->stride == 0) {
        uint64_t pattern = 0;
        for (uint32_t bit = 0; bit < 64; bit++)
            pattern |= (uint64_t)(((bit - start) & (record->stride - 1U)) < record->length) << bit;
        set_bits(image->bits, start, end, pattern);
    } else {
        for (uint32_t at = start; at < end; at += record->stride)
            set_bits(image->bits, at, CORE_MIN(at + record->length, end), ALL);
    }
}
