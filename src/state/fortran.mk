EXTRA_DIST += include/mpipmem.F90 src/state/fortran.sym

if FORTRAN
noinst_LTLIBRARIES += libfortran.la
libfortran_la_SOURCES = src/state/fortran.c
libfortran_la_CPPFLAGS = $(AM_CPPFLAGS) $(FORTRAN_CPPFLAGS)
libfortran_la_LDFLAGS =
libmpipmem_la_LIBADD += libfortran.la
EXPORTS += src/state/fortran.sym
LINT_FLAGS += $(FORTRAN_CPPFLAGS)

include_HEADERS += include/mpipmem.F90
nodist_include_HEADERS = include/mpipmem.mod
CLEANFILES += include/mpipmem.mod include/mpipmem.o

# Compilers agree on no flag for a module's directory, and some leave an unchanged module's date.
include/mpipmem.mod: include/mpipmem.F90
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cd $(@D) && \
	    $(MPIFC) $(FCFLAGS) -c $(abs_srcdir)/include/mpipmem.F90 && touch $(@F)
endif
