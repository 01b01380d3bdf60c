/* What a program that is only relinked pays, and what it gains by a drain in the background. */
#include "../examples/failsafe/apps.h"
#include "cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct writes {
    const char *group;
    int64_t bytes; /* of each file */
    int transfer;
    bool in_turn; /* if not, each rank has a range */
    int files;
};

static void write_share(const struct bench *bench, const struct writes *writes, MPI_File file,
                        const void *data)
{
    int64_t round = (int64_t)writes->transfer * bench->ranks;
    int64_t steps = (writes->bytes + round - 1) / round;
    for (int64_t step = 0; step < steps; step++) {
        int64_t place =
            writes->in_turn ? step * bench->ranks + bench->rank : bench->rank * steps + step;
        MPI_File_write_at(file, place * writes->transfer, data, writes->transfer, MPI_BYTE,
                          MPI_STATUS_IGNORE);
    }
}

static const char *name_file(const struct bench *bench, int number, char path[PATH_MAX])
{
    char entry[32];
    snprintf(entry, sizeof entry, "file%d", number);
    return cache_bench_path(bench, entry, path);
}

static void remove_files(const struct bench *bench, int count)
{
    char path[PATH_MAX];
    MPI_Barrier(MPI_COMM_WORLD);
    for (int number = 1; number < count && bench->rank == 0; number++)
        unlink(name_file(bench, number, path));
    cache_bench_reset(bench, name_file(bench, 0, path), 0);
}

static double time_writes(const struct bench *bench, const struct writes *writes, bool spread,
                          const char *hints)
{
    char path[PATH_MAX];
    unsigned char *data = cache_bench_buffer(writes->transfer);
    double start = bench_start();
    for (int number = 0; number < writes->files; number++) {
        name_file(bench, number, path);
        MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, spread, hints);
        write_share(bench, writes, file, data);
        MPI_File_close(&file);
    }
    double time = bench_stop(start);
    remove_files(bench, writes->files);
    free(data);
    return time;
}

BENCH_SUITE(suite_relink, "cache-relink", "writes with default hints, from open to close")
{
    int64_t bytes = cache_bench_scale(bench, 128 * MIB);
    const struct writes all[] = {
        {"128 MiB in 47008-byte writes, ranks in turn", bytes, 47008, true, 1},
        {"128 MiB in 2 MiB writes, a range a rank", bytes, 2 * MIB, false, 1},
        {"128 MiB in 4 KiB writes, a range a rank", bytes, 4 * KIB, false, 1},
        {"300 files, 4 KiB a rank", 1, 4 * KIB, false, (int)cache_bench_scale(bench, 300)},
    };
    for (const struct writes *at = all; at < all + sizeof all / sizeof *all; at++)
        for (int repeat = 0; repeat < bench->repeats; repeat++) {
            bench_sample(at->group, "plain", "s", time_writes(bench, at, false, PLAIN));
            bench_sample(at->group, "one store", "s", time_writes(bench, at, false, DEFAULTS));
            bench_sample(at->group, "a store a rank", "s", time_writes(bench, at, true, DEFAULTS));
        }
}

/* Mean seconds, of all checkpoints but the first. */
struct checkpoints {
    double blocked, between;
};

/* After each, every rank does `work` or, if that is 0, sleeps for a second. */
static struct checkpoints time_checkpoints(const struct bench *bench, bool spread,
                                           const char *hints, int64_t work)
{
    enum { CHECKPOINTS = 3 };
    const struct writes writes = {"", cache_bench_scale(bench, 128 * MIB), MIB, false, 1};
    char path[PATH_MAX];
    unsigned char *data = cache_bench_buffer(writes.transfer);
    struct checkpoints mean = {0, 0};
    for (int number = 0; number < CHECKPOINTS; number++) {
        double weight = number ? 1.0 / (CHECKPOINTS - 1) : 0, start = bench_start();
        name_file(bench, number, path);
        MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, spread, hints);
        write_share(bench, &writes, file, data);
        MPI_File_sync(file);
        MPI_File_close(&file);
        mean.blocked += weight * bench_stop(start);
        start = bench_start();
        if (work)
            app_work(work);
        else
            usleep(cache_bench_scale(bench, 999999));
        mean.between += weight * bench_stop(start);
    }
    remove_files(bench, CHECKPOINTS);
    free(data);
    return mean;
}

static void sample_checkpoints(const struct bench *bench, const char *variant, bool spread,
                               const char *hints, int64_t work)
{
    struct checkpoints mean = time_checkpoints(bench, spread, hints, work);
    bench_sample("time blocked", variant, "s", mean.blocked);
    if (work)
        bench_sample("the computation after a checkpoint", variant, "s", mean.between);
}

static void compare_drains(const struct bench *bench, int64_t work)
{
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_checkpoints(bench, "plain", false, PLAIN, work);
        sample_checkpoints(bench, "background", false, DEFAULTS " pmem_drain=background", work);
        if (bench->ranks > 1)
            sample_checkpoints(bench, "background, log", true,
                               DEFAULTS " pmem_drain=background pmem_failsafe=log", work);
    }
}

BENCH_SUITE(suite_burst, "cache-burst", "synced checkpoints of 128 MiB, a second's sleep apart")
{
    compare_drains(bench, 0);
}

BENCH_SUITE(suite_busy, "cache-burst-busy", "the same, with a second's computation on every rank")
{
    const int64_t rounds = cache_bench_scale(bench, 20000000);
    double start = bench_start();
    app_work(rounds);
    compare_drains(bench, cache_bench_scale(bench, (int64_t)((double)rounds / bench_stop(start))));
}
