/* Exact state reconstruction. With F the rows whose x is missing and S the others:
 *
 *     z = p - beta (the previous p)
 *     P[F,F] r[F] = z[F] - P[F,S] r[S]
 *     A[F,F] x[F] = b[F] - r[F] - A[F,S] x[S]
 *
 * The built-in P have no entry between parts and a known inverse, which gives r everywhere. For the
 * user's P the ring keeps r. A callback's block [F,F] is the callback applied to a vector that is
 * zero on S, so all parts take those steps. */
#include "esr/protect/reconstruct.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A block is solved for until rounding is all that is left: r . r falls by this factor. */
static const double EXACT = 1e-31;
/* How far rounding may have taken r from b - A x, as a share of |A| |x| + |b|. It grows with the
 * root of the number of iterations. */
static const double MOST_DRIFT = 1e-13;
/* How far z may be from what p and the previous p make it, as a share of |z|. */
static const double MOST_MISMATCH = 1e-5;

enum { TRIAL_ITERATIONS = 12 };

int esr_scratch_create(struct esr_scratch *scratch, size_t rows, int parts)
{
    double *all = calloc(5 * rows + 1, sizeof *all);
    *scratch = (struct esr_scratch){.previous = all, .ranks = calloc((size_t)parts, sizeof(int))};
    if (!all || !scratch->ranks)
        return core_fail_memory();
    scratch->b = all + rows;
    scratch->r = all + 2 * rows;
    scratch->p = all + 3 * rows;
    scratch->scale = all + 4 * rows;
    return MPI_SUCCESS;
}

void esr_scratch_free(struct esr_scratch *scratch)
{
    free(scratch->previous);
    free(scratch->ranks);
}

/* ---- Solving with a block ---- */

/* Iterates on block x = b from x = 0, at most `limit` times. `*fall` is the factor by which r . r
 * has fallen, or infinite after a breakdown. */
static int iterate(struct esr_cg *block, const double *b, int64_t limit, double *fall)
{
    struct esr_system *system = block->system;
    memset(block->x, 0, system->rows * sizeof *block->x);
    memset(block->p, 0, system->rows * sizeof *block->p);
    ESR_TRY(esr_cg_start(block, b, 0));
    double first = block->rr;
    double alpha = 0;
    for (double last_pq = 0;; limit--) {
        struct esr_step step = esr_cg_step(block, alpha);
        esr_vector_advance(&step, system->rows);
        *fall = first == 0 ? 0 : block->rr / first;
        if (*fall <= EXACT || limit == 0)
            return MPI_SUCCESS;
        double sums[2];
        ESR_TRY(esr_cg_apply(block, block->product, block->p, block->q, &sums[0]));
        sums[1] = system->comm->deferred != MPI_SUCCESS;
        ESR_TRY(esr_sum(system->comm, block->group, sums, 2));
        double pq = sums[0];
        if (!isfinite(pq) || pq == 0 || pq * last_pq < 0 || sums[1] > 0) {
            *fall = INFINITY;
            return MPI_SUCCESS;
        }
        last_pq = copysign(1, pq);
        alpha = block->rz / pq;
        ESR_TRY(esr_cg_descend(block, alpha));
    }
}

/* A failure is deferred, since callbacks keep all parts in step. */
static int solve(struct esr_cg *block, const double *b)
{
    double fall = 0;
    ESR_TRY(iterate(block, b, esr_default_max_iter(block->system), &fall));
    if (!(fall <= EXACT))
        esr_defer(
            block->system->comm,
            core_fail(
                MPI_ERR_OTHER,
                "the lost rows cannot be rebuilt: the %s is indefinite or too ill-conditioned",
                block->product == ESR_A ? "matrix" : "preconditioner"));
    return MPI_SUCCESS;
}

/* Nothing is known of the user's P, so a few iterations choose what preconditions it: nothing, the
 * inverse of its row sums, which suits a diagonal P, or A, which suits one that is near A^-1. */
static int choose_preconditioner(struct esr_cg *block, const struct esr_scratch *scratch)
{
    size_t rows = block->system->rows;
    double unused = 0;
    for (size_t i = 0; i < rows; i++)
        block->p[i] = !block->outside;
    ESR_TRY(esr_cg_apply(block, ESR_P, block->p, scratch->scale, &unused));
    for (size_t i = 0; i < rows; i++)
        scratch->scale[i] = isnormal(scratch->scale[i]) ? 1 / fabs(scratch->scale[i]) : 1;

    const struct {
        enum esr_map precond;
        const double *scale;
    } choices[] = {{ESR_NO_MAP, NULL}, {ESR_NO_MAP, scratch->scale}, {ESR_A, NULL}};
    size_t best = 0;
    double least = INFINITY;
    for (size_t i = 0; i < CORE_COUNT(choices) && least > EXACT; i++) {
        double fall = 0;
        block->precond = choices[i].precond;
        block->scale = choices[i].scale;
        ESR_TRY(iterate(block, scratch->b, TRIAL_ITERATIONS, &fall));
        best = fall < least ? i : best;
        least = fmin(least, fall);
    }
    block->precond = choices[best].precond;
    block->scale = choices[best].scale;
    return MPI_SUCCESS;
}

