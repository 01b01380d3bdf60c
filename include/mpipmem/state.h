/*
 * Application state: named objects that all ranks commit together, and find again after a crash.
 *
 * Each call returns MPI_SUCCESS or an MPI error code. It first calls the error handler that the
 * communicator had when the state was opened, so errors are fatal by default. MPI_Error_string
 * names the cause. A NULL state, key or result is MPI_ERR_ARG.
 *
 * A collective call fails on all ranks or on none, and no failure harms the last commit. One thread
 * at a time may use a state. The manual is docs/state.md.
 */
#ifndef MPIPMEM_STATE_H
#define MPIPMEM_STATE_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpipmem_state mpipmem_state;

/**
 * mpipmem_state_open - open a state, or make a new one
 *
 * Collective over `comm`. Opens the state at its newest whole version, which may be in the stores
 * or in pmem_checkpoint_dir. If there is none, it makes a state at version 0. The program then adds
 * its objects, by the same calls in every run.
 *
 * Parameters:
 *   comm   in   the ranks that commit together
 *   name   in   1 to 255 bytes, without a slash
 *   info   in   pmem_* hints, or MPI_INFO_NULL
 *   state  out  the handle; NULL after an error
 *
 * Errors:
 *   MPI_ERR_COMM         `comm` is null, or an intercommunicator
 *   MPI_ERR_INFO_VALUE   a wrong name or hint, or a pmem_version that is not kept
 *   MPI_ERR_SIZE         another number of ranks made the state, and some key has no shape
 *   MPI_ERR_FILE_IN_USE  the name is open already, in this job or another
 *   MPI_ERR_IO           a store is missing or damaged, and nothing stands in for it
 *
 * See also: mpipmem_state_add, mpipmem_state_commit, mpipmem_state_close
 */
int mpipmem_state_open(MPI_Comm comm, const char *name, MPI_Info info, mpipmem_state **state);

/**
 * mpipmem_state_version - count a state's commits
 *
 * Local. The count runs on from one job to the next, so 0 means a new state. A commit in two halves
 * counts once it has ended.
 *
 * Parameters:
 *   state    in   an open state
 *   version  out  the number of commits so far
 *
 * See also: mpipmem_state_commit
 */
int mpipmem_state_version(const mpipmem_state *state, int64_t *version);

/**
 * mpipmem_state_size - ask how large a key was at the last commit
 *
 * Local. After a restart, it tells how much room to give an array whose size varies. If the last
 * commit had another number of ranks, the size is that of the shape that the key has been given.
 *
 * Parameters:
 *   state  in   an open state
 *   key    in   the name of an object or a file
 *   bytes  out  this rank's bytes, or -1 if the last commit lacks the key
 *
 * See also: mpipmem_state_add, mpipmem_state_remove
 */
int mpipmem_state_size(const mpipmem_state *state, const char *key, int64_t *bytes);

/**
 * mpipmem_state_shape - say that a key is one block of a global array
 *
 * Local. Call it before the key is added or allocated. If every key has a shape, the state may be
 * opened with any number of ranks, and any division of the arrays. A block that differs from the
 * last commit's is restored without its ghosts.
 *
 * The next commit fails unless the ranks' blocks cover the array exactly. Several ranks may hold
 * the very same block, and a count may be 0.
 *
 * Parameters:
 *   state   in  an open state
 *   key     in  the object's name
 *   type    in  the type of one cell
 *   dims    in  0 to 16 dimensions, in C order. With 0, the key is one value that all ranks share,
 *               and the arrays below may be NULL
 *   global  in  the array's cells in each dimension
 *   start   in  the block's first cell in each dimension, from 0
 *   count   in  the block's cells in each dimension
 *   ghosts  in  the cells that pad the block in memory, on both sides; NULL for none
 *
 * Errors:
 *   MPI_ERR_ARG   the key has been added already, or the block leaves its array
 *   MPI_ERR_TYPE  `type` does not lie within its extent, from 0 on
 *
 * See also: mpipmem_state_add, mpipmem_state_alloc, mpipmem_state_alloc_pair
 */
int mpipmem_state_shape(mpipmem_state *state, const char *key, MPI_Datatype type, int dims,
                        const int64_t *global, const int64_t *start, const int64_t *count,
                        const int *ghosts);

