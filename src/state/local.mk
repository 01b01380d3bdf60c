libinternal_la_SOURCES += \
	src/state/commit.c \
	src/state/thread_pool.c src/state/thread_pool.h \
	src/state/objects.c \
	src/state/state.c src/state/state.h
EXPORTS += src/state/exports.sym

check_PROGRAMS += examples/state_heat tests/state/script
mpipmem_bench_SOURCES += bench/restart.c bench/state.c bench/tracked.c
