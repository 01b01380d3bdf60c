/* The whole of A x = b, as one rank sees it: its own rows of A and b, or the user's callbacks in
 * place of A and P, and a summary of every part. */
#ifndef ESR_LINALG_SYSTEM_H
#define ESR_LINALG_SYSTEM_H

#include "esr/linalg/halo.h"
#include "esr/linalg/pattern.h"
#include <mpipmem/pcg.h>

struct esr_callback {
    mpipmem_pcg_apply *apply; /* or NULL */
    void *context;
};

struct esr_system {
    struct esr_comm *comm;
    struct esr_summary *parts;
    struct esr_summary total;
    bool reused;   /* see ESR_REUSED */
    bool verbatim; /* b and x0 are neither checked nor scaled, and may differ by rounding between
                      runs */
    bool sketched; /* esr_system_sketch will be asked for */

    bool placed; /* this rank knows which rows are its own */
    int64_t first;
    size_t rows;

    bool loaded; /* it has A */
    struct esr_matrix matrix;
    struct esr_pattern pattern;
    struct esr_halo halo;
    struct esr_callback operator_, preconditioner;

    bool has_b, has_x0;
    double *b, *x0;
    struct esr_sketch b_sketch, x0_sketch; /* of this rank's rows, as they were given */
    uint64_t rhs_digest;                   /* of b and x0 */
    int exponent;                          /* they have been multiplied by 2 to this power */
    double bb;                             /* b . b over all parts, after that */
};

/* These four are local. `b` may be NULL in the first, and `x0` in both. */
int esr_system_set_rows(struct esr_system *system, const struct esr_rows *rows, const double *b,
                        const double *x0, enum esr_precond_kind precond);
int esr_system_set_rhs(struct esr_system *system, const double *b, const double *x0);
int esr_system_set_values(struct esr_system *system, const double *values,
                          enum esr_precond_kind precond);
int esr_system_set_operator(struct esr_system *system, int64_t first, int64_t rows,
                            struct esr_callback callback);

/* Over all living ranks: shares the summaries, and checks that they make a symmetric system, to
 * double or to `single` precision. Fails if any rank has deferred an error. */
int esr_system_summarize(struct esr_system *system, bool single);

/* After that: a digest of the problem that is the same for any division into parts, and nearly
 * always for data that differs only by rounding. It is coarse, so it can only suggest a match. */
uint64_t esr_system_sketch(const struct esr_system *system);

/* Local, after that: checks that this rank has what its summary says, and makes it ready for
 * products. */
int esr_system_prepare(struct esr_system *system);

void esr_system_free(struct esr_system *system);

static inline bool esr_system_has_callbacks(const struct esr_system *system)
{
    return system->total.flags & (ESR_OPERATOR | ESR_PRECONDITIONER);
}

/* On the compute ranks: q = A p, as by esr_halo_product. A callback takes no `among`, and if it
 * fails the error is deferred. */
int esr_system_product(struct esr_system *system, const bool *among, const double *p, double *q,
                       double *dot);

/* z = P r, for IC(0) or a callback. */
void esr_system_precondition(struct esr_system *system, const double *r, double *z);

/* Rounding can make the method take many times n iterations. */
static inline int64_t esr_default_max_iter(const struct esr_system *system)
{
    return 10 * system->total.rows + 1000000;
}

#endif
