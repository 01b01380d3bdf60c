/* The interface of the mpi-pmem-ext research library, on top of mpipmem.
 *
 * Include this in place of that library's headers. In place of its defines.h and
 * file_io_pmem_wrappers.h, include <mpipmem/compat_names.h>. New programs should use <mpipmem.h>.
 * docs/compatibility.md lists the Info keys and the few differences. */
#ifndef MPIPMEM_COMPAT_H
#define MPIPMEM_COMPAT_H

#include <mpi.h>
#include <stdbool.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors: one class and its codes, which MPI assigns on first use ---- */

int mpipmem_compat_error(int which);

#define MPI_ERR_PMEM mpipmem_compat_error(0)
#define MPI_ERR_PMEM_ROOT_PATH mpipmem_compat_error(1)
#define MPI_ERR_PMEM_NAME mpipmem_compat_error(2)
#define MPI_ERR_PMEM_CKPT_VER mpipmem_compat_error(3)
#define MPI_ERR_PMEM_MODE mpipmem_compat_error(4)
#define MPI_ERR_PMEM_WINDOWS mpipmem_compat_error(5)
#define MPI_ERR_PMEM_VERSIONS mpipmem_compat_error(6)
#define MPI_ERR_PMEM_ARG mpipmem_compat_error(7)
#define MPI_ERR_PMEM_NO_MEM mpipmem_compat_error(8)

#define MPI_Init_pmem(argc, argv) (MPI_Init)(argc, argv)
#define MPI_Init_thread_pmem(argc, argv, required, provided)                                       \
    (MPI_Init_thread)(argc, argv, required, provided)
#define MPI_Finalize_pmem() (MPI_Finalize)()

/* ---- Windows ---- */

#define MPI_PMEM_MAX_NAME 256
#define MPI_PMEM_MAX_ROOT_PATH 256
#define MPI_PMEM_MODE_EXPAND 0
#define MPI_PMEM_MODE_CHECKPOINT 1
#define MPI_PMEM_FLAG_NO_OBJECT 0
#define MPI_PMEM_FLAG_OBJECT_EXISTS 1
#define MPI_PMEM_FLAG_OBJECT_DELETED 3

/* Programs read the members of these structures, so they are public. Do not change them. */
typedef struct mpipmem_compat_area {
    void *base;
    MPI_Aint size;
    bool is_pmem;
    struct mpipmem_compat_area *next;
} MPI_Win_memory_areas_list;

typedef struct {
    bool transactional;
    bool keep_all_checkpoints;
    int last_checkpoint_version;
    int next_checkpoint_version;
    int highest_checkpoint_version;
    MPI_Win_memory_areas_list *memory_areas;
} MPI_Win_pmem_modifiable;

typedef struct {
    MPI_Win win;
    MPI_Comm comm;
    bool allocate_in_ram;
    bool created_via_allocate;
    bool is_pmem;
    bool is_volatile;
    bool append_checkpoints;
    bool global_checkpoint;
    char name[MPI_PMEM_MAX_NAME];
    int mode;
    MPI_Win_pmem_modifiable *modifiable_values;
} MPI_Win_pmem;

int mpipmem_compat_win_allocate(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                void *baseptr, MPI_Win_pmem *win);
int mpipmem_compat_win_allocate_shared(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                       void *baseptr, MPI_Win_pmem *win);
int mpipmem_compat_win_create(void *base, MPI_Aint size, int disp_unit, MPI_Info info,
                              MPI_Comm comm, MPI_Win_pmem *win);
int mpipmem_compat_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win_pmem *win);
int mpipmem_compat_win_attach(MPI_Win_pmem win, void *base, MPI_Aint size);
int mpipmem_compat_win_detach(MPI_Win_pmem win, const void *base);
int mpipmem_compat_win_free(MPI_Win_pmem *win);
int mpipmem_compat_win_set_info(MPI_Win_pmem win, MPI_Info info);
int mpipmem_compat_win_get_info(MPI_Win_pmem win, MPI_Info *info);
int mpipmem_compat_win_fence_persist(int assertion, MPI_Win_pmem win);
int mpipmem_compat_win_post_persist(MPI_Group group, int assertion, MPI_Win_pmem win);
int mpipmem_compat_win_wait_persist(MPI_Win_pmem win);
int mpipmem_compat_win_test_persist(MPI_Win_pmem win, int *flag);

