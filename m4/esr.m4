dnl The solver: loops that are chosen by CPU at run time, and PETSc for the benchmark's baseline.
AC_DEFUN([MPIPMEM_CHECK_ESR], [
AC_CACHE_CHECK([for the target_clones attribute], [mpipmem_cv_target_clones],
  [AC_LINK_IFELSE([AC_LANG_PROGRAM([[
     #if !__has_attribute(target_clones)
     #error
     #endif
     __attribute__((target_clones("avx2", "default"))) static int zero(void) { return 0; }]],
     [[return zero();]])], [mpipmem_cv_target_clones=yes], [mpipmem_cv_target_clones=no])])
AS_IF([test "$mpipmem_cv_target_clones" = yes],
      [AC_DEFINE([HAVE_TARGET_CLONES], [1], [Whether functions can be chosen by CPU.])])

AC_ARG_WITH([petsc], [AS_HELP_STRING([--without-petsc], [leave out the benchmark's PETSc baseline])])
petsc=no
AS_IF([test "$with_petsc" != no], [PKG_CHECK_MODULES([PETSC], [PETSc >= 3.18], [petsc=yes], [:])])
dnl PETSc's header refuses another MPI than the one that it was built with.
AS_IF([test $petsc = yes], [
  petsc_cppflags=$CPPFLAGS petsc_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $PETSC_CFLAGS" LIBS="$PETSC_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[
     #include <petscksp.h>
     _Static_assert(sizeof(PetscScalar) == sizeof(double), "real");]],
     [[return PetscInitializeNoArguments();]])], [], [petsc=no])
  CPPFLAGS=$petsc_cppflags LIBS=$petsc_libs])
AS_IF([test $petsc = yes],
      [AC_DEFINE([HAVE_PETSC], [1], [Whether the benchmark has its PETSc baseline.])
       MPIPMEM_OPTIONAL([PETSc baseline], [yes])],
      [PETSC_CFLAGS= PETSC_LIBS=
       MPIPMEM_OPTIONAL([PETSc baseline], [left out (needs a PETSc.pc for this MPI)])])
])
