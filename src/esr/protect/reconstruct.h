/* Making a whole state of the method from what was kept. */
#ifndef ESR_PROTECT_RECONSTRUCT_H
#define ESR_PROTECT_RECONSTRUCT_H

#include "esr/protect/protection.h"

/* Zeroed memory for one recovery. */
struct esr_scratch {
    double *previous; /* the p before the state's */
    double *r, *p;    /* for the solve among the lost parts */
    int *ranks;       /* by part */
};

/* On the compute ranks: makes state 0, from x0. */
int esr_build_first(struct esr_protection *protection);

/* On the compute ranks: makes r, rr and rz from p, the previous p and beta, and then x on the parts
 * that are `missing` it. */
int esr_rebuild(struct esr_protection *protection, double beta, const bool *missing,
                const struct esr_scratch *scratch);

#endif
