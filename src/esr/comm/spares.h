/* Which spare takes the place of a dead rank. */
#ifndef ESR_COMM_SPARES_H
#define ESR_COMM_SPARES_H

#include "esr/comm/comm.h"

/* Collective. Gives the parts of dead ranks to spares. Fails if there are too few, or if a PRD rank
 * is dead. */
int esr_assign_spares(struct esr_comm *comm);

#endif
