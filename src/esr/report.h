/* What a solve tells its caller. */
#ifndef ESR_REPORT_H
#define ESR_REPORT_H

#include "esr/protect/protection.h"

enum esr_reason {
    ESR_UNDECIDED,
    ESR_CONVERGED,
    ESR_MAX_ITER,
    ESR_INDEFINITE,
    ESR_INDEFINITE_PRECONDITIONER,
    ESR_STAGNATED,
    ESR_OVERFLOW
};

struct esr_recovery {
    int64_t iteration, resumed_at;
    double seconds, deviation;
    int count;
    int *parts;
};

struct esr_report {
    int64_t reason; /* enum esr_reason */
    int64_t iterations;
    double residual;
    double seconds_per_iteration, ram_bytes, persistent_bytes;
    int recoveries;
    struct esr_recovery *recovery;

    /* This rank's own clocks. */
    int64_t timed_iterations, loop_time;
    int64_t failed_at; /* when it noticed the failure that it is recovering from, or 0 */
};

/* Over all living ranks: adds the recovery of the parts that were `lost`. Every rank keeps the
 * list, since any may be the one that lives to report. */
int esr_report_recovery(struct esr_report *report, struct esr_protection *protection,
                        const bool *lost, double deviation);

/* Over all living ranks: gives each the leader's results, and the sums of what protection takes. */
int esr_report_share(struct esr_report *report, struct esr_protection *protection);

/* Frees the report's memory, and leaves an empty one. */
void esr_report_clear(struct esr_report *report);

#endif
