/* Sets of bytes. The rows of a grid take one entry, so that following a sweep costs little however
 * short its rows are. */
#ifndef IPV_RANGES_H
#define IPV_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ipv_range {
    int64_t from, to;
};

/* `count` runs of `bytes`, each `stride` after the one before. If there are several, they have gaps
 * between them. */
struct ipv_strided {
    int64_t from, bytes, stride, count;
};

/* Each strided range ends before the next one starts. All zeros is the empty set. */
struct ipv_ranges {
    struct ipv_strided *at;
    size_t count, capacity;
};

/* Makes the set hold one range, which may be empty. */
void ipv_ranges_assign(struct ipv_ranges *set, int64_t from, int64_t to);
/* Adds a strided range of at least one byte, which starts no earlier than the set ends. */
void ipv_ranges_append(struct ipv_ranges *set, struct ipv_strided strided);
void ipv_ranges_add(struct ipv_ranges *set, const struct ipv_ranges *other);
void ipv_ranges_remove(struct ipv_ranges *set, const struct ipv_ranges *other);
/* Replaces `out` with the bytes that are in both. */
void ipv_ranges_intersect(struct ipv_ranges *out, const struct ipv_ranges *a,
                          const struct ipv_ranges *b);
bool ipv_ranges_meet(const struct ipv_ranges *a, const struct ipv_ranges *b);
int64_t ipv_ranges_bytes(const struct ipv_ranges *set);
int64_t ipv_ranges_runs(const struct ipv_ranges *set);
/* From the first byte of a set that is not empty to its end. */
struct ipv_range ipv_ranges_hull(const struct ipv_ranges *set);
void ipv_ranges_free(struct ipv_ranges *set);

/* for (struct ipv_runs runs = {.set = set}; ipv_runs_next(&runs);) sees each `runs.run` in turn. */
struct ipv_runs {
    const struct ipv_ranges *set;
    struct ipv_range run;
    size_t strided;
    int64_t number; /* of the next run in that strided range */
};

bool ipv_runs_next(struct ipv_runs *runs);

#endif
