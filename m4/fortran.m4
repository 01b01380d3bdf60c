dnl The Fortran module holds interfaces only, so Fortran is no language of the build: the compiler
dnl is needed for mpipmem.mod, and its ISO_Fortran_binding.h for the C side.
AC_DEFUN([MPIPMEM_CHECK_FORTRAN], [
AC_ARG_ENABLE([fortran], [AS_HELP_STRING([--disable-fortran], [leave out the Fortran module])])
AC_ARG_VAR([MPIFC], [MPI's Fortran compiler wrapper; by default the one beside MPICC])
have_fortran="left out"
AS_IF([test "$enable_fortran" != no], [
  have_fortran="left out (Debian: gfortran, version 12 or later)"
  AC_PATH_PROGS([MPIFC], [$MPIFC mpifort mpif90], [], [`AS_DIRNAME(["$MPICC"])`])
  AC_MSG_CHECKING([whether ${MPIFC:-mpifort} builds the Fortran module and an MPI program])
  module_source=`cd "$srcdir" && pwd`/include/mpipmem.F90
  mkdir conftest.fortran
  printf 'use mpi\nend\n' >conftest.fortran/user.f90
  AS_IF([test -n "$MPIFC" &&
         (cd conftest.fortran && "$MPIFC" -c "$module_source" user.f90) >&AS_MESSAGE_LOG_FD 2>&1], [
    AC_MSG_RESULT([yes])
    dnl By its full name: a C compiler of another family does not look there, and must not be
    dnl shown the rest of that directory.
    binding=`"$MPIFC" -print-file-name=include/ISO_Fortran_binding.h 2>/dev/null`
    AS_IF([test ! -f "$binding"], [binding=ISO_Fortran_binding.h])
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include "$binding"]])], [have_fortran=yes])
    AC_DEFINE_UNQUOTED([FORTRAN_BINDING_H], ["$binding"], [The Fortran compiler's descriptors.])
  ], [AC_MSG_RESULT([no])])
  rm -rf conftest.fortran
])
AS_IF([test "$enable_fortran" = yes && test "$have_fortran" != yes],
      [AC_MSG_ERROR([--enable-fortran needs an mpifort that knows Fortran 2018; name it with MPIFC=])])
AS_IF([test "$have_fortran" != yes], [MPIFC=])
AM_CONDITIONAL([FORTRAN], [test "$have_fortran" = yes])
MPIPMEM_OPTIONAL([Fortran module], [$have_fortran])
])
