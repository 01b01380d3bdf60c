/* Which state in the stores a solve uses.
 *
 * A handle's only solve keeps a state that is named after its problem. A handle that solves many
 * times cannot afford new files for each, so it keeps one bank open: a state that is named after
 * the shape of the problem and a number, and whose headers say which problem is in it.
 *
 * A bank in which a dead job left a solve is not touched, until a solve of that very problem comes
 * and takes it over. So a program may repeat any number of solves on its way there. */
#ifndef ESR_PROTECT_BANKS_H
#define ESR_PROTECT_BANKS_H

#include "esr/protect/protection.h"

/* Collective, while blocking calls are allowed: leaves the state open that this solve is to use.
 * After ESR_FOREIGN, call it `again`. */
int esr_choose_state(struct esr_protection *protection, bool again);

#endif
