/*
 * Where a member's pages lie. They are numbered through its lanes: first its parity, then its
 * entries, each of which starts a page. Pages beyond those are zeros. Nothing here needs MPI.
 */
#ifndef STORE_SET_PARITY_SPANS_H
#define STORE_SET_PARITY_SPANS_H

#include "store/set/parity/header.h"

struct store_parity_span {
    size_t first; /* page */
    size_t bytes;
    const char *data;
    const char *old;      /* if not NULL, only the difference from this is sent */
    struct store_map map; /* if the span has one of its own */
};

struct store_parity_spans {
    struct store_parity_span *items; /* ascending; the first is the parity */
    size_t count;
};

/* Numbers the spans of a member whose entries are in `header`. They get no data. */
int store_parity_spans_make(const struct store_parity_header *header, int member,
                            struct store_parity_spans *spans);

/* The same, with the data, for a shard that holds its whole share. */
int store_parity_spans_map(const struct store_parity_header *header,
                           const struct store_shard *shard, struct store_parity_spans *spans);

/* Closes their maps, and leaves none. */
void store_parity_spans_free(struct store_parity_spans *spans);

/* The span that a page lies in or, if the page is beyond all, the last. */
struct store_parity_span *store_parity_span_of(const struct store_parity_spans *spans, size_t page);

/* Gives what a page of some span contributes: where it lies, or else in `room`. */
const char *store_parity_spans_read(const struct store_parity_spans *spans, size_t page,
                                    char *room);

#endif
