/* Failures on demand: the options `kill` and `simulate-failure`. */
#ifndef ESR_INJECT_H
#define ESR_INJECT_H

#include "esr/protect/protection.h"

struct esr_injector {
    int64_t passed;    /* no failure of this iteration or an earlier one comes again */
    double *destroyed; /* by a simulated failure: x, r, z and p */
};

/* On the compute ranks: brings about the failures that were asked for in iteration `reached`.
 * `error` is the outcome of the iteration so far; the result is ESR_LOST if there was a failure. */
int esr_inject(struct esr_injector *injector, struct esr_protection *protection, int error);

/* Sends this rank SIGKILL. */
void esr_die(const struct esr_protection *protection, int64_t iteration);

/* Over all living ranks: compares the state with what a simulated failure destroyed. Gives -1 if
 * there was none, or an earlier state was rebuilt. */
int esr_measure_deviation(struct esr_injector *injector, struct esr_protection *protection,
                          double *deviation);

#endif
