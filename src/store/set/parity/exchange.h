/* Computes sums of lanes across ranks, for encoding and for rebuilding alike. Pages beyond a
 * member's spans are never sent. */
#ifndef STORE_SET_PARITY_EXCHANGE_H
#define STORE_SET_PARITY_EXCHANGE_H

#include "store/set/parity/spans.h"

#include <mpi.h>

struct store_parity_exchange {
    MPI_Comm comm; /* the members, in order */
    const struct store_parity_header *header;
    bool in_place;                   /* whether the network can send from the spans */
    struct store_parity_spans spans; /* this member's */
    /* For each member, a bitmap of the pages that count; the others are taken for zeros. */
    uint64_t *counted;
    size_t words; /* of one bitmap */
    /* If not NULL, parity that the sums are added to. Pages that gain nothing are then skipped. */
    const char *base;
    /* Takes one page of a sum whose target is this member. */
    void (*take)(void *context, size_t page, const char *data);
    void *context;

    /* The rest is exchange.c's own. */
    char *buffers;
    size_t buffer_bytes;
    MPI_Request *requests;
    uint64_t *rows;
};

/* Local. Takes memory for `header`, and counts all pages or, with `none`, none. */
int store_parity_exchange_prepare(struct store_parity_exchange *exchange,
                                  const struct store_parity_header *header, bool none);

/* Collective. Sums of one stripe are adjacent; a member is the target of at most `parities`. */
int store_parity_exchange_run(struct store_parity_exchange *exchange,
                              const struct store_parity_sum sums[], int count);

/* Closes the spans, and frees all but the buffers, which serve again. */
void store_parity_exchange_finish(struct store_parity_exchange *exchange);

/* Frees those too. */
void store_parity_exchange_free(struct store_parity_exchange *exchange);

/* Not collective over `comm`, only over `ranks`: a communicator of those, in that order. */
int store_parity_connect(MPI_Comm comm, const int ranks[], int count, MPI_Comm *made);

#endif
