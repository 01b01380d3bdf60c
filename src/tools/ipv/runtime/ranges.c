#include "ranges.h"

#include "fail.h"

#include <stdlib.h>
#include <string.h>

/* The replacement for the part of a set that an operation changes. */
static struct ipv_ranges patch;

void ipv_ranges_append(struct ipv_ranges *set, int64_t from, int64_t to)
{
    if (from >= to)
        return;
    if (set->count > 0 && from <= set->at[set->count - 1].to) {
        if (to > set->at[set->count - 1].to)
            set->at[set->count - 1].to = to;
        return;
    }
    if (!set->at || set->count == set->capacity)
        set->at = ipv_reserve(set->at, &set->capacity, set->count + 1, sizeof *set->at);
    set->at[set->count++] = (struct ipv_range){from, to};
}

void ipv_ranges_append_evenly(struct ipv_ranges *set, int64_t from, int64_t bytes, int64_t stride,
                              int64_t count)
{
    ipv_ranges_append(set, from, from + bytes);
    set->at = ipv_reserve(set->at, &set->capacity, set->count + (size_t)count, sizeof *set->at);
    struct ipv_range *next = set->at + set->count;
    for (int64_t i = 1; i < count; i++)
        *next++ = (struct ipv_range){from + i * stride, from + i * stride + bytes};
    set->count += (size_t)count - 1;
}

/* The first range, from `first` on, that ends after `offset`. */
static size_t seek(const struct ipv_ranges *set, size_t first, int64_t offset)
{
    size_t last = set->count;
    if (first + 1 < last && set->at[first + 1].to > offset)
        last = first + 1;
    while (first < last) {
        size_t middle = first + (last - first) / 2;
        if (set->at[middle].to > offset)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* Puts `patch` in place of the ranges [first, last). */
static void splice(struct ipv_ranges *set, size_t first, size_t last)
{
    size_t tail = set->count - last;
    set->count = first + patch.count + tail;
    set->at = ipv_reserve(set->at, &set->capacity, set->count, sizeof *set->at);
    memmove(set->at + first + patch.count, set->at + last, tail * sizeof *set->at);
    if (patch.count > 0)
        memcpy(set->at + first, patch.at, patch.count * sizeof *set->at);
}

static bool equal(const struct ipv_ranges *a, const struct ipv_ranges *b)
{
    return a->count == b->count && memcmp(a->at, b->at, a->count * sizeof *a->at) == 0;
}

void ipv_ranges_add(struct ipv_ranges *set, const struct ipv_ranges *other)
{
    if (other->count == 0)
        return;
    if (set->count == 0) {
        set->at = ipv_reserve(set->at, &set->capacity, other->count, sizeof *set->at);
        memcpy(set->at, other->at, other->count * sizeof *set->at);
        set->count = other->count;
        return;
    }
    size_t first = seek(set, 0, other->at[0].from - 1);
    size_t i = first;
    patch.count = 0;
    for (size_t j = 0; j < other->count; j++) {
        for (; i < set->count && set->at[i].from <= other->at[j].from; i++)
            ipv_ranges_append(&patch, set->at[i].from, set->at[i].to);
        ipv_ranges_append(&patch, other->at[j].from, other->at[j].to);
    }
    for (; i < set->count && set->at[i].from <= other->at[other->count - 1].to; i++)
        ipv_ranges_append(&patch, set->at[i].from, set->at[i].to);
    splice(set, first, i);
}

void ipv_ranges_remove(struct ipv_ranges *set, const struct ipv_ranges *other)
{
    if (set->count == 0 || other->count == 0)
        return;
    if (equal(set, other)) {
        set->count = 0;
        return;
    }
    size_t first = seek(set, 0, other->at[0].from);
    size_t i = first;
    size_t j = 0;
    patch.count = 0;
    for (; i < set->count && set->at[i].from < other->at[other->count - 1].to; i++) {
        int64_t from = set->at[i].from;
        /* An iteration mostly writes the very rows that the one before it did. */
        if (j < other->count && other->at[j].from == from && other->at[j].to == set->at[i].to) {
            j++;
            continue;
        }
        j = seek(other, j, from);
        for (size_t k = j; k < other->count && other->at[k].from < set->at[i].to; k++) {
            ipv_ranges_append(&patch, from, other->at[k].from);
            from = other->at[k].to;
        }
        ipv_ranges_append(&patch, from, set->at[i].to);
    }
    splice(set, first, i);
}

/* Advances *i and *j to the next two ranges that overlap. */
static bool next_overlap(const struct ipv_ranges *a, size_t *i, const struct ipv_ranges *b,
                         size_t *j)
{
    while (*i < a->count && *j < b->count) {
        if (a->at[*i].to <= b->at[*j].from)
            *i = seek(a, *i, b->at[*j].from);
        else if (b->at[*j].to <= a->at[*i].from)
            *j = seek(b, *j, a->at[*i].from);
        else
            return true;
    }
    return false;
}

void ipv_ranges_intersect(struct ipv_ranges *out, const struct ipv_ranges *a,
                          const struct ipv_ranges *b)
{
    out->count = 0;
    for (size_t i = 0, j = 0; next_overlap(a, &i, b, &j);) {
        int64_t from = a->at[i].from > b->at[j].from ? a->at[i].from : b->at[j].from;
        int64_t to = a->at[i].to < b->at[j].to ? a->at[i++].to : b->at[j++].to;
        ipv_ranges_append(out, from, to);
    }
}

bool ipv_ranges_meet(const struct ipv_ranges *a, const struct ipv_ranges *b)
{
    size_t i = 0;
    size_t j = 0;
    return next_overlap(a, &i, b, &j);
}

int64_t ipv_ranges_bytes(const struct ipv_ranges *set)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < set->count; i++)
        bytes += set->at[i].to - set->at[i].from;
    return bytes;
}

void ipv_ranges_free(struct ipv_ranges *set)
{
    free(set->at);
    *set = (struct ipv_ranges){0};
}
