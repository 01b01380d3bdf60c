! Heat spreading along a rod, committed after every step.
!
!     mpifort -O2 state_rod.f90 $(pkg-config --cflags --libs mpipmem) -o state_rod
!     mpiexec -n 4 ./state_rod [STEPS]
!
! It prints "heat H". Kill it whenever you like: the same command then prints "resuming after
! step N", and the same result.
program state_rod
   use, intrinsic :: iso_c_binding
   use, intrinsic :: iso_fortran_env, only: error_unit, output_unit
   use mpi_f08
   use mpipmem
   implicit none

   integer, parameter :: cells = 4096 ! on each rank, between two ghosts
   type(mpipmem_state) :: state
   type(c_ptr), target :: old, new
   real(c_double), pointer, contiguous :: u(:), next(:)
   real(c_double) :: heat
   integer, target :: step = 0
   integer :: steps = 10000, rank, ranks, left, right
   character(len=20) :: argument

   call MPI_Init()
   call MPI_Comm_rank(MPI_COMM_WORLD, rank)
   call MPI_Comm_size(MPI_COMM_WORLD, ranks)
   left = merge(rank - 1, MPI_PROC_NULL, rank > 0)
   right = merge(rank + 1, MPI_PROC_NULL, rank + 1 < ranks)
   call get_command_argument(1, argument)
   if (argument /= "") read (argument, *) steps

   call mpipmem_state_open(MPI_COMM_WORLD, "rod", MPI_INFO_NULL, state)
   call mpipmem_state_add(state, "step", step)
   call mpipmem_state_alloc_pair(state, "u", (cells + 2)*c_sizeof(heat), old, new)
   if (rank == 0 .and. step > 0) write (error_unit, "(a, i0)") "resuming after step ", step

   do
      call c_f_pointer(old, u, [cells + 2]) ! each commit moves both
      call c_f_pointer(new, next, [cells + 2])
      if (step >= steps) exit
      u(1) = 100
      u(cells + 2) = 0
      call MPI_Sendrecv(u(2), 1, MPI_DOUBLE_PRECISION, left, 0, u(cells + 2), 1, &
                        MPI_DOUBLE_PRECISION, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      call MPI_Sendrecv(u(cells + 1), 1, MPI_DOUBLE_PRECISION, right, 0, u(1), 1, &
                        MPI_DOUBLE_PRECISION, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      next(2:cells + 1) = (u(1:cells) + 2*u(2:cells + 1) + u(3:cells + 2))/4
      step = step + 1
      call mpipmem_state_commit(state)
   end do

   call MPI_Reduce(sum(u(2:cells + 1)), heat, 1, MPI_DOUBLE_PRECISION, MPI_SUM, 0, MPI_COMM_WORLD)
   if (rank == 0) write (output_unit, "(a, es24.17)") "heat", heat
   flush (output_unit)
   call mpipmem_state_drop(state)
   call MPI_Finalize()
end program
