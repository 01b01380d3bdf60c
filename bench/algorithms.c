/* The three algorithm-directed routines, each beside the same arithmetic in ordinary memory. */
#include "bench.h"

#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *allocate(size_t count, size_t size)
{
    void *memory = malloc(count * size);
    if (!memory) {
        bench_require(false, "memory for the algorithms");
        abort();
    }
    return memset(memory, 1, count * size); /* so that no first touch is timed */
}

static uint64_t mix(uint64_t bits)
{
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits;
}

static double uniform(uint64_t index)
{
    return (double)(mix(index + 1) >> 11) / 0x1p53;
}

/* Calls a routine, and returns its time over that of the same work in ordinary memory. Each `call`
 * is for another problem. */
typedef double contest(void *problem, mpipmem_state *state, int call);

/* A first call also makes the routine's memory; a later one finds it there. */
static void compare(const struct bench *bench, const char *group, contest *run, void *problem)
{
    MPI_Info info = bench_info(bench, false);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        mpipmem_state *state;
        BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, "algorithm", info, &state));
        bench_sample(group, "unprotected", "%", 100);
        bench_sample(group, "first call", "%", 100 * run(problem, state, 0));
        bench_sample(group, "later call", "%", 100 * run(problem, state, 1));
        BENCH_MPI(mpipmem_state_drop(&state));
    }
    MPI_Info_free(&info);
}

/* ---- CG ---- */

enum { HISTORY = 4, TURN = 2 /* steps */ };

/* Each rank has a symmetric block of its own, with `bands` entries in every row. */
struct system {
    int rows, bands, iterations;
    int *columns;
    double *values, *b, *solution;
    /* The baseline. Its step 0 finds the first residual, and each later one is an iteration. */
    double *x, *r, *p, *q, rho, seconds;
    int steps;
    int routine_steps;
};

/* Not inlined, so that both solvers run the same code. */
__attribute__((noinline)) static void multiply(const struct system *system, const double *x,
                                               double *y)
{
    const int *column = system->columns;
    const double *value = system->values;
    for (int i = 0; i < system->rows; i++) {
        double sum = 0;
        for (int band = 0; band < system->bands; band++)
            sum += *value++ * x[*column++];
        y[i] = sum;
    }
}

static double total(double mine)
{
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return mine;
}

static double dot(const double *x, const double *y, int n)
{
    double sum = 0;
    for (int i = 0; i < n; i++)
        sum += x[i] * y[i];
    return total(sum);
}

static void start_plain(struct system *system)
{
    multiply(system, system->x, system->q);
    for (int i = 0; i < system->rows; i++)
        system->p[i] = system->r[i] = system->b[i] - system->q[i];
    system->rho = dot(system->r, system->r, system->rows);
}

static void iterate_plain(struct system *system)
{
    double *x = system->x, *r = system->r, *p = system->p, *q = system->q;
    int n = system->rows;
    multiply(system, p, q);
    double alpha = system->rho / dot(p, q, n), sum = 0;
    for (int i = 0; i < n; i++) {
        r[i] -= alpha * q[i];
        sum += r[i] * r[i];
    }
    double next = total(sum), beta = next / system->rho;
    for (int i = 0; i < n; i++) {
        x[i] += alpha * p[i];
        p[i] = r[i] + beta * p[i];
    }
    system->rho = next;
}

/* The baseline takes short turns inside the routine's call, since the machine's speed drifts by
 * more than the cost. Both give way just before a multiplication, which empties the caches anyway.
 */
static void take_turns(void *context, const double *x, double *y)
{
    struct system *system = context;
    if (system->routine_steps++ % TURN == 0) {
        double start = MPI_Wtime();
        for (int i = 0; i < TURN && system->steps <= system->iterations; i++)
            (system->steps++ ? iterate_plain : start_plain)(system);
        system->seconds += MPI_Wtime() - start;
    }
    multiply(system, x, y);
}

static double run_cg(void *problem, mpipmem_state *state, int call)
{
    struct system *system = problem;
    mpipmem_progress progress;
    for (int i = 0; i < system->rows; i++) {
        system->b[i] = uniform(2 * i + call);
        system->x[i] = system->solution[i] = 0;
    }
    system->steps = system->routine_steps = 0;
    system->seconds = 0;
    double start = bench_start();
    BENCH_MPI(mpipmem_cg(state, take_turns, system, system->rows, system->b, system->solution, 0,
                         system->iterations, HISTORY, &progress));
    double seconds = bench_stop(start) - system->seconds;
    bench_require(progress.kept == 0 && progress.done == system->iterations, "a whole solve");
    double off = 0;
    for (int i = 0; i < system->rows; i++)
        off += (system->x[i] - system->solution[i]) * (system->x[i] - system->solution[i]);
    bench_require(total(off) <= 1e-12 * dot(system->x, system->x, system->rows), "equal solutions");
    return seconds / system->seconds;
}

