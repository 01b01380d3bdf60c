/* Conjugate gradients that flush only their iteration counter.
 *
 * Each iteration writes its vectors to the next step of a ring, and leaves it to the CPU to evict
 * them. After a crash, the newest step whose vectors still obey CG's invariants is the one to go on
 * from. */
#include "state/direct.h"

#include "core/rpc/collective.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VECTORS = 4, CHUNK = 512 };

/* How far an invariant may be off, relative to its terms. Rounding stays far below this; damage
 * that stays below it is no worse than rounding, and the last residual is computed anew. */
static const double TOLERANCE = 1e-7;

/* The vectors after `iteration` iterations. q is A times the previous p. */
struct step {
    struct stamp {
        int64_t iteration;
        double rho; /* r.r */
        uint64_t problem;
    } * stamp;
    double *x, *r, *p, *q;
};

struct cg {
    struct state_direct direct;
    MPI_Comm comm;
    mpipmem_cg_multiply *multiply;
    void *context;
    size_t rows, vector_bytes;
    int history;
    const double *b;
    uint64_t problem; /* a hash of b */
    int error;        /* of a flush; it must not keep this rank from the collectives */
};

static int64_t *counter(const struct cg *cg)
{
    return (int64_t *)cg->direct.body;
}

static struct step step_at(const struct cg *cg, int64_t iteration)
{
    size_t bytes = cg->vector_bytes;
    char *at = cg->direct.body + STORE_LINE +
               (size_t)(iteration % cg->history) * (STORE_LINE + VECTORS * bytes);
    char *vectors = at + STORE_LINE;
    return (struct step){(struct stamp *)at, (double *)vectors, (double *)(vectors + bytes),
                         (double *)(vectors + 2 * bytes), (double *)(vectors + 3 * bytes)};
}

/* Tells the simulated cache of a loop over these vectors. */
static void note_loop(const struct cg *cg, const double *const vectors[], int count)
{
    for (size_t at = 0; at < cg->rows && store_power_loss_has_cache(); at += CHUNK)
        for (int i = 0; i < count; i++)
            store_power_loss_access(vectors[i] + at,
                                    CORE_MIN(CHUNK, cg->rows - at) * sizeof(double));
}

static double sum(const struct cg *cg, double mine)
{
    double all = NAN;
    PMPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_SUM, cg->comm);
    return all;
}

static double dot(const struct cg *cg, const double *x, const double *y)
{
    /* With this call after the loop, GCC sums in memory, which takes three times as long. */
    note_loop(cg, (const double *[]){x, y}, 2);
    double mine = 0;
    for (size_t i = 0; i < cg->rows; i++)
        mine += x[i] * y[i];
    return sum(cg, mine);
}

static void stamp(const struct cg *cg, int64_t iteration, double rho)
{
    struct step step = step_at(cg, iteration);
    *step.stamp = (struct stamp){iteration, rho, cg->problem};
    store_power_loss_access(step.stamp, sizeof *step.stamp);
}

/* r = b - A x */
static void find_residual(const struct cg *cg, const double *x, double *r)
{
    cg->multiply(cg->context, x, r);
    for (size_t i = 0; i < cg->rows; i++)
        r[i] = cg->b[i] - r[i];
}

/* p = r: the search directions start here. */
static double start_directions(const struct cg *cg, int64_t iteration)
{
    struct step step = step_at(cg, iteration);
    find_residual(cg, step.x, step.r);
    memcpy(step.p, step.r, cg->rows * sizeof *step.p);
    memset(step.q, 0, cg->rows * sizeof *step.q);
    stamp(cg, iteration, dot(cg, step.r, step.r));
    return step.stamp->rho;
}

static bool is_negligible(double difference, double scale)
{
    return fabs(difference) <= TOLERANCE * scale && isfinite(scale);
}

/* Collective. The cheap invariants come first. `scratch` is a vector. */
static bool is_intact(const struct cg *cg, int64_t iteration, double b_norm, double *scratch)
{
    struct step step = step_at(cg, iteration);
    if (sum(cg, step.stamp->iteration != iteration || step.stamp->problem != cg->problem) > 0)
        return false;
    double rho = dot(cg, step.r, step.r), p_norm = sqrt(dot(cg, step.p, step.p));
    if (sum(cg, !is_negligible(step.stamp->rho - rho, rho)) > 0)
        return false;
    /* p.r = r.r, and p is conjugate to the direction before it: p.q = 0 */
    if (!is_negligible(dot(cg, step.p, step.r) - rho, rho) ||
        !is_negligible(dot(cg, step.p, step.q), p_norm * sqrt(dot(cg, step.q, step.q))))
        return false;
    /* r = b - A x, up to the drift that rounding gives the two */
    find_residual(cg, step.x, scratch);
    for (size_t i = 0; i < cg->rows; i++)
        scratch[i] -= step.r[i];
    return is_negligible(sqrt(dot(cg, scratch, scratch)), sqrt(rho) + 1e-3 * b_norm);
}

/* Collective. The newest iteration that is intact on all ranks, or 0. */
static int64_t search(const struct cg *cg, double b_norm, double *scratch, int64_t *reached)
{
    PMPI_Allreduce(counter(cg), reached, 1, MPI_INT64_T, MPI_MIN, cg->comm);
    *reached = CORE_MAX(*reached, 0);
    for (int64_t i = *reached; i > 0 && i > *reached - cg->history; i--)
        if (is_intact(cg, i, b_norm, scratch))
            return i;
    return 0;
}

