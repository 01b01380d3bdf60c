# The package itself is installed by pip. This is the library's side of it.
libmpipmem_la_SOURCES += src/pmpi/python.c src/pmpi/python.h
EXPORTS += src/pmpi/python.sym
EXTRA_DIST += python/.gitignore python/pyproject.toml python/mpipmem/py.typed \
	$(call sources_in,python)

# PyPI's mpi4py asks for MPICH as libmpi.so.12, and Debian's is libmpich.so.12. This empty library
# has the first name and depends on our MPI. Only the package loads it, and only on MPICH.
aliasdir = $(pkglibdir)
alias_DATA = .libs/mpipmem/mpich-alias.so
CLEANFILES += $(alias_DATA)
$(alias_DATA): Makefile
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && echo 'extern int unused;' | \
	    $(CC) -shared -fPIC $(LDFLAGS) $(INTERPOSE) -Wl,-soname,libmpi.so.12 -o $@ -x c - -x none
