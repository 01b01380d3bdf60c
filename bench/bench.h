/*
 * mpipmem-bench: suites that measure the library, each figure beside its baseline in one run.
 * A suite is an MPI program in small. It uses the public interface only, and all ranks run it.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <mpi.h>
#include <stdbool.h>

struct bench {
    int rank, ranks;
    int repeats;       /* samples of each figure */
    bool quick;        /* small sizes, which only show that the suite works */
    const char *dir;   /* an empty directory for real files */
    const char *store; /* an empty directory for stores */
};

/* Defines a suite: BENCH_SUITE(walk, "walk", "64-byte random access") { ... bench->rank ... } */
#define BENCH_SUITE(function, name, summary)                                                       \
    static void function(const struct bench *bench);                                               \
    __attribute__((constructor)) static void register_##function(void)                             \
    {                                                                                              \
        bench_register(name, summary, function);                                                   \
    }                                                                                              \
    static void function(const struct bench *bench)

void bench_register(const char *name, const char *summary, void (*run)(const struct bench *));

/* An MPI_Info with pmem_flush=cpu and one store for all ranks or, if `spread`, one for each. */
MPI_Info bench_info(const struct bench *bench, bool spread);

/* Collective: a barrier, then the time; and the longest time that any rank took since then. */
double bench_start(void);
double bench_stop(double start);

/*
 * Adds rank 0's `value` to the samples of one variant in a group, such as "cached" in "64 MiB".
 * Take the variants in turn within each repeat, so that they share the machine's moods. The
 * group's first variant is its baseline: the report gives each one's median, least and greatest
 * sample, and the ratio of its median to the baseline's.
 */
void bench_sample(const char *group, const char *variant, const char *unit, double value);

/* Sorts the samples, and gives their median. */
double bench_median(double samples[], int count);

/* Reports that the suite, or a part of it, cannot run here. */
void bench_skip(const char *reason);

/* Ends the benchmark unless `holds`; BENCH_MPI does so unless an MPI call succeeds. */
void bench_require(bool holds, const char *what);
void bench_require_mpi(int code, const char *call);
#define BENCH_MPI(call) bench_require_mpi(call, #call)

#endif
