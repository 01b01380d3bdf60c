#include "ipv_loops.h"

#include <string.h>

enum { BANDS = 7, MAX_ROWS = 1 << 20, MAX_CELLS = 202 * 202 * 202 };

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

/* Makes a pair that starts with these contents in both versions. */
static void add_pair(struct bench_ipv_twin *twin, int number, const char *key, const double *from,
                     long count)
{
    size_t bytes = count * sizeof *from;
    mpipmem_state_alloc_pair(twin->state, key, bytes, &twin->old[number], &twin->next[number]);
    memcpy(twin->old[number], from, bytes);
    memcpy(twin->next[number], from, bytes);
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

static int cube_cells(int n)
{
    return (n + 2) * (n + 2) * (n + 2);
}

static void prepare_cube(int n)
{
    fill(first, cube_cells(n));
    fill(second, cube_cells(n));
}

static double sum_cube(const double *u, int n)
{
    int layer = (n + 2) * (n + 2);
    return dot(u + layer, u + layer, n * layer);
}

static double run_cube(int n, int iterations)
{
    int layer = (n + 2) * (n + 2);
    double *u = first, *v = second;
#pragma mpipmem persist(u [0:layer * (n + 2)], v [0:layer * (n + 2)])
    for (int done = 0; done < iterations; done++) {
        (void)raise(BENCH_IPV_SIGNAL);
        exchange(u, n, layer);
        sweep_cube(u, v, n);
        double *last = u;
        u = v;
        v = last;
    }
    return sum_cube(u, n);
}

static void add_cube(struct bench_ipv_twin *twin, int n)
{
    add_pair(twin, 0, "u", first, cube_cells(n));
}

static void step_cube(struct bench_ipv_twin *twin, int n)
{
    exchange(twin->old[0], n, (n + 2) * (n + 2));
    sweep_cube(twin->old[0], twin->next[0], n);
}

const struct bench_ipv_loop bench_ipv_cube = {
    "7-point stencil, swapped", 200, 20, prepare_cube, run_cube, add_cube, step_cube, sum_cube};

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

static void prepare_plate(int n)
{
    fill(first, (n + 2) * (n + 2));
}

static double sum_plate(const double *u, int n)
{
    return dot(u + n + 2, u + n + 2, n * (n + 2));
}

static double run_plate(int n, int iterations)
{
    int row = n + 2;
#pragma mpipmem persist(first [0:row * row])
    for (int done = 0; done < iterations; done++) {
        (void)raise(BENCH_IPV_SIGNAL);
        exchange(first, n, row);
        relax_plate(first, first, second, n);
    }
    return sum_plate(first, n);
}

static void add_plate(struct bench_ipv_twin *twin, int n)
{
    add_pair(twin, 0, "u", first, (n + 2) * (n + 2));
}

static void step_plate(struct bench_ipv_twin *twin, int n)
{
    exchange(twin->old[0], n, n + 2);
    relax_plate(twin->old[0], twin->next[0], second, n);
}

const struct bench_ipv_loop bench_ipv_plate = {"5-point stencil, updated",
                                               2048,
                                               100,
                                               prepare_plate,
                                               run_plate,
                                               add_plate,
                                               step_plate,
                                               sum_plate};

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

static double iterate_cg(struct vectors old, struct vectors next, int n, double rho)
{
    for (int i = 0; i < n; i++) {
        double sum = 0;
        for (int k = starts[i]; k < starts[i + 1]; k++)
            sum += values[k] * old.p[columns[k]];
        q[i] = sum;
    }
    double alpha = rho / dot(old.p, q, n);
    for (int i = 0; i < n; i++)
        next.x[i] = old.x[i] + alpha * old.p[i];
    for (int i = 0; i < n; i++)
        next.r[i] = old.r[i] - alpha * q[i];
    double next_rho = dot(next.r, next.r, n), beta = next_rho / rho;
    for (int i = 0; i < n; i++)
        next.p[i] = next.r[i] + beta * old.p[i];
    return next_rho;
}

static void prepare_cg(int n)
{
    make_matrix(n);
    memset(x, 0, sizeof x);
    fill(p, n);
    fill(r, n);
}

static double sum_cg(const double *u, int n)
{
    return dot(u, u, n);
}

static double run_cg(int n, int iterations)
{
    double rho = dot(r, r, n);
#pragma mpipmem persist(x [0:MAX_ROWS], r [0:MAX_ROWS], p [0:MAX_ROWS])
    for (int done = 0; done < iterations; done++) {
        (void)raise(BENCH_IPV_SIGNAL);
        rho = iterate_cg((struct vectors){x, r, p}, (struct vectors){x, r, p}, n, rho);
    }
    return sum_cg(x, n);
}

static void add_cg(struct bench_ipv_twin *twin, int n)
{
    add_pair(twin, 0, "x", x, MAX_ROWS);
    add_pair(twin, 1, "r", r, MAX_ROWS);
    add_pair(twin, 2, "p", p, MAX_ROWS);
    twin->scalars.rho = dot(r, r, n);
}

static void step_cg(struct bench_ipv_twin *twin, int n)
{
    struct vectors old = {twin->old[0], twin->old[1], twin->old[2]};
    struct vectors next = {twin->next[0], twin->next[1], twin->next[2]};
    twin->scalars.rho = iterate_cg(old, next, n, twin->scalars.rho);
}

const struct bench_ipv_loop bench_ipv_cg = {"cg",   MAX_ROWS, 1000,    prepare_cg,
                                            run_cg, add_cg,   step_cg, sum_cg};
