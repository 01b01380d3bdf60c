/* What the fail-safe levels cost, with one store for each rank. */
#include "../examples/failsafe/apps.h"
#include "cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNPROTECTED "pmem_failsafe=none"
#define ALL_FULL "pmem_failsafe=all"
#define ALL_DELTA "pmem_failsafe=all pmem_checkpoint_format=delta"

static bool has_two_stores(const struct bench *bench)
{
    if (bench->ranks < 2)
        bench_skip("needs 2 ranks");
    return bench->ranks >= 2;
}

/* ---- The paper's applications ---- */

/* From open to close, on input that is on the disk and has no versions yet. */
static double time_app(const struct bench *bench, const struct app *app,
                       const struct app_options *options, const char *hints)
{
    char path[PATH_MAX];
    cache_bench_reset(bench, cache_bench_path(bench, app->name, path), 0);
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, PLAIN);
    app->prepare(file, options);
    MPI_File_sync(file);
    MPI_File_close(&file);

    double start = bench_start();
    file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, hints);
    app->run(file, options);
    MPI_File_close(&file);
    return bench_stop(start);
}

/* The time of an application's computation alone, with every rank at it. */
static double time_work(int64_t rounds)
{
    double start = bench_start();
    app_work(rounds);
    return bench_stop(start);
}

/* Sets the computation to nine times the I/O, as it is without protection. */
static void make_io_a_tenth(const struct bench *bench, const struct app *app,
                            struct app_options *options)
{
    enum { SAMPLES = 5 };
    const int64_t rounds = cache_bench_scale(bench, 20000000);
    double io[SAMPLES], work[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        io[i] = bench->quick ? 0.001 : time_app(bench, app, options, UNPROTECTED);
        work[i] = time_work(rounds);
    }
    double rate = (double)rounds / bench_median(work, SAMPLES);
    options->work = (int64_t)(9 * bench_median(io, SAMPLES) * rate / (double)options->steps);
}

static void sample_levels(const struct bench *bench, const char *group, const struct app *app,
                          const struct app_options *options)
{
    bench_sample(group, "no protection", "s", time_app(bench, app, options, UNPROTECTED));
    bench_sample(group, "all levels, full", "s", time_app(bench, app, options, ALL_FULL));
    bench_sample(group, "all levels, delta", "s", time_app(bench, app, options, ALL_DELTA));
}

/* The applications' own arithmetic gives way to work that can be set. */
static void compare_levels(const struct bench *bench, const struct app *app,
                           struct app_options alone)
{
    if (!has_two_stores(bench))
        return;
    alone.io_only = true;
    struct app_options computing = alone;
    make_io_a_tenth(bench, app, &computing);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_levels(bench, "I/O a tenth of the run", app, &computing);
        bench_sample("I/O a tenth of the run", "the computation alone", "s",
                     time_work(computing.work * computing.steps));
        sample_levels(bench, "no computation", app, &alone);
    }
}

/* The paper's walk of 6000 steps, with a sync every 2000. */
static struct app_options walk_on(const struct bench *bench, int64_t bytes)
{
    struct app_options walk = app_walk.defaults;
    walk.size = cache_bench_scale(bench, bytes) / walk.chunk;
    walk.sync_every = cache_bench_scale(bench, walk.sync_every);
    walk.steps = 3 * walk.sync_every;
    walk.io_only = true;
    return walk;
}

static struct app_options graph_of(const struct bench *bench)
{
    return (struct app_options){.size = cache_bench_scale(bench, 2000), .steps = 5};
}

static struct app_options blur_of(const struct bench *bench)
{
    return (struct app_options){.size = cache_bench_scale(bench, 3000), .steps = 10};
}

BENCH_SUITE(suite_walk, "failsafe-walk", "random walk of 4 KiB steps on 64 MiB, 3 syncs")
{
    compare_levels(bench, &app_walk, walk_on(bench, 64 * MIB));
}

BENCH_SUITE(suite_wide_walk, "failsafe-walk-1g", "the same on 1 GiB, without computation")
{
    struct app_options walk = walk_on(bench, 1024 * MIB);
    for (int repeat = 0; repeat < bench->repeats && has_two_stores(bench); repeat++)
        sample_levels(bench, "no computation", &app_walk, &walk);
}

BENCH_SUITE(suite_graph, "failsafe-graph", "5 powers of a graph of 2000 vertices")
{
    compare_levels(bench, &app_graph, graph_of(bench));
}

BENCH_SUITE(suite_blur, "failsafe-blur", "10 passes over 9 megapixels")
{
    compare_levels(bench, &app_blur, blur_of(bench));
}

static void compare_with_plain(const struct bench *bench, const struct app *app,
                               struct app_options options)
{
    options.io_only = true;
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample(app->name, "plain", "s", time_app(bench, app, &options, PLAIN));
        bench_sample(app->name, "a store a rank", "s", time_app(bench, app, &options, DEFAULTS));
    }
}

BENCH_SUITE(suite_apps, "cache-apps", "the I/O of those three, with default hints")
{
    compare_with_plain(bench, &app_walk, walk_on(bench, 64 * MIB));
    compare_with_plain(bench, &app_graph, graph_of(bench));
    compare_with_plain(bench, &app_blur, blur_of(bench));
}

static void sample_walk(const struct bench *bench, const char *group, const char *variant,
                        const char *hints, int64_t sync_every)
{
    struct app_options walk = walk_on(bench, 64 * MIB);
    walk.sync_every = cache_bench_scale(bench, sync_every);
    bench_sample(group, variant, "s", time_app(bench, &app_walk, &walk, hints));
}

