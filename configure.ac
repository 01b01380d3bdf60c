AC_PREREQ([2.69])
AC_INIT([mpipmem], [1.0.0])
AC_CONFIG_SRCDIR([include/mpipmem.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign std-options subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl MPIPMEM_MISSING(what, Debian's package): notes a dependency, so that one run names them all.
AC_DEFUN([MPIPMEM_MISSING], [AS_VAR_APPEND([missing], ["
  $1 (Debian: $2)"])])
dnl MPIPMEM_OPTIONAL(part, state): adds a line to the summary of optional parts.
AC_DEFUN([MPIPMEM_OPTIONAL], [AS_VAR_APPEND([optional], ["
  $1: $2"])])

AC_ARG_VAR([MPICC], [MPI's C compiler wrapper, which compiles everything unless CC is set])
AC_ARG_VAR([MPIEXEC], [the launcher for the tests; by default the one beside MPICC])
AC_PATH_PROGS([MPICC], [$MPICC mpicc])
AS_IF([test -z "$MPICC"],
      [AC_MSG_ERROR([no mpicc (Debian: mpich libmpich-dev); name yours with MPICC=])])
AC_PATH_PROGS([MPIEXEC], [mpiexec], [mpiexec], [`AS_DIRNAME(["$MPICC"])`$PATH_SEPARATOR$PATH])
: "${CC=$MPICC}"
dnl Otherwise all that the user hears is "C compiler cannot create executables".
compiler=`$MPICC -show 2>/dev/null | sed 's/ .*//;q'`
AS_IF([test "$CC" = "$MPICC" && test -n "$compiler" && ! command -v "$compiler" >/dev/null],
      [AC_MSG_ERROR([$MPICC runs the compiler $compiler, which is not on the PATH.
Install it or load its module, or name another: MPICH_CC=gcc for MPICH, OMPI_CC=gcc for Open MPI.])])
AC_PROG_CC
AM_PROG_AR
LT_INIT([pic-only])
AC_PROG_LN_S

dnl Some wrappers give no run path for their MPI, and our programs must run with no LD_LIBRARY_PATH.
for flag in `$MPICC -show 2>/dev/null`; do
  AS_CASE([$flag], [-L/usr/lib*|-L/lib*], [], [-L/*], [LDFLAGS="$LDFLAGS -Wl,-rpath,${flag@%:@-L}"])
done

AC_CHECK_HEADER([mpi.h], [], [MPIPMEM_MISSING([mpi.h], [libmpich-dev])])
AC_SEARCH_LIBS([dlsym], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])
AC_SEARCH_LIBS([shm_open], [rt])
AC_SEARCH_LIBS([sqrt], [m])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing (Debian: pkg-config)])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [MPIPMEM_MISSING([pkg-config], [pkg-config])])
PKG_CHECK_MODULES([PMEM], [libpmem], [], [MPIPMEM_MISSING([libpmem], [libpmem-dev])])
PKG_CHECK_MODULES([PMEMOBJ], [libpmemobj], [], [MPIPMEM_MISSING([libpmemobj], [libpmemobj-dev])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8], [], [MPIPMEM_MISSING([xxHash], [libxxhash-dev])])
dnl Where the library has it, this picks the CPU's widest vectors at run time.
AC_CHECK_LIB([xxhash], [XXH3_64bits_withSeed_dispatch],
  [AC_DEFINE([HAVE_XXH_DISPATCH], [1], [Whether xxHash dispatches by CPU.])], [], [$XXHASH_LIBS])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [MPIPMEM_MISSING([zlib], [zlib1g-dev])])

dnl Python writes the MPI wrappers, and drives the tests if it has pytest.
AC_ARG_VAR([PYTHON], [Python 3.6 or later; for `make check', one with pytest and SciPy])
AC_CACHE_CHECK([for a Python with pytest and SciPy], [ac_cv_path_PYTHON],
  [AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
     ["$ac_path_PYTHON" -c 'import pytest, scipy' 2>/dev/null &&
        ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:],
     [ac_cv_path_PYTHON=no])])
AS_IF([test "$ac_cv_path_PYTHON" != no], [PYTHON=$ac_cv_path_PYTHON],
      [untestable="$untestable python3-pytest python3-scipy"
       AS_UNSET([ac_cv_path_PYTHON])
       AC_PATH_PROG([PYTHON], [python3])])
AS_IF([test -z "$PYTHON"], [MPIPMEM_MISSING([Python 3], [python3])])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [untestable="$untestable libcmocka-dev"])
AC_PATH_PROG([CTEST], [ctest])
AS_IF([test -z "$CTEST"], [untestable="$untestable cmake"])
AC_ARG_VAR([TEST_PATTERN], [a regular expression for the tests that `make check' runs])
AC_SUBST([UNTESTABLE], [$untestable])
AS_IF([test -z "$untestable"], [MPIPMEM_OPTIONAL([tests], [yes])],
      [MPIPMEM_OPTIONAL([tests], [left out (Debian:$untestable)])])

AS_IF([test -n "$missing"], [AC_MSG_ERROR([these are missing:$missing])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

MPIPMEM_CHECK_ORANGEFS
MPIPMEM_CHECK_ISAL
MPIPMEM_CHECK_HDF5
MPIPMEM_CHECK_FORTRAN
MPIPMEM_CHECK_ESR
MPIPMEM_CHECK_IPV

AC_CONFIG_FILES([Makefile mpipmem-uninstalled.pc:packaging/mpipmem-uninstalled.pc.in
                 CTestTestfile.cmake:tests/CTestTestfile.cmake.in])
AC_OUTPUT
AC_MSG_NOTICE([optional parts:$optional])
