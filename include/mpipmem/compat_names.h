/* Makes MPI's own names mean the research library's calls, as its defines.h and
 * file_io_pmem_wrappers.h did. Include it after every header that must see MPI's real names. */
#ifndef MPIPMEM_COMPAT_NAMES_H
#define MPIPMEM_COMPAT_NAMES_H

#include <mpipmem_compat.h>

#define MPI_Win MPI_Win_pmem

#define MPI_Win_allocate(...) MPI_Win_allocate_pmem(__VA_ARGS__)
#define MPI_Win_allocate_shared(...) MPI_Win_allocate_shared_pmem(__VA_ARGS__)
#define MPI_Win_create(...) MPI_Win_create_pmem(__VA_ARGS__)
#define MPI_Win_create_dynamic(...) MPI_Win_create_dynamic_pmem(__VA_ARGS__)
#define MPI_Win_attach(...) MPI_Win_attach_pmem(__VA_ARGS__)
#define MPI_Win_detach(...) MPI_Win_detach_pmem(__VA_ARGS__)
#define MPI_Win_free(...) MPI_Win_free_pmem(__VA_ARGS__)
#define MPI_Win_shared_query(...) MPI_Win_shared_query_pmem(__VA_ARGS__)
#define MPI_Win_get_attr(...) MPI_Win_get_attr_pmem(__VA_ARGS__)
#define MPI_Win_set_attr(...) MPI_Win_set_attr_pmem(__VA_ARGS__)
#define MPI_Win_get_group(...) MPI_Win_get_group_pmem(__VA_ARGS__)
#define MPI_Win_set_info(...) MPI_Win_set_info_pmem(__VA_ARGS__)
#define MPI_Win_get_info(...) MPI_Win_get_info_pmem(__VA_ARGS__)

#define MPI_Put(...) MPI_Put_pmem(__VA_ARGS__)
#define MPI_Get(...) MPI_Get_pmem(__VA_ARGS__)
#define MPI_Accumulate(...) MPI_Accumulate_pmem(__VA_ARGS__)
#define MPI_Get_accumulate(...) MPI_Get_accumulate_pmem(__VA_ARGS__)
#define MPI_Fetch_and_op(...) MPI_Fetch_and_op_pmem(__VA_ARGS__)
#define MPI_Compare_and_swap(...) MPI_Compare_and_swap_pmem(__VA_ARGS__)
#define MPI_Rput(...) MPI_Rput_pmem(__VA_ARGS__)
#define MPI_Rget(...) MPI_Rget_pmem(__VA_ARGS__)
#define MPI_Raccumulate(...) MPI_Raccumulate_pmem(__VA_ARGS__)
#define MPI_Rget_accumulate(...) MPI_Rget_accumulate_pmem(__VA_ARGS__)

#define MPI_Win_fence(...) MPI_Win_fence_pmem(__VA_ARGS__)
#define MPI_Win_start(...) MPI_Win_start_pmem(__VA_ARGS__)
#define MPI_Win_complete(...) MPI_Win_complete_pmem(__VA_ARGS__)
#define MPI_Win_post(...) MPI_Win_post_pmem(__VA_ARGS__)
#define MPI_Win_wait(...) MPI_Win_wait_pmem(__VA_ARGS__)
#define MPI_Win_test(...) MPI_Win_test_pmem(__VA_ARGS__)
#define MPI_Win_lock(...) MPI_Win_lock_pmem(__VA_ARGS__)
#define MPI_Win_lock_all(...) MPI_Win_lock_all_pmem(__VA_ARGS__)
#define MPI_Win_unlock(...) MPI_Win_unlock_pmem(__VA_ARGS__)
#define MPI_Win_unlock_all(...) MPI_Win_unlock_all_pmem(__VA_ARGS__)
#define MPI_Win_flush(...) MPI_Win_flush_pmem(__VA_ARGS__)
#define MPI_Win_flush_all(...) MPI_Win_flush_all_pmem(__VA_ARGS__)
#define MPI_Win_flush_local(...) MPI_Win_flush_local_pmem(__VA_ARGS__)
#define MPI_Win_flush_local_all(...) MPI_Win_flush_local_all_pmem(__VA_ARGS__)
#define MPI_Win_sync(...) MPI_Win_sync_pmem(__VA_ARGS__)

#define MPI_File_open(...) MPI_File_open_pmem(__VA_ARGS__)

#endif
