EXTRA_DIST += include/mpipmem.F90 src/state/fortran.sym

if FORTRAN
libmpipmem_la_SOURCES += src/state/fortran.c src/state/fortran.h
EXPORTS += src/state/fortran.sym

include_HEADERS += include/mpipmem.F90
nodist_include_HEADERS = include/mpipmem.mod
CLEANFILES += include/mpipmem.mod include/mpipmem.o

# Compilers agree on no flag for a module's directory, and some leave an unchanged module's date.
include/mpipmem.mod: include/mpipmem.F90
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cd $(@D) && \
	    $(MPIFC) $(FCFLAGS) -c $(abs_srcdir)/include/mpipmem.F90 && touch $(@F)
endif
