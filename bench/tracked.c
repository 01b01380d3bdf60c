/* Commits of tracked memory beside the classic incremental checkpoint, which catches the first
 * write to each page with mprotect. Times cover the writes, where the faults are, and the commit.
 */
#include "bench.h"

#include <libpmem.h>
#include <limits.h>
#include <mpipmem.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES = 16384, QUICK_PAGES = 256, WARM_UP = 4, COMMITS = 8 };

enum pattern { DENSE, SPARSE, SHIFTING, PATTERNS };

static const char *const pattern_names[PATTERNS] = {"dense: every page", "sparse: 1% at random",
                                                    "shifting: a moving eighth"};
static const char *const methods[] = {"auto", "mprotect", "compare", "copy"};

enum { METHODS = sizeof methods / sizeof *methods };

/* The baseline keeps one copy, which a crash during a checkpoint would ruin; a state keeps two. */
static struct {
    char *data, *copy;
    size_t page, pages;
    size_t *dirty;
    volatile size_t dirty_count;
} classic;

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    size_t page = (size_t)((char *)info->si_addr - classic.data) / classic.page;
    if (page >= classic.pages ||
        mprotect(classic.data + page * classic.page, classic.page, PROT_READ | PROT_WRITE) != 0)
        (void)signal(number, SIG_DFL);
    else
        classic.dirty[classic.dirty_count++] = page;
}

static void checkpoint(void)
{
    for (size_t i = 0; i < classic.dirty_count; i++) {
        size_t offset = classic.dirty[i] * classic.page;
        pmem_memcpy_nodrain(classic.copy + offset, classic.data + offset, classic.page);
    }
    pmem_drain();
    classic.dirty_count = 0;
    bench_require(mprotect(classic.data, classic.pages * classic.page, PROT_READ) == 0, "mprotect");
}

static void open_classic(const struct bench *bench)
{
    classic.page = (size_t)sysconf(_SC_PAGESIZE);
    classic.pages = bench->quick ? QUICK_PAGES : PAGES;
    size_t bytes = classic.pages * classic.page;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/checkpoint.%d", bench->store, bench->rank);
    classic.copy = pmem_map_file(path, bytes, PMEM_FILE_CREATE, 0600, NULL, NULL);
    unlink(path);
    classic.data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    classic.dirty = calloc(classic.pages, sizeof *classic.dirty);
    bench_require(classic.copy && classic.data != MAP_FAILED && classic.dirty, "memory");
    pmem_memset_persist(classic.copy, 0, bytes);
    checkpoint();
}

static void close_classic(void)
{
    size_t bytes = classic.pages * classic.page;
    bench_require(memcmp(classic.copy, classic.data, bytes) == 0, "a complete checkpoint");
    pmem_unmap(classic.copy, bytes);
    munmap(classic.data, bytes);
    free(classic.dirty);
}

/* Changes one word, at a random place, in each page that the pattern has for this interval. */
static void write_pages(char *data, enum pattern pattern, size_t interval)
{
    const size_t counts[PATTERNS] = {classic.pages, classic.pages / 100, classic.pages / 8};
    unsigned seed = (unsigned)interval;
    for (size_t i = 0; i < counts[pattern]; i++) {
        size_t page = pattern == SPARSE ? (size_t)rand_r(&seed) : interval * counts[pattern] + i;
        size_t *words = (size_t *)(data + page % classic.pages * classic.page);
        words[(size_t)rand_r(&seed) % (classic.page / sizeof *words)] = interval;
    }
}

/* Milliseconds an interval, over `count` of them. Without a state, for the classic checkpoint. */
static double time_intervals(mpipmem_state *state, char *data, enum pattern pattern, size_t first,
                             size_t count)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    struct sigaction before;
    sigaction(SIGSEGV, state ? NULL : &action, &before);
    double start = bench_start();
    for (size_t interval = first; interval < first + count; interval++) {
        write_pages(data, pattern, interval);
        if (state)
            BENCH_MPI(mpipmem_state_commit(state));
        else
            checkpoint();
    }
    double seconds = bench_stop(start);
    sigaction(SIGSEGV, &before, NULL);
    return 1e3 * seconds / (double)count;
}

static mpipmem_state *open_tracked(const struct bench *bench, const char *method, char **data)
{
    mpipmem_state *state;
    MPI_Info info = bench_info(bench, false);
    MPI_Info_set(info, "pmem_track", method);
    BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, method, info, &state));
    BENCH_MPI(mpipmem_state_alloc(state, "data", classic.pages * classic.page, (void *)data));
    MPI_Info_free(&info);
    return state;
}

static void measure(const struct bench *bench, enum pattern pattern)
{
    mpipmem_state *states[METHODS + 1] = {NULL};
    char *data[METHODS + 1];
    open_classic(bench);
    data[0] = classic.data;
    for (int i = 1; i <= METHODS; i++)
        states[i] = open_tracked(bench, methods[i - 1], &data[i]);
    for (int i = 0; i <= METHODS; i++)
        time_intervals(states[i], data[i], pattern, 1, WARM_UP);

    for (size_t repeat = 0; repeat < (size_t)bench->repeats; repeat++)
        for (int i = 0; i <= METHODS; i++) {
            char variant[64] = "page-by-page mprotect";
            if (i > 0)
                snprintf(variant, sizeof variant, "pmem_track=%s", methods[i - 1]);
            bench_sample(pattern_names[pattern], variant, "ms",
                         time_intervals(states[i], data[i], pattern, 1 + WARM_UP + repeat * COMMITS,
                                        COMMITS));
        }

    /* What was timed must have been committed: restore it, and hold it against the baseline. */
    for (int i = 1; i <= METHODS; i++) {
        BENCH_MPI(mpipmem_state_close(&states[i]));
        states[i] = open_tracked(bench, methods[i - 1], &data[i]);
        bench_require(memcmp(data[i], classic.data, classic.pages * classic.page) == 0,
                      "a commit to hold every write");
        BENCH_MPI(mpipmem_state_drop(&states[i]));
    }
    close_classic();
}

BENCH_SUITE(tracked, "tracked", "commits of 64 MiB of tracked memory, by pattern of writes")
{
    for (int pattern = 0; pattern < PATTERNS; pattern++)
        measure(bench, pattern);
}
