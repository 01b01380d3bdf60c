/* Persists that an origin asks of a target which may be computing outside MPI. */
#ifndef OSC_PASSIVE_H
#define OSC_PASSIVE_H

#include "osc-pmem/window.h"

/* Around each window's life: the manager serves such requests, and gives RMA its progress. */
void osc_passive_begin(void);
void osc_passive_end(void);

/* Returns once `rank` has made a version. Returns an MPI error class. */
int osc_passive_persist(struct osc_window *window, int rank);

#endif