/**
 * mpipmem_state_add - have each commit copy some of the program's own memory
 *
 * Local: ranks may hold different keys and sizes. If the last commit holds the key, the call
 * restores it into `data`. Every key of the last commit must be added again, at its old size,
 * before the next commit.
 *
 * Parameters:
 *   state  in     an open state
 *   key    in     the object's name
 *   data   inout  the memory, which must stay in place until the last commit
 *   bytes  in     its size
 *
 * Errors:
 *   MPI_ERR_ARG       the key has been added already, or it needs its shape first
 *   MPI_ERR_SIZE      `bytes` or the shape is not that of the last commit, or the two disagree
 *   MPI_ERR_NO_SPACE  the store is full
 *   MPI_ERR_PENDING   a commit has begun and not ended
 *
 * See also: mpipmem_state_alloc, mpipmem_state_alloc_pair, mpipmem_state_shape,
 *   mpipmem_state_remove
 */
int mpipmem_state_add(mpipmem_state *state, const char *key, void *data, size_t bytes);

/**
 * mpipmem_state_alloc - allocate memory of which a commit copies only what changed
 *
 * Local. The memory is page-aligned, and lasts until the state is closed. It is restored if the
 * last commit holds the key, and zeroed otherwise.
 *
 * Parameters:
 *   state    in   an open state
 *   key      in   the object's name
 *   bytes    in   its size
 *   dataptr  out  the address of the program's pointer: a T **, as in MPI_Alloc_mem
 *
 * Errors:
 *   MPI_ERR_NO_MEM  there is not enough memory
 *   others          as for mpipmem_state_add
 *
 * See also: mpipmem_state_add, mpipmem_state_alloc_pair
 */
int mpipmem_state_alloc(mpipmem_state *state, const char *key, size_t bytes, void *dataptr);

/**
 * mpipmem_state_alloc_pair - allocate an array that is versioned in place
 *
 * Local. In each step, read *oldptr and write all of *newptr. A commit then sets both pointers, so
 * that the new version is the old one, and copies nothing. Under pmem_failsafe=log it does copy.
 *
 * *oldptr is the committed version itself: write there only ghost cells, and refill them before
 * each use. A new pair is zeroed and in no commit yet, so its first values may go there.
 *
 * Parameters:
 *   state   in   an open state
 *   key     in   the object's name
 *   bytes   in   the size of one version
 *   oldptr  out  the address of the pointer to read through: a T **. The state keeps this address,
 *                so the pointer must stay where it is until the state is closed
 *   newptr  out  likewise, for the pointer to write through
 *
 * Errors:
 *   MPI_ERR_ARG  the two addresses are the same
 *   others       as for mpipmem_state_add
 *
 * See also: mpipmem_state_hold_pair, mpipmem_state_commit_begin
 */
int mpipmem_state_alloc_pair(mpipmem_state *state, const char *key, size_t bytes, void *oldptr,
                             void *newptr);

/**
 * mpipmem_state_file - get the path of a file that is committed with the state
 *
 * Local. With MPI_MODE_WRONLY it gives a new path in the store. Write the file by any means, and
 * close it before the next commit, which takes it over. It stays in later commits until it is
 * written anew, or removed.
 *
 * With MPI_MODE_RDONLY it gives the last commit's file, or "" if there is none. That is the
 * committed version itself: do not change it.
 *
 * Parameters:
 *   state  in   an open state
 *   key    in   the file's name within the state
 *   mode   in   MPI_MODE_WRONLY or MPI_MODE_RDONLY
 *   path   out  the path
 *   room   in   the bytes that `path` can hold
 *
 * Errors:
 *   MPI_ERR_AMODE  another mode
 *   MPI_ERR_ARG    `room` is too small, or the key was added as memory
 *
 * See also: mpipmem_state_commit, mpipmem_state_remove
 */
int mpipmem_state_file(mpipmem_state *state, const char *key, int mode, char *path, size_t room);

/**
 * mpipmem_state_hold_pair - tell the next commit that a pair has not changed
 *
 * Local. For a step that does not write *newptr. The next commit, or attempt at one, takes *oldptr
 * as the new version too, flushes none of it, and moves neither pointer. Ghost cells that were
 * written there are kept only if mpipmem_state_persist has been called on them.
 *
 * Parameters:
 *   state  in  an open state
 *   key    in  the pair's name
 *
 * Errors:
 *   MPI_ERR_ARG  the key is not a pair
 *
 * See also: mpipmem_state_alloc_pair, mpipmem_state_persist
 */
