libinternal_la_SOURCES += \
	src/esr/cg.c src/esr/cg.h src/esr/copies.h src/esr/copies_memory.c src/esr/copies_prd.c \
	src/esr/esr.c src/esr/esr.h src/esr/faults.c src/esr/finalize.h src/esr/halo.c \
	src/esr/halo.h src/esr/history.c src/esr/history.h src/esr/iterate.c src/esr/load.c \
	src/esr/mesh.c src/esr/mesh.h src/esr/mtx.c src/esr/mtx_text.c src/esr/mtx_text.h \
	src/esr/note.c src/esr/note.h src/esr/notice.c src/esr/notice.h src/esr/options.c \
	src/esr/options.h src/esr/orders.c src/esr/output.c src/esr/pcg.c src/esr/plan.c \
	src/esr/plan.h src/esr/pool.c src/esr/pool.h src/esr/prd.c src/esr/prd.h \
	src/esr/precond.c src/esr/precond.h src/esr/problem.c src/esr/problem.h \
	src/esr/rebuild.c src/esr/recover.c src/esr/setup.c src/esr/simd.h src/esr/sliced.c \
	src/esr/sliced.h src/esr/solve.c src/esr/solver.h src/esr/system.c src/esr/system.h \
	src/esr/team.c src/esr/team.h src/esr/team_reduce.c src/esr/vault.h src/esr/vault_file.c \
	src/esr/vault_memory.c src/esr/vault_pmemobj.c src/esr/vault_window.c src/esr/vector.c \
	src/esr/vector.h src/esr/watch.h src/esr/watch_ulfm.c src/esr/watch_warden.c \
	src/esr/window.c src/esr/window.h src/store/stream.h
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
