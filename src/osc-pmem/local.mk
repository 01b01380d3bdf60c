libinternal_la_SOURCES += src/osc-pmem/calls.h src/osc-pmem/create.c src/osc-pmem/epochs.c \
	src/osc-pmem/catalogue.c src/osc-pmem/catalogue.h \
	src/osc-pmem/compat.c src/osc-pmem/compat.h \
	src/osc-pmem/compat_list.c src/osc-pmem/compat_window.c \
	src/osc-pmem/passive.c src/osc-pmem/passive.h \
	src/osc-pmem/window.c src/osc-pmem/window.h
CALLS += src/pmpi/win.calls
EXPORTS += src/osc-pmem/exports.sym
include_HEADERS += include/mpipmem_compat.h
pkginclude_HEADERS += include/mpipmem/compat_names.h
mpipmem_bench_SOURCES += bench/windows.c

check_PROGRAMS += examples/halo examples/many_to_one \
	tests/windows/calls tests/windows/compat tests/windows/epochs
