/* Application state: named objects that all ranks commit together, and find again after a crash.
 *
 * Each call returns MPI_SUCCESS or an MPI error code, after calling the error handler that the
 * communicator had when the state was opened. A collective call fails on all ranks or on none,
 * and no failure harms the last commit. One thread at a time may use a state. */
#ifndef MPIPMEM_STATE_H
#define MPIPMEM_STATE_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpipmem_state mpipmem_state;

/* Collective. Opens the state of this name, or makes one at version 0. */
int mpipmem_state_open(MPI_Comm comm, const char *name, MPI_Info info, mpipmem_state **state);

/* The number of commits so far. One that has begun counts once it has ended. */
int mpipmem_state_version(const mpipmem_state *state, int64_t *version);

/* The next three calls are local: ranks may hold different keys and sizes. A key that the last
 * commit holds is restored, and must be added, at its old size, before the next commit. */

/* The caller's own memory: copied at each commit. */
int mpipmem_state_add(mpipmem_state *state, const char *key, void *data, size_t bytes);

/* Tracked memory, zeroed if new: a commit copies what changed. `dataptr` is a T **, as in
 * MPI_Alloc_mem. The memory lasts until the state is closed. */
int mpipmem_state_alloc(mpipmem_state *state, const char *key, size_t bytes, void *dataptr);

/* Versioned in place, zeroed if new: read *oldptr, write all of *newptr. A commit copies nothing,
 * and sets both pointers, which must stay where they are until the state is closed. *oldptr is the
 * committed version itself: write there only ghost cells, refilled before each use. */
int mpipmem_state_alloc_pair(mpipmem_state *state, const char *key, size_t bytes, void *oldptr,
                             void *newptr);

/* Local. For a step that leaves a pair as it is: the next commit, or attempt at one, takes *oldptr
 * as the new version too, flushes none of it, and moves neither pointer. Ghost cells written there
 * are kept only if mpipmem_state_persist has been called on them. */
int mpipmem_state_hold_pair(mpipmem_state *state, const char *key);

/* Local. Leaves an added key out of later commits, and frees its memory if the state allocated
 * it. The key may be added again, at any size, as a new object. */
int mpipmem_state_remove(mpipmem_state *state, const char *key);

/* Collective. Makes the next version of all objects on all ranks, or of none. After a failure
 * the pairs' pointers stay as they were, and the commit may be tried again. */
int mpipmem_state_commit(mpipmem_state *state);

/* Collective: a commit in two halves. `begin` fixes the version's contents and sets the pairs'
 * pointers; the program may then read and write its objects as after a commit, while a helper
 * thread flushes. The version is durable when `end` returns. `end` does nothing if no commit has
 * begun; `begin`, mpipmem_state_commit and mpipmem_state_close first end one that has. */
int mpipmem_state_commit_begin(mpipmem_state *state);
int mpipmem_state_commit_end(mpipmem_state *state);

/* Collective. Both set *state to NULL, even if they fail. Close keeps the last commit. */
int mpipmem_state_close(mpipmem_state **state);

/* Closes and deletes. */
int mpipmem_state_drop(mpipmem_state **state);

#ifdef __cplusplus
}
#endif

#endif
