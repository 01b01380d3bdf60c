/* Sets of bytes, kept as sorted, disjoint ranges. */
#ifndef IPV_RANGES_H
#define IPV_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ipv_range {
    int64_t from, to;
};

/* All zeros is the empty set. */
struct ipv_ranges {
    struct ipv_range *at;
    size_t count, capacity;
};

/* Adds a range that starts no earlier than any other in the set. */
void ipv_ranges_append(struct ipv_ranges *set, int64_t from, int64_t to);
/* The same for `count` ranges, at least one, with gaps between them. */
void ipv_ranges_append_evenly(struct ipv_ranges *set, int64_t from, int64_t bytes, int64_t stride,
                              int64_t count);
void ipv_ranges_add(struct ipv_ranges *set, const struct ipv_ranges *other);
void ipv_ranges_remove(struct ipv_ranges *set, const struct ipv_ranges *other);
/* Replaces `out` with the bytes that are in both. */
void ipv_ranges_intersect(struct ipv_ranges *out, const struct ipv_ranges *a,
                          const struct ipv_ranges *b);
bool ipv_ranges_meet(const struct ipv_ranges *a, const struct ipv_ranges *b);
int64_t ipv_ranges_bytes(const struct ipv_ranges *set);
void ipv_ranges_free(struct ipv_ranges *set);

#endif
