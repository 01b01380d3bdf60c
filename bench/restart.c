/* What a state costs at the start of a job and after a crash, and what each level adds. */
#include "config.h"

#include "bench.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef HAVE_ISAL
static const bool has_parity = true;
#else
static const bool has_parity = false;
#endif

enum { MIB = 1 << 20, PAGE = 4096, WARM_UP = 3 };
enum kind { COPIED, TRACKED, PAIR, KINDS };
static const char *const kind_names[KINDS] = {"copied", "tracked", "pair"};

/* One state with one object. */
struct run {
    const struct bench *bench;
    enum kind kind;
    const char *redundancy; /* NULL at level 1 */
    const char *stores;     /* NULL for the benchmark's own */
    size_t bytes;
    char *data, *next;
    mpipmem_state *state;
};

static struct run make_run(const struct bench *bench, enum kind kind, const char *redundancy)
{
    struct run run = {bench, kind, redundancy, .bytes = (size_t)(bench->quick ? 5 : 128) * MIB};
    if (kind == COPIED) {
        run.data = malloc(run.bytes);
        if (run.data)
            memset(run.data, 1, run.bytes);
        bench_require(run.data != NULL, "memory for an array");
    }
    return run;
}

static void end_run(struct run *run)
{
    if (run->state)
        BENCH_MPI(mpipmem_state_drop(&run->state));
    if (run->kind == COPIED)
        free(run->data);
}

/* These give the milliseconds of the slowest rank. */
static double open_state(struct run *run)
{
    MPI_Info info = bench_info(run->bench, true);
    MPI_Info_set(info, "pmem_flush", "auto");
    if (run->stores)
        MPI_Info_set(info, "pmem_path", run->stores);
    if (run->redundancy) {
        MPI_Info_set(info, "pmem_failsafe", "log");
        MPI_Info_set(info, "pmem_redundancy", run->redundancy);
    }
    double start = bench_start();
    BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, "restart", info, &run->state));
    if (run->kind == COPIED)
        BENCH_MPI(mpipmem_state_add(run->state, "u", run->data, run->bytes));
    else if (run->kind == TRACKED)
        BENCH_MPI(mpipmem_state_alloc(run->state, "u", run->bytes, (void *)&run->data));
    else
        BENCH_MPI(mpipmem_state_alloc_pair(run->state, "u", run->bytes, (void *)&run->data,
                                           (void *)&run->next));
    double seconds = bench_stop(start);
    MPI_Info_free(&info);
    return 1e3 * seconds;
}

static double commit(struct run *run)
{
    double start = bench_start();
    BENCH_MPI(mpipmem_state_commit(run->state));
    return 1e3 * bench_stop(start);
}

static double commit_all(struct run *run, int value)
{
    memset(run->kind == PAIR ? run->next : run->data, value, run->bytes);
    return commit(run);
}

/* Changes a hundredth of the pages, at random. */
static double commit_some(struct run *run, unsigned *seed)
{
    size_t pages = run->bytes / PAGE;
    for (size_t i = 0; i < pages / 100; i++)
        run->data[(size_t)rand_r(seed) % pages * PAGE]++;
    return commit(run);
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

/* Closes the state, whose bytes are all `value`, and opens it again. */
static double restart(struct run *run, int value, bool lose)
{
    BENCH_MPI(mpipmem_state_close(&run->state));
    if (run->kind == COPIED)
        memset(run->data, 0, run->bytes);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/0", run->bench->store);
    if (lose && run->bench->rank == 0)
        bench_require(nftw(path, remove_file, 8, FTW_DEPTH | FTW_PHYS) == 0, "to delete a store");
    double time = open_state(run);
    bench_require(run->data[0] == value && !memcmp(run->data, run->data + 1, run->bytes - 1),
                  "the state to come back");
    return time;
}

static double transfer(const struct run *run, const char *path, bool writing)
{
    double start = bench_start();
    int fd = open(path, writing ? O_WRONLY | O_CREAT : O_RDONLY, 0600);
    ssize_t done = writing ? write(fd, run->data, run->bytes) : read(fd, run->data, run->bytes);
    bench_require(done == (ssize_t)run->bytes && close(fd) == 0, "a plain file in the store");
    return 1e3 * bench_stop(start);
}

BENCH_SUITE(start, "restart", "a state's open and first commit, and a restart")
{
    static const char first[] = "open and first commit", again[] = "local restart";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/plain.%d", bench->store, bench->rank);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        struct run run = make_run(bench, COPIED, NULL);
        bench_sample(first, "write a new file", "ms", transfer(&run, path, true));
        bench_sample(again, "read the file", "ms", transfer(&run, path, false));
        unlink(path);
        end_run(&run);
        for (int kind = 0; kind < KINDS; kind++) {
            run = make_run(bench, kind, NULL);
            double opening = open_state(&run);
            bench_sample(first, kind_names[kind], "ms", opening + commit_all(&run, 2));
            bench_sample("second commit", kind_names[kind], "ms", commit_all(&run, 3));
            bench_sample(again, kind_names[kind], "ms", restart(&run, 3, false));
            end_run(&run);
        }
    }
}

static void measure_redundancy(const struct bench *bench, const char *redundancy)
{
    const char *name = redundancy ? redundancy : "level 1";
    unsigned seed = (unsigned)bench->rank;
    for (int kind = 0; kind < KINDS; kind++) {
        static const char *const groups[KINDS] = {"commit, copied", "commit, 1% of tracked",
                                                  "commit, pair"};
        struct run run = make_run(bench, kind, redundancy);
        open_state(&run);
        for (int i = 0; i < WARM_UP + 3; i++) {
            double time = kind == TRACKED ? commit_some(&run, &seed) : commit_all(&run, 2);
            if (i >= WARM_UP && (redundancy || kind != PAIR))
                bench_sample(groups[kind], name, "ms", time);
        }
        if (kind == COPIED && redundancy) {
            bench_sample("restart", name, "ms", restart(&run, 2, false));
            bench_sample("restart after a lost store", name, "ms", restart(&run, 2, true));
        }
        end_run(&run);
    }
}

BENCH_SUITE(redundancy, "redundancy", "commits and restarts with ring copies and with parity")
{
    if (bench->ranks < 2) {
        bench_skip("it needs two ranks");
        return;
    }
    if (!has_parity)
        bench_skip("parity needs a build with ISA-L");
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        measure_redundancy(bench, "copy");
        if (has_parity)
            measure_redundancy(bench, "parity");
        measure_redundancy(bench, NULL);
    }
}

/* What this process has made the kernel send to disks, in MiB. */
static double written(void)
{
    char line[64];
    double bytes = 0;
    FILE *file = fopen("/proc/self/io", "re");
    bench_require(file != NULL, "/proc/self/io");
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "write_bytes:", 12) == 0)
            bytes = strtod(line + 12, NULL);
    (void)fclose(file);
    return bytes / MIB;
}

BENCH_SUITE(disk, "tracked-disk", "what small changes write to a store beside the real files")
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/store", bench->dir);
    struct run run = make_run(bench, TRACKED, NULL);
    run.stores = path;
    unsigned seed = (unsigned)bench->rank;
    open_state(&run);
    commit_some(&run, &seed);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        double before = written();
        bench_sample("time of a commit", "tracked", "ms", commit_some(&run, &seed));
        bench_sample("a rank's bytes", "changed", "MiB", (double)run.bytes / 100 / MIB);
        bench_sample("a rank's bytes", "written", "MiB", written() - before);
    }
    end_run(&run);
}
