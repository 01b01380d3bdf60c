/* Exact state reconstruction. With F the rows whose x is missing and S the others:
 *
 *     z = p - beta (the previous p),   r = P^-1 z,   A[F,F] x[F] = b[F] - r[F] - A[F,S] x[S]
 */
#include "esr/protect/reconstruct.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* x[F] is solved for until rounding is all that is left: r . r falls by this factor. */
static const double EXACT = 1e-31;

int esr_build_first(struct esr_protection *protection)
{
    struct esr_cg *cg = protection->cg;
    size_t bytes = protection->system->matrix.rows * sizeof(double);
    memset(cg->p, 0, bytes);
    if (protection->system->matrix.x0 &&
        protection->system->total.bb > 0) /* b = 0 is solved by x = 0 */
        memcpy(cg->x, protection->system->matrix.x0, bytes);
    else
        memset(cg->x, 0, bytes);
    double squared = 0;
    ESR_TRY(esr_cg_residual(cg, &squared));
    memcpy(cg->r, cg->q, bytes); /* r = b - A x */
    ESR_TRY(esr_cg_restart(cg));
    struct esr_step step = esr_cg_step(cg, 0); /* p = z */
    esr_vector_advance(&step, protection->system->matrix.rows);
    return MPI_SUCCESS;
}

/* Solves A[F,F] x = r among the ranks of F, from x = p = 0. */
static int solve_among_lost(struct esr_protection *protection, struct esr_cg *cg)
{
    ESR_TRY(esr_cg_restart(cg));
    double goal = EXACT * cg->rr;
    double alpha = 0;
    for (int64_t left = esr_default_max_iter(protection->system); left > 0; left--) {
        struct esr_step step = esr_cg_step(cg, alpha);
        esr_vector_advance(&step, protection->system->matrix.rows);
        if (cg->rr <= goal)
            return MPI_SUCCESS;
        double pq = 0;
        ESR_TRY(esr_halo_product(cg->halo, cg->among, cg->p, cg->q, &pq));
        ESR_TRY(esr_sum(protection->comm, cg->group, &pq, 1));
        if (!isfinite(pq) || pq <= 0)
            break;
        alpha = cg->rz / pq;
        ESR_TRY(esr_cg_descend(cg, alpha));
    }
    return core_fail(MPI_ERR_OTHER, "the lost rows of x cannot be rebuilt: the matrix is "
                                    "indefinite or too ill-conditioned");
}

/* On the ranks of F, with q = b - A[F,S] x[S]. */
static int rebuild_x(struct esr_protection *protection, const bool *missing,
                     const struct esr_scratch *scratch)
{
    struct esr_group lost = {.rank = scratch->ranks};
    for (int part = 0; part < protection->comm->parts; part++) {
        if (part == protection->comm->part)
            lost.me = lost.size;
        if (missing[part])
            lost.rank[lost.size++] = protection->comm->compute.rank[part];
    }
    struct esr_cg cg = esr_cg_make(&protection->system->halo, &lost);
    cg.among = missing;
    cg.x = protection->cg->x;
    cg.q = protection->cg->q;
    cg.r = scratch->r;
    cg.p = scratch->p;
    if (protection->system->matrix.precond.kind ==
        ESR_PRECOND_NONE) /* any preconditioner will do here */
        cg.scale = protection->system->matrix.precond.pivots;
    for (size_t i = 0; i < protection->system->matrix.rows; i++)
        cg.r[i] = cg.q[i] - protection->cg->r[i];
    return solve_among_lost(protection, &cg);
}

int esr_rebuild(struct esr_protection *protection, double beta, const bool *missing,
                const struct esr_scratch *scratch)
{
    struct esr_cg *cg = protection->cg;
    for (size_t i = 0; i < protection->system->matrix.rows; i++)
        cg->r[i] = cg->p[i] - beta * scratch->previous[i];
    esr_precond_undo(&protection->system->matrix.precond, cg->r);
    ESR_TRY(esr_cg_restart(cg));
    cg->beta = beta;

    if (!memchr(missing, true, (size_t)protection->comm->parts))
        return MPI_SUCCESS;
    if (missing[protection->comm->part])
        memset(cg->x, 0, protection->system->matrix.rows * sizeof *cg->x);
    double squared = 0;
    ESR_TRY(esr_cg_residual(cg, &squared));
    return missing[protection->comm->part] ? rebuild_x(protection, missing, scratch) : MPI_SUCCESS;
}
