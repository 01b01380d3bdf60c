/* Making a whole state of the method from what was kept. All of this runs on the compute ranks. */
#ifndef ESR_PROTECT_RECONSTRUCT_H
#define ESR_PROTECT_RECONSTRUCT_H

#include "esr/protect/restart_point.h"

/* Memory for one reconstruction. */
struct esr_scratch {
    double *previous;          /* the p before the state's */
    double *b, *r, *p, *scale; /* for the solves among the lost parts */
    int *ranks;                /* by part */
};

/* Local. Free it whether or not this succeeds. */
int esr_scratch_create(struct esr_scratch *scratch, size_t rows, int parts);
void esr_scratch_free(struct esr_scratch *scratch);

/* Makes r, rr and rz from p, the previous p and beta, and x on the parts that are missing it. A
 * part that has its x has its r too, if its ring keeps that. */
int esr_reconstruct(struct esr_cg *cg, const struct esr_restart_point *point,
                    const struct esr_scratch *scratch);

/* Whether r is b - A x, but for rounding. Overwrites q. */
int esr_check_residual(struct esr_cg *cg, int64_t iteration, const struct esr_scratch *scratch,
                       bool *holds);

/* After esr_reconstruct: whether the state is one of this A and this P. */
int esr_recognize(struct esr_cg *cg, int64_t iteration, const struct esr_scratch *scratch,
                  bool *own);

#endif
