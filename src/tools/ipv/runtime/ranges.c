#include "ranges.h"

#include "fail.h"

#include <stdlib.h>
#include <string.h>

static struct ipv_strided one_run(int64_t from, int64_t to)
{
    return (struct ipv_strided){from, to - from, 0, 1};
}

static int64_t last_run_of(const struct ipv_strided *strided)
{
    return strided->from + (strided->count - 1) * strided->stride;
}

static int64_t end_of(const struct ipv_strided *strided)
{
    return last_run_of(strided) + strided->bytes;
}

/* ---- Building ---- */

/* Adds a strided range that starts after a gap, as more runs of the last one if it goes on in step.
 */
static void push(struct ipv_ranges *set, struct ipv_strided strided)
{
    if (set->count > 0) {
        struct ipv_strided *last = &set->at[set->count - 1];
        int64_t stride = strided.from - last_run_of(last);
        if (last->bytes == strided.bytes && (last->count == 1 || last->stride == stride) &&
            (strided.count == 1 || strided.stride == stride)) {
            last->stride = stride;
            last->count += strided.count;
            return;
        }
    }
    set->at = ipv_reserve(set->at, &set->capacity, set->count + 1, sizeof *set->at);
    set->at[set->count++] = strided;
}

void ipv_ranges_append(struct ipv_ranges *set, struct ipv_strided strided)
{
    if (set->count > 0 && end_of(&set->at[set->count - 1]) == strided.from) {
        /* The two runs that touch become one. */
        struct ipv_strided *last = &set->at[set->count - 1];
        struct ipv_strided joined = one_run(last_run_of(last), strided.from + strided.bytes);
        set->count -= --last->count == 0;
        push(set, joined);
        strided.from += strided.stride;
        strided.count--;
    }
    if (strided.count > 0)
        push(set, strided);
}

void ipv_ranges_assign(struct ipv_ranges *set, int64_t from, int64_t to)
{
    set->count = 0;
    if (from < to)
        push(set, one_run(from, to));
}

void ipv_ranges_free(struct ipv_ranges *set)
{
    free(set->at);
    *set = (struct ipv_ranges){0};
}

/* ---- Walking two sets side by side ---- */

