/* Access patterns on one store with level 1, from open to close, against plain MPI-IO. */
#include "config.h"

#include "../examples/failsafe/apps.h"
#include "cache.h"

#include <fcntl.h>
#include <libpmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef HAVE_HDF5
#include <hdf5.h>
#endif

struct pattern {
    const char *group;
    int64_t bytes;    /* of the file */
    bool exists;      /* beforehand */
    int64_t transfer; /* bytes in one call */
    int64_t steps;    /* calls, or pairs of them, on each rank */
    bool read_back;
    void (*access)(const struct bench *, const struct pattern *, MPI_File);
    /* The same bytes, moved by memcpy and flushes alone to the file's image in the store. */
    void (*floor)(const struct bench *, const struct pattern *, char *image);
    unsigned char *data; /* `transfer` bytes */
};

/* Ranks take turns along the file, a transfer at a time. */
static int64_t offset_of(const struct bench *bench, const struct pattern *pattern, int64_t step)
{
    return (step * bench->ranks + bench->rank) * pattern->transfer;
}

static void stream(const struct bench *bench, const struct pattern *pattern, MPI_File file)
{
    int count = (int)pattern->transfer;
    for (int64_t step = 0; step < pattern->steps; step++)
        MPI_File_write_at(file, offset_of(bench, pattern, step), pattern->data, count, MPI_BYTE,
                          MPI_STATUS_IGNORE);
    for (int64_t step = 0; pattern->read_back && step < pattern->steps; step++)
        MPI_File_read_at(file, offset_of(bench, pattern, step), pattern->data, count, MPI_BYTE,
                         MPI_STATUS_IGNORE);
}

static void stream_floor(const struct bench *bench, const struct pattern *pattern, char *image)
{
    size_t bytes = (size_t)pattern->transfer;
    for (int64_t step = 0; step < pattern->steps; step++)
        pmem_memcpy_persist(image + offset_of(bench, pattern, step), pattern->data, bytes);
    for (int64_t step = 0; pattern->read_back && step < pattern->steps; step++)
        memcpy(pattern->data, image + offset_of(bench, pattern, step), bytes);
}

static void walk(const struct bench *bench, const struct pattern *pattern, MPI_File file)
{
    (void)bench;
    cache_bench_walk(file, MPI_COMM_WORLD, pattern->bytes, (int)pattern->transfer, pattern->steps);
}

/* A write that is whole or absent is persisted twice: in a log, here past the image, and in place.
 */
static void walk_floor(const struct bench *bench, const struct pattern *pattern, char *image)
{
    size_t chunk = (size_t)pattern->transfer;
    char *log = image + pattern->bytes + bench->rank * MIB;
    uint64_t places = (uint64_t)(pattern->bytes / pattern->transfer / bench->ranks);
    uint64_t state = (uint64_t)bench->rank;
    for (int64_t step = 0; step < pattern->steps; step++) {
        char *place = image + offset_of(bench, pattern, (int64_t)(app_random(&state) % places));
        memcpy(pattern->data, place, chunk);
        pattern->data[0]++;
        pmem_memcpy_persist(log + step * pattern->transfer % MIB, pattern->data, chunk);
        pmem_memcpy_persist(place, pattern->data, chunk);
    }
}

static void interleave(const struct bench *bench, const struct pattern *pattern, MPI_File file)
{
    MPI_Datatype every_nth;
    int count = (int)(pattern->transfer / 8);
    MPI_Type_create_resized(MPI_DOUBLE, 0, 8 * bench->ranks, &every_nth);
    MPI_Type_commit(&every_nth);
    MPI_File_set_view(file, 8 * bench->rank, MPI_DOUBLE, every_nth, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, pattern->data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, pattern->data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_Type_free(&every_nth);
}

/* Includes getting the store's pages, but no reading or writing of the real file. */
static double time_floor(const struct bench *bench, const struct pattern *pattern)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/floor", bench->store);
    size_t bytes = (size_t)(pattern->bytes + bench->ranks * MIB);
    double start = bench_start();
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    bench_require(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, path);
    char *image = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    bench_require(image != MAP_FAILED, path);
    pattern->floor(bench, pattern, image);
    double time = bench_stop(start);
    munmap(image, bytes);
    close(fd);
    unlink(path);
    return time;
}

