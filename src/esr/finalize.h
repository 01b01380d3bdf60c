/* The end of a job whose ranks may have died. */
#ifndef ESR_FINALIZE_H
#define ESR_FINALIZE_H

#include <stdbool.h>

/* For MPI_Finalize. Under `mpipmem run --survive`, waits until all living ranks have come here and
 * returns true: PMPI_Finalize, which could hang, must then be left out. */
bool esr_finalize_alone(void);

#endif
