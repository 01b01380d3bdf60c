# One Makefile builds everything. Each part of the tree adds its files in a fragment, below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/src -I$(builddir)/src \
	$(PMEM_CFLAGS) $(PMEMOBJ_CFLAGS) $(XXHASH_CFLAGS) $(ISAL_CFLAGS) $(ZLIB_CFLAGS) $(CMOCKA_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fno-semantic-interposition $(WARNINGS)
AM_DEFAULT_SOURCE_EXT = .c

# The defaults suit tests and examples: they run from the build tree, through the interposer.
# An installed program sets its own _LDFLAGS to $(INTERPOSE).
INTERPOSE = -Wl,--no-as-needed
AM_LDFLAGS = $(INTERPOSE) -no-install
LDADD = libmpipmem.la
UNIT_LDADD = libinternal.la $(CMOCKA_LIBS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_LTLIBRARIES =
dist_man_MANS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = README.md docs scripts packaging tests/fixtures .ci .clang-format .clang-tidy \
	pyproject.toml $(EXPORTS) $(CALLS) $(call sources_in,examples) $(call sources_in,tests)
# Naming a whole directory would ship what has been built in it too.
sources_in = $(wildcard $(foreach kind,c h cpp f90 F90 py sbatch,\
	$(srcdir)/$1/*.$(kind) $(srcdir)/$1/*/*.$(kind)))
include_HEADERS = include/mpipmem.h
pkginclude_HEADERS = include/mpipmem/algorithms.h include/mpipmem/pcg.h include/mpipmem/state.h \
	include/mpipmem/win.h
EXPORTS =
CALLS =

# All of the library but its MPI entry points. The tool and the unit tests link it directly.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
libinternal_la_LIBTOOLFLAGS = --tag=disable-static
libinternal_la_LDFLAGS =
libinternal_la_LIBADD = $(PMEM_LIBS) $(PMEMOBJ_LIBS) $(XXHASH_LIBS) $(ZLIB_LIBS) $(ISAL_LIBS)

lib_LTLIBRARIES = libmpipmem.la
libmpipmem_la_SOURCES =
libmpipmem_la_LIBADD = libinternal.la
libmpipmem_la_LDFLAGS = -version-info 1:0:0 -Wl,--version-script=libmpipmem.map
EXTRA_libmpipmem_la_DEPENDENCIES = libmpipmem.map

include src/core/local.mk
include src/report/local.mk
include src/store/local.mk
include src/pmpi/local.mk
include src/tools/local.mk
include bench/local.mk
include tests/local.mk
include packaging/local.mk
include man/local.mk
include src/backend/local.mk
include src/snapshot/local.mk
include src/mpiio-cache/local.mk
include src/osc-pmem/local.mk
include src/state/local.mk
include src/state/algorithms.mk
include src/state/fortran.mk
include src/ft/local.mk
include src/esr/local.mk
include src/petsc/local.mk
include src/tools/ipv/local.mk
include python/local.mk
