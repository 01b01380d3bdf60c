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
EXTRA_DIST += bench/ipv_loops.c man/mpipmem-ipv.1 src/tools/ipv/compiler/.clang-tidy

if HAVE_LLVM
dist_man_MANS += man/mpipmem-ipv.1
bin_PROGRAMS += mpipmem-ipv
mpipmem_ipv_SOURCES = \
	src/tools/ipv/compiler/analyses.h src/tools/ipv/compiler/calls.cpp \
	src/tools/ipv/compiler/carried.cpp src/tools/ipv/compiler/command.cpp \
	src/tools/ipv/compiler/command.h src/tools/ipv/compiler/coverage.cpp \
	src/tools/ipv/compiler/driver.h src/tools/ipv/compiler/inputs.cpp \
	src/tools/ipv/compiler/kernels.cpp src/tools/ipv/compiler/loop.cpp \
	src/tools/ipv/compiler/main.cpp src/tools/ipv/compiler/openmp.cpp \
	src/tools/ipv/compiler/passes.h src/tools/ipv/compiler/pragma.cpp \
	src/tools/ipv/compiler/redirect.cpp src/tools/ipv/compiler/resume.cpp \
	src/tools/ipv/compiler/transform.cpp src/tools/ipv/compiler/variables.cpp
mpipmem_ipv_CPPFLAGS = -I$(srcdir)/src $(LLVM_CPPFLAGS) $(IPV_DEFINES)
mpipmem_ipv_CXXFLAGS = -std=c++17 $(WARNINGS)
mpipmem_ipv_LDFLAGS = $(LLVM_LDFLAGS)
mpipmem_ipv_LDADD = $(LLVM_LIBS)

# Linked into each program that mpipmem-ipv builds.
lib_LIBRARIES = libmpipmem-ipv.a
libmpipmem_ipv_a_SOURCES = src/tools/ipv/runtime/abi.h src/tools/ipv/runtime/allocators.c \
	src/tools/ipv/runtime/array.c src/tools/ipv/runtime/array.h src/tools/ipv/runtime/fail.c \
	src/tools/ipv/runtime/fail.h src/tools/ipv/runtime/identity.c src/tools/ipv/runtime/kernel.c \
	src/tools/ipv/runtime/layout.c src/tools/ipv/runtime/loop.c src/tools/ipv/runtime/loop.h \
	src/tools/ipv/runtime/objects.c src/tools/ipv/runtime/objects.h \
	src/tools/ipv/runtime/ranges.c src/tools/ipv/runtime/ranges.h
libmpipmem_ipv_a_CFLAGS = $(AM_CFLAGS) -fPIC

mpipmem_bench_LDADD += bench/ipv_loops.o libmpipmem-ipv.a libmpipmem.la $(PMEM_LIBS)
CLEANFILES += bench/ipv_loops.o
bench/ipv_loops.o: bench/ipv_loops.c bench/ipv_loops.h mpipmem-ipv$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) bench && \
	./mpipmem-ipv --quiet -std=c11 -O2 -fPIC $(WARNINGS) -c $(srcdir)/bench/ipv_loops.c -o $@
endif