/* Makes step i + 1 from step i. False if A turns out not to be positive definite. */
static bool iterate(const struct cg *cg, int64_t i, double *rho)
{
    struct step old = step_at(cg, i), next = step_at(cg, i + 1);
    cg->multiply(cg->context, old.p, next.q); /* q = A p */
    double curvature = dot(cg, old.p, next.q);
    if (!(curvature > 0))
        return false;
    double alpha = *rho / curvature, mine = 0; /* alpha = r.r / p.q */
    for (size_t j = 0; j < cg->rows; j++) {
        double r = old.r[j] - alpha * next.q[j]; /* r = r - alpha q */
        next.r[j] = r;
        mine += r * r;
    }
    note_loop(cg, (const double *[]){old.r, next.q, next.r}, 3);
    double next_rho = sum(cg, mine), beta = next_rho / *rho;
    for (size_t j = 0; j < cg->rows; j++) {
        double p = old.p[j];
        next.x[j] = old.x[j] + alpha * p; /* x = x + alpha p */
        next.p[j] = next.r[j] + beta * p; /* p = r + beta p */
    }
    note_loop(cg, (const double *[]){old.p, old.x, next.x, next.r, next.p}, 5);
    stamp(cg, i + 1, next_rho);
    *rho = next_rho;
    return true;
}

static void persist_counter(struct cg *cg, int64_t iteration)
{
    *counter(cg) = iteration;
    if (!cg->error)
        cg->error = state_direct_persist(&cg->direct, counter(cg), sizeof(int64_t));
}

/* Goes on to the tolerance; false at the limit or a breakdown. */
static bool converge(struct cg *cg, double rho, double goal, int64_t limit, int64_t *iteration)
{
    for (persist_counter(cg, *iteration); !(rho <= goal); persist_counter(cg, ++*iteration))
        if (*iteration >= limit || !iterate(cg, *iteration, &rho))
            return false;
    return true;
}

static int solve(struct cg *cg, double *x, double rtol, int64_t limit, mpipmem_progress *found)
{
    double b_norm = sqrt(dot(cg, cg->b, cg->b)), goal = rtol * b_norm * rtol * b_norm;
    double *scratch = malloc(cg->vector_bytes + 1);
    int error = core_agree(cg->comm, scratch ? 0 : core_fail_memory());
    double start = PMPI_Wtime();
    cg->problem = core_hash(cg->b, cg->rows * sizeof *x, 0);
    if (!error)
        found->done = found->kept = search(cg, b_norm, scratch, &found->reached);
    found->search_seconds = PMPI_Wtime() - start;
    free(scratch);
    if (error)
        return error;

    struct step first = step_at(cg, found->kept);
    if (found->kept == 0)
        memcpy(first.x, x, cg->rows * sizeof *x);
    double rho = found->kept ? dot(cg, first.r, first.r) : start_directions(cg, 0);
    found->is_complete = converge(cg, rho, goal, limit, &found->done);
    /* The invariants hold only to a tolerance, so a resumed run must show that it has arrived. */
    if (found->is_complete && found->kept > 0)
        found->is_complete =
            converge(cg, start_directions(cg, found->done), goal, limit, &found->done);
    memcpy(x, step_at(cg, found->done).x, cg->rows * sizeof *x);
    return cg->error;
}

int mpipmem_cg(mpipmem_state *state, mpipmem_cg_multiply *multiply, void *context, size_t rows,
               const double *b, double *x, double rtol, int64_t max_iterations, int history,
               mpipmem_progress *progress)
{
    int error = state_check(state);
    if (error)
        return state_raise(state, error);
    struct cg cg = {.comm = store_set_comm(state->set),
                    .multiply = multiply,
                    .context = context,
                    .rows = rows,
                    .history = history,
                    .b = b};
    int most[2] = {history, -CORE_MAX(history, 0)};
    PMPI_Allreduce(MPI_IN_PLACE, most, 2, MPI_INT, MPI_MAX, cg.comm);
    double none = 0; /* a rank without rows need not have vectors */
    if (rows == 0)
        cg.b = b = x = &none;
    if (!multiply || !b || !x)
        error = core_fail(MPI_ERR_ARG, "mpipmem_cg needs a multiplication, b and x");
    else if (history < 2 || most[0] != -most[1])
        error = core_fail(MPI_ERR_ARG, "mpipmem_cg needs one history of at least 2 on all ranks");
    else if (!(rtol >= 0) || max_iterations < 0)
        error = core_fail(MPI_ERR_ARG, "mpipmem_cg needs an rtol and a limit of at least 0");

    if ((error = core_agree(cg.comm, error)))
        return state_raise(state, error);

    size_t lines = rows / (STORE_LINE / sizeof *x) + 1;
    cg.vector_bytes = state_direct_size(lines, STORE_LINE, 0);
    size_t bytes = state_direct_size(
        (size_t)history, state_direct_size(VECTORS, cg.vector_bytes, STORE_LINE), STORE_LINE);
    mpipmem_progress found = {0};
    error = state_direct_open(state, "cg", "MPMCGRNG", (uint64_t[4]){rows, (uint64_t)history},
                              bytes, &cg.direct);
    if (!error)
        error = solve(&cg, x, rtol, max_iterations, &found);
    return state_direct_finish(state, error, &found, progress);
}
