/* The windows in this rank's store. */
#ifndef OSC_CATALOGUE_H
#define OSC_CATALOGUE_H

#include <mpipmem/win.h>

/* mpipmem_win_list, but it returns an MPI error class and raises nothing. */
int osc_catalogue_list(MPI_Info info, mpipmem_win_visitor *visit, void *context);

#endif
