# MPIPMEM_CHECK_ISAL: pmem_redundancy=parity needs ISA-L. Sets ISAL_CFLAGS, ISAL_LIBS and HAVE_ISAL.
AC_DEFUN([MPIPMEM_CHECK_ISAL], [
AC_ARG_WITH([isal],
    [AS_HELP_STRING([--without-isal], [leave out parity @<:@default: built if ISA-L is found@:>@])],
    [], [with_isal=check])
have_isal=no
AS_IF([test "$with_isal" != no], [PKG_CHECK_MODULES([ISAL], [libisal], [have_isal=yes], [:])])
AS_IF([test "$have_isal" = yes],
      [AC_DEFINE([HAVE_ISAL], [1], [Define to compute parity with ISA-L.])
       MPIPMEM_OPTIONAL([parity], [yes])],
      [test "$with_isal" = yes],
      [AC_MSG_ERROR([--with-isal needs libisal.pc (Debian: libisal-dev)])],
      [MPIPMEM_OPTIONAL([parity], [left out (needs ISA-L; Debian: libisal-dev)])])
])