static double time_pattern(const struct bench *bench, const struct pattern *pattern,
                           const char *hints, bool sync)
{
    char path[PATH_MAX];
    cache_bench_path(bench, "file", path);
    cache_bench_reset(bench, path, pattern->exists ? pattern->bytes : 0);
    double start = bench_start();
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, path, false, hints);
    pattern->access(bench, pattern, file);
    if (sync)
        MPI_File_sync(file);
    MPI_File_close(&file);
    return bench_stop(start);
}

static void compare(const struct bench *bench, struct pattern pattern)
{
    const char *group = pattern.group;
    pattern.data = cache_bench_buffer(pattern.transfer);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample(group, "plain", "s", time_pattern(bench, &pattern, PLAIN, false));
        /* The fair baseline on DAX or a disk, where a cached close flushes the real file. */
        bench_sample(group, "plain, synced", "s", time_pattern(bench, &pattern, PLAIN, true));
        bench_sample(group, "cached", "s", time_pattern(bench, &pattern, "", false));
        bench_sample(group, "cached, default flush", "s",
                     time_pattern(bench, &pattern, DEFAULTS, false));
        bench_sample(group, "floor: memcpy and flush", "s", time_floor(bench, &pattern));
    }
    free(pattern.data);
}

/* About `bytes` in all, in whole rounds of transfers. */
static void compare_stream(const struct bench *bench, const char *group, int64_t bytes,
                           int64_t transfer, bool read_back)
{
    int64_t round = transfer * bench->ranks;
    int64_t steps = (cache_bench_scale(bench, bytes) + round - 1) / round;
    compare(bench, (struct pattern){.group = group,
                                    .bytes = steps * round,
                                    .transfer = transfer,
                                    .steps = steps,
                                    .read_back = read_back,
                                    .access = stream,
                                    .floor = stream_floor});
}

BENCH_SUITE(suite_walk, "cache-walk", "a million 64-byte reads and write-backs a rank")
{
    compare(bench, (struct pattern){.group = "64 MiB",
                                    .bytes = cache_bench_scale(bench, 64 * MIB),
                                    .exists = true,
                                    .transfer = 64,
                                    .steps = cache_bench_scale(bench, 1000000),
                                    .access = walk,
                                    .floor = walk_floor});
}

BENCH_SUITE(suite_interleaved, "cache-interleaved", "collective write and read, 8 bytes in turn")
{
    int64_t transfer = cache_bench_scale(bench, 32 * MIB) / bench->ranks / 8 * 8;
    compare(bench, (struct pattern){.group = "32 MiB",
                                    .bytes = transfer * bench->ranks,
                                    .transfer = transfer,
                                    .steps = 1,
                                    .read_back = true,
                                    .access = interleave,
                                    .floor = stream_floor});
}

BENCH_SUITE(suite_stream, "cache-stream", "8 MiB writes")
{
    compare_stream(bench, "512 MiB", 512 * MIB, 8 * MIB, false);
}

BENCH_SUITE(suite_ior, "cache-ior", "IOR's patterns on a shared file: write, then read")
{
    compare_stream(bench, "64 MiB in 512-byte transfers", 64 * MIB, 512, true);
    compare_stream(bench, "128 MiB in 47008-byte transfers", 128 * MIB, 47008, true);
    compare_stream(bench, "128 MiB in 2 MiB transfers", 128 * MIB, 2 * MIB, true);
}

#ifdef HAVE_HDF5

enum { FIELDS = 4 };

/* Cubes of doubles in chunks. Ranks split the fastest dimension, so their rows interleave. */
static void write_fields(const struct bench *bench, hid_t file, hsize_t side, const void *data)
{
    hsize_t whole[3] = {side, side, side * (hsize_t)bench->ranks}, part[3] = {side, side, side};
    hsize_t start[3] = {0, 0, side * (hsize_t)bench->rank},
            chunk[3] = {side / 4, side / 4, whole[2]};
    hid_t in_file = H5Screate_simple(3, whole, NULL), in_memory = H5Screate_simple(3, part, NULL);
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE), transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, NULL, part, NULL);
    H5Pset_chunk(layout, 3, chunk);
    H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE);
    for (int field = 0; field < FIELDS; field++) {
        const char name[] = {(char)('a' + field), '\0'};
        hid_t set =
            H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, in_file, H5P_DEFAULT, layout, H5P_DEFAULT);
        bench_require(H5Dwrite(set, H5T_NATIVE_DOUBLE, in_memory, in_file, transfer, data) >= 0,
                      "H5Dwrite");
        H5Dclose(set);
    }
    H5Pclose(transfer);
    H5Pclose(layout);
    H5Sclose(in_memory);
    H5Sclose(in_file);
}

