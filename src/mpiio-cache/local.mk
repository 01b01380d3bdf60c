libinternal_la_SOURCES += \
	src/mpiio-cache/cache.h
libinternal_la_SOURCES += \
	src/mpiio-cache/client/access.c src/mpiio-cache/client/access.h \
	src/mpiio-cache/client/attach.c src/mpiio-cache/client/attach.h \
	src/mpiio-cache/client/counters.c src/mpiio-cache/client/counters.h \
	src/mpiio-cache/client/handle.c src/mpiio-cache/client/handle.h \
	src/mpiio-cache/client/job.c \
	src/mpiio-cache/client/names.c src/mpiio-cache/client/names.h \
	src/mpiio-cache/client/open.c \
	src/mpiio-cache/client/placement.c src/mpiio-cache/client/placement.h \
	src/mpiio-cache/client/preopen.c src/mpiio-cache/client/preopen.h \
	src/mpiio-cache/client/read.c \
	src/mpiio-cache/client/repositories.c src/mpiio-cache/client/repositories.h \
	src/mpiio-cache/client/sync.c \
	src/mpiio-cache/client/write.c
libinternal_la_SOURCES += \
	src/mpiio-cache/datatype/attr_cache.c \
	src/mpiio-cache/datatype/decode.c \
	src/mpiio-cache/datatype/external32.c \
	src/mpiio-cache/datatype/flat.c src/mpiio-cache/datatype/flat.h
libinternal_la_SOURCES += \
	src/mpiio-cache/format/extent.h \
	src/mpiio-cache/format/format.h \
	src/mpiio-cache/format/image.c src/mpiio-cache/format/image.h \
	src/mpiio-cache/format/marker.c src/mpiio-cache/format/marker.h \
	src/mpiio-cache/format/record.h \
	src/mpiio-cache/format/v1.h \
	src/mpiio-cache/format/word.h
libinternal_la_SOURCES += \
	src/mpiio-cache/log/append.c src/mpiio-cache/log/append.h \
	src/mpiio-cache/log/header.c src/mpiio-cache/log/header.h \
	src/mpiio-cache/log/replica.c src/mpiio-cache/log/replica.h
libinternal_la_SOURCES += \
	src/mpiio-cache/mpiio/file.c src/mpiio-cache/mpiio/file.h \
	src/mpiio-cache/mpiio/open.c \
	src/mpiio-cache/mpiio/pack.c \
	src/mpiio-cache/mpiio/pointer.c \
	src/mpiio-cache/mpiio/prefix.c src/mpiio-cache/mpiio/prefix.h \
	src/mpiio-cache/mpiio/rw.c \
	src/mpiio-cache/mpiio/view.c src/mpiio-cache/mpiio/view.h
libinternal_la_SOURCES += \
	src/mpiio-cache/pool/mutex.c \
	src/mpiio-cache/pool/pool.c src/mpiio-cache/pool/pool.h \
	src/mpiio-cache/pool/space.c src/mpiio-cache/pool/space.h
libinternal_la_SOURCES += \
	src/mpiio-cache/recovery/agent.c src/mpiio-cache/recovery/agent.h \
	src/mpiio-cache/recovery/apply.c src/mpiio-cache/recovery/apply.h \
	src/mpiio-cache/recovery/evidence.c src/mpiio-cache/recovery/evidence.h \
	src/mpiio-cache/recovery/inventory.c src/mpiio-cache/recovery/inventory.h \
	src/mpiio-cache/recovery/mappings.c src/mpiio-cache/recovery/mappings.h \
	src/mpiio-cache/recovery/pool_reader.c \
	src/mpiio-cache/recovery/readers.h \
	src/mpiio-cache/recovery/recover.c src/mpiio-cache/recovery/recover.h \
	src/mpiio-cache/recovery/remains.c src/mpiio-cache/recovery/remains.h \
	src/mpiio-cache/recovery/replay.c src/mpiio-cache/recovery/replay.h \
	src/mpiio-cache/recovery/scan.c src/mpiio-cache/recovery/scan.h \
	src/mpiio-cache/recovery/source.c src/mpiio-cache/recovery/source.h \
	src/mpiio-cache/recovery/sweep.c src/mpiio-cache/recovery/sweep.h \
	src/mpiio-cache/recovery/v1_reader.c \
	src/mpiio-cache/recovery/verdict.c
