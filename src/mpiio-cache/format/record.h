/* Sealing and checking records. */
#ifndef CACHE_FORMAT_RECORD_H
#define CACHE_FORMAT_RECORD_H

#include "mpiio-cache/format/format.h"

static inline struct cache_record cache_record_for(const struct cache_extent *extent)
{
    return (struct cache_record){.type = CACHE_DATA,
                                 .offset = extent->offset,
                                 .length = extent->length,
                                 .stride = extent->stride,
                                 .count = extent->count};
}

static inline struct cache_extent cache_record_extent(const struct cache_record *record)
{
    return (struct cache_extent){record->offset, record->length, record->stride, record->count};
}

/* The bytes of its data. */
static inline size_t cache_record_bytes(const struct cache_record *record)
{
    return (size_t)record->length * record->count +
           (record->type == CACHE_MASKED ? CACHE_BITMAP : 0);
}

/* From the first byte that it writes to the last. */
static inline uint32_t cache_record_span(const struct cache_record *record)
{
    return (record->count - 1U) * record->stride + record->length;
}

/* What it takes in a log. */
static inline size_t cache_record_room(const struct cache_record *record)
{
    size_t bytes = sizeof *record + cache_record_bytes(record) + record->sample;
    return (bytes + STORE_LINE - 1) & ~(size_t)(STORE_LINE - 1);
}

static inline uint32_t cache_record_check(const struct cache_record *record, uint64_t cache)
{
    return (uint32_t)core_hash(&record->type, sizeof *record - sizeof record->check, cache);
}

static inline uint64_t cache_record_sum(const struct cache_record *record, const char *data,
                                        const char *sample)
{
    uint64_t sum = core_hash(data, cache_record_bytes(record), 0);
    return record->sample ? core_hash(sample, record->sample, sum) : sum;
}

static inline void cache_record_seal(struct cache_record *record, uint64_t cache, const char *data,
                                     const char *sample)
{
    record->sum = cache_record_sum(record, data, sample);
    record->check = cache_record_check(record, cache);
}

/* Whether a head is whole, makes sense, and describes a record of at most `room` bytes. */
static inline bool cache_record_is_sound(const struct cache_record *record, uint64_t cache,
                                         size_t room)
{
    if (room < sizeof *record || record->check != cache_record_check(record, cache) ||
        record->offset < 0 || record->offset > INT64_MAX - CACHE_BLOCK ||
        cache_record_room(record) > room)
        return false;
    if (record->type == CACHE_RESIZE)
        return true;
    return (record->type == CACHE_DATA || (record->type == CACHE_MASKED && record->count == 1)) &&
           record->count && record->length && record->length <= CACHE_BLOCK &&
           (record->count == 1 || record->stride >= record->length) &&
           record->sample <= CORE_MIN(record->length, CACHE_SAMPLE_MAX) &&
           (uint64_t)cache_within_block(record->offset) + cache_record_span(record) <= CACHE_BLOCK;
}

/* Writes that are logged together. Their data lies packed, and only the first has a sample. */
enum { CACHE_BATCH_RECORDS = 56, CACHE_BATCH_BYTES = 1 << 20 };

struct cache_batch {
    size_t count;
    bool unmarked; /* once it is logged: its shard has no marker, which the replicas must know */
    char sample[CACHE_SAMPLE_MAX];
    struct cache_record records[CACHE_BATCH_RECORDS];
};

/* The extent of the record *next, with those that continue it. It moves *next past them. */
static inline struct cache_extent cache_batch_join(const struct cache_batch *batch, size_t *next)
{
    struct cache_extent extent = cache_record_extent(&batch->records[(*next)++]);
    while (extent.count == 1 && *next < batch->count && batch->records[*next].count == 1 &&
           batch->records[*next].offset == extent.offset + extent.length)
        extent.length += batch->records[(*next)++].length;
    return extent;
}

/* How much of a batch is in use, and so must travel. */
static inline size_t cache_batch_size(const struct cache_batch *batch)
{
    return offsetof(struct cache_batch, records) + batch->count * sizeof *batch->records;
}

#endif
