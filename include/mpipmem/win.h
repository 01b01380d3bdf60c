/*
 * Persistent RMA windows. Include <mpipmem.h> rather than this file.
 *
 * A window is persistent when the info that creates it holds pmem_name. It is a plain MPI_Win. A
 * persist ends an epoch as MPI does, and then makes a version of the window's memory. Creating the
 * window again under its name restores the last version. If a persist fails, that version stands.
 *
 * Each call returns MPI_SUCCESS or an MPI error code, after calling the window's error handler. The
 * manual is docs/windows.md.
 */
#ifndef MPIPMEM_WIN_H
#define MPIPMEM_WIN_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * mpipmem_win_put, mpipmem_win_get - MPI_Put and MPI_Get, for a persistent window
 *
 * Local, within an access epoch. Every RMA call counts toward the next version, so these do nothing
 * more than MPI_Put and MPI_Get, and have their errors.
 *
 * Parameters:
 *   origin_addr      inout  the buffer that a put reads, or a get writes
 *   origin_count     in     its elements
 *   origin_datatype  in     their type
 *   target_rank      in     the target, in the window's group
 *   target_disp      in     the displacement in the target's memory
 *   target_count     in     the elements there
 *   target_datatype  in     their type
 *   win              in     the window
 *
 * See also: mpipmem_win_fence_persist, mpipmem_win_flush_persist
 */
int mpipmem_win_put(const void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win);
int mpipmem_win_get(void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win);

/**
 * mpipmem_win_wait_persist - end an exposure epoch, and make a version
 *
 * Not collective. It is MPI_Win_wait, followed by a version of this rank's memory. The origins
 * return from MPI_Win_complete without waiting for that.
 *
 * Parameters:
 *   win  in  a persistent window, exposed by MPI_Win_post
 *
 * Errors:
 *   any  as for mpipmem_win_fence_persist, on this rank alone
 *
 * See also: mpipmem_win_test_persist, mpipmem_win_version
 */
int mpipmem_win_wait_persist(MPI_Win win);

/**
 * mpipmem_win_test_persist - end an exposure epoch if it is complete, and make a version
 *
 * Local. It is MPI_Win_test, followed by a version of this rank's memory if the epoch has ended.
 *
 * Parameters:
 *   win   in   a persistent window, exposed by MPI_Win_post
 *   flag  out  whether the epoch has ended
 *
 * Errors:
 *   any  as for mpipmem_win_fence_persist, on this rank alone
 *
 * See also: mpipmem_win_wait_persist
 */
int mpipmem_win_test_persist(MPI_Win win, int *flag);

/**
 * mpipmem_win_fence_persist - end a fence epoch, and make one version on all ranks
 *
 * Collective over the window's group. It is MPI_Win_fence, followed by a version on all ranks or on
 * none. The version holds all of each rank's window memory, whatever changed it.
 *
 * Parameters:
 *   assertion  in  as for MPI_Win_fence
 *   win        in  a persistent window
 *
 * Errors:
 *   MPI_ERR_WIN       the window was created without pmem_name. The epoch ends all the same
 *   MPI_ERR_NO_SPACE  a store is full
 *   MPI_ERR_IO        a flush failed
 *
 * See also: mpipmem_win_version, mpipmem_win_wait_persist, mpipmem_win_flush_persist
 */
int mpipmem_win_fence_persist(int assertion, MPI_Win win);

/**
 * mpipmem_win_flush_persist - complete the operations on a target, and make a version there
 *
 * Not collective: the target need not be in an MPI call. It is MPI_Win_flush, followed by a version
 * of the target's memory. That holds the caller's completed operations. The rest of it is
 * consistent only under an exclusive lock.
 *
 * Parameters:
 *   rank  in  the target, which the caller has locked
 *   win   in  a persistent window
 *
 * Errors:
 *   MPI_ERR_UNSUPPORTED_OPERATION  the target has no manager thread, or is in another job
 *   others                         as for mpipmem_win_fence_persist, on this rank alone
 *
 * See also: mpipmem_win_unlock_persist
 */
