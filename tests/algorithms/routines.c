/*
 * routines cg|matmul|monte_carlo|fixture: one routine's results, reuse and errors, within one job.
 * Damage is done directly to the routine's memory, which is laid out as docs/formats says.
 */
#include "../check.h"

#include <math.h>
#include <mpipmem.h>
#include <string.h>

enum { ROWS = 200, HISTORY = 4, LINE = 64 };

static mpipmem_state *state;
static int rank;

static void reopen(void)
{
    if (state)
        CHECK_MPI(mpipmem_state_close(&state));
    CHECK_MPI(mpipmem_state_open(MPI_COMM_WORLD, "routines", MPI_INFO_NULL, &state));
}

/* On rank 0, changes a number in a routine's memory, or sets `count` of them to zero. */
static void damage(const char *key, size_t bytes, size_t offset, size_t count)
{
    char *memory;
    reopen();
    CHECK_MPI(mpipmem_state_alloc_direct(state, key, bytes, &memory));
    if (rank == 0 && count == 0)
        *(double *)(memory + offset) += 0.5;
    if (rank == 0)
        memset(memory + offset, 0, count * sizeof(double));
    reopen();
}

static void tridiagonal(void *context, const double *x, double *y)
{
    double diagonal = *(const double *)context;
    for (int i = 0; i < ROWS; i++)
        y[i] = diagonal * x[i] - (i > 0 ? x[i - 1] : 0) - (i < ROWS - 1 ? x[i + 1] : 0);
}

static mpipmem_progress solve(double diagonal, int64_t limit)
{
    double b[ROWS], x[ROWS] = {0}, exact[ROWS];
    mpipmem_progress progress;
    for (int i = 0; i < ROWS; i++)
        exact[i] = sin(i * i + rank + diagonal);
    tridiagonal(&diagonal, exact, b);
    CHECK_MPI(
        mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 1e-10, limit, HISTORY, &progress));
    for (int i = 0; i < ROWS && progress.is_complete; i++)
        CHECK(fabs(x[i] - exact[i]) < 1e-7);
    return progress;
}

static void check_cg(void)
{
    const size_t vector = (ROWS / 8 + 1) * LINE, step = LINE + 4 * vector;
    const size_t bytes = 2 * LINE + HISTORY * step, tenth = 2 * LINE + 10 % HISTORY * step;
    mpipmem_progress progress = solve(2.1, 10);
    CHECK(!progress.is_complete && progress.done == 10 && progress.kept == 0);
    CHECK(solve(2.1, 10).kept == 10);

    /* Each of x, r, p and q is watched by an invariant, and so is the stamp. */
    for (size_t part = 0; part < 5; part++) {
        damage("cg", bytes, tenth + (part < 4 ? LINE + part * vector + LINE : 8), 8 * (part % 2));
        progress = solve(2.1, 10);
        CHECK(progress.reached == 10 && progress.kept == 9);
    }
    damage("cg", bytes, 2 * LINE, HISTORY * step / sizeof(double));
    CHECK(solve(2.1, 10).kept == 0);
    progress = solve(2.1, 1000);
    CHECK(progress.kept == 10 && progress.is_complete);
    progress = solve(2.2, 1000);
    CHECK(progress.kept == 0 && progress.is_complete);
    CHECK(!solve(-3, 1000).is_complete);

    double diagonal = 3, b[ROWS] = {0}, x[ROWS] = {0};
    CHECK_MPI(mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 0, 5, HISTORY, &progress));
    CHECK(progress.is_complete && progress.done == 0);
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 0, 5, 1, NULL));
    CHECK_FAILS(MPI_ERR_ARG,
                mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 0, 5, 2 + rank, NULL));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_cg(state, rank ? NULL : tridiagonal, &diagonal, ROWS, b, x, 0,
                                        5, HISTORY, NULL));
    reopen();
    CHECK_FAILS(MPI_ERR_SIZE, mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 0, 5, 5, NULL));
    CHECK_FAILS(MPI_ERR_SIZE,
                mpipmem_cg(state, tridiagonal, &diagonal, ROWS + 1, b, x, 0, 5, HISTORY, NULL));
    damage("cg", bytes, 3 * sizeof(double), 1);
    CHECK_FAILS(MPI_ERR_IO,
                mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 0, 5, HISTORY, NULL));
}

enum { M = 300, N = 21, K = 25, WIDTH = 10, BLOCKS = 5, MATRICES = 4 };

