! Every call of the solver from Fortran, on two ranks, with tridiag(-1, d, -1).
module rod
   use, intrinsic :: iso_c_binding
   use mpi_f08
   use mpipmem
   implicit none
   integer(c_int64_t), parameter :: rows = 20, n = 2*rows
   integer(c_int64_t) :: first, monitored = 0
   real(c_double), target :: d = 3
contains
   subroutine check(holds, what)
      logical, intent(in) :: holds
      character(*), intent(in) :: what
      if (.not. holds) error stop what
   end subroutine

   subroutine assemble(start, columns, values)
      integer(c_int64_t), intent(out) :: start(0:rows), columns(0:*)
      real(c_double), intent(out) :: values(0:*)
      integer(c_int64_t) :: i, j
      start(0) = 0
      do i = 1, rows
         start(i) = start(i - 1)
         do j = max(first + i - 2, 0_c_int64_t), min(first + i, n - 1)
            columns(start(i)) = j
            values(start(i)) = merge(d, -1.0_c_double, j == first + i - 1)
            start(i) = start(i) + 1
         end do
      end do
   end subroutine

   integer(c_int) function load(pcg, part, parts, context) bind(c)
      type(mpipmem_pcg), intent(in) :: pcg
      integer(c_int), value :: part, parts
      type(c_ptr), value :: context
      integer(c_int64_t) :: start(0:rows), columns(3*rows)
      real(c_double) :: values(3*rows)
      call check(parts == 2 .and. first == part*rows .and. c_associated(context, c_loc(d)), "load")
      call assemble(start, columns, values)
      call mpipmem_pcg_set_rows(pcg, first, rows, start, columns, values, spread(1d0, 1, rows), &
                                ierror=load)
   end function

   integer(c_int) function multiply(comm, in, out, context) bind(c)
      integer(c_int), value :: comm
      real(c_double), intent(in) :: in(*)
      real(c_double), intent(out) :: out(*)
      type(c_ptr), value :: context
      real(c_double), pointer :: diagonal
      real(c_double) :: whole(0:n + 1)
      call c_f_pointer(context, diagonal)
      whole = 0
      call MPI_Allgather(in, int(rows), MPI_DOUBLE_PRECISION, whole(1:n), int(rows), &
                         MPI_DOUBLE_PRECISION, MPI_Comm(comm), multiply)
      out(:rows) = diagonal*in(:rows) - whole(first:first + rows - 1) &
                   - whole(first + 2:first + rows + 1)
   end function

   integer(c_int) function halve(comm, in, out, context) bind(c)
      integer(c_int), value :: comm
      real(c_double), intent(in) :: in(*)
      real(c_double), intent(out) :: out(*)
      type(c_ptr), value :: context
      out(:rows) = in(:rows)/2
      halve = MPI_SUCCESS
   end function

   subroutine monitor(iteration, residual, context) bind(c)
      integer(c_int64_t), value :: iteration
      real(c_double), value :: residual
      type(c_ptr), value :: context
      if (residual <= 1d-8) monitored = iteration
   end subroutine

   subroutine solve(pcg, b)
      type(mpipmem_pcg), intent(in) :: pcg
      real(c_double), intent(in) :: b
      logical :: converged
      character(25) :: reason
      integer(c_int64_t) :: from, count
      type(c_ptr) :: address
      real(c_double), pointer :: x(:)
      real(c_double) :: product(rows), iterations
      call mpipmem_pcg_solve(pcg)
      call mpipmem_pcg_outcome(pcg, converged, reason)
      call mpipmem_pcg_solution(pcg, from, count, address)
      call check(converged .and. reason == "converged" .and. from == first, "outcome")
      call c_f_pointer(address, x, [count])
      call check(multiply(MPI_COMM_WORLD%MPI_VAL, x, product, c_loc(d)) == 0, "multiply")
      call check(all(abs(product - b) < 1d-7*b), "solution")
      call mpipmem_pcg_get(pcg, "iterations", iterations)
      call check(first > 0 .or. monitored == nint(iterations), "monitor")
   end subroutine
end module

program bindings
   use rod
   implicit none
   type(mpipmem_pcg) :: pcg
   type(MPI_Info) :: info
   type(c_ptr) :: address
   integer :: part, parts, count, error
   integer, pointer :: rebuilt(:)
   integer(c_int64_t) :: start(0:rows), columns(3*rows)
   real(c_double) :: values(3*rows), figure
   procedure(mpipmem_pcg_apply), pointer :: apply => multiply
   procedure(mpipmem_pcg_loader), pointer :: loader => load
   procedure(mpipmem_pcg_monitor), pointer :: watcher => monitor

   call MPI_Init()
   call MPI_Info_create(info)
   call MPI_Info_set(info, "simulate-failure", "1@3")
   call mpipmem_pcg_create(MPI_COMM_WORLD, info, pcg)
   call mpipmem_pcg_part(pcg, part, parts)
   first = part*rows
   call mpipmem_pcg_set_loader(pcg, c_funloc(loader), c_loc(d))
   call mpipmem_pcg_set_monitor(pcg, c_funloc(watcher), c_null_ptr)
   call solve(pcg, 1d0)
   call mpipmem_pcg_recovery_parts(pcg, 0, count, address)
   call c_f_pointer(address, rebuilt, [count])
   call mpipmem_pcg_recovery_get(pcg, 0, "iteration", figure)
   call check(count == 1 .and. all(rebuilt == 1) .and. nint(figure) == 3, "recovery")

   d = 4
   call assemble(start, columns, values)
   call mpipmem_pcg_set_values(pcg, values)
   call mpipmem_pcg_set_rhs(pcg, spread(2d0, 1, rows), spread(1d0, 1, rows))
   call solve(pcg, 2d0)

   d = 5
   call mpipmem_pcg_set_operator(pcg, first, rows, c_funloc(apply), c_loc(d))
   call mpipmem_pcg_set_preconditioner(pcg, c_funloc(halve), c_null_ptr)
   call mpipmem_pcg_set_rhs(pcg, spread(3d0, 1, rows))
   call solve(pcg, 3d0)
   call mpipmem_pcg_free(pcg)

   call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
   call mpipmem_pcg_create(MPI_COMM_WORLD, MPI_INFO_NULL, pcg)
   call mpipmem_pcg_use_file(pcg, "absent.mtx  ", "")
   call mpipmem_pcg_solve(pcg, error)
   call check(error /= MPI_SUCCESS, "an absent file")
   call mpipmem_pcg_use_poisson(pcg, 3_c_int64_t, "")
   call mpipmem_pcg_set_output(pcg, "x.mtx  ")
   call mpipmem_pcg_solve(pcg, error)
   call check(error == MPI_SUCCESS, "Poisson")
   call mpipmem_pcg_free(pcg)
   call MPI_Finalize()
   print *, "passed"
end program