/* The first strided range, from `first` on, that ends after `offset`. It is often near. */
static size_t seek(const struct ipv_ranges *set, size_t first, int64_t offset)
{
    size_t last = set->count;
    if (first + 1 < last && end_of(&set->at[first + 1]) > offset)
        last = first + 1;
    while (first < last) {
        size_t middle = first + (last - first) / 2;
        if (end_of(&set->at[middle]) > offset)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* The number of a strided range's runs that end by `offset`. */
static int64_t runs_before(const struct ipv_strided *strided, int64_t offset)
{
    if (offset < strided->from + strided->bytes)
        return 0;
    if (offset >= end_of(strided))
        return strided->count;
    return (offset - strided->from - strided->bytes) / strided->stride + 1;
}

/* The next bytes of a set, from `offset` on. They start at INT64_MAX if there are none. */
static struct ipv_strided ahead(const struct ipv_ranges *set, size_t *index, int64_t offset)
{
    *index = seek(set, *index, offset);
    if (*index == set->count)
        return one_run(INT64_MAX, INT64_MAX);
    struct ipv_strided strided = set->at[*index];
    int64_t passed = runs_before(&strided, offset);
    strided.from += passed * strided.stride;
    strided.count -= passed;
    return strided.from < offset ? one_run(offset, strided.from + strided.bytes) : strided;
}

/* The start of a strided range, up to `limit`. */
static struct ipv_strided clip(struct ipv_strided strided, int64_t limit)
{
    strided.count = runs_before(&strided, limit);
    return strided.count > 0 ? strided : one_run(strided.from, limit);
}

/* How two strided ranges that start together go on together. */
static struct ipv_strided common_start(struct ipv_strided a, struct ipv_strided b)
{
    if (a.bytes == b.bytes && a.stride == b.stride)
        return a.count < b.count ? a : b;
    return one_run(a.from, a.from + (a.bytes < b.bytes ? a.bytes : b.bytes));
}

enum { ONLY_A = 1, ONLY_B = 2, BOTH = 4 };

struct walk {
    const struct ipv_ranges *a, *b;
    int wanted; /* which bytes */
    size_t in_a, in_b;
    int64_t offset;
};

static struct walk start_walk(const struct ipv_ranges *a, const struct ipv_ranges *b, int wanted)
{
    return (struct walk){a, b, wanted, 0, 0, INT64_MIN};
}

static bool next_piece(struct walk *walk, struct ipv_strided *piece)
{
    while (walk->offset < INT64_MAX) {
        struct ipv_strided a = ahead(walk->a, &walk->in_a, walk->offset);
        struct ipv_strided b = ahead(walk->b, &walk->in_b, walk->offset);
        if (a.from == b.from) {
            *piece = common_start(a, b);
            walk->offset = end_of(piece);
            if (piece->bytes > 0 && (walk->wanted & BOTH))
                return true;
            continue;
        }
        bool is_a = a.from < b.from;
        walk->offset = is_a ? b.from : a.from;
        if (walk->wanted & (is_a ? ONLY_A : ONLY_B)) {
            *piece = clip(is_a ? a : b, walk->offset);
            walk->offset = end_of(piece);
            return true;
        }
    }
    return false;
}

static void collect(struct ipv_ranges *out, struct walk walk)
{
    out->count = 0;
    for (struct ipv_strided piece; next_piece(&walk, &piece);)
        ipv_ranges_append(out, piece);
}

/* ---- Operations ---- */

/* Keeps the `wanted` bytes, in the part of `set` that reaches the hull of `other`. */
static void update(struct ipv_ranges *set, const struct ipv_ranges *other, int wanted)
{
    static struct ipv_ranges patch;
    if (other->count == 0)
        return;
    set->at = ipv_reserve(set->at, &set->capacity, set->count, sizeof *set->at);
    struct ipv_range hull = ipv_ranges_hull(other);
    size_t first = seek(set, 0, hull.from - 1);
    size_t last = seek(set, first, hull.to);
    last += last < set->count && set->at[last].from <= hull.to;
    collect(&patch,
            start_walk(&(struct ipv_ranges){set->at + first, last - first, 0}, other, wanted));

    size_t tail = set->count - last;
    set->count = first + patch.count + tail;
    set->at = ipv_reserve(set->at, &set->capacity, set->count, sizeof *set->at);
    memmove(set->at + first + patch.count, set->at + last, tail * sizeof *set->at);
    if (patch.count > 0)
        memcpy(set->at + first, patch.at, patch.count * sizeof *set->at);
}

void ipv_ranges_add(struct ipv_ranges *set, const struct ipv_ranges *other)
{
    update(set, other, ONLY_A | ONLY_B | BOTH);
}

void ipv_ranges_remove(struct ipv_ranges *set, const struct ipv_ranges *other)
{
    update(set, other, ONLY_A);
}

void ipv_ranges_intersect(struct ipv_ranges *out, const struct ipv_ranges *a,
                          const struct ipv_ranges *b)
{
    collect(out, start_walk(a, b, BOTH));
}

bool ipv_ranges_meet(const struct ipv_ranges *a, const struct ipv_ranges *b)
{
    struct walk walk = start_walk(a, b, BOTH);
    struct ipv_strided piece;
    return next_piece(&walk, &piece);
}

/* ---- Asking ---- */

int64_t ipv_ranges_bytes(const struct ipv_ranges *set)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < set->count; i++)
        bytes += set->at[i].bytes * set->at[i].count;
    return bytes;
}

int64_t ipv_ranges_runs(const struct ipv_ranges *set)
{
    int64_t runs = 0;
    for (size_t i = 0; i < set->count; i++)
        runs += set->at[i].count;
    return runs;
}

struct ipv_range ipv_ranges_hull(const struct ipv_ranges *set)
{
    return (struct ipv_range){set->at[0].from, end_of(&set->at[set->count - 1])};
}

bool ipv_runs_next(struct ipv_runs *runs)
{
    if (runs->strided == runs->set->count)
        return false;
    const struct ipv_strided *strided = &runs->set->at[runs->strided];
    int64_t from = strided->from + runs->number * strided->stride;
    runs->run = (struct ipv_range){from, from + strided->bytes};
    if (++runs->number == strided->count) {
        runs->strided++;
        runs->number = 0;
    }
    return true;
}