static void compare_cg(const struct bench *bench, int rows, int bands, int iterations)
{
    struct system system = {.rows = rows, .bands = bands, .iterations = iterations};
    system.columns = allocate((size_t)rows * bands, sizeof(int));
    system.values = allocate((size_t)rows * bands, sizeof(double));
    double *vectors = allocate(6 * (size_t)rows, sizeof *vectors);
    system.b = vectors;
    system.x = system.b + rows;
    system.r = system.x + rows;
    system.p = system.r + rows;
    system.q = system.p + rows;
    system.solution = system.q + rows;
    for (int i = 0; i < rows; i++) {
        for (int band = 0; band < bands; band++) {
            int offset = band ? (int)(mix((band + 1) / 2) % rows) : 0;
            system.columns[(size_t)i * bands + band] =
                (i + (band % 2 ? offset : rows - offset)) % rows;
            system.values[(size_t)i * bands + band] =
                band ? -1 : bands - 1 + 1e-3 * (1 + i % 1000) * (i % 50);
        }
    }
    char group[64];
    snprintf(group, sizeof group, "cg, %d rows of %d", rows, bands);
    compare(bench, group, run_cg, &system);
    free(system.columns);
    free(system.values);
    free(vectors);
}

/* ---- Matrix multiplication ---- */

enum { TILE_ROWS = 4, TILE_COLUMNS = 8, PANEL_ROWS = 64, MAX_WIDTH = 1000 };

typedef double lanes __attribute__((vector_size(32), aligned(8), may_alias));

struct product {
    size_t m, n, k, width;
    double *a, *b, *c;
};

/* A register-blocked kernel, for sizes that are multiples of its tile. It adds to C if `adds` is
 * not NULL. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void
tiled_kernel(void *adds, size_t m, size_t n, size_t k, const double *a, size_t lda, const double *b,
             size_t ldb, double *c, size_t ldc)
{
    static lanes strip[MAX_WIDTH][2];
    for (size_t j = 0; j < n; j += TILE_COLUMNS) {
        for (size_t l = 0; l < k; l++)
            memcpy(strip[l], b + l * ldb + j, sizeof strip[l]);
        for (size_t i = 0; i < m; i += TILE_ROWS) {
            lanes sums[TILE_ROWS][2] = {0};
            for (size_t l = 0; l < k; l++) {
#pragma GCC unroll 4
                for (size_t row = 0; row < TILE_ROWS; row++) {
                    sums[row][0] += a[(i + row) * lda + l] * strip[l][0];
                    sums[row][1] += a[(i + row) * lda + l] * strip[l][1];
                }
            }
#pragma GCC unroll 4
            for (size_t row = 0; row < TILE_ROWS; row++) {
                lanes *out = (lanes *)(c + (i + row) * ldc + j);
                if (adds) {
                    sums[row][0] += out[0];
                    sums[row][1] += out[1];
                }
                out[0] = sums[row][0];
                out[1] = sums[row][1];
            }
        }
    }
}

static double run_matmul(void *problem, mpipmem_state *state, int call)
{
    struct product *job = problem;
    size_t n = job->n, k = job->k;
    job->a[0] = call;
    double start = bench_start();
    for (size_t l = 0; l < k; l += job->width)
        for (size_t i = 0; i < job->m; i += PANEL_ROWS)
            tiled_kernel(l ? job : NULL, PANEL_ROWS, n, job->width, job->a + i * k + l, k,
                         job->b + l * n, n, job->c + i * n, n);
    double unprotected = bench_stop(start);
    start = bench_start();
    BENCH_MPI(mpipmem_matmul(state, tiled_kernel, NULL, job->m, n, k, job->a, job->b, job->c,
                             job->width, NULL));
    return bench_stop(start) / unprotected;
}

static void compare_matmul(const struct bench *bench, size_t width)
{
    size_t m = bench->quick ? 64 : 2048, n = bench->quick ? 80 : 800, k = bench->quick ? 160 : 4000;
    double *matrices = allocate((m + n) * k + m * n, sizeof *matrices);
    struct product job = {m, n, k, width, matrices, matrices + m * k, matrices + (m + n) * k};
    for (size_t i = 0; i < (m + n) * k; i++)
        matrices[i] = uniform(i);
    char group[64];
    snprintf(group, sizeof group, "matmul, width %zu", width);
    compare(bench, group, run_matmul, &job);
    free(matrices);
}

/* ---- Monte Carlo ---- */

enum { NUCLIDES = 34, REACTIONS = 5, PERIOD = 1500 /* 0.01% of the paper's lookups */ };

