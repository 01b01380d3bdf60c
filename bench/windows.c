/* What persistence costs an origin, beside the same epochs on a volatile window. Rank 0 is the
 * origin and rank 1 the target. */
#include "bench.h"

#include <mpipmem.h>
#include <stdlib.h>
#include <string.h>

enum { ORIGIN, TARGET, PAGE = 4096 };
enum sync { PSCW, FENCE, PASSIVE };
enum protection { VOLATILE, PERSISTENT, LOGGED };

static const char *const names[] = {"volatile", "persistent", "with a ring copy"};

struct window {
    MPI_Win win;
    MPI_Group peer;
    MPI_Info info;
    enum protection protection;
    int rank;
    size_t size;
    char *source; /* two buffers of `size`, which differ in every page */
    long epochs;
};

struct pattern {
    enum sync sync;
    size_t bytes; /* put in each epoch */
    double work;  /* seconds that follow it */
    int epochs;
};

static struct window open_window(const struct bench *bench, size_t size, enum protection protection)
{
    struct window w = {.protection = protection, .rank = bench->rank, .size = size};
    w.info = bench_info(bench, true);
    if (protection != VOLATILE)
        MPI_Info_set(w.info, "pmem_name", names[protection]);
    MPI_Info_set(w.info, "pmem_failsafe", protection == LOGGED ? "log" : "node");
    char *memory;
    BENCH_MPI(MPI_Win_allocate(w.rank == TARGET ? (MPI_Aint)size : 0, 1, w.info, MPI_COMM_WORLD,
                               &memory, &w.win));
    if (w.rank == ORIGIN) {
        bench_require((w.source = malloc(2 * size)), "memory for the origin");
        memset(w.source, 1, size);
        memset(w.source + size, 2, size);
    }
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, w.rank <= TARGET, (int[]){w.rank == ORIGIN}, &w.peer);
    MPI_Group_free(&world);
    return w;
}

static void close_window(struct window *w)
{
    MPI_Win_free(&w->win);
    if (w->protection != VOLATILE)
        BENCH_MPI(mpipmem_win_delete(MPI_COMM_WORLD, names[w->protection], w->info));
    MPI_Info_free(&w->info);
    if (w->rank <= TARGET)
        MPI_Group_free(&w->peer);
    free(w->source);
}

/* Each put changes every byte that it covers; a small one lands somewhere new each time. */
static void put(struct window *w, size_t bytes)
{
    size_t at = (size_t)w->epochs * 7919 % (w->size / bytes) * bytes;
    if (w->rank == ORIGIN)
        MPI_Put(w->source + w->epochs % 2 * w->size, (int)bytes, MPI_BYTE, TARGET, (MPI_Aint)at,
                (int)bytes, MPI_BYTE, w->win);
    w->epochs++;
}

static void epoch(struct window *w, const struct pattern *pattern)
{
    bool durable = w->protection != VOLATILE;
    if (pattern->sync == FENCE) {
        put(w, pattern->bytes);
        BENCH_MPI(durable ? MPI_Win_Fence_persist(0, w->win) : MPI_Win_fence(0, w->win));
    } else if (pattern->sync == PASSIVE && w->rank == ORIGIN) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w->win);
        put(w, pattern->bytes);
        BENCH_MPI(durable ? MPI_Win_Unlock_persist(TARGET, w->win)
                          : MPI_Win_unlock(TARGET, w->win));
    } else if (pattern->sync == PSCW && w->rank == ORIGIN) {
        MPI_Win_start(w->peer, 0, w->win);
        put(w, pattern->bytes);
        MPI_Win_complete(w->win);
    } else if (pattern->sync == PSCW && w->rank == TARGET) {
        MPI_Win_post(w->peer, 0, w->win);
        BENCH_MPI(durable ? MPI_Win_Wait_persist(w->win) : MPI_Win_wait(w->win));
    }
    for (double end = MPI_Wtime() + pattern->work; w->rank == ORIGIN && MPI_Wtime() < end;)
        continue;
}

/* Microseconds an epoch, on the origin. A few epochs come first, so that the time is that of the
 * steady state, in which the origin may have to wait for the previous persist. */
static double measure(struct window *w, struct pattern pattern)
{
    if (pattern.sync == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
    for (int i = 0; i <= pattern.epochs / 10; i++)
        epoch(w, &pattern);
    double start = MPI_Wtime();
    for (int i = 0; i < pattern.epochs; i++)
        epoch(w, &pattern);
    double time = MPI_Wtime() - start;
    if (pattern.sync == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    MPI_Barrier(MPI_COMM_WORLD);
    return time / pattern.epochs * 1e6;
}

static void whole_windows(const struct bench *bench)
{
    const size_t size = 176400 * sizeof(double);
    const int epochs = bench->quick ? 3 : 100;
    const struct {
        const char *name;
        struct pattern pattern;
    } groups[] = {
        {"1.4 MB, PSCW, then 1 ms of work", {PSCW, size, 1e-3, epochs}},
        {"1.4 MB, PSCW, back to back", {PSCW, size, 0, epochs}},
        {"1.4 MB, fence", {FENCE, size, 0, epochs}},
        {"1.4 MB, lock", {PASSIVE, size, 0, epochs}},
    };
    struct window windows[LOGGED + 1];
    for (int p = VOLATILE; p <= LOGGED; p++)
        windows[p] = open_window(bench, size, p);
    for (size_t g = 0; g < sizeof groups / sizeof *groups; g++)
        for (int repeat = 0; repeat < bench->repeats; repeat++)
            for (int p = VOLATILE; p <= LOGGED; p++)
                bench_sample(groups[g].name, names[p], "us",
                             measure(&windows[p], groups[g].pattern));
    for (int p = VOLATILE; p <= LOGGED; p++)
        close_window(&windows[p]);
}

static void small_changes(const struct bench *bench)
{
    const size_t size = (size_t)(bench->quick ? 4 : 256) << 20;
    const char *group = bench->quick ? "4 MiB window, PSCW" : "256 MiB window, PSCW";
    struct window plain = open_window(bench, size, VOLATILE);
    struct window lasting = open_window(bench, size, PERSISTENT);
    struct pattern whole = {PSCW, size, 0, 2}, page = {PSCW, PAGE, 0, bench->quick ? 3 : 100};
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        bench_sample(group, "volatile, all of it", "us", measure(&plain, whole));
        bench_sample(group, "persistent, 4 KiB", "us", measure(&lasting, page));
    }
    close_window(&plain);
    close_window(&lasting);
}

BENCH_SUITE(windows, "windows", "persistence epochs on RMA windows, as the origin sees them")
{
    if (bench->ranks < 2) {
        bench_skip("needs 2 ranks");
        return;
    }
    whole_windows(bench);
    small_changes(bench);
}
