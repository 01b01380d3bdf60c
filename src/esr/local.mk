libinternal_la_SOURCES += \
	src/esr/inject.c src/esr/inject.h \
	src/esr/iterate.c \
	src/esr/load.c \
	src/esr/pcg.c \
	src/esr/report.c src/esr/report.h \
	src/esr/setup.c \
	src/esr/solve.c \
	src/esr/solver.h
libinternal_la_SOURCES += \
	src/esr/backend/file.c \
	src/esr/backend/header.c src/esr/backend/header.h \
	src/esr/backend/memory.c \
	src/esr/backend/pmemblk.c \
	src/esr/backend/pmemobj.c \
	src/esr/backend/pool.c src/esr/backend/pool.h \
	src/esr/backend/slot_window.c src/esr/backend/slot_window.h \
	src/esr/backend/storage.c src/esr/backend/storage.h \
	src/esr/backend/window.c
libinternal_la_SOURCES += \
	src/esr/base/esr.c src/esr/base/esr.h \
	src/esr/base/options.c src/esr/base/options.h
libinternal_la_SOURCES += \
	src/esr/comm/comm.c src/esr/comm/comm.h \
	src/esr/comm/reduce.c src/esr/comm/reduce.h \
	src/esr/comm/spares.c src/esr/comm/spares.h
libinternal_la_SOURCES += \
	src/esr/io/entries.c src/esr/io/entries.h \
	src/esr/io/mtx.c \
	src/esr/io/mtx_text.c src/esr/io/mtx_text.h \
	src/esr/io/output.c src/esr/io/output.h \
	src/esr/io/problem.c src/esr/io/problem.h
libinternal_la_SOURCES += \
	src/esr/linalg/cg.c src/esr/linalg/cg.h \
	src/esr/linalg/halo.c src/esr/linalg/halo.h \
	src/esr/linalg/local_matrix.c src/esr/linalg/local_matrix.h \
	src/esr/linalg/pattern.c src/esr/linalg/pattern.h \
	src/esr/linalg/precond.c src/esr/linalg/precond.h \
	src/esr/linalg/sell.c src/esr/linalg/sell.h \
	src/esr/linalg/simd.h \
	src/esr/linalg/system.c src/esr/linalg/system.h \
	src/esr/linalg/vector.c src/esr/linalg/vector.h
libinternal_la_SOURCES += \
	src/esr/protect/banks.c src/esr/protect/banks.h \
	src/esr/protect/checkpoint.c src/esr/protect/checkpoint.h \
	src/esr/protect/control.c src/esr/protect/control.h \
	src/esr/protect/open.c src/esr/protect/open.h \
	src/esr/protect/prd.c src/esr/protect/prd.h \
	src/esr/protect/protection.c src/esr/protect/protection.h \
	src/esr/protect/reconstruct.c src/esr/protect/reconstruct.h \
	src/esr/protect/recover.c src/esr/protect/recover.h \
	src/esr/protect/redundancy.h \
	src/esr/protect/redundancy_partner.c \
	src/esr/protect/redundancy_prd.c \
	src/esr/protect/restart_point.c src/esr/protect/restart_point.h \
	src/esr/protect/ring.c src/esr/protect/ring.h \
	src/esr/protect/tally.c src/esr/protect/tally.h
EXPORTS += src/esr/exports.sym
AM_CPPFLAGS += $(PMEMBLK_CFLAGS)
libinternal_la_LIBADD += $(PMEMBLK_LIBS)

bin_PROGRAMS += mpipmem-pcg
mpipmem_pcg_SOURCES = src/tools/pcg.c
mpipmem_pcg_LDFLAGS = $(INTERPOSE)
dist_man_MANS += man/mpipmem-pcg.1

check_PROGRAMS += examples/pcg tests/solver/library tests/solver/steps tests/unit/test_mtx tests/unit/test_sell
tests_unit_test_mtx_LDADD = $(UNIT_LDADD)
tests_unit_test_sell_LDADD = $(UNIT_LDADD)

mpipmem_bench_SOURCES += bench/solver.c bench/solver_petsc.c bench/solver_problem.c \
	bench/solver_problem.h
mpipmem_bench_LDADD += $(PETSC_LIBS)
AM_CPPFLAGS += $(PETSC_CFLAGS)
LINT_FLAGS += $(patsubst -I%,-isystem%,$(PETSC_CFLAGS))
EXTRA_DIST += bench/solver_deaths.py

EXTRA_DIST += src/esr/fortran.sym
if FORTRAN
libmpipmem_la_SOURCES += src/esr/fortran.c
EXPORTS += src/esr/fortran.sym
endif