/* A solve with the block of the missing parts, for `x`. `lost` is room for its group. */
static struct esr_cg block_of(const struct esr_cg *cg, const bool *missing, double *x,
                              const struct esr_scratch *scratch, struct esr_group *lost)
{
    const struct esr_comm *comm = cg->system->comm;
    struct esr_cg block = *cg;
    block.enough = 0;
    block.outside = !missing[comm->part];
    block.r = scratch->r;
    block.p = scratch->p;
    block.x = block.outside ? scratch->r : x; /* where all vectors are zero, any will do */
    if (esr_system_has_callbacks(cg->system))
        return block;
    *lost = (struct esr_group){.rank = scratch->ranks};
    for (int part = 0; part < comm->parts; part++) {
        if (part == comm->part)
            lost->me = lost->size;
        if (missing[part])
            lost->rank[lost->size++] = comm->compute.rank[part];
    }
    block.group = lost;
    block.among = missing;
    return block;
}

/* ---- The three steps ---- */

static double z_at(const struct esr_cg *cg, double beta, const double *previous, size_t i)
{
    return beta != 0 ? cg->p[i] - beta * previous[i] : cg->p[i]; /* state 0 has no previous p */
}

static int rebuild_r(struct esr_cg *cg, const struct esr_restart_point *point,
                     const struct esr_scratch *scratch)
{
    size_t rows = cg->system->rows;
    struct esr_group lost;
    struct esr_cg block = block_of(cg, point->missing, cg->r, scratch, &lost);
    if (!block.outside)
        memset(cg->r, 0, rows * sizeof *cg->r);
    esr_system_precondition(cg->system, cg->r, cg->q);
    for (size_t i = 0; i < rows; i++)
        scratch->b[i] = block.outside ? 0 : z_at(cg, point->beta, scratch->previous, i) - cg->q[i];
    block.product = ESR_P;
    ESR_TRY(choose_preconditioner(&block, scratch));
    return solve(&block, scratch->b);
}

static int rebuild_x(struct esr_cg *cg, const bool *missing, const struct esr_scratch *scratch)
{
    struct esr_system *system = cg->system;
    struct esr_group lost;
    struct esr_cg block = block_of(cg, missing, cg->x, scratch, &lost);
    if (!block.outside)
        memset(cg->x, 0, system->rows * sizeof *cg->x);
    ESR_TRY(esr_cg_residual(cg, &(double){0}));
    if (block.outside && block.among)
        return MPI_SUCCESS;
    for (size_t i = 0; i < system->rows; i++)
        scratch->b[i] = block.outside ? 0 : cg->q[i] - cg->r[i];
    if (block.precond == ESR_NO_MAP) /* any preconditioner will do here */
        block.scale = system->matrix.precond.pivots;
    return solve(&block, scratch->b);
}

int esr_reconstruct(struct esr_cg *cg, const struct esr_restart_point *point,
                    const struct esr_scratch *scratch)
{
    struct esr_system *system = cg->system;
    bool any_missing = memchr(point->missing, true, (size_t)system->comm->parts);
    if (!system->preconditioner.apply) {
        for (size_t i = 0; i < system->rows; i++)
            cg->r[i] = z_at(cg, point->beta, scratch->previous, i);
        esr_precond_undo(&system->matrix.precond, cg->r);
    } else if (point->full) { /* no ring is left, but all of x is */
        ESR_TRY(esr_cg_residual(cg, &(double){0}));
        memcpy(cg->r, cg->q, system->rows * sizeof *cg->r);
    } else if (any_missing) {
        ESR_TRY(rebuild_r(cg, point, scratch));
    }
    if (any_missing)
        ESR_TRY(rebuild_x(cg, point->missing, scratch));
    ESR_TRY(esr_cg_restart(cg));
    cg->beta = point->beta;
    return MPI_SUCCESS;
}

/* ---- Telling one operator from another ---- */

int esr_check_residual(struct esr_cg *cg, int64_t iteration, const struct esr_scratch *scratch,
                       bool *holds)
{
    struct esr_system *system = cg->system;
    size_t rows = system->rows;
    enum { PRODUCT, X, GAP, SUMS };
    double sums[SUMS] = {0};
    /* Random signs have the norm sqrt(n), so their product shows how large A is. */
    uint64_t seed = (uint64_t)system->first;
    for (size_t i = 0; i < rows; i++)
        scratch->p[i] = core_random(&seed) & 1 ? 1 : -1;
    ESR_TRY(esr_cg_apply(cg, ESR_A, scratch->p, cg->q, &sums[PRODUCT]));
    sums[PRODUCT] = esr_vector_dot(rows, cg->q, cg->q) / (double)CORE_MAX(system->total.rows, 1);
    sums[X] = esr_vector_dot(rows, cg->x, cg->x);
    if (system->has_x0)
        sums[X] += esr_vector_dot(rows, system->x0, system->x0);
    ESR_TRY(esr_cg_residual(cg, &(double){0}));
    for (size_t i = 0; i < rows; i++)
        sums[GAP] += (cg->q[i] - cg->r[i]) * (cg->q[i] - cg->r[i]);
    ESR_TRY(esr_sum(system->comm, cg->group, sums, SUMS));
    *holds = sqrt(sums[GAP]) <= MOST_DRIFT * sqrt((double)iteration + 1) *
                                    (sqrt(sums[PRODUCT]) * sqrt(sums[X]) + sqrt(system->bb));
    return MPI_SUCCESS;
}

int esr_recognize(struct esr_cg *cg, int64_t iteration, const struct esr_scratch *scratch,
                  bool *own)
{
    double mismatch = 0;
    for (size_t i = 0; cg->precond == ESR_P && i < cg->system->rows; i++)
        mismatch += pow(cg->q[i] - z_at(cg, cg->beta, scratch->previous, i), 2);
    ESR_TRY(esr_sum(cg->system->comm, cg->group, &mismatch, 1));
    ESR_TRY(esr_check_residual(cg, iteration, scratch, own));
    *own = *own && sqrt(mismatch) <= MOST_MISMATCH * sqrt(cg->zz);
    return MPI_SUCCESS;
}