BENCH_SUITE(suite_levels, "failsafe-levels", "the walk by level, and by copies of the log")
{
    char variant[32], hints[64];
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_walk(bench, "levels", "none", UNPROTECTED, 2000);
        sample_walk(bench, "levels", "node", "pmem_failsafe=node", 2000);
        sample_walk(bench, "levels", "node, checkpoint", "pmem_failsafe=checkpoint", 2000);
        for (int copies = 1; copies < bench->ranks && copies <= 5; copies++) {
            snprintf(variant, sizeof variant, "node, log, copies: %d", copies);
            snprintf(hints, sizeof hints, "pmem_failsafe=log pmem_copies=%d", copies);
            sample_walk(bench, "levels", variant, hints, 2000);
        }
    }
}

BENCH_SUITE(suite_frequency, "failsafe-frequency", "the walk by steps between versions")
{
    const int intervals[] = {500, 1000, 2000, 6000};
    char group[32];
    for (int repeat = 0; repeat < bench->repeats && has_two_stores(bench); repeat++)
        for (int i = 0; i < 4; i++) {
            snprintf(group, sizeof group, "a sync every %d steps", intervals[i]);
            sample_walk(bench, group, "no protection", UNPROTECTED, intervals[i]);
            sample_walk(bench, group, "all levels, full", ALL_FULL, intervals[i]);
            sample_walk(bench, group, "all levels, delta", ALL_DELTA, intervals[i]);
        }
}

/* ---- Versions ---- */

/* Each rank copies its share of the file through a buffer, and flushes. */
static double time_plain_copy(const struct bench *bench, const char *from, int64_t bytes)
{
    char to[PATH_MAX];
    cache_bench_reset(bench, cache_bench_path(bench, "copy", to), 0);
    unsigned char *buffer = cache_bench_buffer(MIB);
    int64_t first, last;
    app_share(bytes / MIB, &first, &last);
    double start = bench_start();
    int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT, 0600);
    for (int64_t at = first * MIB; at < last * MIB; at += MIB)
        bench_require(
            pread(source, buffer, MIB, at) == MIB && pwrite(target, buffer, MIB, at) == MIB, to);
    bench_require(fdatasync(target) == 0 && close(target) == 0 && close(source) == 0, to);
    double time = bench_stop(start);
    free(buffer);
    cache_bench_reset(bench, to, 0);
    return time;
}

/* Rank 0 changes the first `bytes`; then the time of the sync. */
static double time_sync(const struct bench *bench, MPI_File file, int64_t bytes)
{
    unsigned char *data = cache_bench_buffer(bytes);
    if (bench->rank == 0)
        MPI_File_write_at(file, 0, data, (int)bytes, MPI_BYTE, MPI_STATUS_IGNORE);
    free(data);
    double start = bench_start();
    MPI_File_sync(file);
    return bench_stop(start);
}

/* The file is lost, and an open brings it back. */
static double time_restore(const struct bench *bench, const char *path, int64_t bytes)
{
    struct stat status;
    if (bench->rank == 0)
        unlink(path);
    double start = bench_start();
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, "pmem_version=latest");
    double time = bench_stop(start);
    MPI_File_close(&file);
    bench_require(stat(path, &status) == 0 && status.st_size == bytes, "the restored size");
    return time;
}

BENCH_SUITE(suite_full, "failsafe-full",
            "a full version, written by a sync and restored by an open")
{
    char path[PATH_MAX], group[32];
    cache_bench_path(bench, "file", path);
    for (int repeat = 0; repeat < bench->repeats; repeat++)
        for (int64_t mebibytes = 64; mebibytes <= 512; mebibytes *= 8) {
            int64_t bytes = cache_bench_scale(bench, mebibytes) * MIB;
            double amount = (double)bytes / MIB;
            snprintf(group, sizeof group, "%.0f MiB", amount);
            cache_bench_reset(bench, path, bytes);
            bench_sample(group, "plain parallel copy", "MiB/s",
                         amount / time_plain_copy(bench, path, bytes));
            MPI_File file =
                cache_bench_open(bench, MPI_COMM_WORLD, path, true, "pmem_failsafe=checkpoint");
            bench_sample(group, "version", "MiB/s", amount / time_sync(bench, file, 1));
            MPI_File_close(&file);
            bench_sample(group, "restore", "MiB/s", amount / time_restore(bench, path, bytes));
        }
}

static void sample_deltas(const struct bench *bench, int64_t bytes, const char *variant,
                          const char *hints)
{
    char path[PATH_MAX], group[48];
    cache_bench_reset(bench, cache_bench_path(bench, "file", path), bytes);
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, true, hints);
    time_sync(bench, file, 1); /* the first version is full */
    for (int64_t changed = 4 * KIB; changed <= bytes / 8; changed *= 16) {
        snprintf(group, sizeof group, "%lld KiB changed", (long long)(changed / KIB));
        bench_sample(group, variant, "ms", 1e3 * time_sync(bench, file, changed));
    }
    MPI_File_close(&file);
}

BENCH_SUITE(suite_delta, "failsafe-delta", "a sync of a 256 MiB file, by how much changed")
{
    int64_t bytes = cache_bench_scale(bench, 256 * MIB);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        sample_deltas(bench, bytes, "no version", "pmem_writeback=sync");
        sample_deltas(bench, bytes, "delta",
                      "pmem_writeback=sync pmem_failsafe=checkpoint pmem_checkpoint_format=delta");
        sample_deltas(bench, bytes, "full", "pmem_writeback=sync pmem_failsafe=checkpoint");
    }
}
