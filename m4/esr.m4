dnl The solver: loops that are chosen by CPU at run time, libpmemblk, and PETSc.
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

AC_ARG_WITH([pmemblk], [AS_HELP_STRING([--without-pmemblk], [leave out the solver's pmemblk back end])])
pmemblk=no
AS_IF([test "$with_pmemblk" != no], [PKG_CHECK_MODULES([PMEMBLK], [libpmemblk], [pmemblk=yes], [:])])
AS_IF([test $pmemblk = yes],
      [AC_DEFINE([HAVE_PMEMBLK], [1], [Whether the solver has its pmemblk back end.])
       MPIPMEM_OPTIONAL([pmemblk back end], [yes])],
      [test "$with_pmemblk" = yes], [AC_MSG_ERROR([no libpmemblk (Debian: libpmemblk-dev)])],
      [MPIPMEM_OPTIONAL([pmemblk back end], [left out (Debian: libpmemblk-dev)])])

AC_ARG_WITH([petsc], [AS_HELP_STRING([--without-petsc], [leave out the PETSc plug-in])])
petsc=no
AS_IF([test "$with_petsc" != no], [PKG_CHECK_MODULES([PETSC], [PETSc >= 3.18], [petsc=yes], [:])])
dnl PETSc's header refuses another MPI than the one that it was built with.
AS_IF([test $petsc = yes], [
  petsc_cppflags=$CPPFLAGS petsc_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $PETSC_CFLAGS" LIBS="$PETSC_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[
     #include <petsc/private/kspimpl.h>
     #ifdef PETSC_USE_COMPLEX
     #error
     #endif
     _Static_assert(sizeof(PetscScalar) == sizeof(double), "real");]],
     [[return PetscInitializeNoArguments();]])], [], [petsc=no])
  CPPFLAGS=$petsc_cppflags LIBS=$petsc_libs
  for flag in $PETSC_LIBS; do
    AS_CASE([$flag], [-L/usr/lib|-L/lib], [], [-L/*], [PETSC_LIBS="$PETSC_LIBS -Wl,-rpath,${flag@%:@-L}"])
  done])
AS_IF([test $petsc = yes],
      [AC_DEFINE([HAVE_PETSC], [1], [Whether the PETSc plug-in and its benchmarks are built.])
       MPIPMEM_OPTIONAL([PETSc plug-in], [yes])],
      [test "$with_petsc" = yes], [AC_MSG_ERROR([no PETSc.pc with real doubles for this MPI; set PKG_CONFIG_PATH])],
      [PETSC_CFLAGS= PETSC_LIBS=
       MPIPMEM_OPTIONAL([PETSc plug-in], [left out (needs a PETSc.pc for this MPI)])])
AM_CONDITIONAL([PETSC], [test $petsc = yes])
])
