# What the runtime needs of the library besides <mpipmem/state.h>. Programs that were built
# elsewhere need it too.
libinternal_la_SOURCES += src/state/inspect.c src/state/inspect.h
EXPORTS += src/state/inspect.sym

check_PROGRAMS += tests/unit/test_ipv_ranges
tests_unit_test_ipv_ranges_SOURCES = tests/unit/test_ipv_ranges.c src/tools/ipv/runtime/ranges.c \
	src/tools/ipv/runtime/fail.c
tests_unit_test_ipv_ranges_LDADD = $(UNIT_LDADD)

IPV_DEFINES = -DIPV_MPICC='"$(MPICC)"' -DIPV_CLANG='"$(LLVM_CLANG)"' \
	-DIPV_LLVM_LIBDIR='"$(LLVM_LIBDIR)"' \
	-DIPV_LIBS='"$(PMEM_LIBS) $(filter -fsanitize=% --coverage,$(CFLAGS))"' \
	-DIPV_SRCDIR='"$(abs_srcdir)"' -DIPV_BINDIR='"$(bindir)"' -DIPV_LIBDIR='"$(libdir)"' \
	-DIPV_INCLUDEDIR='"$(includedir)"'
LINT_FLAGS += $(LLVM_CPPFLAGS) \
	$(foreach name,MPICC CLANG LLVM_LIBDIR LIBS SRCDIR BINDIR LIBDIR INCLUDEDIR,-DIPV_$(name)="$(name)")

mpipmem_bench_SOURCES += bench/ipv.c bench/ipv_loops.h
EXTRA_DIST += bench/ipv_loops.c man/mpipmem-ipv.1 src/tools/ipv/compiler/.clang-tidy \
	src/tools/ipv/driver/.clang-tidy $(call sources_in,tests/ipv/model)

if HAVE_LLVM
dist_man_MANS += man/mpipmem-ipv.1
bin_PROGRAMS += mpipmem-ipv
mpipmem_ipv_SOURCES = \
	src/tools/ipv/driver/command.cpp src/tools/ipv/driver/command.h src/tools/ipv/driver/main.cpp \
	src/tools/ipv/driver/process.cpp src/tools/ipv/driver/process.h \
	src/tools/ipv/compiler/analyses.h src/tools/ipv/compiler/calls.cpp \
	src/tools/ipv/compiler/clocks.cpp src/tools/ipv/compiler/compiler.h \
	src/tools/ipv/compiler/coverage.cpp src/tools/ipv/compiler/effects.cpp \
	src/tools/ipv/compiler/effects.h src/tools/ipv/compiler/format1_carried.cpp \
	src/tools/ipv/compiler/format1_inputs.cpp src/tools/ipv/compiler/inlining.cpp \
	src/tools/ipv/compiler/kernels.cpp src/tools/ipv/compiler/loop.cpp \
	src/tools/ipv/compiler/names.cpp src/tools/ipv/compiler/openmp.cpp \
	src/tools/ipv/compiler/passes.h src/tools/ipv/compiler/paths.cpp \
	src/tools/ipv/compiler/pipelines.cpp src/tools/ipv/compiler/pragma.cpp \
	src/tools/ipv/compiler/redirect.cpp src/tools/ipv/compiler/resume.cpp \
	src/tools/ipv/compiler/scratch.cpp src/tools/ipv/compiler/slice.cpp \
	src/tools/ipv/compiler/summary.cpp src/tools/ipv/compiler/transform.cpp \
	src/tools/ipv/compiler/units.cpp src/tools/ipv/compiler/variables.cpp
mpipmem_ipv_CPPFLAGS = -I$(srcdir)/src $(LLVM_CPPFLAGS) $(IPV_DEFINES)
mpipmem_ipv_CXXFLAGS = -std=c++17 $(WARNINGS)
mpipmem_ipv_LDFLAGS = $(LLVM_LDFLAGS)
mpipmem_ipv_LDADD = $(LLVM_LIBS)

# LLVM's headers take minutes to compile, so all that does without them comes first.
$(mpipmem_ipv_OBJECTS): | libmpipmem.la mpipmem$(EXEEXT) mpipmem-pcg$(EXEEXT)

# Linked into each program that mpipmem-ipv builds.
lib_LIBRARIES = libmpipmem-ipv.a
libmpipmem_ipv_a_SOURCES = \
	src/tools/ipv/runtime/abi.h src/tools/ipv/runtime/allocators.c src/tools/ipv/runtime/array.c \
	src/tools/ipv/runtime/array.h src/tools/ipv/runtime/clocks.c src/tools/ipv/runtime/clocks.h \
	src/tools/ipv/runtime/extents.c src/tools/ipv/runtime/fail.c src/tools/ipv/runtime/fail.h \
	src/tools/ipv/runtime/format1.c src/tools/ipv/runtime/inputs.c src/tools/ipv/runtime/inputs.h \
	src/tools/ipv/runtime/kernel.c src/tools/ipv/runtime/layout.c src/tools/ipv/runtime/loop.c \
	src/tools/ipv/runtime/loop.h src/tools/ipv/runtime/mappings.c src/tools/ipv/runtime/mappings.h \
	src/tools/ipv/runtime/new.c src/tools/ipv/runtime/objects.c src/tools/ipv/runtime/objects.h \
	src/tools/ipv/runtime/ranges.c src/tools/ipv/runtime/ranges.h src/tools/ipv/runtime/reach.c \
	src/tools/ipv/runtime/report.c src/tools/ipv/runtime/resume.c
libmpipmem_ipv_a_CFLAGS = $(AM_CFLAGS) -fPIC

mpipmem_bench_LDADD += bench/ipv_loops.o libmpipmem-ipv.a libmpipmem.la $(PMEM_LIBS)
CLEANFILES += bench/ipv_loops.o
bench/ipv_loops.o: bench/ipv_loops.c bench/ipv_loops.h mpipmem-ipv$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) bench && \
	./mpipmem-ipv --quiet -std=c11 -O2 -fPIC $(WARNINGS) -r $(srcdir)/bench/ipv_loops.c -o $@
endif
