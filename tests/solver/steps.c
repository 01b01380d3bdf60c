/* A time loop of implicit heat on a plate, with all its solves on one handle.
 *
 * Arguments are KEY=VALUE: those in `settings` below, and the solver's options. Each step prints
 * "step iterations resumed_at recoveries deviation reason", and checks its own residual. */
#include "../check.h"

#include <math.h>
#include <mpipmem.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

enum { WIDTH = 12, HEIGHT = 24, N = WIDTH * HEIGHT, ROOM = 7 * N };

static double steps = 5;
static double operator_; /* A is a callback */
static double sweeps;  /* M is: 1 Jacobi, 2 a polynomial in A, which couples ranks, -1 indefinite */
static double varying; /* A changes with each step; with 2, so do its zeros */
static double same_b;  /* every step has the first one's b and x0 */
static double shift;   /* added to the diagonal */
static double damping = 0.6; /* of M */
static double decay = 1;     /* multiplies b in each step */
static double in_state;      /* the loop commits each step, and resumes */
static double die_step = -1, die_at, fail_at = -1;

static const struct {
    const char *key;
    double *value;
} settings[] = {{"steps", &steps},       {"operator", &operator_}, {"sweeps", &sweeps},
                {"varying", &varying},   {"same_b", &same_b},      {"shift", &shift},
                {"damping", &damping},   {"decay", &decay},        {"in_state", &in_state},
                {"die_step", &die_step}, {"die_at", &die_at},      {"fail_at", &fail_at}};

static int64_t step, first, rows;
static int part, parts, calls;

/* The conductance between two cells, or between a cell and the edge. */
static double conductance(int64_t a, int64_t b)
{
    if (varying == 2 && (a + b + step / 2) % 7 == 0)
        return 0;
    return 20 + 9 * sin((double)(a + b) + (varying ? (double)step : 0));
}

static bool has_neighbour(int64_t row, int side, int64_t *other)
{
    *other = row + (const int[]){WIDTH, -1, 1, -WIDTH}[side];
    return *other >= 0 && *other < N && (side % 3 == 0 || *other / WIDTH == row / WIDTH);
}

static double diagonal(int64_t row)
{
    double sum = 1 + shift;
    for (int side = 0; side < 4; side++) {
        int64_t other = 0;
        has_neighbour(row, side, &other);
        sum += conductance(row, other);
    }
    return sum;
}

/* The rows are unsorted, have their diagonal in two halves, and do not begin at index 0. */
static void assemble(int64_t *start, int64_t *columns, double *values)
{
    int64_t e = start[0] = 3;
    for (int64_t row = first; row < first + rows; start[++row - first] = e) {
        for (int side = 0; side < 4; side++) {
            if (side % 2) {
                columns[e] = row;
                values[e++] = diagonal(row) / 2;
            }
            if (has_neighbour(row, side, &columns[e])) {
                values[e] = -conductance(row, columns[e]);
                e++;
            }
        }
    }
}

static int multiply(MPI_Comm comm, const double *in, double *out, void *context)
{
    (void)context;
    double all[N] = {0};
    memcpy(all + first, in, (size_t)rows * sizeof *in);
    MPI_Allreduce(MPI_IN_PLACE, all, N, MPI_DOUBLE, MPI_SUM, comm);
    for (int64_t row = first, other; row < first + rows; row++) {
        out[row - first] = diagonal(row) * all[row];
        for (int side = 0; side < 4; side++)
            if (has_neighbour(row, side, &other))
                out[row - first] -= conductance(row, other) * all[other];
    }
    return MPI_SUCCESS;
}

static int precondition(MPI_Comm comm, const double *in, double *out, void *context)
{
    double product[N];
    for (int64_t i = 0; i < rows; i++)
        out[i] = damping * in[i] / diagonal(first + i) * (sweeps < 0 && i % 2 ? -3 : 1);
    if (sweeps == 2) {
        multiply(comm, out, product, context);
        for (int64_t i = 0; i < rows; i++)
            out[i] += damping * (in[i] - product[i]) / diagonal(first + i);
    }
    if (++calls != fail_at || part != parts - 1)
        return MPI_SUCCESS;
    memset(out, 0, (size_t)rows * sizeof *out);
    return MPI_ERR_NO_MEM;
}

static void monitor(int64_t iteration, double residual, void *context)
{
    (void)residual, (void)context;
    if ((double)step == die_step && (double)iteration == die_at)
        raise(SIGKILL);
}

static MPI_Info read_arguments(int argc, char **argv)
{
    MPI_Info info;
    MPI_Info_create(&info);
    for (int i = 1; i < argc; i++) {
        char *value = strchr(argv[i], '=');
        CHECK(value);
        *value++ = '\0';
        size_t k = 0;
        while (k < sizeof settings / sizeof *settings && strcmp(settings[k].key, argv[i]) != 0)
            k++;
        if (k < sizeof settings / sizeof *settings)
            *settings[k].value = strtod(value, NULL);
        else
            MPI_Info_set(info, argv[i], value);
    }
    return info;
}