static double time_hdf5(const struct bench *bench, hsize_t side, const void *data, bool spread,
                        const char *hints, bool sync)
{
    char path[PATH_MAX];
    cache_bench_reset(bench, cache_bench_path(bench, "file.h5", path), 0);
    MPI_Info info = cache_bench_info(bench, spread, hints);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, info);
    double start = bench_start();
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    write_fields(bench, file, side, data);
    bench_require((!sync || H5Fflush(file, H5F_SCOPE_GLOBAL) >= 0) && H5Fclose(file) >= 0, path);
    double time = bench_stop(start);
    H5Pclose(access);
    MPI_Info_free(&info);
    return time;
}

static void compare_hdf5(const struct bench *bench)
{
    const char *group = "4 fields of 128^3 doubles a rank";
    int64_t side = bench->quick ? 16 : 128, bytes = 8 * side * side * side;
    struct pattern floor = {.bytes = bytes * FIELDS * bench->ranks,
                            .transfer = bytes,
                            .steps = FIELDS,
                            .floor = stream_floor,
                            .data = cache_bench_buffer(bytes)};
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        const void *data = floor.data;
        bench_sample(group, "plain", "s", time_hdf5(bench, side, data, false, PLAIN, false));
        bench_sample(group, "plain, synced", "s", time_hdf5(bench, side, data, false, PLAIN, true));
        bench_sample(group, "cached", "s", time_hdf5(bench, side, data, false, "", false));
        bench_sample(group, "cached, default flush", "s",
                     time_hdf5(bench, side, data, false, DEFAULTS, false));
        bench_sample(group, "that with a store a rank", "s",
                     time_hdf5(bench, side, data, true, DEFAULTS, false));
        bench_sample(group, "floor: memcpy and flush", "s", time_floor(bench, &floor));
    }
    free(floor.data);
}

#endif

BENCH_SUITE(suite_hdf5, "cache-hdf5", "a chunked, collective HDF5 checkpoint")
{
#ifdef HAVE_HDF5
    compare_hdf5(bench);
#else
    (void)bench;
    bench_skip("not configured --with-hdf5");
#endif
}

/* Microseconds a step, from open to close. */
static double time_long_walk(const struct bench *bench, const char *path, const char *prefix,
                             const char *hints, int64_t steps)
{
    char name[PATH_MAX + 8];
    int64_t bytes = cache_bench_scale(bench, 16 * MIB);
    snprintf(name, sizeof name, "%s%s", prefix, path);
    steps = cache_bench_scale(bench, steps);
    cache_bench_reset(bench, path, bytes);
    double start = bench_start();
    MPI_File file = cache_bench_open(bench, MPI_COMM_WORLD, name, false, hints);
    cache_bench_walk(file, MPI_COMM_WORLD, bytes, 4 * KIB, steps);
    MPI_File_close(&file);
    double time = bench_stop(start);
    cache_bench_reset(bench, path, 0);
    return time * 1e6 / (double)steps;
}

/* Plain MPI-IO pays for each step and for little else, so a short walk gives its rate. */
BENCH_SUITE(suite_orangefs, "cache-orangefs", "a long random walk on $MPIPMEM_TEST_ORANGEFS")
{
    const char *volume = getenv("MPIPMEM_TEST_ORANGEFS"), *group = "4 KiB steps in 16 MiB";
    if (!volume || !*volume) {
        bench_skip("MPIPMEM_TEST_ORANGEFS does not name a directory on an OrangeFS mount");
        return;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", volume, strrchr(bench->dir, '/') + 1);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample(group, "plain, 2000 steps", "us/step",
                     time_long_walk(bench, path, "", PLAIN, 2000));
        bench_sample(group, "cached, 500000 steps", "us/step",
                     time_long_walk(bench, path, "", "", 500000));
#ifdef HAVE_ORANGEFS
        bench_sample(group, "cached, pvfs2:, 500000 steps", "us/step",
                     time_long_walk(bench, path, "pvfs2:", "", 500000));
#endif
    }
}
