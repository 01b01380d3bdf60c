/* Opening and closing what protects a solve. */
#ifndef ESR_PROTECT_OPEN_H
#define ESR_PROTECT_OPEN_H

#include "esr/protect/protection.h"

/* Collective, while blocking calls are allowed: names the state and opens its replicas. It may
 * fail on some ranks only. */
int esr_protection_open(struct esr_protection *protection);

/* Local: opens what the holder of a part keeps, once it has the part's rows. */
int esr_protection_take_part(struct esr_protection *protection);

/* Collective, unless ranks are dead. With `drop`, deletes the state. */
void esr_protection_close(struct esr_protection *protection, bool drop);

#endif
