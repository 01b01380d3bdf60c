/* A solve from its beginning to its end, on a rank of any role. */
#include "esr/solver.h"

#include "esr/comm/spares.h"
#include "esr/io/output.h"
#include "esr/protect/banks.h"
#include "esr/protect/checkpoint.h"
#include "esr/protect/control.h"
#include "esr/protect/open.h"
#include "esr/protect/recover.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void set_finished(struct esr_header *header, int64_t limit)
{
    header->finished = limit;
}

static int report_recovery(esr_solver *solver, const bool *lost)
{
    double deviation = 0;
    if (!memchr(lost, true, (size_t)solver->comm.parts))
        return MPI_SUCCESS;
    ESR_TRY(esr_measure_deviation(&solver->injector, &solver->protection, &deviation));
    return esr_report_recovery(&solver->report, &solver->protection, lost, deviation);
}

/* Gives each part a holder, and each holder its state. */
static int recover(esr_solver *solver)
{
    struct esr_comm *comm = &solver->comm;
    int error = esr_assign_spares(comm);
    if (error == MPI_ERR_OTHER)
        return core_fail(error, "%s; %s", core_message(), esr_restart_advice(&solver->options));
    ESR_TRY(error);
    if (comm->part >= 0 && !solver->protection.ready) {
        solver->protection.lost = true;
        esr_defer(comm, esr_take_part(solver));
    }
    bool *lost = calloc((size_t)comm->parts, sizeof *lost);
    esr_defer(comm, lost ? MPI_SUCCESS : core_fail_memory());
    error = esr_recover(&solver->protection, lost);
    if (error == MPI_SUCCESS && lost)
        error = report_recovery(solver, lost);
    if (error == MPI_SUCCESS)
        solver->report.failed_at = 0;
    /* Injected failures come once: not in a replay, nor after a run has resumed. */
    struct esr_injector *injector = &solver->injector;
    bool resumed = solver->protection.resumed_at != ESR_NO_STATE;
    injector->passed = resumed ? INT64_MAX : CORE_MAX(injector->passed, solver->protection.reached);
    free(lost);
    return error;
}

/* What spares and PRD ranks do while the others compute. */
static int serve(struct esr_protection *protection)
{
    struct esr_command command;
    ESR_TRY(esr_serve(protection, &command));
    if (command.kind == ESR_COMMAND_DIE)
        esr_die(protection, command.record.iteration);
    return command.kind == ESR_COMMAND_RECOVER ? ESR_LOST : MPI_SUCCESS;
}

/* Brings x out of its slot, and back to the scale of the user's b. */
static int deliver(esr_solver *solver)
{
    const struct esr_system *system = &solver->system;
    double *x = solver->protection.ring.x;
    if (solver->cg.x != x)
        solver->cg.x = memcpy(x, solver->cg.x, system->rows * sizeof *x);
    if (system->exponent == 0)
        return MPI_SUCCESS;
    double overflows = 0;
    for (size_t i = 0; i < system->rows; i++) {
        x[i] = ldexp(x[i], -system->exponent);
        overflows += !isfinite(x[i]);
    }
    ESR_TRY(esr_sum(&solver->comm, &solver->comm.compute, &overflows, 1));
    if (overflows > 0)
        solver->report.reason = ESR_OVERFLOW;
    return MPI_SUCCESS;
}

static int compute(esr_solver *solver)
{
    ESR_TRY(esr_iterate(solver));
    ESR_TRY(deliver(solver));
    if (solver->user.output && solver->report.reason != ESR_UNDECIDED)
        ESR_TRY(
            esr_write_output(&solver->comm, &solver->system, solver->cg.x, solver->user.output));
    return esr_command_send(&solver->protection, -1, ESR_COMMAND_JOIN);
}

static int attempt(esr_solver *solver)
{
    ESR_TRY(recover(solver));
    ESR_TRY(solver->comm.part >= 0 ? compute(solver) : serve(&solver->protection));
    ESR_TRY(esr_agree_deferred(&solver->comm));
    ESR_TRY(esr_report_share(&solver->report, &solver->protection));

    /* All say that the solve is over before any deletes its state, or what is left of that would
     * look like a solve that has lost a store. */
    bool may_go_on = solver->report.reason == ESR_MAX_ITER;
    int64_t limit = may_go_on ? solver->report.iterations + 1 : INT64_MAX;
    esr_defer(&solver->comm, esr_change_headers(&solver->protection, set_finished, limit));
    return esr_agree_deferred(&solver->comm);
}

/* Attempts the solve until no failure interrupts it. */
static int retry(esr_solver *solver)
{
    int error = esr_may_block(&solver->protection) ? MPI_SUCCESS : esr_comm_arm(&solver->comm);
    while (error != ESR_BROKEN) {
        error = attempt(solver);
        if (error != ESR_LOST && error != ESR_BROKEN) {
            int end = esr_comm_disarm(&solver->comm);
            if (end == MPI_SUCCESS)
                break;
            error = end;
        }
        if (!solver->report.failed_at)
            solver->report.failed_at = core_now();
    }
    return error;
}

static int solve(esr_solver *solver)
{
    ESR_TRY(esr_set_up(solver));
    ESR_TRY(esr_checkpoint_open(&solver->protection));
    for (bool again = false;; again = true) {
        ESR_TRY(esr_choose_state(&solver->protection, again));
        int error = retry(solver);
        if (error != ESR_FOREIGN)
            return error;
        if (solver->comm.rank == 0)
            core_warn_once("%s holds a solve with this b and x0, but with another operator or "
                           "preconditioner, and is left alone",
                           solver->protection.name);
    }
}

int esr_solve(esr_solver *solver)
{
    struct esr_protection *protection = &solver->protection;
    esr_report_clear(&solver->report);
    int error = solve(solver);
    solver->comm.broken |= error == ESR_BROKEN;
    solver->comm.deferred = MPI_SUCCESS; /* all have heard of it */
    solver->system.reused |= error == MPI_SUCCESS;
    if (error == MPI_SUCCESS) {
        protection->spent = solver->report.reason != ESR_MAX_ITER;
        error = esr_checkpoint_close(protection, protection->spent);
    } else {
        CORE_KEEPING_MESSAGE(esr_checkpoint_close(protection, false));
    }
    if (error != MPI_SUCCESS)
        solver->report.reason = ESR_UNDECIDED;
    if (error != MPI_SUCCESS || !(solver->system.total.flags & ESR_REUSED))
        CORE_KEEPING_MESSAGE(esr_protection_close(protection));
    if (error == ESR_BROKEN)
        return core_fail(MPI_ERR_INTERN, "rank %d has lost touch with the others; %s",
                         solver->comm.rank, esr_restart_advice(&solver->options));
    return error;
}
