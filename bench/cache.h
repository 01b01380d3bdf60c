/* What the suites of the MPI-IO cache share. Hints are given as words: "key=value key=value". */
#ifndef BENCH_CACHE_H
#define BENCH_CACHE_H

#include "bench.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)

#define PLAIN "pmem_cache=disable"
#define DEFAULTS "pmem_flush=auto"

/* `full`, or a 64th of it with --quick. */
int64_t cache_bench_scale(const struct bench *bench, int64_t full);

/* Memory that has been written to, and is nowhere zero. The caller frees it. */
unsigned char *cache_bench_buffer(int64_t bytes);

/* Writes the name of a file in the suite's directory to `path`, and returns that. */
const char *cache_bench_path(const struct bench *bench, const char *entry, char path[PATH_MAX]);

/* bench_info with more hints. The caller frees it. */
MPI_Info cache_bench_info(const struct bench *bench, bool spread, const char *hints);

/* Collective. Opens for reading and writing, and creates. Errors on the file are fatal. */
MPI_File cache_bench_open(const struct bench *bench, MPI_Comm comm, const char *path, bool spread,
                          const char *hints);

/*
 * Collective. Removes a file and its versions; then, unless `bytes` is 0, makes it anew past the
 * cache. Leaves nothing for the kernel to write during the next measurement.
 */
void cache_bench_reset(const struct bench *bench, const char *path, int64_t bytes);

/* A number that MPI_File_get_info gives. */
int64_t cache_bench_counter(MPI_File file, const char *key);

/*
 * `steps` reads and write-backs of `chunk` bytes, at random places in the first `bytes` of the file
 * that no other rank of `comm` visits.
 */
void cache_bench_walk(MPI_File file, MPI_Comm comm, int64_t bytes, int chunk, int64_t steps);

#endif
