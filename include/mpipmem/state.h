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

/* Collective. Opens the state of this name at its newest whole version, from the stores or from
 * pmem_checkpoint_dir, or makes one at version 0. */
int mpipmem_state_open(MPI_Comm comm, const char *name, MPI_Info info, mpipmem_state **state);

/* The number of commits so far. One that has begun counts once it has ended. */
int mpipmem_state_version(const mpipmem_state *state, int64_t *version);

/* Local. This rank's bytes of a key in the last commit, or -1. If that commit had another number of
 * ranks, they are those of the shape that the key has been given. */
int mpipmem_state_size(const mpipmem_state *state, const char *key, int64_t *bytes);

/* Local, before the key is added or allocated. Says that it is this rank's block of a global array
 * of `type` in C order: count[d] cells from start[d] on, of global[d], padded in memory by
 * ghosts[d] cells on both sides (NULL: none). With dims 0 it is one value that all ranks share.
 *
 * The next commit fails unless the ranks' blocks cover the array exactly; several may hold the very
 * same block, and a count may be 0. If every key has a shape, the state may be opened with any
 * number of ranks and any division. A block that has changed is restored without its ghosts. */
int mpipmem_state_shape(mpipmem_state *state, const char *key, MPI_Datatype type, int dims,
                        const int64_t *global, const int64_t *start, const int64_t *count,
                        const int *ghosts);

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

/* Local. Sets `path`, which has `room` bytes, to that of a file of this rank's in the store.
 * MPI_MODE_WRONLY: a new path, to write by any means and close before the next commit, which takes
 * the file over. MPI_MODE_RDONLY: the last commit's file, or "". It is the committed version
 * itself: do not change it. A file stays in later commits until it is written anew, or removed. */
int mpipmem_state_file(mpipmem_state *state, const char *key, int mode, char *path, size_t room);

/* Local. For a step that leaves a pair as it is: the next commit, or attempt at one, takes *oldptr
 * as the new version too, flushes none of it, and moves neither pointer. Ghost cells written there
 * are kept only if mpipmem_state_persist has been called on them. */
int mpipmem_state_hold_pair(mpipmem_state *state, const char *key);

/* Local. Leaves an added key, or a file, out of later commits, and frees its memory if the state
 * allocated it. The key may be added again, at any size, as a new object. */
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

/* Collective, and cheap enough for every step. Gives all ranks the same two flags: whether
 * pmem_interval has passed since the last commit, and whether Slurm's time limit is so near that
 * the program should commit, close and exit now. `stop` implies `commit`. */
int mpipmem_state_advise(mpipmem_state *state, int *commit, int *stop);

/* Collective. Both set *state to NULL, even if they fail. Close keeps the last commit and, with
 * pmem_failsafe=checkpoint, returns once that is whole on the file system. */
int mpipmem_state_close(mpipmem_state **state);

/* Closes and deletes, from the stores and from the file system. */
int mpipmem_state_drop(mpipmem_state **state);

#ifdef __cplusplus
}
#endif

#endif
