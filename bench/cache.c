/* What the suites of the MPI-IO cache share. */
#include "cache.h"

#include "../examples/failsafe/apps.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int64_t cache_bench_scale(const struct bench *bench, int64_t full)
{
    return bench->quick ? (full + 63) / 64 : full;
}

unsigned char *cache_bench_buffer(int64_t bytes)
{
    /* The speed of a copy can depend on where in a page it starts. */
    void *buffer = NULL;
    bench_require(posix_memalign(&buffer, 4096, (size_t)bytes) == 0, "posix_memalign");
    memset(buffer, 0x5a, (size_t)bytes);
    return buffer;
}

const char *cache_bench_path(const struct bench *bench, const char *entry, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s", bench->dir, entry);
    return path;
}

MPI_Info cache_bench_info(const struct bench *bench, bool spread, const char *hints)
{
    MPI_Info info = bench_info(bench, spread);
    char key[64], value[64];
    for (int used; sscanf(hints, " %63[^=]=%63s%n", key, value, &used) == 2; hints += used)
        MPI_Info_set(info, key, value);
    return info;
}

MPI_File cache_bench_open(const struct bench *bench, MPI_Comm comm, const char *path, bool spread,
                          const char *hints)
{
    MPI_File file;
    MPI_Info info = cache_bench_info(bench, spread, hints);
    BENCH_MPI(MPI_File_open(comm, path, MPI_MODE_RDWR | MPI_MODE_CREATE, info, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info);
    return file;
}

static void remove_with_versions(const char *path)
{
    char pattern[PATH_MAX + 16];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s.versions/*", path);
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            unlink(found.gl_pathv[i]);
    globfree(&found);
    *strrchr(pattern, '/') = '\0';
    rmdir(pattern);
    unlink(path);
}

static void make_file(const char *path, int64_t bytes)
{
    unsigned char *data = cache_bench_buffer(MIB);
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    for (int64_t left = bytes; left > 0; left -= MIB)
        bench_require(write(fd, data, (size_t)(left < MIB ? left : MIB)) > 0, path);
    bench_require(fsync(fd) == 0 && close(fd) == 0, path);
    free(data);
}

void cache_bench_reset(const struct bench *bench, const char *path, int64_t bytes)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (bench->rank == 0) {
        remove_with_versions(path);
        if (bytes > 0)
            make_file(path, bytes);
        int directory = open(bench->dir, O_RDONLY);
        bench_require(fsync(directory) == 0 && close(directory) == 0, bench->dir);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int64_t cache_bench_counter(MPI_File file, const char *key)
{
    MPI_Info info;
    char value[32] = "";
    int found = 0;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &found);
    MPI_Info_free(&info);
    bench_require(found, key);
    return strtoll(value, NULL, 10);
}

void cache_bench_walk(MPI_File file, MPI_Comm comm, int64_t bytes, int chunk, int64_t steps)
{
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    unsigned char *data = cache_bench_buffer(chunk);
    uint64_t places = (uint64_t)(bytes / chunk / ranks), state = (uint64_t)rank;
    for (int64_t step = 0; step < steps; step++) {
        MPI_Offset offset = ((MPI_Offset)(app_random(&state) % places) * ranks + rank) * chunk;
        MPI_File_read_at(file, offset, data, chunk, MPI_BYTE, MPI_STATUS_IGNORE);
        data[0]++;
        MPI_File_write_at(file, offset, data, chunk, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    free(data);
}
