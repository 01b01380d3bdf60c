/* The solver's share in the job's report. */
#ifndef ESR_PROTECT_TALLY_H
#define ESR_PROTECT_TALLY_H

#include "esr/protect/protection.h"

/* Once this rank's ring has its storage, and before that is closed. */
void esr_start_tally(struct esr_protection *protection);
void esr_end_tally(struct esr_protection *protection);

#endif
