! Makes every call of the Fortran module, on two ranks. Built twice: with `use mpi`, and, with F08
! defined, with `use mpi_f08`. A second run must find what the first one left.
#ifdef F08
#define HANDLE(name) type(name)
#else
#define HANDLE(name) integer
#endif
program bindings
   use, intrinsic :: iso_c_binding
#ifdef F08
   use mpi_f08
#else
   use mpi
#endif
   use mpipmem
   implicit none
   integer :: rank, ierror
   character(len=8) :: mode
   logical :: again

   call get_command_argument(1, mode)
   again = mode == "again"
   call MPI_Init(ierror)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
   call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, ierror)
   call try_state()
   call try_restart_calls()
   call try_window()
   call MPI_Finalize(ierror)
   print "(a)", "passed"

contains

   subroutine expect(holds, what)
      logical, intent(in) :: holds
      character(len=*), intent(in) :: what
      if (holds) return
      print "(a, i0, 2a)", "rank ", rank, " expected: ", what
      call MPI_Abort(MPI_COMM_WORLD, 1, ierror)
   end subroutine

   subroutine expect_class(wanted, what)
      integer, intent(in) :: wanted
      character(len=*), intent(in) :: what
      integer :: found, ignored
      call MPI_Error_class(ierror, found, ignored)
      call expect(found == wanted, what)
      ierror = -1
   end subroutine

   subroutine try_state()
      type(mpipmem_state) :: state
      type(c_ptr), target :: memory, old, new
      real(c_double), target :: grid(3, 5)
      integer(c_int), pointer :: tracked(:), u(:), next(:)
      integer, target :: step, spare
      integer(c_int64_t) :: version
      character(len=20) :: padded

      padded = "fortran"
      grid = 0
      step = 0
      if (again) then
         call mpipmem_state_open(MPI_COMM_WORLD, padded, MPI_INFO_NULL, state, ierror)
      else
         call mpipmem_state_open(MPI_COMM_WORLD, "fortran", MPI_INFO_NULL, state, ierror)
      end if
      call expect_class(MPI_SUCCESS, "an open state")
      call mpipmem_state_add(state, "rows", grid(1:3:2, :), ierror)
      call expect_class(MPI_ERR_BUFFER, "no array with gaps")
      call mpipmem_state_add(state, "grid", grid)
      call mpipmem_state_add(state, "step", step)
      call mpipmem_state_add(state, "spare", spare)
      call mpipmem_state_remove(state, "spare", ierror)
      call expect_class(MPI_SUCCESS, "a removed key")
      call mpipmem_state_alloc(state, "tracked", 400000_c_size_t, memory)
      call mpipmem_state_alloc_pair(state, "u", 40_c_size_t, old, new)
      call c_f_pointer(memory, tracked, [100000])
      call mpipmem_state_version(state, version)
      call expect(version == merge(2, 0, again) .and. step == version, "the last version")

      do
         call c_f_pointer(old, u, [10])
         call c_f_pointer(new, next, [10])
         call expect(all(u == step*(rank + 1)) .and. all(nint(grid) == step), "its data")
         call expect(sum(tracked) == step, "its tracked data")
         if (step == version + 2) exit
         step = step + 1
         next = u + rank + 1
         grid = step
         tracked(20000*step) = 1
         if (mod(step, 2) == 0) then
            call mpipmem_state_commit(state, ierror)
         else
            call mpipmem_state_commit_begin(state)
            call mpipmem_state_commit_end(state, ierror)
         end if
         call expect_class(MPI_SUCCESS, "a commit")
      end do
      call mpipmem_state_hold_pair(state, "grid", ierror)
      call expect_class(MPI_ERR_ARG, "only pairs to be held")
      if (again) then
         call mpipmem_state_hold_pair(state, "u")
         call mpipmem_state_commit(state)
         call expect(c_associated(old, c_loc(u)), "a held pair to stay")
         call mpipmem_state_drop(state, ierror)
      else
         call mpipmem_state_close(state, ierror)
      end if
      call expect_class(MPI_SUCCESS, "a closed state")
   end subroutine

   ! Rank 0 puts into rank 1 in each kind of epoch.
   ! The second run divides the array by rows, where the first had it by columns.
   subroutine try_restart_calls()
      type(mpipmem_state) :: state
      integer(c_int64_t), parameter :: whole(2) = [6, 4] ! of field(4, 6)
      integer(c_int64_t) :: start(2), count(2), bytes
      real(c_double), allocatable, target :: field(:, :)
      integer, target :: step
      character(len=300) :: path
      character(len=5) :: short
      logical :: commit, stop
      integer :: i, j, unit, stored

      call mpipmem_state_open(MPI_COMM_WORLD, "restart", MPI_INFO_NULL, state)
      count = merge([6, 2], [3, 4], again)
      start = rank*(whole - count)
      allocate (field(count(2), 0:count(1) + 1))
      call mpipmem_state_shape(state, "field", MPI_DOUBLE_PRECISION, 2, whole, start, count, [1, 0], &
                               ierror)
      call expect_class(MPI_SUCCESS, "a shape")
      call mpipmem_state_add(state, "field", field)
      call mpipmem_state_shape(state, "step", MPI_INTEGER, 0)
      call mpipmem_state_size(state, "step", bytes)
      call expect(bytes == merge(4, -1, again), "a key's size")
      step = 0
      call mpipmem_state_add(state, "step", step)
      do j = 1, int(count(1))
         do i = 1, int(count(2))
            if (.not. again) field(i, j) = 10*(start(1) + j) + start(2) + i
            call expect(nint(field(i, j)) == 10*(start(1) + j) + start(2) + i, "a block's cells")
         end do
      end do

      call mpipmem_state_file(state, "dump", MPI_MODE_RDONLY, path)
      call expect((path /= "") .eqv. again, "a file only after a commit")
      if (again) then
         open (newunit=unit, file=path, form="unformatted", action="read")
         read (unit) stored
         close (unit)
         call expect(stored == 70 + rank .and. step == 1, "the file's contents")
      end if
      call mpipmem_state_file(state, "dump", MPI_MODE_WRONLY, short, ierror)
      call expect_class(MPI_ERR_ARG, "no path that is cut short")
      call mpipmem_state_file(state, "dump", MPI_MODE_WRONLY, path)
      open (newunit=unit, file=path, form="unformatted", status="new")
      write (unit) 70 + rank
      close (unit)

      call mpipmem_state_advise(state, commit, stop)
      call expect(commit .and. .not. stop, "a first commit to be due")
      step = 1
      call mpipmem_state_commit(state, ierror)
      call expect_class(MPI_SUCCESS, "a commit of blocks and a file")
      call mpipmem_state_close(state)
   end subroutine

   subroutine try_window()
      HANDLE(MPI_Win) :: win
      HANDLE(MPI_Info) :: info
      HANDLE(MPI_Group) :: world, peer
      type(c_ptr) :: memory
      integer(c_int), pointer, volatile :: cells(:)
      integer(c_int), volatile :: values(5), fetched(5)
      integer(c_int64_t) :: version
      integer(MPI_ADDRESS_KIND) :: at
      logical :: done

      values = [11, 12, 13, 14, 15]
      call MPI_Info_create(info, ierror)
      call MPI_Info_set(info, "pmem_name", "cells", ierror)
      call MPI_Win_allocate(32_MPI_ADDRESS_KIND, 4, info, MPI_COMM_WORLD, memory, win, ierror)
      call MPI_Info_free(info, ierror)
      call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN, ierror)
      call c_f_pointer(memory, cells, [5])
      call mpipmem_win_version(win, version, ierror)
      call expect_class(MPI_SUCCESS, "a persistent window")
      if (rank == 1) then
         call expect(version == merge(5, 0, again), "five persists")
         call expect(all(cells == merge(values, 0, again)), "the window's last version")
      end if
      call MPI_Comm_group(MPI_COMM_WORLD, world, ierror)
      call MPI_Group_incl(world, 1, [1 - rank], peer, ierror)

      at = 0
      call MPI_Win_fence(0, win, ierror)
      call MPI_Win_Put_pmem(values(1:5:2), 3, MPI_INTEGER, 1, at, 3, MPI_INTEGER, win, ierror)
      call expect_class(MPI_ERR_BUFFER, "no origin with gaps")
      if (rank == 0) call MPI_Win_Put_pmem(values, 1, MPI_INTEGER, 1, at, 1, MPI_INTEGER, win)
      call MPI_Win_Fence_persist(MPI_MODE_NOSUCCEED, win, ierror)
      call expect_class(MPI_SUCCESS, "a fence")

      do at = 1, 2
         if (rank == 0) then
            call MPI_Win_start(peer, 0, win, ierror)
            call MPI_Win_Put_pmem(values(at + 1), 1, MPI_INTEGER, 1, at, 1, MPI_INTEGER, win)
            call MPI_Win_complete(win, ierror)
         else
            call MPI_Win_post(peer, 0, win, ierror)
            done = at == 1
            if (done) call MPI_Win_Wait_persist(win, ierror)
            do while (.not. done .and. ierror == MPI_SUCCESS)
               call MPI_Win_Test_persist(win, done, ierror)
            end do
         end if
         call expect_class(MPI_SUCCESS, "an exposure epoch")
      end do

      call MPI_Barrier(MPI_COMM_WORLD, ierror)
      if (rank == 0) then
         call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win, ierror)
         at = 3
         call MPI_Win_Put_pmem(values(4), 1, MPI_INTEGER, 1, at, 1, MPI_INTEGER, win)
         call MPI_Win_Flush_persist(1, win, ierror)
         call expect_class(MPI_SUCCESS, "a flush")
         call MPI_Win_Put_pmem(values(5:5), 1, MPI_INTEGER, 1, at + 1, 1, MPI_INTEGER, win)
         call MPI_Win_Get_pmem(fetched, 4, MPI_INTEGER, 1, at - 3, 4, MPI_INTEGER, win)
         call MPI_Win_Unlock_persist(1, win, ierror)
         call expect_class(MPI_SUCCESS, "an unlock")
         call expect(all(fetched(1:4) == values(1:4)), "what was put")
      end if
      call MPI_Barrier(MPI_COMM_WORLD, ierror)
      call MPI_Group_free(peer, ierror)
      call MPI_Group_free(world, ierror)
      call MPI_Win_free(win, ierror)
   end subroutine
end program
