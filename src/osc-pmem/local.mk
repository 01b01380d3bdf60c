libinternal_la_SOURCES += src/osc-pmem/calls.h src/osc-pmem/epochs.c \
	src/osc-pmem/catalogue.c src/osc-pmem/catalogue.h \
	src/osc-pmem/passive.c src/osc-pmem/passive.h \
	src/osc-pmem/window.c src/osc-pmem/window.h
CALLS += src/pmpi/win.calls
EXPORTS += src/osc-pmem/exports.sym

check_PROGRAMS += examples/halo examples/many_to_one tests/windows/epochs