/* As in XSBench: a search of one grid of energies, which points into each nuclide's own. */
struct reactor {
    int64_t lookups;
    int points;       /* of a nuclide */
    double *energies; /* NUCLIDES * points */
    int *nearest;     /* for each of those, a point of each nuclide */
    double (*sections)[REACTIONS];
    double seconds; /* spent in lookups */
};

struct tallies {
    double sections[REACTIONS];
    int64_t counts[REACTIONS];
};

static void look_up(void *context, uint64_t seed, int64_t first, int64_t count, void *data)
{
    const struct reactor *reactor = context;
    struct tallies *tallies = data;
    for (int64_t i = first; i < first + count; i++) {
        double energy = uniform((seed << 40) + i), sums[REACTIONS] = {0};
        int low = 0;
        for (int high = NUCLIDES * reactor->points; high - low > 1;) {
            int middle = (low + high) / 2;
            *(reactor->energies[middle] > energy ? &high : &low) = middle;
        }
        for (int nuclide = 0; nuclide < NUCLIDES; nuclide++) {
            int point = reactor->nearest[(size_t)low * NUCLIDES + nuclide];
            for (int r = 0; r < REACTIONS; r++)
                sums[r] += reactor->sections[point][r] * energy +
                           reactor->sections[point + 1][r] * (1 - energy);
        }
        int largest = 0;
        for (int r = 0; r < REACTIONS; r++) {
            tallies->sections[r] += sums[r];
            largest = sums[r] > sums[largest] ? r : largest;
        }
        tallies->counts[largest]++;
    }
}

/* Adds the time of each period's lookups to the reactor's. */
static void timed_look_up(void *context, uint64_t seed, int64_t first, int64_t count, void *data)
{
    double start = MPI_Wtime();
    look_up(context, seed, first, count, data);
    ((struct reactor *)context)->seconds += MPI_Wtime() - start;
}

/* The cost is far below the noise between two runs, but shows within one. */
static void compare_within_a_call(const struct bench *bench, struct reactor *reactor)
{
    MPI_Info info = bench_info(bench, false);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        mpipmem_state *state;
        struct tallies tallies = {0};
        BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, "algorithm", info, &state));
        reactor->seconds = 0;
        double start = bench_start();
        BENCH_MPI(mpipmem_monte_carlo(state, timed_look_up, reactor, repeat, reactor->lookups,
                                      PERIOD, &tallies, sizeof tallies, NULL));
        double whole = MPI_Wtime() - start, lookups = reactor->seconds;
        MPI_Allreduce(MPI_IN_PLACE, &lookups, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        bench_sample("monte carlo", "lookups alone", "%", 100);
        bench_sample("monte carlo", "first call", "%", 100 * whole / lookups);
        BENCH_MPI(mpipmem_state_drop(&state));
    }
    MPI_Info_free(&info);
}

static void compare_monte_carlo(const struct bench *bench, int points, int64_t lookups)
{
    size_t all = (size_t)NUCLIDES * points;
    struct reactor reactor = {lookups,
                              points,
                              allocate(all, sizeof(double)),
                              allocate(all * NUCLIDES, sizeof(int)),
                              allocate(all + 1, sizeof *reactor.sections),
                              0};
    for (size_t i = 0; i < all; i++) {
        reactor.energies[i] = (double)i / (double)all;
        for (int nuclide = 0; nuclide < NUCLIDES; nuclide++)
            reactor.nearest[i * NUCLIDES + nuclide] = nuclide * points + (int)(i / NUCLIDES);
        for (int r = 0; r < REACTIONS; r++)
            reactor.sections[i][r] = uniform(i * REACTIONS + r);
    }
    compare_within_a_call(bench, &reactor);
    free(reactor.energies);
    free(reactor.nearest);
    free(reactor.sections);
}

BENCH_SUITE(cg, "algorithm-cg", "CG that flushes only its iteration counter")
{
    /* The sizes of the NAS benchmark's class B. */
    compare_cg(bench, bench->quick ? 2000 : 75000, 183, bench->quick ? 5 : 25);
}

BENCH_SUITE(light_cg, "algorithm-cg-light", "the same CG, on a matrix as light as a stencil")
{
    compare_cg(bench, bench->quick ? 2000 : 1000000, 7, bench->quick ? 5 : 25);
}

BENCH_SUITE(matmul, "algorithm-matmul", "matrix multiplication that flushes only checksums")
{
    static const size_t widths[] = {200, 400, 1000};
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++)
        compare_matmul(bench, bench->quick ? widths[i] / 25 : widths[i]);
}

BENCH_SUITE(monte_carlo, "algorithm-monte-carlo", "lookups that flush only tallies and an index")
{
    compare_monte_carlo(bench, bench->quick ? 100 : 11303, bench->quick ? 5000 : 300000);
}
