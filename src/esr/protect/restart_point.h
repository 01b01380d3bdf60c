/* Choosing the state to go on from, by what the living ranks have. */
#ifndef ESR_PROTECT_RESTART_POINT_H
#define ESR_PROTECT_RESTART_POINT_H

#include "esr/solver.h"

/* All living ranks make the same plan. */
struct esr_plan {
    int64_t iteration; /* or ESR_NO_STATE: start from the beginning */
    double beta;
    bool whole;     /* x comes with p, from the PRD ranks */
    int *source;    /* by part: the rank that has its two p */
    bool *missing;  /* by part: nobody has its x */
    bool *bereft;   /* by part: its holder has lost its state */
    int64_t *table; /* for the reductions */
};

/* Local. Free the plan whether or not this succeeds. */
int esr_plan_create(struct esr_plan *plan, int parts);
void esr_plan_free(struct esr_plan *plan);

/* Over all living ranks. Fails if there was a state, and too much of it is lost. */
int esr_plan_make(esr_solver *solver, struct esr_plan *plan);

#endif
