# MPIPMEM_CHECK_HDF5: --with-hdf5=MODULE names the pkg-config module of a parallel HDF5 that is built
# on the same MPI, for one suite of mpipmem-bench and one kind of the soak's rounds.
# Sets HDF5_CFLAGS, HDF5_LIBS and HAVE_HDF5.
AC_DEFUN([MPIPMEM_CHECK_HDF5], [
AC_ARG_WITH([hdf5],
    [AS_HELP_STRING([--with-hdf5@<:@=MODULE@:>@],
        [benchmark a parallel HDF5 too; MODULE is pkg-config's @<:@hdf5-mpich@:>@])],
    [], [with_hdf5=no])
AS_IF([test "$with_hdf5" = yes], [with_hdf5=hdf5-mpich])
AS_IF([test "$with_hdf5" != no], [
    PKG_CHECK_MODULES([HDF5], [$with_hdf5])
    AC_DEFINE([HAVE_HDF5], [1], [Define to benchmark parallel HDF5.])
    MPIPMEM_OPTIONAL([HDF5 benchmark], [yes])
], [MPIPMEM_OPTIONAL([HDF5 benchmark], [left out (needs --with-hdf5; Debian: libhdf5-mpich-dev)])])
AM_CONDITIONAL([HDF5], [test "$with_hdf5" != no])
])
