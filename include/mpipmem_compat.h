/*
 * The interface of the mpi-pmem-ext research library, on top of mpipmem. Include this in place of
 * that library's headers, and <mpipmem/compat_names.h> in place of its defines.h and
 * file_io_pmem_wrappers.h.
 *
 * Each call returns MPI_SUCCESS or an MPI error code. The cause of an MPI_ERR_PMEM_* code is
 * printed on stderr. docs/compatibility.md lists the Info keys, and the few differences from
 * mpi-pmem-ext. New programs should use <mpipmem.h>.
 */
#ifndef MPIPMEM_COMPAT_H
#define MPIPMEM_COMPAT_H

#include <mpi.h>
#include <stdbool.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors: one class and its codes, which MPI assigns on first use ---- */

/**
 * mpipmem_compat_error - the value behind an MPI_ERR_PMEM_* name
 *
 * Local. Programs use the names, which are macros for this call.
 *
 * Parameters:
 *   which  in  0 for the class, and 1 to 8 for its codes
 *
 * See also: mpipmem_compat_win_allocate
 */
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

/**
 * mpipmem_compat_win_allocate - allocate a window that has checkpoints
 *
 * Collective over `comm`. With pmem_mode=checkpoint it restores one. Without pmem_is_pmem=true it
 * is MPI_Win_allocate.
 *
 * Parameters:
 *   size       in   this rank's bytes
 *   disp_unit  in   as for MPI_Win_allocate
 *   info       in   pmem_is_pmem, pmem_name, pmem_mode and the other keys of mpi-pmem-ext
 *   comm       in   the window's ranks
 *   baseptr    out  the address of the program's pointer to the memory
 *   win        out  the window
 *
 * Errors:
 *   MPI_ERR_PMEM_NAME      pmem_name is missing or wrong, or there is no such window to restore
 *   MPI_ERR_PMEM_MODE      pmem_mode is neither expand nor checkpoint
 *   MPI_ERR_PMEM_CKPT_VER  that checkpoint is not kept
 *   MPI_ERR_PMEM           the window has no checkpoint
 *
 * See also: mpipmem_compat_win_fence_persist, mpipmem_compat_set_root_path, mpipmem_compat_win_free
 */
int mpipmem_compat_win_allocate(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                void *baseptr, MPI_Win_pmem *win);

/**
 * mpipmem_compat_win_allocate_shared, mpipmem_compat_win_create,
 * mpipmem_compat_win_create_dynamic - create a window that has no checkpoints
 *
 * Collective over `comm`. These are MPI's own calls. With pmem_is_pmem=true, a persist on one of
 * the last two flushes the program's own mappings. A shared window is never persistent.
 *
 * Parameters:
 *   base       in   the program's memory
 *   size       in   this rank's bytes
 *   disp_unit  in   as in MPI
 *   info       in   pmem_is_pmem, and MPI's own keys
 *   comm       in   the window's ranks
 *   baseptr    out  the address of the program's pointer to the memory
 *   win        out  the window
 *
 * See also: mpipmem_compat_win_allocate, mpipmem_compat_win_attach
 */
int mpipmem_compat_win_allocate_shared(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                       void *baseptr, MPI_Win_pmem *win);
int mpipmem_compat_win_create(void *base, MPI_Aint size, int disp_unit, MPI_Info info,
                              MPI_Comm comm, MPI_Win_pmem *win);
int mpipmem_compat_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win_pmem *win);

/**
 * mpipmem_compat_win_attach, mpipmem_compat_win_detach - add or remove a dynamic window's memory
 *
 * Local. They are MPI_Win_attach and MPI_Win_detach. A persist flushes what is attached.
 *
 * Parameters:
 *   win   in  a dynamic window
 *   base  in  the memory
 *   size  in  its bytes
 *
 * See also: mpipmem_compat_win_create_dynamic
 */
int mpipmem_compat_win_attach(MPI_Win_pmem win, void *base, MPI_Aint size);
int mpipmem_compat_win_detach(MPI_Win_pmem win, const void *base);

/**
 * mpipmem_compat_win_free - free a window, and keep its checkpoints
 *
 * Collective over the window's group. It makes no checkpoint.
 *
 * Parameters:
 *   win  inout  the window
 *
 * See also: mpipmem_compat_delete
 */
int mpipmem_compat_win_free(MPI_Win_pmem *win);

/**
 * mpipmem_compat_win_set_info, mpipmem_compat_win_get_info - change or read a window's keys
 *
 * Collective to set, and local to get, as in MPI. Only pmem_dont_use_transactions and
 * pmem_keep_all_checkpoints can be changed.
 *
 * Parameters:
 *   win   in     the window
 *   info  inout  the keys to set; or a new object with those in effect, for the caller to free
 *
 * See also: mpipmem_compat_win_allocate
 */
int mpipmem_compat_win_set_info(MPI_Win_pmem win, MPI_Info info);
int mpipmem_compat_win_get_info(MPI_Win_pmem win, MPI_Info *info);