#define MPI_Win_allocate_pmem mpipmem_compat_win_allocate
#define MPI_Win_allocate_shared_pmem mpipmem_compat_win_allocate_shared
#define MPI_Win_create_pmem mpipmem_compat_win_create
#define MPI_Win_create_dynamic_pmem mpipmem_compat_win_create_dynamic
#define MPI_Win_attach_pmem mpipmem_compat_win_attach
#define MPI_Win_detach_pmem mpipmem_compat_win_detach
#define MPI_Win_free_pmem mpipmem_compat_win_free
#define MPI_Win_set_info_pmem mpipmem_compat_win_set_info
#define MPI_Win_get_info_pmem mpipmem_compat_win_get_info
#define MPI_Win_fence_pmem_persist mpipmem_compat_win_fence_persist
#define MPI_Win_post_pmem_persist mpipmem_compat_win_post_persist
#define MPI_Win_wait_pmem_persist mpipmem_compat_win_wait_persist
#define MPI_Win_test_pmem_persist mpipmem_compat_win_test_persist

/* The rest are MPI's own calls on the window inside. The parentheses around MPI's names keep
 * <mpipmem/compat_names.h> from renaming them. */
#define MPI_Win_shared_query_pmem(w, ...) (MPI_Win_shared_query)((w).win, __VA_ARGS__)
#define MPI_Win_get_attr_pmem(w, ...) (MPI_Win_get_attr)((w).win, __VA_ARGS__)
#define MPI_Win_set_attr_pmem(w, ...) (MPI_Win_set_attr)((w).win, __VA_ARGS__)
#define MPI_Win_get_group_pmem(w, group) (MPI_Win_get_group)((w).win, group)

#define MPI_Put_pmem(a, b, c, d, e, f, g, w) (MPI_Put)(a, b, c, d, e, f, g, (w).win)
#define MPI_Get_pmem(a, b, c, d, e, f, g, w) (MPI_Get)(a, b, c, d, e, f, g, (w).win)
#define MPI_Accumulate_pmem(a, b, c, d, e, f, g, h, w)                                             \
    (MPI_Accumulate)(a, b, c, d, e, f, g, h, (w).win)
#define MPI_Get_accumulate_pmem(a, b, c, d, e, f, g, h, i, j, k, w)                                \
    (MPI_Get_accumulate)(a, b, c, d, e, f, g, h, i, j, k, (w).win)
#define MPI_Fetch_and_op_pmem(a, b, c, d, e, f, w) (MPI_Fetch_and_op)(a, b, c, d, e, f, (w).win)
#define MPI_Compare_and_swap_pmem(a, b, c, d, e, f, w)                                             \
    (MPI_Compare_and_swap)(a, b, c, d, e, f, (w).win)
#define MPI_Rput_pmem(a, b, c, d, e, f, g, w, r) (MPI_Rput)(a, b, c, d, e, f, g, (w).win, r)
#define MPI_Rget_pmem(a, b, c, d, e, f, g, w, r) (MPI_Rget)(a, b, c, d, e, f, g, (w).win, r)
#define MPI_Raccumulate_pmem(a, b, c, d, e, f, g, h, w, r)                                         \
    (MPI_Raccumulate)(a, b, c, d, e, f, g, h, (w).win, r)
#define MPI_Rget_accumulate_pmem(a, b, c, d, e, f, g, h, i, j, k, w, r)                            \
    (MPI_Rget_accumulate)(a, b, c, d, e, f, g, h, i, j, k, (w).win, r)

#define MPI_Win_fence_pmem(assertion, w) (MPI_Win_fence)(assertion, (w).win)
#define MPI_Win_start_pmem(group, assertion, w) (MPI_Win_start)(group, assertion, (w).win)
#define MPI_Win_complete_pmem(w) (MPI_Win_complete)((w).win)
#define MPI_Win_post_pmem(group, assertion, w) (MPI_Win_post)(group, assertion, (w).win)
#define MPI_Win_wait_pmem(w) (MPI_Win_wait)((w).win)
#define MPI_Win_test_pmem(w, flag) (MPI_Win_test)((w).win, flag)
#define MPI_Win_lock_pmem(type, rank, assertion, w) (MPI_Win_lock)(type, rank, assertion, (w).win)
#define MPI_Win_lock_all_pmem(assertion, w) (MPI_Win_lock_all)(assertion, (w).win)
#define MPI_Win_unlock_pmem(rank, w) (MPI_Win_unlock)(rank, (w).win)
#define MPI_Win_unlock_all_pmem(w) (MPI_Win_unlock_all)((w).win)
#define MPI_Win_flush_pmem(rank, w) (MPI_Win_flush)(rank, (w).win)
#define MPI_Win_flush_all_pmem(w) (MPI_Win_flush_all)((w).win)
#define MPI_Win_flush_local_pmem(rank, w) (MPI_Win_flush_local)(rank, (w).win)
#define MPI_Win_flush_local_all_pmem(w) (MPI_Win_flush_local_all)((w).win)
#define MPI_Win_sync_pmem(w) (MPI_Win_sync)((w).win)