/* Whole numbers, whose sums are exact in any order. */
static mpipmem_progress multiply(int seed)
{
    static double a[M * K], b[K * N], c[M * N];
    mpipmem_progress progress;
    for (int i = 0; i < M * K; i++)
        a[i] = (i * 7 + seed + rank) % 13 - 6;
    for (int i = 0; i < K * N; i++)
        b[i] = i * 5 % 11 - 4;
    memset(c, 0xff, sizeof c);
    CHECK_MPI(mpipmem_matmul(state, NULL, NULL, M, N, K, a, b, c, WIDTH, &progress));
    for (int i = 0; i < M * N; i++) {
        double sum = 0;
        for (int l = 0; l < K; l++)
            sum += a[i / N * K + l] * b[l * N + i % N];
        CHECK(c[i] == sum);
    }
    CHECK(progress.done == BLOCKS * MATRICES);
    return progress;
}

static void check_matmul(void)
{
    const size_t first = LINE + 5 * LINE, row = N * sizeof(double);
    const size_t bytes = first + (M + (MATRICES - 1) * 256) * row;
    CHECK(multiply(1).kept == 0);
    CHECK(multiply(1).kept == BLOCKS * MATRICES);
    damage("matmul", bytes, first + (M + 256 + 64) * row, 0); /* a product whose sum is intact */
    CHECK(multiply(1).kept == BLOCKS * MATRICES);
    damage("matmul", bytes, first + 64 * row, 0); /* and that sum */
    CHECK(multiply(1).kept == BLOCKS * MATRICES - (rank == 0 ? 2 : 0));
    CHECK(multiply(2).kept == 0);

    double x[4] = {1, 1, 1, 1};
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_matmul(state, NULL, NULL, 1, 1, 1, x, x, x + 1, 0, NULL));
    CHECK_FAILS(MPI_ERR_SIZE, mpipmem_matmul(state, NULL, NULL, 1, 1, 1, x, x, x + 1, 1, NULL));
    CHECK_MPI(mpipmem_state_remove(state, "matmul"));
    CHECK_FAILS(MPI_ERR_SIZE,
                mpipmem_matmul(state, NULL, NULL, SIZE_MAX / 2, 4, SIZE_MAX, x, x, x, 1, NULL));
    CHECK_MPI(mpipmem_matmul(state, NULL, NULL, rank ? 0 : 2, 2, 0, NULL, NULL, x, 1, NULL));
    CHECK(x[3] == (rank ? 1 : 0));
}

static void add_indices(void *context, uint64_t seed, int64_t first, int64_t count, void *tallies)
{
    *(int64_t *)context += count;
    for (int64_t i = first; i < first + count; i++)
        *(int64_t *)tallies += i * (int64_t)seed;
}

/* Returns the number of samples that were taken now. */
static int64_t take_samples(uint64_t seed, int64_t samples)
{
    int64_t taken = 0, sum = 0;
    CHECK_MPI(
        mpipmem_monte_carlo(state, add_indices, &taken, seed, samples, 30, &sum, sizeof sum, NULL));
    CHECK(sum == (int64_t)seed * samples * (samples - 1) / 2);
    return taken;
}

static void check_monte_carlo(void)
{
    CHECK(take_samples(3, 100) == 100);
    CHECK(take_samples(3, 100) == 0);
    damage("monte_carlo", 3 * LINE, LINE + 5 * sizeof(int64_t), 0); /* the newer record's tally */
    CHECK(take_samples(3, 100) == (rank == 0 ? 10 : 0));
    CHECK(take_samples(4, 100) == 100);
    CHECK(take_samples(4, 50) == 50);
    CHECK(take_samples(4, 0) == 0);
    int64_t sums[2];
    CHECK_FAILS(MPI_ERR_ARG,
                mpipmem_monte_carlo(state, add_indices, sums, 1, -1, 0, sums, 8, NULL));
    reopen();
    CHECK_FAILS(MPI_ERR_SIZE,
                mpipmem_monte_carlo(state, add_indices, sums, 1, 1, 0, sums, 16, NULL));
}

/* Prints the steps that each routine finds in the state, and leaves its own there. */
static void use_fixture(void)
{
    double diagonal = 2.5, b[ROWS] = {1}, x[ROWS] = {0};
    mpipmem_progress progress;
    CHECK_MPI(mpipmem_cg(state, tridiagonal, &diagonal, ROWS, b, x, 1e-10, 3, 2, &progress));
    printf("%d %d %d\n", (int)progress.kept, (int)multiply(1).kept,
           100 - (int)take_samples(3, 100));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    reopen();
    if (strcmp(argv[1], "cg") == 0)
        check_cg();
    else if (strcmp(argv[1], "matmul") == 0)
        check_matmul();
    else if (strcmp(argv[1], "monte_carlo") == 0)
        check_monte_carlo();
    else
        use_fixture();
    CHECK_MPI(strcmp(argv[1], "fixture") ? mpipmem_state_drop(&state)
                                         : mpipmem_state_close(&state));
    return MPI_Finalize();
}
