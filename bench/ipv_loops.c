#include "ipv_loops.h"

#include <mpipmem.h>
#include <string.h>

enum { WARM_UP = 4, BANDS = 7, MAX_ROWS = 1 << 20, MAX_CELLS = 202 * 202 * 202 };

/* Static, since mpipmem-bench is not linked to have its allocations recorded. */
static double first[MAX_CELLS], second[MAX_CELLS];
static double x[MAX_ROWS], r[MAX_ROWS], p[MAX_ROWS], q[MAX_ROWS], values[MAX_ROWS * BANDS];
static int columns[MAX_ROWS * BANDS], starts[MAX_ROWS + 1];

static void fill(double *u, long count)
{
    for (long i = 0; i < count; i++)
        u[i] = (double)(i * 7 % 13);
}

static double dot(const double *u, const double *v, long count)
{
    double sum = 0;
    for (long i = 0; i < count; i++)
        sum += u[i] * v[i];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

/* The times at which the first timed iteration, and the last iteration, began. */
struct clock {
    double first, last;
};

static void tick(struct clock *clock, int iteration)
{
    clock->last = MPI_Wtime();
    if (iteration == WARM_UP)
        clock->first = clock->last;
}

static struct bench_ipv_result result(struct clock clock, int iterations, const double *u,
                                      long count)
{
    return (struct bench_ipv_result){(clock.last - clock.first) / (iterations - 1 - WARM_UP),
                                     dot(u, u, count)};
}

/* Makes a pair that starts with these contents in both versions. */
static void start_pair(mpipmem_state *state, const char *key, const double *from, long count,
                       double **old, double **new)
{
    mpipmem_state_alloc_pair(state, key, count * sizeof *from, old, new);
    memcpy(*old, from, count * sizeof *from);
    memcpy(*new, from, count * sizeof *from);
}

/* The ranks form a ring, each with `layers` layers between two ghost layers. */
static void exchange(double *u, int layers, int layer)
{
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int before = (rank + ranks - 1) % ranks, after = (rank + 1) % ranks;
    MPI_Sendrecv(u + layer, layer, MPI_DOUBLE, before, 0, u + (layers + 1) * layer, layer,
                 MPI_DOUBLE, after, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(u + layers * layer, layer, MPI_DOUBLE, after, 1, u, layer, MPI_DOUBLE, before, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* ---- A 7-point stencil that swaps two arrays ---- */

static void sweep_cube(const double *u, double *v, int n)
{
    int row = n + 2, layer = row * row;
    for (int i = 1; i <= n; i++)
        for (int j = 1; j <= n; j++)
            for (int k = 1; k <= n; k++) {
                int at = i * layer + j * row + k;
                v[at] = (u[at - layer] + u[at - row] + u[at - 1] + u[at + 1] + u[at + row] +
                         u[at + layer]) *
                        (1.0 / 6);
            }
}

struct bench_ipv_result bench_ipv_cube(enum bench_ipv_way way, int n, int iterations)
{
    int layer = (n + 2) * (n + 2), cells = layer * (n + 2), done = 0;
    double *u = first, *v = second;
    struct clock clock = {0};
    fill(u, cells);
    fill(v, cells);
    if (way == BENCH_IPV_TRANSFORMED) {
#pragma mpipmem persist(u [0:cells], v [0:cells])
        for (; done < iterations; done++) {
            tick(&clock, done);
            exchange(u, n, layer);
            sweep_cube(u, v, n);
            double *last = u;
            u = v;
            v = last;
        }
        return result(clock, iterations, u + layer, n * layer);
    }
    mpipmem_state *state;
    double *old, *new;
    mpipmem_state_open(MPI_COMM_WORLD, "cube", MPI_INFO_NULL, &state);
    mpipmem_state_add(state, "done", &done, sizeof done);
    start_pair(state, "u", u, cells, &old, &new);
    while (done < iterations) {
        tick(&clock, done++);
        exchange(old, n, layer);
        sweep_cube(old, new, n);
        mpipmem_state_commit(state);
    }
    struct bench_ipv_result found = result(clock, iterations, old + layer, n * layer);
    mpipmem_state_drop(&state);
    return found;
}

/* ---- A 5-point stencil that finds the change, and then adds it ---- */

static void relax_plate(const double *u, double *updated, double *change, int n)
{
    int row = n + 2;
    for (int i = 1; i <= n; i++)
        for (int j = 1; j <= n; j++) {
            int at = i * row + j;
            change[at] = u[at - row] + u[at - 1] + u[at + 1] + u[at + row] - 4 * u[at];
        }
    for (int i = 1; i <= n; i++)
        for (int j = 1; j <= n; j++)
            updated[i * row + j] = u[i * row + j] + 0.2 * change[i * row + j];
}

struct bench_ipv_result bench_ipv_plate(enum bench_ipv_way way, int n, int iterations)
{
    int row = n + 2, cells = row * row, done = 0;
    struct clock clock = {0};
    fill(first, cells);
    if (way == BENCH_IPV_TRANSFORMED) {
#pragma mpipmem persist(first [0:cells])
        for (; done < iterations; done++) {
            tick(&clock, done);
            exchange(first, n, row);
            relax_plate(first, first, second, n);
        }
        return result(clock, iterations, first + row, n * row);
    }
    mpipmem_state *state;
    double *old, *new;
    mpipmem_state_open(MPI_COMM_WORLD, "plate", MPI_INFO_NULL, &state);
    mpipmem_state_add(state, "done", &done, sizeof done);
    start_pair(state, "u", first, cells, &old, &new);
    while (done < iterations) {
        tick(&clock, done++);
        exchange(old, n, row);
        relax_plate(old, new, second, n);
        mpipmem_state_commit(state);
    }
    struct bench_ipv_result found = result(clock, iterations, old + row, n * row);
    mpipmem_state_drop(&state);
    return found;
}

/* ---- CG, on one block of compressed rows for each rank ---- */

static void make_matrix(int n)
{
    static const int offsets[BANDS] = {-400, -20, -1, 0, 1, 20, 400};
    for (int i = 0; i < n; i++) {
        starts[i + 1] = (i + 1) * BANDS;
        for (int band = 0; band < BANDS; band++) {
            columns[i * BANDS + band] = (i + n + offsets[band]) % n;
            values[i * BANDS + band] = offsets[band] ? -1 : 6.001 + i % 5 * 0.01;
        }
    }
}

struct vectors {
    double *x, *r, *p;
};

static double step_cg(struct vectors old, struct vectors new, int n, double rho)
{
    for (int i = 0; i < n; i++) {
        double sum = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++)
            sum += values[k] * old.p[columns[k]];
        q[i] = sum;
    }
    double alpha = rho / dot(old.p, q, n);
    for (int i = 0; i < n; i++)
        new.x[i] = old.x[i] + alpha *old.p[i];
    for (int i = 0; i < n; i++)
        new.r[i] = old.r[i] - alpha *q[i];
    double next = dot(new.r, new.r, n), beta = next / rho;
    for (int i = 0; i < n; i++)
        new.p[i] = new.r[i] + beta *old.p[i];
    return next;
}

struct bench_ipv_result bench_ipv_cg(enum bench_ipv_way way, int n, int iterations)
{
    int done = 0;
    struct clock clock = {0};
    struct vectors old = {x, r, p}, new;
    make_matrix(n);
    memset(x, 0, sizeof x);
    fill(p, n);
    fill(r, n);
    double rho = dot(r, r, n);
    if (way == BENCH_IPV_TRANSFORMED) {
#pragma mpipmem persist(x [0:MAX_ROWS], r [0:MAX_ROWS], p [0:MAX_ROWS])
        for (; done < iterations; done++) {
            tick(&clock, done);
            rho = step_cg((struct vectors){x, r, p}, (struct vectors){x, r, p}, n, rho);
        }
        return result(clock, iterations, x, n);
    }
    mpipmem_state *state;
    struct {
        double rho;
        long done;
    } scalars = {rho, 0};
    mpipmem_state_open(MPI_COMM_WORLD, "cg", MPI_INFO_NULL, &state);
    mpipmem_state_add(state, "scalars", &scalars, sizeof scalars);
    start_pair(state, "x", x, MAX_ROWS, &old.x, &new.x);
    start_pair(state, "r", r, MAX_ROWS, &old.r, &new.r);
    start_pair(state, "p", p, MAX_ROWS, &old.p, &new.p);
    while (scalars.done < iterations) {
        tick(&clock, (int)scalars.done++);
        scalars.rho = step_cg(old, new, n, scalars.rho);
        mpipmem_state_commit(state);
    }
    struct bench_ipv_result found = result(clock, iterations, old.x, n);
    mpipmem_state_drop(&state);
    return found;
}
