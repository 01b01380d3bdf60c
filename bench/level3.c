/* What it costs to keep a state on the file system, and to restart from there. */
#include "bench.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EVERY = 4, COLUMNS = 4096 };

/* One global array of doubles, in blocks of rows or of columns. */
struct array {
    const struct bench *bench;
    bool is_pair;
    int opens; /* each goes to empty stores */
    size_t bytes;
    char *data, *next;
    mpipmem_state *state;
};

/* These give the milliseconds of the slowest rank. */
static double open_array(struct array *array, bool by_columns)
{
    const struct bench *bench = array->bench;
    char text[PATH_MAX];
    MPI_Info info = bench_info(bench, true);
    snprintf(text, sizeof text, "%s/%d-%%r", bench->store, array->opens++);
    MPI_Info_set(info, "pmem_path", text);
    MPI_Info_set(info, "pmem_flush", "auto");
    MPI_Info_set(info, "pmem_failsafe", "checkpoint");
    MPI_Info_set(info, "pmem_checkpoint_dir", bench->dir);
    snprintf(text, sizeof text, "%d", EVERY);
    MPI_Info_set(info, "pmem_checkpoint_every", text);

    int64_t rows = (int64_t)(array->bytes / sizeof(double)) / COLUMNS / bench->ranks * bench->ranks;
    int64_t global[] = {rows, (int64_t)COLUMNS * bench->ranks}, start[] = {0, 0};
    int64_t count[] = {global[0], global[1]};
    count[by_columns] /= bench->ranks;
    start[by_columns] = count[by_columns] * bench->rank;
    array->bytes = (size_t)(count[0] * count[1]) * sizeof(double);

    double begin = bench_start();
    BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, "level3", info, &array->state));
    BENCH_MPI(mpipmem_state_shape(array->state, "u", MPI_DOUBLE, 2, global, start, count, NULL));
    if (array->is_pair)
        BENCH_MPI(mpipmem_state_alloc_pair(array->state, "u", array->bytes, (void *)&array->data,
                                           (void *)&array->next));
    else
        BENCH_MPI(mpipmem_state_add(array->state, "u", array->data, array->bytes));
    double seconds = bench_stop(begin);
    MPI_Info_free(&info);
    return 1e3 * seconds;
}

static double commit(struct array *array)
{
    memset(array->is_pair ? array->next : array->data, 7, array->bytes);
    double begin = bench_start();
    BENCH_MPI(mpipmem_state_commit(array->state));
    return 1e3 * bench_stop(begin);
}

/* Returns once the copy of a version has all its marks, and its threads have had time to end. */
static void await_copy(const struct bench *bench, int version)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/level3.versions/*/*.%d.0/*.ok", bench->dir, version);
    for (size_t marks = 0; marks < (size_t)bench->ranks; usleep(2000)) {
        glob_t found = {0};
        marks = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
        globfree(&found);
    }
    usleep(bench->quick ? 20000 : 200000);
}

static double transfer_plain(const struct array *array, bool writing)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/plain.%d", array->bench->dir, array->bench->rank);
    double begin = bench_start();
    int fd = open(path, writing ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY, 0600);
    ssize_t done =
        writing ? write(fd, array->data, array->bytes) : read(fd, array->data, array->bytes);
    bench_require(done == (ssize_t)array->bytes && !(writing && fsync(fd)) && close(fd) == 0,
                  "a plain file");
    double time = 1e3 * bench_stop(begin);
    if (!writing)
        unlink(path);
    return time;
}

static void measure_commits(struct array *array)
{
    const char *group = array->is_pair ? "commit, pair" : "commit, copied";
    for (int version = 1; version < EVERY - 1; version++)
        commit(array);
    bench_sample(group, "starts no copy", "ms", commit(array));
    bench_sample(group, "starts a copy", "ms", commit(array));
    bench_sample(group, "during a copy", "ms", commit(array));
    await_copy(array->bench, EVERY);
}

static void measure_restart(struct array *array, const char *variant, bool by_columns)
{
    memset(array->data, 0, array->bytes);
    bench_sample("restart on empty stores", variant, "ms", open_array(array, by_columns));
    bench_require(array->data[0] == 7 && !memcmp(array->data, array->data + 1, array->bytes - 1),
                  "the array to come back");
}

/* An old job's stores would only take room. */
static void remove_stores(const struct array *array)
{
    char pattern[PATH_MAX];
    glob_t found = {0};
    snprintf(pattern, sizeof pattern, "%s/*-%d/sets/*/*/*", array->bench->store,
             array->bench->rank);
    (void)glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
}

BENCH_SUITE(level3, "level3", "a state's copies to the file system, and restarts from there")
{
    size_t bytes = (size_t)(bench->quick ? 4 : 128) << 20;
    struct array copied = {bench, .bytes = bytes, .data = calloc(bytes, 1)};
    bench_require(copied.data != NULL, "memory for an array");
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        struct array pair = {bench, true, copied.opens++, .bytes = bytes};
        open_array(&pair, false);
        measure_commits(&pair);
        BENCH_MPI(mpipmem_state_drop(&pair.state));

        open_array(&copied, false);
        measure_commits(&copied);
        bench_sample("a whole copy", "write and fsync", "ms", transfer_plain(&copied, true));
        double begin = bench_start();
        BENCH_MPI(mpipmem_state_close(&copied.state));
        bench_sample("a whole copy", "close", "ms", 1e3 * bench_stop(begin));

        bench_sample("restart on empty stores", "read a file", "ms",
                     transfer_plain(&copied, false));
        remove_stores(&copied);
        measure_restart(&copied, "same division", false);
        BENCH_MPI(mpipmem_state_close(&copied.state));
        remove_stores(&copied);
        measure_restart(&copied, "rows to columns", true);
        BENCH_MPI(mpipmem_state_drop(&copied.state));
    }
    free(copied.data);
}
