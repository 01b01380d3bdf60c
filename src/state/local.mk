libinternal_la_SOURCES += \
	src/state/commit.c \
	src/state/crew.c src/state/crew.h \
	src/state/objects.c \
	src/state/state.c src/state/state.h
EXPORTS += src/state/exports.sym

check_PROGRAMS += examples/state_heat tests/state/script
mpipmem_bench_SOURCES += bench/state.c bench/tracked.c
