/* Committing a 3-D stencil every iteration: in place, by copy, and by libpmemobj transaction. */
#include "bench.h"

#include <libpmem.h>
#include <libpmemobj.h>
#include <limits.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EDGE = 200, QUICK_EDGE = 24, HEAVY_SWEEPS = 4, WARM_UP = 3 };

enum scheme { VOLATILE, PAIR, FLUSH_ONLY, OVERLAPPED, THREADED, COPIED, TRANSACTION, SCHEMES };

static const char *const scheme_names[SCHEMES] = {
    [VOLATILE] = "volatile",
    [PAIR] = "pair",
    [FLUSH_ONLY] = "flush alone",
    [OVERLAPPED] = "pair, begin and end",
    [THREADED] = "pair, two flush threads",
    [COPIED] = "copied",
    [TRANSACTION] = "libpmemobj transaction",
};

struct grid {
    const struct bench *bench;
    size_t side, bytes; /* with the ghost layer */
    double *scratch[2];
};

struct run {
    enum scheme scheme;
    double *u, *next;
    mpipmem_state *state, *state_of_u; /* COPIED has one for each array, and commits the newer */
    PMEMobjpool *pool;
    char pool_path[PATH_MAX];
};

static bool in_place(const struct run *run)
{
    return run->scheme == PAIR || run->scheme == OVERLAPPED || run->scheme == THREADED;
}

