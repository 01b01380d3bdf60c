# The disk layer, and fail-safe level 3 on top of it.
libinternal_la_SOURCES += src/mpiio-cache/disk.c src/mpiio-cache/disk.h \
	src/mpiio-cache/disk_driver.h src/mpiio-cache/disk_path.c src/mpiio-cache/disk_posix.c \
	src/mpiio-cache/history.c src/mpiio-cache/history.h src/mpiio-cache/history_internal.h \
	src/mpiio-cache/history_changes.c src/mpiio-cache/history_directory.c \
	src/mpiio-cache/history_extents.c src/mpiio-cache/history_manifest.c \
	src/mpiio-cache/history_restore.c src/mpiio-cache/history_save.c \
	src/mpiio-cache/disk_orangefs.c
libinternal_la_LIBADD += $(ORANGEFS_LIBS)
AM_CPPFLAGS += $(ORANGEFS_CPPFLAGS)
LINT_FLAGS += $(ORANGEFS_CPPFLAGS)

check_PROGRAMS += examples/failsafe/failsafe
FAILSAFE_APPS = examples/failsafe/apps.c examples/failsafe/apps.h examples/failsafe/blur.c \
	examples/failsafe/graph.c examples/failsafe/walk.c
examples_failsafe_failsafe_SOURCES = examples/failsafe/main.c $(FAILSAFE_APPS)

check_PROGRAMS += tests/unit/test_disk tests/unit/test_history tests/unit/test_history_cuts \
	tests/history/writer
tests_unit_test_disk_LDADD = $(UNIT_LDADD)
tests_unit_test_history_LDADD = $(UNIT_LDADD)
tests_unit_test_history_cuts_LDADD = $(UNIT_LDADD)

mpipmem_bench_SOURCES += bench/cache.c bench/cache.h bench/cache_failsafe.c bench/cache_patterns.c \
	bench/cache_stores.c $(FAILSAFE_APPS)
mpipmem_bench_LDADD += $(HDF5_LIBS)
AM_CPPFLAGS += $(HDF5_CFLAGS:-I%=-isystem%)
LINT_FLAGS += $(HDF5_CFLAGS:-I%=-isystem%)
check_PROGRAMS += bench/pingpong
bench_pingpong_LDADD =
EXTRA_DIST += bench/slowdown
