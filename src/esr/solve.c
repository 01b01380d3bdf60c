/* A solve from its beginning to its end, on a rank of any role. */
#include "esr/protect/redundancy.h"

#include <inttypes.h>
#include <string.h>

void esr_trouble(esr_solver *solver, int error)
{
    if (error == MPI_SUCCESS || solver->trouble)
        return;
    solver->trouble = error;
    (void)snprintf(solver->trouble_message, sizeof solver->trouble_message, "%s", core_message());
}

int esr_agree_on_trouble(esr_solver *solver)
{
    if (solver->trouble)
        core_describe("%s", solver->trouble_message);
    return esr_agree(&solver->team, solver->trouble);
}

const char *esr_prospect(const esr_solver *solver)
{
    return solver->options.protect >= ESR_PROTECT_LOCAL
               ? "running the same command again resumes the solve"
               : "nothing was persisted, so a new run starts from the beginning";
}

/* Gives every rank the leader's results, and the sums of what protection takes. */
static int share_report(esr_solver *solver)
{
    struct esr_report *report = &solver->report;
    struct esr_holdings holdings = esr_holdings(solver);
    const struct esr_vault *vault = &solver->history.vault;
    bool leads = solver->team.part == 0;
    double sums[] = {leads ? (double)report->reason : 0,
                     leads ? (double)report->iterations : 0,
                     leads ? report->residual : 0,
                     (double)solver->loop_time / CORE_SECOND,
                     (double)solver->timed_iterations,
                     (double)(vault->ram_bytes + holdings.ram_bytes),
                     (double)(vault->persistent_bytes + holdings.persistent_bytes)};
    ESR_TRY(esr_sum(&solver->team, &solver->team.living, sums, CORE_COUNT(sums)));
    report->reason = (int64_t)sums[0];
    report->iterations = (int64_t)sums[1];
    report->residual = sums[2];
    report->seconds_per_iteration = sums[4] > 0 ? sums[3] / sums[4] : 0;
    report->ram_bytes = sums[5];
    report->persistent_bytes = sums[6];
    return MPI_SUCCESS;
}

static void mark_finished(struct esr_note *note, int64_t limit)
{
    note->finished = limit;
}

static int compute(esr_solver *solver)
{
    ESR_TRY(esr_iterate(solver));
    if (solver->user.output && solver->report.reason != ESR_UNDECIDED)
        ESR_TRY(esr_write_output(solver));
    return esr_order(solver, -1, ESR_ORDER_JOIN);
}

static int attempt(esr_solver *solver)
{
    ESR_TRY(esr_recover(solver));
    ESR_TRY(solver->team.part >= 0 ? compute(solver) : esr_obey(solver));
    ESR_TRY(esr_agree_on_trouble(solver));
    ESR_TRY(share_report(solver));

    /* All say that the solve is over before any deletes its state, or what is left of that would
     * look like a solve that has lost a store. */
    bool may_go_on = solver->report.reason == ESR_MAX_ITER;
    int64_t limit = may_go_on ? solver->report.iterations + 1 : INT64_MAX;
    esr_trouble(solver, esr_change_notes(solver, mark_finished, limit));
    return esr_agree_on_trouble(solver);
}

/* Attempts the solve until no failure interrupts it. */
static int persevere(esr_solver *solver)
{
    int error = esr_team_arm(&solver->team);
    while (error != ESR_BROKEN) {
        error = attempt(solver);
        if (error != ESR_LOST && error != ESR_BROKEN) {
            int end = esr_team_disarm(&solver->team);
            if (end == MPI_SUCCESS)
                break;
            error = end;
        }
        if (!solver->failed_at)
            solver->failed_at = core_now();
    }
    return error;
}

static void close_protection(esr_solver *solver, int error)
{
    struct esr_history *history = &solver->history;
    if (error == MPI_SUCCESS && solver->ready && solver->cg.x != history->x)
        memcpy(history->x, solver->cg.x, history->rows * sizeof *history->x);
    bool drop = error == MPI_SUCCESS && solver->report.reason != ESR_MAX_ITER;
    esr_history_close(history, drop || esr_note_is_empty(&history->vault.note));
    if (solver->copies)
        solver->copies_ops->close(solver, drop);
    solver->copies = NULL;
}

int esr_solve(esr_solver *solver)
{
    int error = esr_set_up(solver);
    if (error == MPI_SUCCESS)
        error = persevere(solver);
    if (error == ESR_BROKEN)
        solver->team.broken = true;
    CORE_KEEPING_MESSAGE(close_protection(solver, error));
    if (error == ESR_BROKEN)
        return core_fail(MPI_ERR_INTERN, "rank %d has lost touch with the others; %s",
                         solver->team.rank, esr_prospect(solver));
    return error;
}
