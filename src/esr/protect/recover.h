/* Bringing the compute ranks to a state that is protected, and keeping it so. */
#ifndef ESR_PROTECT_RECOVER_H
#define ESR_PROTECT_RECOVER_H

#include "esr/protect/protection.h"

/* Over all living ranks: brings the compute ranks to the newest state that can be had, or to the
 * first. That starts a solve, resumes one, and mends one. Sets a flag in `lost` for each part whose
 * holder had lost its state. After ESR_FOREIGN the stored state is unchanged. */
int esr_recover(struct esr_protection *protection, bool *lost);

/* On the compute ranks: q = A p and `*pq` = this part's share of p . q, with p copied to wherever
 * it is protected. */
int esr_protected_product(struct esr_protection *protection, struct esr_record record,
                          const double *p, double *pq);

/* Local: commits this rank's headers, once `change` has been applied to each. */
int esr_change_headers(struct esr_protection *protection,
                       void (*change)(struct esr_header *, int64_t), int64_t value);

#endif
