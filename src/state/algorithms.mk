libinternal_la_SOURCES += \
	src/state/direct.c src/state/direct.h \
	src/state/direct_cg.c src/state/direct_matmul.c src/state/direct_monte_carlo.c
EXPORTS += src/state/algorithms.sym

check_PROGRAMS += examples/algorithms/cg examples/algorithms/matmul \
	examples/algorithms/monte_carlo tests/algorithms/direct tests/algorithms/routines
mpipmem_bench_SOURCES += bench/algorithms.c
EXTRA_DIST += bench/lost_work.sh
