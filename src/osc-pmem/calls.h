/* What src/pmpi/win.calls makes of MPI's window calls. Each returns an MPI error code, which it
 * has raised. */
#ifndef OSC_CALLS_H
#define OSC_CALLS_H

#include "osc-pmem/window.h"

/* Collective: whether any rank names the window. If only some do, creating it fails on all. */
bool osc_is_wanted(MPI_Info info, MPI_Comm comm);

int osc_win_allocate(MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm, void *baseptr,
                     MPI_Win *win);
int osc_win_allocate_shared(MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm,
                            void *baseptr, MPI_Win *win);
int osc_win_create(void *base, MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm,
                   MPI_Win *win);
int osc_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win);

/* These take persistent windows only. */
int osc_win_attach(struct osc_window *window, void *base, MPI_Aint size);
int osc_win_detach(struct osc_window *window, const void *base);
int osc_win_get_flavor(struct osc_window *window, void *value, int *flag);
int osc_win_get_info(struct osc_window *window, MPI_Info *info);
int osc_win_free(MPI_Win *win);

#endif
