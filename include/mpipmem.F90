! mpipmem for Fortran: persistent windows and application state.
!
! Every call is the C call of the same name, with an optional last argument `ierror`. MPI handles
! are declared type(*), so that each call takes both the integers of `use mpi` and the derived
! types of `use mpi_f08`. The module holds interfaces only: there is no object code to link.
module mpipmem
   use, intrinsic :: iso_c_binding, only: c_char, c_int, c_int64_t, c_intptr_t, c_null_ptr, &
                                          c_ptr, c_size_t
   implicit none
   private

   public :: MPI_Win_Put_pmem, MPI_Win_Get_pmem, MPI_Win_Wait_persist, MPI_Win_Test_persist
   public :: MPI_Win_Fence_persist, MPI_Win_Flush_persist, MPI_Win_Unlock_persist
   public :: mpipmem_win_version
   public :: mpipmem_state_open, mpipmem_state_version, mpipmem_state_close, mpipmem_state_drop
   public :: mpipmem_state_add, mpipmem_state_alloc, mpipmem_state_alloc_pair
   public :: mpipmem_state_size, mpipmem_state_shape, mpipmem_state_file, mpipmem_state_advise
   public :: mpipmem_state_hold_pair, mpipmem_state_remove
   public :: mpipmem_state_commit, mpipmem_state_commit_begin, mpipmem_state_commit_end

   type, public, bind(c) :: mpipmem_state
      type(c_ptr), private :: handle = c_null_ptr
   end type

   ! Each is spelt out: gfortran 12 miscompiles calls to `procedure(abstract), bind(c)`.
   interface
      ! The origin must be contiguous; target_disp is of kind MPI_ADDRESS_KIND.
      subroutine MPI_Win_Put_pmem(origin_addr, origin_count, origin_datatype, target_rank, &
                                  target_disp, target_count, target_datatype, win, ierror) &
         bind(c, name="mpipmem_f_win_put")
         import
         type(*), dimension(..), asynchronous :: origin_addr
         integer(c_int), value :: origin_count, target_rank, target_count
         type(*), intent(in) :: origin_datatype, target_datatype, win
         integer(c_intptr_t), value :: target_disp
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! The origin must be contiguous; target_disp is of kind MPI_ADDRESS_KIND.
      subroutine MPI_Win_Get_pmem(origin_addr, origin_count, origin_datatype, target_rank, &
                                  target_disp, target_count, target_datatype, win, ierror) &
         bind(c, name="mpipmem_f_win_get")
         import
         type(*), dimension(..), asynchronous :: origin_addr
         integer(c_int), value :: origin_count, target_rank, target_count
         type(*), intent(in) :: origin_datatype, target_datatype, win
         integer(c_intptr_t), value :: target_disp
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine MPI_Win_Flush_persist(rank, win, ierror) &
         bind(c, name="mpipmem_f_win_flush_persist")
         import
         integer(c_int), value :: rank
         type(*), intent(in) :: win
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine MPI_Win_Unlock_persist(rank, win, ierror) &
         bind(c, name="mpipmem_f_win_unlock_persist")
         import
         integer(c_int), value :: rank
         type(*), intent(in) :: win
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine MPI_Win_Wait_persist(win, ierror) bind(c, name="mpipmem_f_win_wait_persist")
         import
         type(*), intent(in) :: win
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! `flag` is a default logical, which bind(c) cannot name.
      subroutine MPI_Win_Test_persist(win, flag, ierror) bind(c, name="mpipmem_f_win_test_persist")
         import
         type(*), intent(in) :: win
         type(*) :: flag
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine MPI_Win_Fence_persist(assert, win, ierror) &
         bind(c, name="mpipmem_f_win_fence_persist")
         import
         integer(c_int), value :: assert
         type(*), intent(in) :: win
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_win_version(win, version, ierror) bind(c, name="mpipmem_f_win_version")
         import
         type(*), intent(in) :: win
         integer(c_int64_t), intent(out) :: version
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_open(comm, name, info, state, ierror) &
         bind(c, name="mpipmem_f_state_open")
         import
         type(*), intent(in) :: comm, info
         character(kind=c_char, len=*), intent(in) :: name
         type(mpipmem_state), intent(out) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_version(state, version, ierror) &
         bind(c, name="mpipmem_f_state_version")
         import
         type(mpipmem_state), intent(in) :: state
         integer(c_int64_t), intent(out) :: version
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_size(state, key, bytes, ierror) bind(c, name="mpipmem_f_state_size")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_int64_t), intent(out) :: bytes
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! As in C, the dimension that varies fastest comes last, and `start` counts from 0.
      subroutine mpipmem_state_shape(state, key, datatype, dims, global, start, count, ghosts, &
                                     ierror) bind(c, name="mpipmem_f_state_shape")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         type(*), intent(in) :: datatype
         integer(c_int), value :: dims
         integer(c_int64_t), optional, intent(in) :: global(*), start(*), count(*)
         integer(c_int), optional, intent(in) :: ghosts(*)
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! `path` knows its own room, and is padded with blanks.
      subroutine mpipmem_state_file(state, key, mode, path, ierror) &
         bind(c, name="mpipmem_f_state_file")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_int), value :: mode
         character(kind=c_char, len=*), intent(out) :: path
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! `commit` and `stop` are default logicals, which bind(c) cannot name.
      subroutine mpipmem_state_advise(state, commit, stop, ierror) &
         bind(c, name="mpipmem_f_state_advise")
         import
         type(mpipmem_state), intent(in) :: state
         type(*) :: commit, stop
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! `data` is a scalar or a contiguous array with the target attribute. It knows its own size.
      subroutine mpipmem_state_add(state, key, data, ierror) bind(c, name="mpipmem_f_state_add")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         type(*), dimension(..), target, intent(inout) :: data
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_alloc(state, key, bytes, dataptr, ierror) &
         bind(c, name="mpipmem_f_state_alloc")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_size_t), value :: bytes
         type(c_ptr), intent(out) :: dataptr
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! Each commit sets `oldptr` and `newptr`, so give them the target attribute, and call
      ! c_f_pointer on them after it.
      subroutine mpipmem_state_alloc_pair(state, key, bytes, oldptr, newptr, ierror) &
         bind(c, name="mpipmem_f_state_alloc_pair")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_size_t), value :: bytes
         type(c_ptr), target, intent(out) :: oldptr, newptr
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_hold_pair(state, key, ierror) &
         bind(c, name="mpipmem_f_state_hold_pair")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_remove(state, key, ierror) bind(c, name="mpipmem_f_state_remove")
         import
         type(mpipmem_state), intent(in) :: state
         character(kind=c_char, len=*), intent(in) :: key
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_commit(state, ierror) bind(c, name="mpipmem_f_state_commit")
         import
         type(mpipmem_state), intent(inout) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_commit_begin(state, ierror) &
         bind(c, name="mpipmem_f_state_commit_begin")
         import
         type(mpipmem_state), intent(inout) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_commit_end(state, ierror) bind(c, name="mpipmem_f_state_commit_end")
         import
         type(mpipmem_state), intent(inout) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_close(state, ierror) bind(c, name="mpipmem_f_state_close")
         import
         type(mpipmem_state), intent(inout) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_state_drop(state, ierror) bind(c, name="mpipmem_f_state_drop")
         import
         type(mpipmem_state), intent(inout) :: state
         integer(c_int), optional, intent(out) :: ierror
      end subroutine
   end interface
end module
