# MPI-IO on top of the engine: datatypes, views and calls.
libinternal_la_SOURCES += \
	src/mpiio-cache/layout.h src/mpiio-cache/layout.c src/mpiio-cache/layout_decode.c \
	src/mpiio-cache/layout_external.c src/mpiio-cache/layout_memo.c \
	src/mpiio-cache/view.h src/mpiio-cache/view.c src/mpiio-cache/view_transfer.c \
	src/mpiio-cache/file.h src/mpiio-cache/file.c src/mpiio-cache/file_access.c \
	src/mpiio-cache/file_name.h src/mpiio-cache/file_name.c src/mpiio-cache/file_open.c \
	src/mpiio-cache/file_view.c src/core/preload.h src/core/preload.c
libmpipmem_la_SOURCES += src/pmpi/link_order.c src/pmpi/one_mpi.c src/pmpi/one_mpi.h
CALLS += src/pmpi/file.calls

check_PROGRAMS += tests/mpiio/layouts tests/mpiio/model tests/mpiio/semantics \
	tests/mpiio/datareps tests/mpiio/concurrency tests/mpiio/lifetime
mpiio_cases = tests/mpiio/cases.c tests/mpiio/cases.h
mpiio_types = tests/mpiio/random_type.c tests/mpiio/random_type.h
tests_mpiio_layouts_SOURCES = tests/mpiio/layouts.c $(mpiio_types)
tests_mpiio_layouts_LDADD = libinternal.la
tests_mpiio_model_SOURCES = tests/mpiio/model.c $(mpiio_cases) $(mpiio_types)
tests_mpiio_semantics_SOURCES = tests/mpiio/semantics.c $(mpiio_cases)
tests_mpiio_datareps_SOURCES = tests/mpiio/datareps.c $(mpiio_cases)
tests_mpiio_concurrency_SOURCES = tests/mpiio/concurrency.c $(mpiio_cases)
tests_mpiio_lifetime_SOURCES = tests/mpiio/lifetime.c $(mpiio_cases)

check_LTLIBRARIES += tests/mpiio/libuserrep.la
tests_mpiio_libuserrep_la_SOURCES = tests/mpiio/user_datarep.c
tests_mpiio_libuserrep_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere -Wl,--as-needed

LINT_FLAGS += $(patsubst -I%,-isystem%,$(shell pkg-config --cflags-only-I hdf5-mpich 2>/dev/null))
