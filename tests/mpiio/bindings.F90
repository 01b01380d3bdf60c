! One program for the three Fortran bindings: build with -DUSE_MPIF_H, -DUSE_MPI or -DUSE_MPI_F08.
! It leaves the integers from 0 in the file "fortran", and leaves that file open.
#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#define STATUS type(MPI_Status)
#else
#define HANDLE(kind) integer
#define STATUS integer, dimension(MPI_STATUS_SIZE)
#endif
program bindings
#if defined(USE_MPI_F08)
   use mpi_f08
#elif defined(USE_MPI)
   use mpi
#endif
   implicit none
#ifdef USE_MPIF_H
   include 'mpif.h'
#endif
   integer, parameter :: n = 1000
   HANDLE(MPI_File) :: fh
   HANDLE(MPI_Info) :: info
   HANDLE(MPI_Datatype) :: column
   HANDLE(MPI_Request) :: request
   STATUS :: status
   integer :: me, ranks, i, got, ierr
   integer :: mine(n), back(n + 1)
   integer(MPI_OFFSET_KIND) :: offset
   character(16) :: value
   logical :: found

   call MPI_Init(ierr)
   call MPI_Comm_rank(MPI_COMM_WORLD, me, ierr)
   call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
   call MPI_File_open(MPI_COMM_WORLD, 'fortran', MPI_MODE_CREATE + MPI_MODE_RDWR, &
                      MPI_INFO_NULL, fh, ierr)
   if (ierr /= MPI_SUCCESS) error stop 'open'
   call MPI_File_set_errhandler(fh, MPI_ERRORS_ARE_FATAL, ierr)
   call MPI_File_get_info(fh, info, ierr)
   call MPI_Info_get(info, 'pmem_cache', len(value), value, found, ierr)
   if (.not. found .or. value /= 'enable') error stop 'not cached'
   call MPI_Info_free(info, ierr)

   call MPI_Type_vector(n, 1, ranks, MPI_INTEGER, column, ierr)
   call MPI_Type_commit(column, ierr)
   offset = 4*me
   call MPI_File_set_view(fh, offset, MPI_INTEGER, column, 'native', MPI_INFO_NULL, ierr)
   mine = [(me + i*ranks, i=0, n - 1)]
   call MPI_File_write_all(fh, mine, n, MPI_INTEGER, MPI_STATUS_IGNORE, ierr)
   call MPI_File_get_size(fh, offset, ierr)
   if (offset /= 4*n*ranks) error stop 'size'
   call MPI_File_get_position(fh, offset, ierr)
   if (offset /= n) error stop 'position'
   call MPI_File_sync(fh, ierr)

   offset = 0
   call MPI_File_iread_at(fh, offset, back, n, MPI_INTEGER, request, ierr)
   call MPI_Wait(request, status, ierr)
   call MPI_Get_count(status, MPI_INTEGER, got, ierr)
   if (got /= n .or. any(back(:n) /= mine)) error stop 'read'

   offset = 4*n*ranks
   call MPI_File_set_view(fh, offset, MPI_INTEGER, MPI_INTEGER, 'native', MPI_INFO_NULL, ierr)
   mine(1) = n*ranks + me
   call MPI_File_write_ordered(fh, mine, 1, MPI_INTEGER, status, ierr)
   call MPI_Type_free(column, ierr)
   call MPI_Finalize(ierr)
end program
