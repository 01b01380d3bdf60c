/* What the interfaces in include/mpipmem.F90 are bound to. Handles of MPI arrive by address, as
 * both `use mpi` and `use mpi_f08` hold them in one integer; strings and arrays by descriptor. */
#include "state/fortran.h"

#include "core/base/error.h"
#include "state/state.h"

#include <mpipmem.h>
#include <stdlib.h>
#include <string.h>

enum { HAS_GAPS = -1, ASSUMED_SIZE = -2 };

/* The size of a scalar or an array in bytes, or one of the above. */
static ptrdiff_t measure(const CFI_cdesc_t *array)
{
    ptrdiff_t bytes = (ptrdiff_t)array->elem_len;
    bool gaps = false;
    for (int i = 0; i < array->rank; i++) {
        const CFI_dim_t *dimension = &array->dim[i];
        gaps = gaps || (dimension->extent != 1 && dimension->sm != bytes);
        if (dimension->extent < 0)
            return gaps ? HAS_GAPS : ASSUMED_SIZE;
        bytes *= dimension->extent;
    }
    return gaps && bytes > 0 ? HAS_GAPS : bytes;
}

static int check_origin(const CFI_cdesc_t *origin, MPI_Win win)
{
    if (measure(origin) != HAS_GAPS)
        return MPI_SUCCESS;
    return core_raise_win(win, core_fail(MPI_ERR_BUFFER, "the origin array is not contiguous"));
}

void mpipmem_f_win_put(const CFI_cdesc_t *origin, int origin_count, const MPI_Fint *origin_type,
                       int rank, MPI_Aint displacement, int target_count,
                       const MPI_Fint *target_type, const MPI_Fint *win, int *ierror)
{
    int code = check_origin(origin, MPI_Win_f2c(*win));
    if (code == MPI_SUCCESS)
        code = mpipmem_win_put(origin->base_addr, origin_count, MPI_Type_f2c(*origin_type), rank,
                               displacement, target_count, MPI_Type_f2c(*target_type),
                               MPI_Win_f2c(*win));
    give(ierror, code);
}

void mpipmem_f_win_get(const CFI_cdesc_t *origin, int origin_count, const MPI_Fint *origin_type,
                       int rank, MPI_Aint displacement, int target_count,
                       const MPI_Fint *target_type, const MPI_Fint *win, int *ierror)
{
    int code = check_origin(origin, MPI_Win_f2c(*win));
    if (code == MPI_SUCCESS)
        code = mpipmem_win_get(origin->base_addr, origin_count, MPI_Type_f2c(*origin_type), rank,
                               displacement, target_count, MPI_Type_f2c(*target_type),
                               MPI_Win_f2c(*win));
    give(ierror, code);
}

void mpipmem_f_win_wait_persist(const MPI_Fint *win, int *ierror)
{
    give(ierror, MPI_Win_Wait_persist(MPI_Win_f2c(*win)));
}

void mpipmem_f_win_test_persist(const MPI_Fint *win, MPI_Fint *flag, int *ierror)
{
    int done = 0;
    give(ierror, MPI_Win_Test_persist(MPI_Win_f2c(*win), &done));
    *flag = done != 0;
}

void mpipmem_f_win_fence_persist(int assertion, const MPI_Fint *win, int *ierror)
{
    give(ierror, MPI_Win_Fence_persist(assertion, MPI_Win_f2c(*win)));
}

void mpipmem_f_win_flush_persist(int rank, const MPI_Fint *win, int *ierror)
{
    give(ierror, MPI_Win_Flush_persist(rank, MPI_Win_f2c(*win)));
}

void mpipmem_f_win_unlock_persist(int rank, const MPI_Fint *win, int *ierror)
{
    give(ierror, MPI_Win_Unlock_persist(rank, MPI_Win_f2c(*win)));
}

void mpipmem_f_win_version(const MPI_Fint *win, int64_t *version, int *ierror)
{
    give(ierror, mpipmem_win_version(MPI_Win_f2c(*win), version));
}

