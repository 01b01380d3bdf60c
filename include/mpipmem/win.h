/* Persistent RMA windows. Include <mpipmem.h> rather than this file.
 *
 * A window is persistent when the info that creates it holds pmem_name. It is a plain MPI_Win, and
 * the calls here end an epoch and then make a version of the window's memory. On a window without
 * pmem_name they end the epoch and raise MPI_ERR_WIN. Errors go to the window's error handler. */
#ifndef MPIPMEM_WIN_H
#define MPIPMEM_WIN_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* MPI_Put and MPI_Get. Every RMA call counts toward the next version, so these do nothing more. */
int mpipmem_win_put(const void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win);
int mpipmem_win_get(void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win);

/* MPI_Win_wait, then a version of this rank's memory. The origins do not wait for it. */
int mpipmem_win_wait_persist(MPI_Win win);

/* MPI_Win_test, then a version of this rank's memory if it set *flag. */
int mpipmem_win_test_persist(MPI_Win win, int *flag);

/* MPI_Win_fence, then one version on all ranks or on none. */
int mpipmem_win_fence_persist(int assertion, MPI_Win win);

/* MPI_Win_flush, then a version of the memory of `rank`, which need not be in an MPI call. */
int mpipmem_win_flush_persist(int rank, MPI_Win win);

/* The same, then MPI_Win_unlock: the version is made while the lock is held. The lock is released
 * even if no version could be made. */
int mpipmem_win_unlock_persist(int rank, MPI_Win win);

/* How many persists this rank's memory reflects. */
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

/* Local. Visits the versions that this rank's store holds, in order of name, rank and version.
 * `info` may give pmem_path and pmem_namespace. Errors go to the handler of MPI_COMM_SELF. */
int mpipmem_win_list(MPI_Info info, mpipmem_win_visitor *visit, void *context);

/* Collective. Deletes a window, or one version of it, from the stores of the ranks of `comm`. The
 * window must not be open. MPI_ERR_NO_SUCH_FILE means that none of the stores had it. */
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
