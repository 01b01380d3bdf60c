/* The cache across stores, at rest, and as the work grows. */
#include "cache.h"

#include <libpmem.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* ---- Remote access ---- */

/*
 * Seconds for rank 0 to send rank 1 `out` bytes and get `back` in return. With `kept`, rank 1 first
 * copies them there, durably.
 */
static double time_round_trip(const struct bench *bench, void *data, int out, int back, void *kept,
                              int64_t count)
{
    int peer = 1 - bench->rank;
    double start = bench_start();
    for (int64_t i = 0; i < count && bench->rank < 2; i++) {
        if (bench->rank == 0)
            MPI_Send(data, out, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        MPI_Recv(data, peer ? back : out, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (bench->rank == 1 && kept)
            pmem_memcpy_persist(kept, data, (size_t)out);
        if (bench->rank == 1)
            MPI_Send(data, back, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    }
    return bench_stop(start) / (double)count;
}

/* An owner keeps the blocks for which it has records, so rank 0 has to send for these. */
static void take_blocks(const struct bench *bench, MPI_File file, const void *data, int bytes)
{
    MPI_File_sync(file);
    if (bench->rank == 1)
        MPI_File_write_at(file, 0, data, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
}

/* Seconds for one access by rank 0. The others sleep outside MPI, so their managers answer. */
static double time_remote(const struct bench *bench, MPI_File file, bool write, void *data,
                          int bytes, int64_t count)
{
    MPI_Request barrier;
    take_blocks(bench, file, data, bytes);
    double start = bench_start();
    for (int64_t i = -count / 10 - 1; i < count && bench->rank == 0; i++) {
        if (i == 0) /* the blocks are cached, and the manager is awake */
            start = MPI_Wtime();
        if (write)
            MPI_File_write_at(file, 0, data, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
        else
            MPI_File_read_at(file, 0, data, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    double time = MPI_Wtime() - start;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int done = 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;)
        usleep(5000);
    return time / (double)count;
}

BENCH_SUITE(suite_remote, "cache-remote", "access to another store, against MPI's own messages")
{
    if (bench->ranks < 2) {
        bench_skip("needs 2 ranks");
        return;
    }
    char path[PATH_MAX], group[32];
    cache_bench_reset(bench, cache_bench_path(bench, "file", path), 32 * MIB);
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, "pmem_writeback=sync");
    int large = MIB;
    int64_t many = cache_bench_scale(bench, 20000),
            few = cache_bench_scale(bench, 256 * MIB / large);
    double amount = (double)large / MIB;
    unsigned char *data = cache_bench_buffer(large), *kept = cache_bench_buffer(large);
    snprintf(group, sizeof group, "%d KiB", (int)(large / KIB));
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample("64 bytes", "MPI round trip", "us",
                     1e6 * time_round_trip(bench, data, 64, 64, NULL, many));
        bench_sample("64 bytes", "read", "us",
                     1e6 * time_remote(bench, file, false, data, 64, many));
        bench_sample("64 bytes", "write", "us",
                     1e6 * time_remote(bench, file, true, data, 64, many));
        bench_sample(group, "MPI message and reply", "MiB/s",
                     amount / time_round_trip(bench, data, large, 0, NULL, few));
        bench_sample(group, "read", "MiB/s",
                     amount / time_remote(bench, file, false, data, large, few));
        bench_sample(group, "write", "MiB/s",
                     amount / time_remote(bench, file, true, data, large, few));
        bench_sample(group, "floor of a write: message, copy, flush", "MiB/s",
                     amount / time_round_trip(bench, data, large, 0, kept, few));
    }
    MPI_File_close(&file);
    free(kept);
    free(data);
}

/* ---- At rest ---- */

static double processor_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static void sample_rest(const struct bench *bench, const char *variant)
{
    useconds_t rest = (useconds_t)cache_bench_scale(bench, 1000000);
    char data[8] = "";
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(rest / 10);
    double before = processor_seconds(), start = MPI_Wtime();
    usleep(rest);
    bench_sample("a sleeping rank", variant, "% core",
                 100 * (processor_seconds() - before) / (MPI_Wtime() - start));
    if (bench->ranks >= 2)
        bench_sample(
            "8-byte round trip", variant, "us",
            1e6 * time_round_trip(bench, data, 8, 8, NULL, cache_bench_scale(bench, 300000)));
}

/* A process can't be without its manager: bench/slowdown compares with plain MPI. */
BENCH_SUITE(suite_idle, "cache-idle", "what the library takes while no file is being accessed")
{
    char path[PATH_MAX];
    cache_bench_reset(bench, cache_bench_path(bench, "file", path), 8 * MIB);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_rest(bench, "no file open");
        MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, "");
        cache_bench_walk(file, MPI_COMM_WORLD, 8 * MIB, 64, 100);
        sample_rest(bench, "a file open across the stores");
        MPI_File_close(&file);
    }
}

/* ---- Memory ---- */

/* Follows the process's private memory, which leaves out the store: that is mapped shared. */
struct watch {
    pthread_t thread;
    atomic_bool stop;
    int64_t before, peak;
};

static int64_t private_bytes(void)
{
    char line[128];
    int64_t kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", 8) == 0)
            kibibytes = strtoll(line + 8, NULL, 10);
    bench_require(status && fclose(status) == 0, "/proc/self/status");
    return kibibytes * KIB;
}

static void *follow(void *argument)
{
    struct watch *watch = argument;
    do {
        usleep(1000);
        int64_t now = private_bytes();
        watch->peak = now > watch->peak ? now : watch->peak;
    } while (!watch->stop);
    return NULL;
}

static void start_watch(struct watch *watch)
{
    malloc_trim(0); /* so that memory freed earlier has to be got again */
    watch->stop = false;
    watch->before = watch->peak = private_bytes();
    bench_require(pthread_create(&watch->thread, NULL, follow, watch) == 0, "pthread_create");
}

/* Collective: the most MiB that any rank added. */
static double stop_watch(struct watch *watch)
{
    watch->stop = true;
    pthread_join(watch->thread, NULL);
    double added = (double)(watch->peak - watch->before) / MIB;
    MPI_Allreduce(MPI_IN_PLACE, &added, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return added;
}

/* One collective write and one read of `bytes` a rank; the ranks take turns by `piece` bytes. */
static double memory_of_request(const struct bench *bench, void *data, int64_t bytes, int piece,
                                bool spread, const char *hints)
{
    char path[PATH_MAX];
    struct watch watch;
    MPI_Datatype block, turn;
    MPI_Type_contiguous(piece, MPI_BYTE, &block);
    MPI_Type_create_resized(block, 0, (MPI_Aint)piece * bench->ranks, &turn);
    MPI_Type_commit(&turn);
    cache_bench_reset(bench, cache_bench_path(bench, "file", path), 0);
    start_watch(&watch);
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, spread, hints);
    MPI_File_set_view(file, (MPI_Offset)piece * bench->rank, MPI_BYTE, turn, "native",
                      MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, data, (int)bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, data, (int)bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Type_free(&turn);
    MPI_Type_free(&block);
    return stop_watch(&watch);
}

BENCH_SUITE(suite_memory, "cache-memory", "a rank's memory beyond the store, during one request")
{
    const char *group = "256 MiB a rank";
    int64_t bytes = cache_bench_scale(bench, 256 * MIB);
    unsigned char *data = cache_bench_buffer(bytes);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample(group, "bound: 64 MiB + 0.1%", "MiB",
                     64 + 0.001 * (double)(bytes * bench->ranks) / MIB);
        bench_sample(group, "contiguous, one store", "MiB",
                     memory_of_request(bench, data, bytes, (int)bytes, false, ""));
        bench_sample(group, "8-byte pieces, one store", "MiB",
                     memory_of_request(bench, data, bytes, 8, false, ""));
        bench_sample(group, "8-byte pieces, a store each", "MiB",
                     memory_of_request(bench, data, bytes, 8, true, ""));
        if (bench->ranks >= 2)
            bench_sample(
                group, "contiguous, all levels", "MiB",
                memory_of_request(bench, data, bytes, (int)bytes, true, "pmem_failsafe=all"));
    }
    free(data);
}

/* ---- Growth ---- */

struct load {
    const char *name;
    int64_t files, bytes, steps; /* the last two for each file */
    int chunk;
};

static void sample_load(const struct bench *bench, const char *dimension, struct load load)
{
    char path[PATH_MAX], entry[32], group[64];
    struct watch watch;
    MPI_File files[200];
    load.bytes = cache_bench_scale(bench, load.bytes / MIB) * MIB;
    load.steps = cache_bench_scale(bench, load.steps);
    load.files = cache_bench_scale(bench, load.files);
    for (int i = 0; i < load.files; i++) {
        snprintf(entry, sizeof entry, "%d", i);
        cache_bench_reset(bench, cache_bench_path(bench, entry, path), load.bytes);
    }
    start_watch(&watch);
    double start = bench_start();
    for (int i = 0; i < load.files; i++) {
        snprintf(entry, sizeof entry, "%d", i);
        files[i] = cache_bench_open(bench, MPI_COMM_WORLD, cache_bench_path(bench, entry, path),
                                    false, "");
    }
    for (int i = 0; i < load.files; i++)
        cache_bench_walk(files[i], MPI_COMM_WORLD, load.bytes, load.chunk, load.steps);
    for (int i = 0; i < load.files; i++)
        MPI_File_close(&files[i]);
    snprintf(group, sizeof group, "%s: time", dimension);
    bench_sample(group, load.name, "s", bench_stop(start));
    snprintf(group, sizeof group, "%s: memory beyond the store", dimension);
    bench_sample(group, load.name, "MiB", stop_watch(&watch));
}

BENCH_SUITE(suite_growth, "cache-growth", "random walks at ten times the size, requests and files")
{
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_load(bench, "file size", (struct load){"50 MiB", 1, 50 * MIB, 1600, 32 * KIB});
        sample_load(bench, "file size", (struct load){"500 MiB", 1, 500 * MIB, 16000, 32 * KIB});
        sample_load(bench, "requests", (struct load){"400 thousand", 1, 8 * MIB, 200000, 64});
        sample_load(bench, "requests", (struct load){"4 million", 1, 8 * MIB, 2000000, 64});
        sample_load(bench, "open files", (struct load){"20", 20, MIB, 1000, 1024});
        sample_load(bench, "open files", (struct load){"200", 200, MIB, 1000, 1024});
    }
}
