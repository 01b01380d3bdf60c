/*
 * What the busiest store does as stores are added. These are counts, so one sample is enough, and
 * more ranks than cores do no harm.
 */
#include "cache.h"

#include <stdio.h>
#include <stdlib.h>

/* The first ranks, a store each. */
struct stores {
    const struct bench *bench;
    MPI_Comm comm;
    int count;
    char path[PATH_MAX];
};

static void sample_most(const struct stores *stores, const char *setting, const char *what,
                        const char *unit, double value)
{
    char group[96], variant[32];
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, stores->comm);
    snprintf(group, sizeof group, "%s: %s", setting, what);
    snprintf(variant, sizeof variant, "%d stores", stores->count);
    bench_sample(group, variant, unit, value);
}

/* Calls `measure` on 2, 4, ... stores, with a file of `share` bytes for each. */
static void for_each_count(const struct bench *bench, int64_t share, const char *setting,
                           const char *hints,
                           void (*measure)(const struct stores *, const char *, const char *))
{
    for (struct stores stores = {bench, .count = 2}; stores.count <= bench->ranks;
         stores.count *= 2) {
        cache_bench_reset(bench, cache_bench_path(bench, "file", stores.path),
                          stores.count * share);
        MPI_Comm_split(MPI_COMM_WORLD, bench->rank < stores.count ? 0 : MPI_UNDEFINED, 0,
                       &stores.comm);
        if (stores.comm == MPI_COMM_NULL)
            continue;
        measure(&stores, setting, hints);
        MPI_Comm_free(&stores.comm);
    }
}

static MPI_File open_spread(const struct stores *stores, const char *hints)
{
    return cache_bench_open(stores->bench, stores->comm, stores->path, true, hints);
}

/* ---- A random walk ---- */

static void count_walk(const struct stores *stores, const char *setting, const char *hints)
{
    MPI_File file = open_spread(stores, hints);
    int64_t before = cache_bench_counter(file, "mpipmem_store_requests");
    cache_bench_walk(file, stores->comm, stores->count * 4 * MIB, 4 * KIB,
                     cache_bench_scale(stores->bench, 1000));
    MPI_File_sync(file);
    sample_most(stores, setting, "requests for data", "requests",
                (double)cache_bench_counter(file, "mpipmem_messages"));
    sample_most(stores, setting, "their bytes, both ways", "MiB",
                (double)cache_bench_counter(file, "mpipmem_message_bytes") / MIB);
    sample_most(stores, setting, "other requests", "requests",
                (double)(cache_bench_counter(file, "mpipmem_store_requests") - before));
    MPI_File_close(&file);
}

BENCH_SUITE(suite_traffic, "cache-traffic", "1000 steps of 4 KiB a store, on 2, 4, ... stores")
{
    if (bench->ranks < 2)
        bench_skip("needs 2 ranks, and is meant for 32");
    for_each_count(bench, 4 * MIB, "level 1", "", count_walk);
    for_each_count(bench, 4 * MIB, "all levels", "pmem_failsafe=all", count_walk);
}

/* ---- A checkpoint, call by call ---- */

/* The counter is the store's, so any open file gives it. */
struct meter {
    const struct stores *stores;
    const char *setting;
    MPI_File file;
    int64_t last;
};

static void sample_call(struct meter *meter, const char *call)
{
    MPI_Barrier(meter->stores->comm);
    int64_t now = cache_bench_counter(meter->file, "mpipmem_store_requests");
    if (call)
        sample_most(meter->stores, meter->setting, call, "requests", (double)(now - meter->last));
    meter->last = now;
}

static void count_checkpoint(const struct stores *stores, const char *setting, const char *hints)
{
    const int transfer = 47008, transfers = (int)cache_bench_scale(stores->bench, 200);
    char other[PATH_MAX];
    struct meter meter = {stores, setting,
                          cache_bench_open(stores->bench, stores->comm,
                                           cache_bench_path(stores->bench, "meter", other), true,
                                           ""),
                          0};
    unsigned char *data = cache_bench_buffer(transfer);
    MPI_Offset size, first = (MPI_Offset)stores->bench->rank * transfers;
    sample_call(&meter, NULL);
    MPI_File file = open_spread(stores, hints);
    sample_call(&meter, "open");
    for (int i = 0; i < transfers; i++)
        MPI_File_write_at(file, (first + i) * transfer, data, transfer, MPI_BYTE,
                          MPI_STATUS_IGNORE);
    sample_call(&meter, "writes");
    sample_most(stores, setting, "bytes sent to another store", "%",
                100.0 * (double)cache_bench_counter(file, "mpipmem_bytes_remote") /
                    ((double)transfers * transfer));
    if (stores->bench->rank == 0)
        MPI_File_get_size(file, &size);
    sample_call(&meter, "size");
    MPI_File_sync(file);
    sample_call(&meter, "sync");
    MPI_File_close(&file);
    sample_call(&meter, "close");
    MPI_File_close(&meter.file);
    free(data);
}

BENCH_SUITE(suite_scale, "cache-scale", "a range of 9 MiB a store, on 2, 4, ... stores")
{
    if (bench->ranks < 2)
        bench_skip("needs 2 ranks, and is meant for 32");
    for_each_count(bench, 0, "defaults", "", count_checkpoint);
    for_each_count(bench, 0, "transactions", "pmem_commit=sync", count_checkpoint);
}
