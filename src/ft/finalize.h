/* The end of a job whose ranks may have died. */
#ifndef FT_FINALIZE_H
#define FT_FINALIZE_H

#include <stdbool.h>

/* For MPI_Finalize. After a solve under `mpipmem run --survive`, or one in which ranks died, waits
 * until all living ranks have come here and returns true. PMPI_Finalize, which could hang or fail,
 * must then be left out. */
bool ft_finalize_alone(void);

/* Whether this process has outlived a rank, so that collective calls can no longer be made. */
bool ft_ranks_have_died(void);

#endif
