/* The persists of <mpipmem/win.h>: each ends an epoch as MPI does, then makes a version. */
#include <mpipmem/win.h>

#include "core/base/error.h"
#include "osc-pmem/passive.h"

int mpipmem_win_put(const void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win)
{
    return PMPI_Put(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                    target_count, target_datatype, win);
}

int mpipmem_win_get(void *origin_addr, int origin_count, MPI_Datatype origin_datatype,
                    int target_rank, MPI_Aint target_disp, int target_count,
                    MPI_Datatype target_datatype, MPI_Win win)
{
    return PMPI_Get(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                    target_count, target_datatype, win);
}

static int not_persistent(void)
{
    return core_fail(MPI_ERR_WIN, "the window is not persistent: create it with pmem_name");
}

static int persist(MPI_Win win, enum store_commit_scope scope)
{
    struct osc_window *window = osc_window_find(win);
    return core_raise_win(win, window ? osc_window_persist(window, scope) : not_persistent());
}

int mpipmem_win_wait_persist(MPI_Win win)
{
    int code = PMPI_Win_wait(win);
    return code ? code : persist(win, STORE_COMMIT_OWN);
}

int mpipmem_win_test_persist(MPI_Win win, int *flag)
{
    int code = PMPI_Win_test(win, flag);
    return code || !*flag ? code : persist(win, STORE_COMMIT_OWN);
}

/* The commit keeps each rank from the next epoch's RMA until all have copied their memory. */
int mpipmem_win_fence_persist(int assertion, MPI_Win win)
{
    int code = PMPI_Win_fence(assertion, win);
    return code ? code : persist(win, STORE_COMMIT_ALL);
}

static int persist_at(int rank, MPI_Win win)
{
    struct osc_window *window = osc_window_find(win);
    if (!window)
        return not_persistent();
    return rank == MPI_PROC_NULL ? 0 : osc_passive_persist(window, rank);
}

int mpipmem_win_flush_persist(int rank, MPI_Win win)
{
    /* The caller's operations are in the target's memory before the target copies it. */
    int code = rank == MPI_PROC_NULL ? MPI_SUCCESS : PMPI_Win_flush(rank, win);
    return code ? code : core_raise_win(win, persist_at(rank, win));
}

int mpipmem_win_unlock_persist(int rank, MPI_Win win)
{
    int code = rank == MPI_PROC_NULL ? MPI_SUCCESS : PMPI_Win_flush(rank, win);
    if (code)
        return code;
    int error = persist_at(rank, win);
    code = PMPI_Win_unlock(rank, win);
    return code ? code : core_raise_win(win, error);
}

int mpipmem_win_version(MPI_Win win, int64_t *version)
{
    struct osc_window *window = osc_window_find(win);
    if (win == MPI_WIN_NULL)
        return core_raise_comm(MPI_COMM_SELF, not_persistent());
    if (!window || !version)
        return core_raise_win(win, window ? core_fail(MPI_ERR_ARG, "version is NULL")
                                          : not_persistent());
    pthread_mutex_lock(&window->mutex);
    *version = store_set_version(window->set);
    pthread_mutex_unlock(&window->mutex);
    return MPI_SUCCESS;
}