static void give_problem(mpipmem_pcg *pcg, bool is_first, const double *b, const double *x0)
{
    int64_t start[N + 1], columns[ROOM];
    double values[ROOM];
    assemble(start, columns, values);
    if (is_first && operator_)
        CHECK_MPI(mpipmem_pcg_set_operator(pcg, first, rows, multiply, NULL));
    else if (is_first && part >= 0)
        CHECK_MPI(mpipmem_pcg_set_rows(pcg, first, rows, start, columns, values, b, x0));
    else if (varying && !operator_)
        CHECK_MPI(mpipmem_pcg_set_values(pcg, values));
    if (is_first && sweeps)
        CHECK_MPI(mpipmem_pcg_set_preconditioner(pcg, precondition, NULL));
    if (!is_first || operator_)
        CHECK_MPI(mpipmem_pcg_set_rhs(pcg, b, x0));
}

static void check_residual(MPI_Comm comm, const double *b, const double *x)
{
    double product[N] = {0}, most[2] = {0, 0};
    multiply(comm, x, product, NULL);
    for (int64_t i = 0; i < rows; i++) {
        CHECK(isfinite(x[i]));
        most[0] = fmax(most[0], fabs(b[i] - product[i]));
        most[1] = fmax(most[1], fabs(b[i]));
    }
    MPI_Allreduce(MPI_IN_PLACE, most, 2, MPI_DOUBLE, MPI_MAX, comm);
    CHECK(most[1] > 0 && most[0] <= 1e-8 * sqrt(N) * most[1]);
}

static void print_step(const mpipmem_pcg *pcg, const char *reason)
{
    double iterations, resumed_at, recoveries, deviation = 0;
    CHECK_MPI(mpipmem_pcg_get(pcg, "iterations", &iterations));
    CHECK_MPI(mpipmem_pcg_get(pcg, "resumed_at", &resumed_at));
    CHECK_MPI(mpipmem_pcg_get(pcg, "recoveries", &recoveries));
    if (recoveries > 0)
        CHECK_MPI(mpipmem_pcg_recovery_get(pcg, 0, "deviation", &deviation));
    printf("%d %g %g %g %g %s\n", (int)step, iterations, resumed_at, recoveries, deviation, reason);
    fflush(stdout);
}

static void take_step(mpipmem_pcg *pcg, MPI_Comm comm, bool is_first, double *u)
{
    double b[N] = {0};
    for (int64_t i = 0; i < rows; i++) {
        u[i] = step == 0 || same_b ? 2 + sin((double)(first + i)) : u[i];
        b[i] = decay * u[i];
    }
    give_problem(pcg, is_first, b, u);
    CHECK_MPI(mpipmem_pcg_solve(pcg));
    int converged = 0;
    const char *reason = "";
    const double *x = NULL;
    CHECK_MPI(mpipmem_pcg_outcome(pcg, &converged, &reason));
    CHECK_MPI(mpipmem_pcg_solution(pcg, &(int64_t){0}, &(int64_t){0}, &x));
    if (part >= 0 && converged)
        check_residual(comm, b, x);
    if (part >= 0)
        memcpy(u, x, (size_t)rows * sizeof *u);
    if (part == 0)
        print_step(pcg, reason);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Info info = read_arguments(argc, argv);
    mpipmem_pcg *pcg = NULL;
    CHECK_MPI(mpipmem_pcg_create(MPI_COMM_WORLD, info, &pcg));
    CHECK_MPI(mpipmem_pcg_part(pcg, &part, &parts));
    CHECK_MPI(mpipmem_pcg_set_monitor(pcg, monitor, NULL));
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, part < 0, 0, &comm);
    first = part < 0 ? 0 : (int64_t)N * part / parts;
    rows = part < 0 ? 0 : (int64_t)N * (part + 1) / parts - first;

    double u[N] = {0};
    mpipmem_state *state = NULL;
    if (in_state) {
        CHECK_MPI(mpipmem_state_open(MPI_COMM_WORLD, "loop", MPI_INFO_NULL, &state));
        CHECK_MPI(mpipmem_state_add(state, "u", u, sizeof u));
        CHECK_MPI(mpipmem_state_version(state, &step));
    }
    for (int64_t begin = step; (double)step < steps; step++) {
        take_step(pcg, comm, step == begin, u);
        if (state)
            CHECK_MPI(mpipmem_state_commit(state));
    }
    if (state)
        CHECK_MPI(mpipmem_state_drop(&state));
    CHECK_MPI(mpipmem_pcg_free(&pcg));
    MPI_Comm_free(&comm);
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