int mpipmem_win_flush_persist(int rank, MPI_Win win);

/**
 * mpipmem_win_unlock_persist - make a version on a target, and unlock it
 *
 * Not collective. It is mpipmem_win_flush_persist followed by MPI_Win_unlock, so the version is
 * made while the lock is held. The lock is released even if no version could be made.
 *
 * Parameters:
 *   rank  in  the target, which the caller has locked
 *   win   in  a persistent window
 *
 * Errors:
 *   any  as for mpipmem_win_flush_persist
 *
 * See also: mpipmem_win_flush_persist
 */
int mpipmem_win_unlock_persist(int rank, MPI_Win win);

/**
 * mpipmem_win_version - count the persists that this rank's memory reflects
 *
 * Local. Called after the window's creation, it tells the program where to resume.
 *
 * Parameters:
 *   win      in   a persistent window
 *   version  out  the count, which is 0 for a new window
 *
 * Errors:
 *   MPI_ERR_WIN  the window is null, or was created without pmem_name
 *   MPI_ERR_ARG  `version` is NULL
 *
 * See also: mpipmem_win_fence_persist, mpipmem_win_list
 */
int mpipmem_win_version(MPI_Win win, int64_t *version);

/* One kept version of one rank's memory. The library may add members at the end. */
typedef struct mpipmem_win_entry {
    const char *name;
    int rank;        /* in the window's group */
    int ranks;       /* the size of that group */
    int64_t version; /* 0 if this rank keeps none */
    int64_t bytes;
    int64_t time; /* when it was made, in seconds since 1970 */
} mpipmem_win_entry;

/* The entry is valid during the call only. */
typedef void mpipmem_win_visitor(const mpipmem_win_entry *entry, void *context);

/**
 * mpipmem_win_list - visit the versions of windows that this rank's store holds
 *
 * Local. The versions come in order of name, rank and version. Errors go to the handler of
 * MPI_COMM_SELF.
 *
 * Parameters:
 *   info     in  may give pmem_path and pmem_namespace; or MPI_INFO_NULL
 *   visit    in  called once for each version of each rank
 *   context  in  passed on to `visit`
 *
 * Errors:
 *   MPI_ERR_ARG         `visit` is NULL
 *   MPI_ERR_INFO_VALUE  a wrong hint
 *
 * See also: mpipmem_win_delete, mpipmem_win_version
 */
int mpipmem_win_list(MPI_Info info, mpipmem_win_visitor *visit, void *context);

/**
 * mpipmem_win_delete, mpipmem_win_delete_version - delete a window, or one version of it
 *
 * Collective over `comm`, whose error handler takes the errors. The window must not be open.
 *
 * Parameters:
 *   comm     in  the ranks whose stores hold the window
 *   name     in  its pmem_name
 *   version  in  the version to delete, from 1
 *   info     in  may give pmem_path and pmem_namespace; or MPI_INFO_NULL
 *
 * Errors:
 *   MPI_ERR_NO_SUCH_FILE  none of the stores has it
 *   MPI_ERR_FILE_IN_USE   the window is open
 *   MPI_ERR_ARG           `version` is below 1
 *
 * See also: mpipmem_win_list
 */
int mpipmem_win_delete(MPI_Comm comm, const char *name, MPI_Info info);
int mpipmem_win_delete_version(MPI_Comm comm, const char *name, int64_t version, MPI_Info info);

/* MPI reserves its prefix for its own symbols, so these names exist in the header only. */
#define MPI_Win_Put_pmem mpipmem_win_put
#define MPI_Win_Get_pmem mpipmem_win_get
#define MPI_Win_Wait_persist mpipmem_win_wait_persist
#define MPI_Win_Test_persist mpipmem_win_test_persist
#define MPI_Win_Fence_persist mpipmem_win_fence_persist
#define MPI_Win_Flush_persist mpipmem_win_flush_persist
#define MPI_Win_Unlock_persist mpipmem_win_unlock_persist

#ifdef __cplusplus
}
#endif

#endif