void mpipmem_f_state_open(const MPI_Fint *comm, const CFI_cdesc_t *name, const MPI_Fint *info,
                          mpipmem_state **state, int *ierror)
{
    char *text = c_string(name);
    give(ierror, mpipmem_state_open(MPI_Comm_f2c(*comm), text, MPI_Info_f2c(*info), state));
    free(text);
}

void mpipmem_f_state_version(mpipmem_state *const *state, int64_t *version, int *ierror)
{
    give(ierror, mpipmem_state_version(*state, version));
}

void mpipmem_f_state_size(mpipmem_state *const *state, const CFI_cdesc_t *key, int64_t *bytes,
                          int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_size(*state, text, bytes));
    free(text);
}

void mpipmem_f_state_shape(mpipmem_state *const *state, const CFI_cdesc_t *key,
                           const MPI_Fint *type, int dims, const int64_t *global,
                           const int64_t *start, const int64_t *count, const int *ghosts,
                           int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_shape(*state, text, MPI_Type_f2c(*type), dims, global, start, count,
                                     ghosts));
    free(text);
}

void mpipmem_f_state_file(mpipmem_state *const *state, const CFI_cdesc_t *key, int mode,
                          const CFI_cdesc_t *path, int *ierror)
{
    char *text = c_string(key), found[PATH_MAX];
    give(ierror,
         mpipmem_state_file(*state, text, mode, found, CORE_MIN(path->elem_len + 1, sizeof found)));
    memset(path->base_addr, ' ', path->elem_len);
    memcpy(path->base_addr, found, strlen(found));
    free(text);
}

void mpipmem_f_state_advise(mpipmem_state *const *state, MPI_Fint *commit, MPI_Fint *stop,
                            int *ierror)
{
    int due = 0, ending = 0;
    give(ierror, mpipmem_state_advise(*state, &due, &ending));
    *commit = due;
    *stop = ending;
}

void mpipmem_f_state_add(mpipmem_state *const *state, const CFI_cdesc_t *key,
                         const CFI_cdesc_t *data, int *ierror)
{
    char *text = c_string(key);
    ptrdiff_t bytes = measure(data);
    if (bytes >= 0)
        give(ierror, mpipmem_state_add(*state, text, data->base_addr, (size_t)bytes));
    else
        give(ierror,
             state_raise(*state,
                         core_fail(MPI_ERR_BUFFER, "the array \"%s\" %s", text ? text : "",
                                   bytes == HAS_GAPS ? "is not contiguous" : "has no known size")));
    free(text);
}

void mpipmem_f_state_alloc(mpipmem_state *const *state, const CFI_cdesc_t *key, size_t bytes,
                           void *dataptr, int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_alloc(*state, text, bytes, dataptr));
    free(text);
}

void mpipmem_f_state_alloc_pair(mpipmem_state *const *state, const CFI_cdesc_t *key, size_t bytes,
                                void *oldptr, void *newptr, int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_alloc_pair(*state, text, bytes, oldptr, newptr));
    free(text);
}

void mpipmem_f_state_hold_pair(mpipmem_state *const *state, const CFI_cdesc_t *key, int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_hold_pair(*state, text));
    free(text);
}

void mpipmem_f_state_remove(mpipmem_state *const *state, const CFI_cdesc_t *key, int *ierror)
{
    char *text = c_string(key);
    give(ierror, mpipmem_state_remove(*state, text));
    free(text);
}

void mpipmem_f_state_commit(mpipmem_state *const *state, int *ierror)
{
    give(ierror, mpipmem_state_commit(*state));
}

void mpipmem_f_state_commit_begin(mpipmem_state *const *state, int *ierror)
{
    give(ierror, mpipmem_state_commit_begin(*state));
}

void mpipmem_f_state_commit_end(mpipmem_state *const *state, int *ierror)
{
    give(ierror, mpipmem_state_commit_end(*state));
}

void mpipmem_f_state_close(mpipmem_state **state, int *ierror)
{
    give(ierror, mpipmem_state_close(state));
}

void mpipmem_f_state_drop(mpipmem_state **state, int *ierror)
{
    give(ierror, mpipmem_state_drop(state));
}
