/* The iteration, and the ways in which it stops. */
#include "esr/solver.h"

#include "esr/protect/recover.h"

#include <math.h>
#include <string.h>

/* Below this share of b . b, r . r says nothing more about b - A x. */
static const double NEGLIGIBLE = 1e-40;
/* A restart must bring |b - A x|^2 below this share of its last value. */
static const double PROGRESS = 0.9;

static double relative(const esr_solver *solver, double squared)
{
    return solver->system.total.bb > 0 ? sqrt(squared / solver->system.total.bb) : sqrt(squared);
}

/* x += alpha p and p = z + beta p, and both into the slots of state `iteration`. */
static void advance(esr_solver *solver, double alpha)
{
    struct esr_step step = esr_cg_step(&solver->cg, alpha);
    esr_ring_advance(&solver->protection.ring, solver->protection.iteration, &step);
    solver->cg.x = step.x_next;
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
        memcpy(cg->r, cg->q, solver->system.matrix.rows * sizeof *cg->r);
        ESR_TRY(esr_cg_restart(cg));
        advance(solver, 0);
    }
    return MPI_SUCCESS;
}

static int test_stop(esr_solver *solver, bool may_restart)
{
    if (!isfinite(solver->cg.rr) || !isfinite(solver->cg.rz))
        solver->report.reason = ESR_OVERFLOW;
    else
        ESR_TRY(check_convergence(solver, may_restart));
    if (solver->report.reason == ESR_UNDECIDED &&
        solver->protection.iteration >= solver->options.max_iter)
        solver->report.reason = ESR_MAX_ITER;
    return MPI_SUCCESS;
}

/* q = A p and p . q. This reduction also shows that every rank has kept the current state, so the
 * slots of the oldest one are free. Sets `*halt` if some rank has a deferred error. */
static int curvature(esr_solver *solver, double *pq, bool *halt)
{
    struct esr_record record = {solver->protection.iteration, solver->cg.beta};
    double sums[2] = {0, 0};
    ESR_TRY(esr_protected_product(&solver->protection, record, solver->cg.p, &sums[0]));
    sums[1] = solver->comm.deferred || solver->protection.halted;
    ESR_TRY(esr_sum(&solver->comm, &solver->comm.compute, sums, 2));
    *pq = sums[0];
    *halt = sums[1] > 0;
    return MPI_SUCCESS;
}

static int iterate_once(esr_solver *solver, bool *halt)
{
    struct esr_cg *cg = &solver->cg;
    bool replayed = solver->protection.iteration < solver->protection.reached;
    solver->protection.reached =
        CORE_MAX(solver->protection.reached, solver->protection.iteration + 1);

    double pq = 0;
    int error = curvature(solver, &pq, halt); /* q = A p */
    ESR_TRY(replayed || solver->protection.resumed_at != ESR_NO_STATE
                ? error
                : esr_inject(&solver->injector, &solver->protection, error));
    if (!isfinite(pq) || pq <= 0)
        solver->report.reason = isfinite(pq) ? ESR_INDEFINITE : ESR_OVERFLOW;
    if (*halt || solver->report.reason != ESR_UNDECIDED)
        return MPI_SUCCESS;

    double alpha = cg->rz / pq;         /* alpha = r . z / p . A p */
    ESR_TRY(esr_cg_descend(cg, alpha)); /* r -= alpha q, z = P r, beta = r . z / (the last r . z) */
    solver->protection.iteration++;
    advance(solver, alpha); /* x += alpha p, p = z + beta p */

    ESR_TRY(test_stop(solver, true));
    esr_defer(&solver->comm,
              esr_ring_keep(&solver->protection.ring,
                            (struct esr_record){solver->protection.iteration, cg->beta}));
    if (solver->user.monitor && solver->comm.part == 0)
        solver->user.monitor(solver->protection.iteration, relative(solver, cg->rr),
                             solver->user.monitor_context);
    return MPI_SUCCESS;
}

int esr_iterate(esr_solver *solver)
{
    struct esr_report *report = &solver->report;
    solver->closest = INFINITY;
    report->reason = solver->system.total.indefinite ? ESR_INDEFINITE : ESR_UNDECIDED;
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
    if (report->reason == ESR_CONVERGED)
        return MPI_SUCCESS;
    double squared = 0;
    ESR_TRY(esr_cg_residual(&solver->cg, &squared));
    report->residual = relative(solver, squared);
    return MPI_SUCCESS;
}
