/* A compute rank's own recent states. Keeping one takes no pass of its own: the loop that makes x
 * and p writes them to their slots. It goes on from x's slot, as x is read once and in order. p is
 * read many times and in any order, so it stays in memory, and in the caches, and its slot is a
 * copy. */
#ifndef ESR_PROTECT_RING_H
#define ESR_PROTECT_RING_H

#include "esr/backend/storage.h"
#include "esr/linalg/vector.h"
#include "report/tally.h"

struct esr_ring {
    size_t rows;
    int64_t period;
    int states;   /* how many it keeps; may be 0 */
    bool keeps_p; /* beside x */
    bool keeps_r; /* where r cannot be had from z */
    double *x;    /* where x goes in an iteration that has no slot for it */
    struct esr_storage storage;
    struct report_tally *tally, *store_tally; /* may be NULL */
};

/* The size of the storage, once the fields above it are set. */
size_t esr_ring_bytes(const struct esr_ring *ring);

/* The slots of x(j), r(j) and p(j), or NULL if they have none. */
double *esr_ring_r(const struct esr_ring *ring, int64_t j);
double *esr_ring_x(const struct esr_ring *ring, int64_t j);
double *esr_ring_p(const struct esr_ring *ring, int64_t j);

/* Takes the step that makes x(j) and p(j), and leaves in it where x went. r(j) has been copied to
 * its slot, if it has one. */
void esr_ring_advance(struct esr_ring *ring, int64_t j, struct esr_step *step);

/* Writes a whole vector to a slot, which may be NULL. */
void esr_ring_put(struct esr_ring *ring, double *slot, const double *vector);

/* Commits the state, if it is one that is kept. Its vectors have been written. */
int esr_ring_keep(struct esr_ring *ring, struct esr_record record);

#endif
