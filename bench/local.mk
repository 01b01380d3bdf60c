bin_PROGRAMS += mpipmem-bench
mpipmem_bench_SOURCES = bench/bench.c bench/bench.h
dist_man_MANS += man/mpipmem-bench.1
mpipmem_bench_LDFLAGS = $(INTERPOSE)
mpipmem_bench_LDADD = libmpipmem.la $(PMEM_LIBS) $(PMEMOBJ_LIBS)
EXTRA_DIST += bench/plot.py