/* ---- Listing and deleting: local calls on the root path ---- */

typedef struct {
    char name[MPI_PMEM_MAX_NAME];
    MPI_Aint size;
} MPI_Win_pmem_window;

typedef struct {
    int size;
    MPI_Win_pmem_window *windows;
} MPI_Win_pmem_windows;

typedef struct {
    int version;
    time_t timestamp;
    char flags;
} MPI_Win_pmem_version;

typedef struct {
    int size;
    MPI_Win_pmem_version *versions;
} MPI_Win_pmem_versions;

int mpipmem_compat_set_root_path(const char *path);
int mpipmem_compat_list(MPI_Win_pmem_windows *windows);
int mpipmem_compat_free_windows_list(MPI_Win_pmem_windows *windows);
int mpipmem_compat_get_nwindows(MPI_Win_pmem_windows windows, int *nwindows);
int mpipmem_compat_get_name(MPI_Win_pmem_windows windows, int n, char *name);
int mpipmem_compat_get_size(MPI_Win_pmem_windows windows, int n, MPI_Aint *size);
int mpipmem_compat_get_versions(MPI_Win_pmem_windows windows, int n,
                                MPI_Win_pmem_versions *versions);
int mpipmem_compat_free_versions_list(MPI_Win_pmem_versions *versions);
int mpipmem_compat_get_nversions(MPI_Win_pmem_versions versions, int *nversions);
int mpipmem_compat_get_version(MPI_Win_pmem_versions versions, int n, int *version);
int mpipmem_compat_get_version_timestamp(MPI_Win_pmem_versions versions, int n, time_t *timestamp);
int mpipmem_compat_delete(const char *name);
int mpipmem_compat_delete_version(const char *name, int version);

#define MPI_Win_pmem_set_root_path mpipmem_compat_set_root_path
#define MPI_Win_pmem_list mpipmem_compat_list
#define MPI_Win_pmem_free_windows_list mpipmem_compat_free_windows_list
#define MPI_Win_pmem_get_nwindows mpipmem_compat_get_nwindows
#define MPI_Win_pmem_get_name mpipmem_compat_get_name
#define MPI_Win_pmem_get_size mpipmem_compat_get_size
#define MPI_Win_pmem_get_versions mpipmem_compat_get_versions
#define MPI_Win_pmem_free_versions_list mpipmem_compat_free_versions_list
#define MPI_Win_pmem_get_nversions mpipmem_compat_get_nversions
#define MPI_Win_pmem_get_version mpipmem_compat_get_version
#define MPI_Win_pmem_get_version_timestamp mpipmem_compat_get_version_timestamp
#define MPI_Win_pmem_delete mpipmem_compat_delete
#define MPI_Win_pmem_delete_version mpipmem_compat_delete_version

/* ---- Files: the ordinary calls, which go through the cache ---- */

#define MPI_PMEM_INFO_KEY_PMEM_PATH "pmem_path"
#define MPI_PMEM_INFO_KEY_MODE "pmem_io_mode"
#define MPI_PMEM_INFO_KEY_FAILURE_RECOVERY "failure_recovery"
#define MPI_PMEM_INFO_KEY_DO_FAILURE_RECOVERY "do_recovery"
#define MPI_PMEM_INFO_KEY_DO_FAILURE_RECOVERY_PATH "do_recovery_path"
#define PMEM_IO_DISTRIBUTED_CACHE 0
#define PMEM_IO_DISTRIBUTED_CACHE_STRING "0"
#define PMEM_IO_AWARE_FS 1
#define PMEM_IO_AWARE_FS_STRING "1"

/* MPI_File_open, after translating the Info keys above. */
int mpipmem_compat_file_open(MPI_Comm comm, const char *filename, int amode, MPI_Info info,
                             MPI_File *fh);

#define MPI_File_open_pmem mpipmem_compat_file_open
#define MPI_File_close_pmem MPI_File_close
#define MPI_File_read_at_pmem MPI_File_read_at
#define MPI_File_write_at_pmem MPI_File_write_at
#define MPI_File_get_size_pmem MPI_File_get_size

/* With the research library's cache these were not collective, and its programs rely on that. */
#define MPI_File_read_at_all_pmem MPI_File_read_at
#define MPI_File_write_at_all_pmem MPI_File_write_at

#define MPI_File_set_size_pmem MPI_File_set_size
#define MPI_File_sync_pmem MPI_File_sync

#ifdef __cplusplus
}
#endif

#endif
