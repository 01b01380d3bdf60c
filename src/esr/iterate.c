/* The iteration, and the ways in which it stops. */
#include "esr/solver.h"

#include "esr/protect/checkpoint.h"
#include "esr/protect/recover.h"

#include <math.h>

/* Below this share of b . b, r . r says nothing more about b - A x. */
static const double NEGLIGIBLE = 1e-40;
/* A restart must bring |b - A x|^2 below this share of its last value. */
static const double PROGRESS = 0.9;

static double relative(const esr_solver *solver, double squared)
{
    return solver->system.bb > 0 ? sqrt(squared / solver->system.bb) : sqrt(squared);
}

/* x += alpha p and p = z + beta p, and both into the slots of state `iteration`. */
static void advance(esr_solver *solver, double alpha)
{
    struct esr_step step = esr_cg_step(&solver->cg, alpha);
    esr_ring_advance(&solver->protection.ring, solver->protection.iteration, &step);
    solver->cg.x = step.x_next;
}

/* Takes `r` as the residual, and goes on along its z. */
static int restart(esr_solver *solver, const double *r)
{
    ESR_TRY(esr_cg_start(&solver->cg, r, 0));
    advance(solver, 0);
    return MPI_SUCCESS;
}

/* Rounding lets r drift from b - A x, so only the latter can end the solve. If that is still too
 * large, the method starts again from it, provided that the state may still be changed. */
static int check_convergence(esr_solver *solver, bool may_restart)
{
    struct esr_cg *cg = &solver->cg;
    if (relative(solver, cg->rr) > fmax(solver->options.rtol, sqrt(NEGLIGIBLE)))
        return MPI_SUCCESS;
    double squared = 0;
    ESR_TRY(esr_cg_residual(cg, &squared));
    solver->report.residual = relative(solver, squared);
    if (solver->report.residual <= solver->options.rtol) {
        solver->report.reason = ESR_CONVERGED;
    } else if (squared > PROGRESS * solver->closest) {
        solver->report.reason = ESR_STAGNATED;
    } else if (may_restart) {
        solver->closest = squared;
        ESR_TRY(restart(solver, cg->q));
    }
    return MPI_SUCCESS;
}

static int test_stop(esr_solver *solver, bool may_restart)
{
    struct esr_cg *cg = &solver->cg;
    int64_t *reason = &solver->report.reason;
    int64_t iteration = solver->protection.iteration;
    if (solver->user.test) {
        if (solver->user.test(cg, iteration, solver->user.test_context))
            *reason = ESR_CONVERGED;
        return *reason == ESR_UNDECIDED && cg->lacks_z ? restart(solver, cg->r) : MPI_SUCCESS;
    }
    if (!isfinite(cg->rr) || !isfinite(cg->rz))
        *reason = ESR_OVERFLOW;
    else
        ESR_TRY(check_convergence(solver, may_restart));
    if (*reason == ESR_UNDECIDED && cg->rz <= 0 && solver->system.preconditioner.apply)
        *reason = ESR_INDEFINITE_PRECONDITIONER;
    if (*reason == ESR_UNDECIDED && iteration >= solver->options.max_iter)
        *reason = ESR_MAX_ITER;
    return MPI_SUCCESS;
}

/* q = A p and p . q. This reduction also shows that every rank has kept the current state, so the
 * slots of the oldest one are free. Sets `*halt` if some rank has a deferred error, and otherwise
 * takes a checkpoint if some rank finds that due. */
static int curvature(esr_solver *solver, double *pq, bool *halt)
{
    struct esr_record record = {solver->protection.iteration, solver->cg.beta};
    double sums[3] = {0};
    ESR_TRY(esr_protected_product(&solver->protection, record, solver->cg.p, &sums[0]));
    sums[1] = solver->comm.deferred || solver->protection.halted;
    sums[2] = esr_checkpoint_is_due(&solver->protection);
    ESR_TRY(esr_sum(&solver->comm, &solver->comm.compute, sums, CORE_COUNT(sums)));
    *pq = sums[0];
    *halt = sums[1] > 0;
    if (!*halt && sums[2] > 0)
        esr_checkpoint_take(&solver->protection);
    return MPI_SUCCESS;
}

static int iterate_once(esr_solver *solver, bool *halt)
{
    struct esr_cg *cg = &solver->cg;
    struct esr_protection *protection = &solver->protection;
    protection->reached = CORE_MAX(protection->reached, protection->iteration + 1);

    double pq = 0;
    ESR_TRY(esr_inject(&solver->injector, protection, curvature(solver, &pq, halt))); /* q = A p */
    if (!isfinite(pq) || pq == 0 || pq * solver->curvature < 0)
        solver->report.reason = isfinite(pq) ? ESR_INDEFINITE : ESR_OVERFLOW;
    if (*halt || solver->report.reason != ESR_UNDECIDED)
        return MPI_SUCCESS;
    solver->curvature = copysign(1, pq);

    cg->r_copy = esr_ring_r(&protection->ring, protection->iteration + 1);
    double alpha = cg->rz / pq;         /* alpha = r . z / p . A p */
    ESR_TRY(esr_cg_descend(cg, alpha)); /* r -= alpha q, z = P r, beta = r . z / (the last r . z) */
    protection->iteration++;
    advance(solver, alpha); /* x += alpha p, p = z + beta p */

    ESR_TRY(test_stop(solver, true));
    /* A callback that has failed may have left anything, so that must not become a state. */
    if (!cg->lacks_z && cg->beta >= 0 && !solver->comm.deferred)
        esr_defer(
            &solver->comm,
            esr_ring_keep(&protection->ring, (struct esr_record){protection->iteration, cg->beta}));
    if (solver->user.monitor && solver->comm.part == 0)
        solver->user.monitor(protection->iteration, relative(solver, cg->rr),
                             solver->user.monitor_context);
    return MPI_SUCCESS;
}

int esr_iterate(esr_solver *solver)
{
    struct esr_report *report = &solver->report;
    solver->closest = INFINITY;
    solver->curvature = solver->user.test ? 0 : 1;
    report->reason = solver->system.total.flags & ESR_NOT_DEFINITE ? ESR_INDEFINITE : ESR_UNDECIDED;
    if (report->reason == ESR_UNDECIDED)
        ESR_TRY(test_stop(solver, false));

    int64_t before = core_now();
    for (bool halt = false; report->reason == ESR_UNDECIDED && !halt;) {
        ESR_TRY(iterate_once(solver, &halt));
        int64_t now = core_now();
        report->loop_time += now - before;
        report->timed_iterations++;
        before = now;
    }
    report->iterations = solver->protection.iteration;
    if (report->reason == ESR_MAX_ITER && solver->protection.checkpoint.wanted) {
        double errors = solver->comm.deferred != MPI_SUCCESS;
        ESR_TRY(esr_sum(&solver->comm, &solver->comm.compute, &errors, 1));
        if (errors == 0)
            esr_checkpoint_take(&solver->protection);
    }
    if (report->reason == ESR_CONVERGED || solver->user.test)
        return MPI_SUCCESS;
    double squared = 0;
    ESR_TRY(esr_cg_residual(&solver->cg, &squared));
    report->residual = relative(solver, squared);
    return MPI_SUCCESS;
}
