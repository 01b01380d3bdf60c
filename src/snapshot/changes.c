/* The set of byte ranges that one store has changed since the last version. */
#include "snapshot/internal.h"

#include <stdlib.h>

/* With their extents, this many take 24 MiB. Beyond it, reading the file through is no slower. */
#define RANGES_MAX ((size_t)1 << 19)

static int by_start(const void *left, const void *right)
{
    const struct snapshot_range *a = left;
    const struct snapshot_range *b = right;
    return (a->from > b->from) - (a->from < b->from);
}

/* Joins `range` to the last one if it starts within that one or at its end. */
static bool extend_last(struct snapshot_changes *changes, struct snapshot_range range)
{
    if (changes->count == 0)
        return false;
    struct snapshot_range *last = &changes->ranges[changes->count - 1];
    if (range.from < last->from || range.from > last->to)
        return false;
    if (range.to > last->to)
        last->to = range.to;
    return true;
}

void snapshot_changes_merge(struct snapshot_changes *changes)
{
    size_t count = changes->count;
    if (count == 0)
        return;
    qsort(changes->ranges, count, sizeof *changes->ranges, by_start);
    changes->count = 0;
    for (size_t i = 0; i < count; i++)
        if (!extend_last(changes, changes->ranges[i]))
            changes->ranges[changes->count++] = changes->ranges[i];
}

/* Leaves at least half of the array free, so that merging costs a logarithm for each range. */
static bool make_room(struct snapshot_changes *changes)
{
    snapshot_changes_merge(changes);
    if (changes->count < changes->capacity / 2)
        return true;
    size_t capacity = changes->capacity ? 2 * changes->capacity : 256;
    struct snapshot_range *ranges =
        capacity <= RANGES_MAX ? realloc(changes->ranges, capacity * sizeof *ranges) : NULL;
    if (!ranges)
        return false;
    changes->ranges = ranges;
    changes->capacity = capacity;
    return true;
}

void snapshot_changes_add(struct snapshot_changes *changes, uint64_t from, uint64_t to)
{
    struct snapshot_range range = {from, to};
    if (changes->unknown || extend_last(changes, range))
        return;
    if (changes->count < changes->capacity || make_room(changes))
        changes->ranges[changes->count++] = range;
    else
        changes->unknown = true;
}
