/* Exact state reconstruction. With F the rows whose x is missing and S the others:
 *
 *     z = p - beta (the previous p),   r = P^-1 z,   A[F,F] x[F] = b[F] - r[F] - A[F,S] x[S]
 */
#include "esr/solver.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* x[F] is solved for until rounding is all that is left: r . r falls by this factor. */
static const double EXACT = 1e-31;

int esr_build_first(esr_solver *solver)
{
    struct esr_cg *cg = &solver->cg;
    size_t bytes = solver->system.rows * sizeof(double);
    memset(cg->p, 0, bytes);
    if (solver->system.x0 && solver->total.bb > 0) /* b = 0 is solved by x = 0 */
        memcpy(cg->x, solver->system.x0, bytes);
    else
        memset(cg->x, 0, bytes);
    double squared = 0;
    ESR_TRY(esr_cg_residual(cg, &squared));
    memcpy(cg->r, cg->q, bytes); /* r = b - A x */
    ESR_TRY(esr_cg_restart(cg));
    struct esr_step step = esr_cg_step(cg, 0); /* p = z */
    esr_vector_advance(&step, solver->system.rows);
    return MPI_SUCCESS;
}

/* Solves A[F,F] x = r among the ranks of F, from x = p = 0. */
static int solve_among_lost(esr_solver *solver, struct esr_cg *cg)
{
    ESR_TRY(esr_cg_restart(cg));
    double goal = EXACT * cg->rr;
    double alpha = 0;
    for (int64_t left = esr_default_max_iter(solver); left > 0; left--) {
        struct esr_step step = esr_cg_step(cg, alpha);
        esr_vector_advance(&step, solver->system.rows);
        if (cg->rr <= goal)
            return MPI_SUCCESS;
        double pq = 0;
        ESR_TRY(esr_halo_product(cg->halo, cg->among, cg->p, cg->q, &pq));
        ESR_TRY(esr_sum(&solver->team, cg->group, &pq, 1));
        if (!isfinite(pq) || pq <= 0)
            break;
        alpha = cg->rz / pq;
        ESR_TRY(esr_cg_descend(cg, alpha));
    }
    return core_fail(MPI_ERR_OTHER, "the lost rows of x cannot be rebuilt: the matrix is "
                                    "indefinite or too ill-conditioned");
}

/* On the ranks of F, with q = b - A[F,S] x[S]. */
static int rebuild_x(esr_solver *solver, const bool *missing, const struct esr_scratch *scratch)
{
    struct esr_group lost = {.rank = scratch->ranks};
    for (int part = 0; part < solver->team.parts; part++) {
        if (part == solver->team.part)
            lost.me = lost.size;
        if (missing[part])
            lost.rank[lost.size++] = solver->team.compute.rank[part];
    }
    struct esr_cg cg = esr_cg_make(&solver->halo, &lost);
    cg.among = missing;
    cg.x = solver->cg.x;
    cg.q = solver->cg.q;
    cg.r = scratch->r;
    cg.p = scratch->p;
    if (solver->system.precond.kind == ESR_PRECOND_NONE) /* any preconditioner will do here */
        cg.scale = solver->system.precond.pivots;
    for (size_t i = 0; i < solver->system.rows; i++)
        cg.r[i] = cg.q[i] - solver->cg.r[i];
    return solve_among_lost(solver, &cg);
}

int esr_rebuild(esr_solver *solver, double beta, const bool *missing,
                const struct esr_scratch *scratch)
{
    struct esr_cg *cg = &solver->cg;
    for (size_t i = 0; i < solver->system.rows; i++)
        cg->r[i] = cg->p[i] - beta * scratch->previous[i];
    esr_precond_undo(&solver->system.precond, cg->r);
    ESR_TRY(esr_cg_restart(cg));
    cg->beta = beta;

    if (!memchr(missing, true, (size_t)solver->team.parts))
        return MPI_SUCCESS;
    if (missing[solver->team.part])
        memset(cg->x, 0, solver->system.rows * sizeof *cg->x);
    double squared = 0;
    ESR_TRY(esr_cg_residual(cg, &squared));
    return missing[solver->team.part] ? rebuild_x(solver, missing, scratch) : MPI_SUCCESS;
}