libinternal_la_SOURCES += \
	src/mpiio-cache/rpc/call.c src/mpiio-cache/rpc/call.h \
	src/mpiio-cache/rpc/coordinator.c src/mpiio-cache/rpc/coordinator.h \
	src/mpiio-cache/rpc/directory.c src/mpiio-cache/rpc/directory.h \
	src/mpiio-cache/rpc/server.c src/mpiio-cache/rpc/server.h \
	src/mpiio-cache/rpc/size.c src/mpiio-cache/rpc/size.h \
	src/mpiio-cache/rpc/steps.c src/mpiio-cache/rpc/steps.h
libinternal_la_SOURCES += \
	src/mpiio-cache/shard/drain.c src/mpiio-cache/shard/drain.h \
	src/mpiio-cache/shard/file.c src/mpiio-cache/shard/file.h \
	src/mpiio-cache/shard/frame.c src/mpiio-cache/shard/frame.h \
	src/mpiio-cache/shard/generation.c src/mpiio-cache/shard/generation.h \
	src/mpiio-cache/shard/index.c src/mpiio-cache/shard/index.h \
	src/mpiio-cache/shard/layer.c src/mpiio-cache/shard/layer.h \
	src/mpiio-cache/shard/life.c src/mpiio-cache/shard/life.h \
	src/mpiio-cache/shard/ownership.c src/mpiio-cache/shard/ownership.h \
	src/mpiio-cache/shard/read.c src/mpiio-cache/shard/read.h \
	src/mpiio-cache/shard/refresh.c src/mpiio-cache/shard/refresh.h \
	src/mpiio-cache/shard/room.c src/mpiio-cache/shard/room.h \
	src/mpiio-cache/shard/shard.h \
	src/mpiio-cache/shard/table.c src/mpiio-cache/shard/table.h \
	src/mpiio-cache/shard/transaction.c src/mpiio-cache/shard/transaction.h \
	src/mpiio-cache/shard/versions.c src/mpiio-cache/shard/versions.h \
	src/mpiio-cache/shard/write.c src/mpiio-cache/shard/write.h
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

check_PROGRAMS += tests/cache/racer tests/cache/scribe tests/cache/script examples/records
check_LTLIBRARIES += tests/cache/libcoarse.la tests/cache/liblosing.la tests/cache/libunlocked.la
tests_cache_libcoarse_la_SOURCES = tests/cache/coarse.c
tests_cache_libcoarse_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)
tests_cache_liblosing_la_SOURCES = tests/cache/losing.c
tests_cache_liblosing_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)
tests_cache_libunlocked_la_SOURCES = tests/cache/unlocked.c
tests_cache_libunlocked_la_LDFLAGS = $(tests_libyield_la_LDFLAGS)

check_PROGRAMS += examples/failsafe/failsafe
FAILSAFE_APPS = examples/failsafe/apps.c examples/failsafe/apps.h examples/failsafe/blur.c \
	examples/failsafe/graph.c examples/failsafe/walk.c
examples_failsafe_failsafe_SOURCES = examples/failsafe/main.c $(FAILSAFE_APPS)

mpipmem_bench_SOURCES += bench/cache.c bench/cache.h bench/cache_failsafe.c bench/cache_patterns.c \
	bench/cache_relink.c bench/cache_scale.c bench/cache_stores.c $(FAILSAFE_APPS)
mpipmem_bench_LDADD += $(HDF5_LIBS)
AM_CPPFLAGS += $(HDF5_CFLAGS:-I%=-isystem%)
LINT_FLAGS += $(HDF5_CFLAGS:-I%=-isystem%)
check_PROGRAMS += bench/pingpong
bench_pingpong_LDADD =
EXTRA_DIST += bench/slowdown
