dnl mpipmem-ipv needs LLVM 14, the Clang that belongs to it, and a C++17 compiler.
AC_DEFUN([MPIPMEM_CHECK_IPV], [
AC_ARG_WITH([llvm],
  [AS_HELP_STRING([--without-llvm], [leave out mpipmem-ipv, which is built if LLVM 14 is found])],
  [], [with_llvm=check])
AC_ARG_VAR([LLVM_CONFIG], [LLVM 14's llvm-config, for mpipmem-ipv])
AC_PATH_PROGS([LLVM_CONFIG], [llvm-config-14 llvm-config])

have_llvm=no
AS_CASE([$with_llvm,`"${LLVM_CONFIG:-false}" --version 2>/dev/null`], [no,*], [], [*,14.*], [
  LLVM_CLANG=`"$LLVM_CONFIG" --bindir`/clang
  LLVM_LIBDIR=`"$LLVM_CONFIG" --libdir`
  LLVM_CPPFLAGS="-isystem `"$LLVM_CONFIG" --includedir`"
  LLVM_LDFLAGS="-L$LLVM_LIBDIR -Wl,-rpath,$LLVM_LIBDIR"
  LLVM_LIBS=`"$LLVM_CONFIG" --libs --system-libs | tr '\n' ' '`
  AC_MSG_CHECKING([for Clang, and whether C++17 programs link with LLVM])
  AC_LANG_PUSH([C++])
  ipv_CXXFLAGS=$CXXFLAGS ipv_LIBS=$LIBS
  CXXFLAGS="$CXXFLAGS -std=c++17 $LLVM_CPPFLAGS" LIBS="$LLVM_LDFLAGS $LLVM_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <llvm-c/Core.h>]], [[LLVMContextCreate();]])],
                 [test -x "$LLVM_CLANG" && have_llvm=yes])
  CXXFLAGS=$ipv_CXXFLAGS LIBS=$ipv_LIBS
  AC_LANG_POP([C++])
  AC_MSG_RESULT([$have_llvm])])
AS_IF([test "$with_llvm,$have_llvm" = yes,no],
      [AC_MSG_ERROR([--with-llvm needs LLVM 14 (Debian: llvm-14-dev clang-14 g++)])])

AC_SUBST([LLVM_CLANG])
AC_SUBST([LLVM_LIBDIR])
AC_SUBST([LLVM_CPPFLAGS])
AC_SUBST([LLVM_LDFLAGS])
AC_SUBST([LLVM_LIBS])
AM_CONDITIONAL([HAVE_LLVM], [test "$have_llvm" = yes])
AS_IF([test "$have_llvm" = yes],
      [AC_DEFINE([HAVE_LLVM], [1], [Whether mpipmem-ipv is built.])
       MPIPMEM_OPTIONAL([mpipmem-ipv], [yes])],
      [MPIPMEM_OPTIONAL([mpipmem-ipv], [left out (Debian: llvm-14-dev clang-14 g++)])])
])

dnl Libtool's additions to AC_PROG_CXX come out in order only at the top level, so it goes in front.
dnl The compiler spends its time inside LLVM: optimizing it would only slow the build.
m4_define([MPIPMEM_CHECK_IPV], [: "${CXXFLAGS=-O0}"
AC_PROG_CXX
]m4_defn([MPIPMEM_CHECK_IPV]))
