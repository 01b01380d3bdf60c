# MPIPMEM_CHECK_ORANGEFS: --with-orangefs[=PREFIX] serves "pvfs2:" names through OrangeFS's client
# library. Sets ORANGEFS_CPPFLAGS, ORANGEFS_LIBS and HAVE_ORANGEFS.
AC_DEFUN([MPIPMEM_CHECK_ORANGEFS], [
AC_ARG_WITH([orangefs],
    [AS_HELP_STRING([--with-orangefs@<:@=PREFIX@:>@],
        [reach pvfs2: names through libpvfs2 @<:@default: no@:>@])],
    [], [with_orangefs=no])
AS_IF([test "$with_orangefs" != no], [
    ORANGEFS_LIBS=-lpvfs2
    AS_IF([test "$with_orangefs" != yes], [
        ORANGEFS_CPPFLAGS="-isystem $with_orangefs/include"
        for dir in "$with_orangefs/lib64" "$with_orangefs/lib"; do
            dnl In LIBS, as libtool passes on no linker options from a convenience library.
            AS_IF([test -f "$dir/libpvfs2.so"],
                  [ORANGEFS_LIBS="-L$dir -lpvfs2" LIBS="$LIBS -Wl,-rpath,$dir"])
        done
    ])
    AC_MSG_CHECKING([for OrangeFS 2.9 or later])
    saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $ORANGEFS_CPPFLAGS" LIBS="$ORANGEFS_LIBS $LIBS"
    AC_LINK_IFELSE(
        [AC_LANG_PROGRAM([[#include <pvfs2.h>]],
            [[PVFS_credential credential; return PVFS_util_refresh_credential(&credential);]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_FAILURE([--with-orangefs needs pvfs2.h and libpvfs2.so; give their PREFIX])])
    CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS
    AC_DEFINE([HAVE_ORANGEFS], [1], [Define to reach pvfs2: names through libpvfs2.])
])
AS_IF([test "$with_orangefs" != no], [MPIPMEM_OPTIONAL([OrangeFS], [yes])],
      [MPIPMEM_OPTIONAL([OrangeFS], [left out (needs --with-orangefs; a mounted volume does not)])])
AC_SUBST([ORANGEFS_CPPFLAGS])
AC_SUBST([ORANGEFS_LIBS])
])
