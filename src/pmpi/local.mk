libmpipmem_la_SOURCES += src/pmpi/init.c src/pmpi/init.h src/pmpi/names.c src/pmpi/script.c
nodist_libmpipmem_la_SOURCES = src/pmpi/wrappers.c
CALLS += src/pmpi/init.calls
CLEANFILES += src/pmpi/wrappers.c libmpipmem.map mpi.i

mpi.i:
	$(AM_V_GEN)echo '#include <mpi.h>' | $(CC) $(CPPFLAGS) -E -P -x c - >$@.new && mv $@.new $@

WRAP = $(PYTHON) $(srcdir)/scripts/wrap.py mpi.i $(addprefix $(srcdir)/,$(CALLS))

src/pmpi/wrappers.c: scripts/wrap.py mpi.i $(CALLS) Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(WRAP) >$@.new && mv $@.new $@

libmpipmem.map: scripts/wrap.py mpi.i $(CALLS) $(EXPORTS) Makefile
	$(AM_V_GEN)$(WRAP) --exports $(addprefix $(srcdir)/,$(EXPORTS)) >$@.new && mv $@.new $@