int mpipmem_state_hold_pair(mpipmem_state *state, const char *key);

/**
 * mpipmem_state_remove - leave an object or a file out of later commits
 *
 * Local. It frees the object's memory if the state allocated it. The key may be added again, at any
 * size, as a new object.
 *
 * Parameters:
 *   state  in  an open state
 *   key    in  a key that has been added, or a file's
 *
 * Errors:
 *   MPI_ERR_ARG      the key has not been added
 *   MPI_ERR_PENDING  a commit has begun and not ended
 *
 * See also: mpipmem_state_add, mpipmem_state_size
 */
int mpipmem_state_remove(mpipmem_state *state, const char *key);

/**
 * mpipmem_state_commit - make the next version of all objects, on all ranks or on none
 *
 * Collective. When it returns, the version survives whatever the stores and pmem_failsafe cover.
 * The copy to the file system, under pmem_failsafe=checkpoint, follows in the background. A crash
 * during the call leaves this version or the one before.
 *
 * After a failure the pairs' pointers stay as they were, and the commit may be tried again.
 *
 * Parameters:
 *   state  in  an open state
 *
 * Errors:
 *   MPI_ERR_ARG           a key of the last commit has not been added again; or the ranks' blocks
 *                         of an array overlap, or leave a gap
 *   MPI_ERR_NO_SUCH_FILE  a path from mpipmem_state_file was never written
 *   MPI_ERR_NO_SPACE      a store is full
 *   MPI_ERR_IO            a flush failed
 *
 * See also: mpipmem_state_advise, mpipmem_state_commit_begin, mpipmem_state_version
 */
int mpipmem_state_commit(mpipmem_state *state);

/**
 * mpipmem_state_commit_begin, mpipmem_state_commit_end - commit while the program computes
 *
 * Collective. The first half fixes the version's contents, and sets the pairs' pointers. The
 * program may then read and write its objects as after a commit, while a helper thread flushes. The
 * version is durable when the second half returns.
 *
 * mpipmem_state_commit_end does nothing if no commit has begun. mpipmem_state_commit_begin,
 * mpipmem_state_commit and mpipmem_state_close first end one that has, so a loop needs only the
 * first half.
 *
 * Parameters:
 *   state  in  an open state
 *
 * Errors:
 *   any  as for mpipmem_state_commit
 *
 * See also: mpipmem_state_commit, mpipmem_state_alloc_pair
 */
int mpipmem_state_commit_begin(mpipmem_state *state);
int mpipmem_state_commit_end(mpipmem_state *state);

/**
 * mpipmem_state_advise - ask whether to commit, and whether to stop
 *
 * Collective. It costs one MPI_Allreduce, so it may be called in every step. All ranks get the same
 * answers.
 *
 * Parameters:
 *   state   in   an open state
 *   commit  out  1 if pmem_interval has passed since the last commit, or if `stop` is set
 *   stop    out  1 if Slurm's time limit is so near that the program should commit, close and exit
 *
 * See also: mpipmem_state_commit, mpipmem_state_close
 */
int mpipmem_state_advise(mpipmem_state *state, int *commit, int *stop);

/**
 * mpipmem_state_close - close a state, and keep its last commit
 *
 * Collective. Changes since that commit are discarded, and the memory that the state allocated is
 * freed. With pmem_failsafe=checkpoint, the call returns once the last commit is whole on the file
 * system.
 *
 * Parameters:
 *   state  inout  an open state; set to NULL, even after an error
 *
 * Errors:
 *   any  the last commit could not be copied to the file system. The stores still have it
 *
 * See also: mpipmem_state_drop, mpipmem_state_open
 */
int mpipmem_state_close(mpipmem_state **state);

/**
 * mpipmem_state_drop - close a state and delete it
 *
 * Collective. Its versions go from the stores and from the file system. Call it once the program's
 * result is safe elsewhere.
 *
 * Parameters:
 *   state  inout  an open state; set to NULL, even after an error
 *
 * See also: mpipmem_state_close
 */
int mpipmem_state_drop(mpipmem_state **state);

#ifdef __cplusplus
}
#endif

#endif
