/* What the Python package needs beyond the public calls. It is installed apart from the library,
 * so these must stay as they are. */
#ifndef PMPI_PYTHON_H
#define PMPI_PYTHON_H

#include <mpipmem/state.h>
#include <stdbool.h>

/* Whether MPI was started through the library. */
bool mpipmem_python_is_started(void);

/* The memory that was allocated for a key, or for a window, becomes the caller's. It is freed by
 * the third call, and only once the key is removed, the state closed or the window freed. */
void mpipmem_python_take_state_memory(mpipmem_state *state, const char *key);
void mpipmem_python_take_window_memory(MPI_Win win);
void mpipmem_python_free(void *memory, size_t bytes);

/* Has MPI_Finalize free a persistent window, if the script has not: MPICH on UCX aborts over one
 * that is left. Python's own exit handlers come too early, before `-m mpi4py` can abort the job. */
void mpipmem_python_free_window_at_end(MPI_Win win);

/* A library that is loaded late does not come before the C library, so it is told what names.c
 * would have seen: that `from` is about to be renamed, or with `to` NULL deleted. It gives the
 * reason if that must not happen, or else NULL. */
const char *mpipmem_python_before_rename(const char *from, const char *to);

#endif
