/* Opening and closing what protects a solve. */
#ifndef ESR_PROTECT_OPEN_H
#define ESR_PROTECT_OPEN_H

#include "esr/protect/protection.h"

/* Once the hints are read: chooses the redundancy, and fails alike on all ranks if the stores
 * cannot give what pmem_failsafe asks for. */
int esr_protection_configure(struct esr_protection *protection);

/* Collective, while blocking calls are allowed: opens the state of protection->name. On failure it
 * is left closed. */
int esr_protection_open(struct esr_protection *protection);

/* Local: opens what the holder of a part keeps, once it has the part's rows. */
int esr_protection_take_part(struct esr_protection *protection);

/* Collective, unless ranks are dead. Deletes the state if it is `spent`. Accepts a closed one. */
void esr_protection_close(struct esr_protection *protection);

#endif
