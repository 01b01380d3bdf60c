! mpipmem for Fortran: persistent windows, application state and the solver.
!
! Every call is the C call of the same name, with an optional last argument `ierror`. MPI handles
! are declared type(*), so that each call takes both the integers of `use mpi` and the derived
! types of `use mpi_f08`. The module holds interfaces only: there is no object code to link.
module mpipmem
   use, intrinsic :: iso_c_binding, only: c_char, c_double, c_funptr, c_int, c_int64_t, &
                                          c_intptr_t, c_null_ptr, c_ptr, c_size_t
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
   public :: mpipmem_pcg_create, mpipmem_pcg_free, mpipmem_pcg_part, mpipmem_pcg_set_rows
   public :: mpipmem_pcg_set_rhs, mpipmem_pcg_set_values, mpipmem_pcg_set_operator
   public :: mpipmem_pcg_set_preconditioner, mpipmem_pcg_set_loader, mpipmem_pcg_set_monitor
   public :: mpipmem_pcg_use_file, mpipmem_pcg_use_poisson, mpipmem_pcg_set_output
   public :: mpipmem_pcg_solve, mpipmem_pcg_outcome, mpipmem_pcg_solution, mpipmem_pcg_get
   public :: mpipmem_pcg_recovery_parts, mpipmem_pcg_recovery_get, mpipmem_pcg_apply
   public :: mpipmem_pcg_loader, mpipmem_pcg_monitor

   type, public, bind(c) :: mpipmem_state
      type(c_ptr), private :: handle = c_null_ptr
   end type

   type, public, bind(c) :: mpipmem_pcg
      type(c_ptr), private :: handle = c_null_ptr
   end type

   abstract interface
      ! `comm` is a handle of `use mpi`, or the MPI_VAL of one of `use mpi_f08`.
      integer(c_int) function mpipmem_pcg_apply(comm, in, out, context) bind(c)
         import
         integer(c_int), value :: comm
         real(c_double), intent(in) :: in(*)
         real(c_double), intent(out) :: out(*)
         type(c_ptr), value :: context
      end function

      integer(c_int) function mpipmem_pcg_loader(pcg, part, parts, context) bind(c)
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int), value :: part, parts
         type(c_ptr), value :: context
      end function

      subroutine mpipmem_pcg_monitor(iteration, residual, context) bind(c)
         import
         integer(c_int64_t), value :: iteration
         real(c_double), value :: residual
         type(c_ptr), value :: context
      end subroutine
   end interface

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

      subroutine mpipmem_pcg_create(comm, info, pcg, ierror) bind(c, name="mpipmem_f_pcg_create")
         import
         type(*), intent(in) :: comm, info
         type(mpipmem_pcg), intent(out) :: pcg
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_free(pcg, ierror) bind(c, name="mpipmem_f_pcg_free")
         import
         type(mpipmem_pcg), intent(inout) :: pcg
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_part(pcg, part, parts, ierror) bind(c, name="mpipmem_f_pcg_part")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int), intent(out) :: part, parts
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! Rows, columns and entries are counted from 0, as in C.
      subroutine mpipmem_pcg_set_rows(pcg, first_row, rows, row_start, columns, values, b, x0, &
                                      ierror) bind(c, name="mpipmem_f_pcg_set_rows")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int64_t), value :: first_row, rows
         integer(c_int64_t), intent(in) :: row_start(*), columns(*)
         real(c_double), intent(in) :: values(*)
         real(c_double), optional, intent(in) :: b(*), x0(*)
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_rhs(pcg, b, x0, ierror) bind(c, name="mpipmem_f_pcg_set_rhs")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         real(c_double), intent(in) :: b(*)
         real(c_double), optional, intent(in) :: x0(*)
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_values(pcg, values, ierror) &
         bind(c, name="mpipmem_f_pcg_set_values")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         real(c_double), intent(in) :: values(*)
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! A callback is c_funloc of a procedure with one of the abstract interfaces above.
      subroutine mpipmem_pcg_set_operator(pcg, first_row, rows, apply, context, ierror) &
         bind(c, name="mpipmem_f_pcg_set_operator")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int64_t), value :: first_row, rows
         type(c_funptr), value :: apply
         type(c_ptr), value :: context
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_preconditioner(pcg, apply, context, ierror) &
         bind(c, name="mpipmem_f_pcg_set_preconditioner")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         type(c_funptr), value :: apply
         type(c_ptr), value :: context
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_loader(pcg, loader, context, ierror) &
         bind(c, name="mpipmem_f_pcg_set_loader")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         type(c_funptr), value :: loader
         type(c_ptr), value :: context
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_monitor(pcg, monitor, context, ierror) &
         bind(c, name="mpipmem_f_pcg_set_monitor")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         type(c_funptr), value :: monitor
         type(c_ptr), value :: context
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! A blank `rhs` stands for b = A 1.
      subroutine mpipmem_pcg_use_file(pcg, matrix, rhs, ierror) &
         bind(c, name="mpipmem_f_pcg_use_file")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         character(kind=c_char, len=*), intent(in) :: matrix, rhs
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_use_poisson(pcg, side, rhs, ierror) &
         bind(c, name="mpipmem_f_pcg_use_poisson")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int64_t), value :: side
         character(kind=c_char, len=*), intent(in) :: rhs
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_set_output(pcg, path, ierror) bind(c, name="mpipmem_f_pcg_set_output")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         character(kind=c_char, len=*), intent(in) :: path
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_solve(pcg, ierror) bind(c, name="mpipmem_f_pcg_solve")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! `converged` is a default logical. `reason` takes up to 25 characters.
      subroutine mpipmem_pcg_outcome(pcg, converged, reason, ierror) &
         bind(c, name="mpipmem_f_pcg_outcome")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         type(*) :: converged
         character(kind=c_char, len=*), intent(out) :: reason
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      ! Call c_f_pointer on `x`, with the shape [rows].
      subroutine mpipmem_pcg_solution(pcg, first_row, rows, x, ierror) &
         bind(c, name="mpipmem_f_pcg_solution")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int64_t), intent(out) :: first_row, rows
         type(c_ptr), intent(out) :: x
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_get(pcg, figure, value, ierror) bind(c, name="mpipmem_f_pcg_get")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         character(kind=c_char, len=*), intent(in) :: figure
         real(c_double), intent(out) :: value
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_recovery_parts(pcg, index, count, parts, ierror) &
         bind(c, name="mpipmem_f_pcg_recovery_parts")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int), value :: index
         integer(c_int), intent(out) :: count
         type(c_ptr), intent(out) :: parts
         integer(c_int), optional, intent(out) :: ierror
      end subroutine

      subroutine mpipmem_pcg_recovery_get(pcg, index, figure, value, ierror) &
         bind(c, name="mpipmem_f_pcg_recovery_get")
         import
         type(mpipmem_pcg), intent(in) :: pcg
         integer(c_int), value :: index
         character(kind=c_char, len=*), intent(in) :: figure
         real(c_double), intent(out) :: value
         integer(c_int), optional, intent(out) :: ierror
      end subroutine
   end interface
end module
