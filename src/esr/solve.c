/* A solve from its beginning to its end, on a rank of any role. */
#include "esr/solver.h"

#include "esr/comm/spares.h"
#include "esr/io/output.h"
#include "esr/protect/control.h"
#include "esr/protect/open.h"
#include "esr/protect/recover.h"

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

static int compute(esr_solver *solver)
{
    ESR_TRY(esr_iterate(solver));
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
    int error = esr_comm_arm(&solver->comm);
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

static void close_protection(esr_solver *solver, int error)
{
    struct esr_ring *ring = &solver->protection.ring;
    if (error == MPI_SUCCESS && solver->protection.ready && solver->cg.x != ring->x)
        memcpy(ring->x, solver->cg.x, ring->rows * sizeof *ring->x);
    bool drop = error == MPI_SUCCESS && solver->report.reason != ESR_MAX_ITER;
    esr_protection_close(&solver->protection, drop);
}

int esr_solve(esr_solver *solver)
{
    int error = esr_set_up(solver);
    if (error == MPI_SUCCESS)
        error = retry(solver);
    if (error == ESR_BROKEN)
        solver->comm.broken = true;
    CORE_KEEPING_MESSAGE(close_protection(solver, error));
    if (error == ESR_BROKEN)
        return core_fail(MPI_ERR_INTERN, "rank %d has lost touch with the others; %s",
                         solver->comm.rank, esr_restart_advice(&solver->options));
    return error;
}