/* Ranks are stacked along z. The bottom face is held at 1, the others at 0. */
static void fill_ghosts(const struct grid *grid, double *u)
{
    size_t plane = grid->side * grid->side;
    int rank = grid->bench->rank;
    int below = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    int above = rank + 1 < grid->bench->ranks ? rank + 1 : MPI_PROC_NULL;
    double *top = u + (grid->side - 1) * plane;
    for (size_t i = 0; rank == 0 && i < plane; i++)
        u[i] = 1;
    MPI_Sendrecv(u + plane, (int)plane, MPI_DOUBLE, below, 0, top, (int)plane, MPI_DOUBLE, above, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(top - plane, (int)plane, MPI_DOUBLE, above, 0, u, (int)plane, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* One Jacobi sweep of Poisson's equation. The source term keeps values clear of subnormals. */
static void sweep(size_t side, const double *restrict u, double *restrict next)
{
    size_t plane = side * side;
    for (size_t z = 1; z + 1 < side; z++)
        for (size_t y = 1; y + 1 < side; y++) {
            size_t row = z * plane + y * side;
            for (size_t i = row + 1; i + 1 < row + side; i++)
                next[i] = (u[i - 1] + u[i + 1] + u[i - side] + u[i + side] + u[i - plane] +
                           u[i + plane] + 1) *
                          (1.0 / 6);
        }
}

static void compute(const struct grid *grid, double *u, double *next, int sweeps)
{
    for (int i = 0; i < sweeps; i++) {
        double *target = i + 1 == sweeps ? next : grid->scratch[i % 2];
        fill_ghosts(grid, u);
        sweep(grid->side, u, target);
        u = target;
    }
}

static void iterate(const struct grid *grid, struct run *run, int sweeps)
{
    if (run->scheme == TRANSACTION)
        bench_require(pmemobj_tx_begin(run->pool, NULL, TX_PARAM_NONE) == 0 &&
                          pmemobj_tx_add_range_direct(run->next, grid->bytes) == 0,
                      "a libpmemobj transaction");
    compute(grid, run->u, run->next, sweeps);
    if (run->state && run->scheme != OVERLAPPED)
        BENCH_MPI(mpipmem_state_commit(run->state));
    if (run->scheme == OVERLAPPED)
        BENCH_MPI(mpipmem_state_commit_begin(run->state));
    if (run->scheme == FLUSH_ONLY)
        pmem_persist(run->next, grid->bytes);
    if (run->scheme == TRANSACTION) {
        pmemobj_tx_commit();
        bench_require(pmemobj_tx_end() == 0, "a libpmemobj commit");
    }
    if (in_place(run))
        return;
    double *older = run->u;
    run->u = run->next;
    run->next = older;
    mpipmem_state *state = run->state;
    run->state = run->state_of_u;
    run->state_of_u = state;
}

static double *zeros(const struct grid *grid)
{
    double *array = calloc(1, grid->bytes);
    bench_require(array != NULL, "memory for a grid");
    return array;
}

static mpipmem_state *open_state(const struct grid *grid, const char *name, bool threaded)
{
    mpipmem_state *state;
    MPI_Info info = bench_info(grid->bench, false);
    MPI_Info_set(info, "pmem_flush_threads", threaded ? "2" : "1");
    BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, name, info, &state));
    MPI_Info_free(&info);
    return state;
}

static void open_pool(const struct grid *grid, struct run *run)
{
    setenv("PMEM_IS_PMEM_FORCE", "1", 1); /* libpmemobj's pmem_flush=cpu */
    snprintf(run->pool_path, sizeof run->pool_path, "%s/stencil.%d.pool", grid->bench->store,
             grid->bench->rank);
    run->pool = pmemobj_create(run->pool_path, "stencil", 4 * grid->bytes + (32 << 20), 0600);
    bench_require(run->pool != NULL, "a libpmemobj pool");
    run->u = pmemobj_direct(pmemobj_root(run->pool, 2 * grid->bytes));
    bench_require(run->u != NULL, "room in the pool");
    run->next = run->u + grid->bytes / sizeof(double);
}

static void set_up(const struct grid *grid, struct run *run)
{
    if (in_place(run)) {
        run->state = open_state(grid, scheme_names[run->scheme], run->scheme == THREADED);
        BENCH_MPI(mpipmem_state_alloc_pair(run->state, "u", grid->bytes, (void *)&run->u,
                                           (void *)&run->next));
    } else if (run->scheme == TRANSACTION) {
        open_pool(grid, run);
    } else {
        run->u = zeros(grid);
        run->next = zeros(grid);
    }
    if (run->scheme == COPIED) {
        run->state = open_state(grid, "odd", false);
        run->state_of_u = open_state(grid, "even", false);
        BENCH_MPI(mpipmem_state_add(run->state, "u", run->next, grid->bytes));
        BENCH_MPI(mpipmem_state_add(run->state_of_u, "u", run->u, grid->bytes));
    }
}

static void tear_down(struct run *run)
{
    if (run->state)
        BENCH_MPI(mpipmem_state_drop(&run->state));
    if (run->state_of_u)
        BENCH_MPI(mpipmem_state_drop(&run->state_of_u));
    if (run->scheme == TRANSACTION) {
        pmemobj_close(run->pool);
        unlink(run->pool_path);
    } else if (!in_place(run)) {
        free(run->u);
        free(run->next);
    }
}

/* Times two iterations after an untimed one, so that each timed sweep follows its own scheme's
 * commit, and an overlapped commit pays for one flush an iteration like the others. */
static double time_iteration(const struct grid *grid, struct run *run, int sweeps)
{
    iterate(grid, run, sweeps);
    double start = bench_start();
    iterate(grid, run, sweeps);
    iterate(grid, run, sweeps);
    double seconds = bench_stop(start) / 2;
    if (run->scheme == OVERLAPPED)
        BENCH_MPI(mpipmem_state_commit_end(run->state));
    return seconds;
}

static void measure(const struct bench *bench, int sweeps, const char *group)
{
    struct grid grid = {.bench = bench, .side = (bench->quick ? QUICK_EDGE : EDGE) + 2};
    size_t plane = grid.side * grid.side;
    grid.bytes = plane * grid.side * sizeof(double);
    grid.scratch[0] = zeros(&grid);
    grid.scratch[1] = zeros(&grid);
    struct run runs[SCHEMES] = {0};
    for (int scheme = 0; scheme < SCHEMES; scheme++) {
        runs[scheme].scheme = scheme;
        set_up(&grid, &runs[scheme]);
        for (int i = 0; i < WARM_UP; i++)
            iterate(&grid, &runs[scheme], sweeps);
    }
    BENCH_MPI(mpipmem_state_commit_end(runs[OVERLAPPED].state));

    /* Each is compared with the baseline of its own round, since a machine's speed drifts. */
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        double seconds[SCHEMES];
        for (int scheme = 0; scheme < SCHEMES; scheme++) {
            seconds[scheme] = time_iteration(&grid, &runs[scheme], sweeps);
            bench_sample(group, scheme_names[scheme], "%",
                         100 * seconds[scheme] / seconds[VOLATILE]);
        }
        bench_sample("the baseline", scheme_names[VOLATILE], "ms", 1e3 * seconds[VOLATILE]);
    }

    for (int scheme = SCHEMES - 1; scheme >= 0; scheme--) {
        bench_require(memcmp((char *)(runs[scheme].u + plane), (char *)(runs[VOLATILE].u + plane),
                             grid.bytes - 2 * plane * sizeof(double)) == 0,
                      "every scheme to compute the same grid");
        tear_down(&runs[scheme]);
    }
    free(grid.scratch[0]);
    free(grid.scratch[1]);
}

BENCH_SUITE(stencil, "stencil", "a 200^3-a-rank stencil, committed after every sweep")
{
    measure(bench, 1, "an iteration of one sweep");
}

BENCH_SUITE(heavy_stencil, "stencil-heavy", "the same, with four sweeps to each commit")
{
    measure(bench, HEAVY_SWEEPS, "an iteration of four sweeps");
}
