libinternal_la_SOURCES += \
	src/esr/esr.c src/esr/esr.h \
	src/esr/inject.c \
	src/esr/iterate.c \
	src/esr/options.c src/esr/options.h \
	src/esr/pcg.c \
	src/esr/setup.c \
	src/esr/solve.c \
	src/esr/solver.h
libinternal_la_SOURCES += \
	src/esr/backend/backend.h \
	src/esr/backend/file.c \
	src/esr/backend/header.c src/esr/backend/header.h \
	src/esr/backend/memory.c \
	src/esr/backend/pmemobj.c \
	src/esr/backend/pool.c src/esr/backend/pool.h \
	src/esr/backend/slot_window.c src/esr/backend/slot_window.h \
	src/esr/backend/window.c
libinternal_la_SOURCES += \
	src/esr/comm/comm.c src/esr/comm/comm.h \
	src/esr/comm/control.c \
	src/esr/comm/reduce.c
libinternal_la_SOURCES += \
	src/esr/io/load.c \
	src/esr/io/mtx.c \
	src/esr/io/mtx_text.c src/esr/io/mtx_text.h \
	src/esr/io/output.c \
	src/esr/io/problem.c src/esr/io/problem.h
libinternal_la_SOURCES += \
	src/esr/linalg/cg.c src/esr/linalg/cg.h \
	src/esr/linalg/halo.c src/esr/linalg/halo.h \
	src/esr/linalg/local_matrix.c src/esr/linalg/local_matrix.h \
	src/esr/linalg/precond.c src/esr/linalg/precond.h \
	src/esr/linalg/sell.c src/esr/linalg/sell.h \
	src/esr/linalg/simd.h \
	src/esr/linalg/vector.c src/esr/linalg/vector.h
libinternal_la_SOURCES += \
	src/esr/protect/prd.c src/esr/protect/prd.h \
	src/esr/protect/reconstruct.c \
	src/esr/protect/recover.c \
	src/esr/protect/redundancy.h \
	src/esr/protect/redundancy_memory.c \
	src/esr/protect/redundancy_prd.c \
	src/esr/protect/restart_point.c src/esr/protect/restart_point.h \
	src/esr/protect/ring.c src/esr/protect/ring.h
EXPORTS += src/esr/exports.sym

bin_PROGRAMS += mpipmem-pcg
mpipmem_pcg_SOURCES = src/tools/pcg.c
mpipmem_pcg_LDFLAGS = $(INTERPOSE)
dist_man_MANS += man/mpipmem-pcg.1

check_PROGRAMS += examples/pcg tests/solver/library tests/unit/test_mtx tests/unit/test_sliced
tests_unit_test_mtx_LDADD = $(UNIT_LDADD)
tests_unit_test_sliced_LDADD = $(UNIT_LDADD)

mpipmem_bench_SOURCES += bench/solver.c bench/solver_petsc.c bench/solver_problem.c \
	bench/solver_problem.h
mpipmem_bench_LDADD += $(PETSC_LIBS)
AM_CPPFLAGS += $(PETSC_CFLAGS)
LINT_FLAGS += $(patsubst -I%,-isystem%,$(PETSC_CFLAGS))
EXTRA_DIST += bench/solver_deaths.py