/**
 * mpipmem_compat_win_fence_persist, mpipmem_compat_win_post_persist,
 * mpipmem_compat_win_wait_persist, mpipmem_compat_win_test_persist - synchronize and checkpoint
 *
 * Collective for the fence, which makes its checkpoint on all ranks or on none. The others make one
 * of this rank's memory: before MPI_Win_post, after MPI_Win_wait, and after an MPI_Win_test that
 * sets the flag. Without transactions, each only flushes the memory.
 *
 * Parameters:
 *   group      in   the origins
 *   assertion  in   as in MPI
 *   win        in   the window
 *   flag       out  whether the epoch has ended
 *
 * Errors:
 *   MPI_ERR_NO_SPACE  a store is full
 *
 * See also: mpipmem_compat_win_allocate, mpipmem_compat_get_versions
 */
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

/**
 * mpipmem_compat_set_root_path - name the store
 *
 * Local. Without it, pmem_path applies. In a directory that belongs to someone else, the store is
 * mpipmem-UID within it.
 *
 * Parameters:
 *   path  in  an existing directory, in under MPI_PMEM_MAX_ROOT_PATH bytes
 *
 * Errors:
 *   MPI_ERR_PMEM_ROOT_PATH  it is no directory, or too long
 *
 * See also: mpipmem_compat_list, mpipmem_compat_win_allocate
 */
int mpipmem_compat_set_root_path(const char *path);

/**
 * mpipmem_compat_list, mpipmem_compat_free_windows_list, mpipmem_compat_get_nwindows,
 * mpipmem_compat_get_name, mpipmem_compat_get_size - list the windows in the root path
 *
 * Local. The first call makes a list, the second frees it, and the others read it.
 *
 * Parameters:
 *   windows   inout  the list
 *   nwindows  out    its length
 *   n         in     an entry, from 0
 *   name      out    that window's name, in MPI_PMEM_MAX_NAME bytes at most
 *   size      out    its bytes
 *
 * Errors:
 *   MPI_ERR_PMEM_WINDOWS  the list has been freed
 *   MPI_ERR_PMEM_ARG      there is no entry `n`
 *
 * See also: mpipmem_compat_get_versions, mpipmem_compat_delete
 */
int mpipmem_compat_list(MPI_Win_pmem_windows *windows);
int mpipmem_compat_free_windows_list(MPI_Win_pmem_windows *windows);
int mpipmem_compat_get_nwindows(MPI_Win_pmem_windows windows, int *nwindows);
int mpipmem_compat_get_name(MPI_Win_pmem_windows windows, int n, char *name);
int mpipmem_compat_get_size(MPI_Win_pmem_windows windows, int n, MPI_Aint *size);

/**
 * mpipmem_compat_get_versions, mpipmem_compat_free_versions_list, mpipmem_compat_get_nversions,
 * mpipmem_compat_get_version, mpipmem_compat_get_version_timestamp - list a window's checkpoints
 *
 * Local. The first call makes a list for window `n` of `windows`, the second frees it, and the
 * others read it.
 *
 * Parameters:
 *   windows    in     a list of windows
 *   n          in     an entry of the list that is passed, from 0
 *   versions   inout  the list of checkpoints
 *   nversions  out    its length
 *   version    out    the checkpoint's number
 *   timestamp  out    when it was made
 *
 * Errors:
 *   MPI_ERR_PMEM_WINDOWS   the list of windows has been freed
 *   MPI_ERR_PMEM_VERSIONS  the list of checkpoints has been freed
 *   MPI_ERR_PMEM_ARG       there is no entry `n`
 *
 * See also: mpipmem_compat_list, mpipmem_compat_delete_version
 */
int mpipmem_compat_get_versions(MPI_Win_pmem_windows windows, int n,
                                MPI_Win_pmem_versions *versions);
int mpipmem_compat_free_versions_list(MPI_Win_pmem_versions *versions);
int mpipmem_compat_get_nversions(MPI_Win_pmem_versions versions, int *nversions);
int mpipmem_compat_get_version(MPI_Win_pmem_versions versions, int n, int *version);
int mpipmem_compat_get_version_timestamp(MPI_Win_pmem_versions versions, int n, time_t *timestamp);

/**
 * mpipmem_compat_delete, mpipmem_compat_delete_version - delete a window, or one checkpoint
 *
 * Local, on the root path.
 *
 * Parameters:
 *   name     in  the window's pmem_name
 *   version  in  the checkpoint, from 0
 *
 * Errors:
 *   MPI_ERR_PMEM_NAME      there is no such window
 *   MPI_ERR_PMEM_CKPT_VER  there never was such a checkpoint
 *
 * See also: mpipmem_compat_list
 */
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

/**
 * mpipmem_compat_file_open - open a file, with the Info keys of mpi-pmem-ext
 *
 * Collective over `comm`. It is MPI_File_open, and has its errors. Both values of pmem_io_mode use
 * the cache.
 *
 * Parameters:
 *   comm      in   the ranks that open the file
 *   filename  in   its name
 *   amode     in   as for MPI_File_open
 *   info      in   the keys above, and pmem_* hints
 *   fh        out  the handle
 *
 * See also: mpipmem_compat_win_allocate
 */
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
