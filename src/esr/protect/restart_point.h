/* Choosing the state to go on from, by what the living ranks have. */
#ifndef ESR_PROTECT_RESTART_POINT_H
#define ESR_PROTECT_RESTART_POINT_H

#include "esr/protect/protection.h"

/* All living ranks make the same restart point. */
struct esr_restart_point {
    int64_t iteration; /* or ESR_NO_STATE: start from the beginning */
    double beta;
    bool full;      /* x comes with p, from the PRD ranks */
    int *source;    /* by part: the rank that has its two p */
    bool *missing;  /* by part: nobody has its x */
    bool *lost;     /* by part: its holder has lost its state */
    int64_t *table; /* for the reductions */
};

/* Local. Free the restart point whether or not this succeeds. */
int esr_restart_point_create(struct esr_restart_point *point, int parts);
void esr_restart_point_free(struct esr_restart_point *point);

/* Over all living ranks. Fails if there was a state, and too much of it is lost. */
int esr_restart_point_choose(struct esr_protection *protection, struct esr_restart_point *point);

#endif
