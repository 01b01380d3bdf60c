libinternal_la_SOURCES += \
	src/state/advise.c \
	src/state/blocks.c src/state/blocks.h \
	src/state/commit.c \
	src/state/files.c \
	src/state/handle.c \
	src/state/shapes.c \
	src/state/time_limit.c src/state/time_limit.h \
	src/state/thread_pool.c src/state/thread_pool.h \
	src/state/objects.c \
	src/state/state.c src/state/state.h
EXPORTS += src/state/exports.sym

check_PROGRAMS += examples/state_heat examples/state_ring tests/state/arrays tests/state/script
mpipmem_bench_SOURCES += bench/level3.c bench/restart.c bench/state.c bench/tracked.c
