# The plug-in is loaded after MPI_Init, so it has a copy of the library's insides, and none of its MPI
# entry points.
if PETSC
lib_LTLIBRARIES += libmpipmem_petsc.la
libmpipmem_petsc_la_SOURCES = src/petsc/esrcg.h src/petsc/ksp.c src/petsc/solve.c
libmpipmem_petsc_la_LIBADD = libinternal.la $(PETSC_LIBS)
libmpipmem_petsc_la_LDFLAGS = -shared -avoid-version -Wl,-z,nodelete -Wl,--as-needed \
	-export-symbols-regex '^PetscDLLibraryRegister_'

mpipmem_bench_LDADD += libmpipmem_petsc.la

check_PROGRAMS += tests/solver/petsc_app
tests_solver_petsc_app_LDADD = $(PETSC_LIBS)
endif
