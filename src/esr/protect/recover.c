/* Recovery. It may itself be cut short at any point: the chosen state stays where it was found, and
 * no rank writes a slot before all have forgotten the states that this could spoil. */
#include "esr/protect/redundancy.h"

#include <stdlib.h>
#include <string.h>

int esr_change_notes(esr_solver *solver, void (*change)(struct esr_note *, int64_t), int64_t value)
{
    change(&solver->history.vault.note, value);
    ESR_TRY(esr_history_commit(&solver->history));
    struct esr_note *held = esr_holdings(solver).note;
    if (!held)
        return MPI_SUCCESS;
    change(held, value);
    return solver->copies_ops->commit ? solver->copies_ops->commit(solver) : MPI_SUCCESS;
}

/* Brings the plan's vectors into the working ones. */
static int gather(esr_solver *solver, const struct esr_plan *plan, double *previous)
{
    const struct esr_history *history = &solver->history;
    size_t bytes = solver->system.rows * sizeof(double);
    int part = solver->team.part;
    if (part >= 0 && plan->source[part] == solver->team.rank) {
        memcpy(previous, esr_history_p(history, plan->iteration - 1), bytes);
        memcpy(solver->cg.p, esr_history_p(history, plan->iteration), bytes);
    }
    if (part >= 0 && !plan->missing[part] && !plan->whole)
        memcpy(history->x, esr_history_x(history, plan->iteration), bytes);
    if (!solver->copies)
        return MPI_SUCCESS;
    return solver->copies_ops->fetch(solver, plan, previous, solver->cg.p, history->x);
}

static int restore(esr_solver *solver, const struct esr_plan *plan,
                   const struct esr_scratch *scratch)
{
    bool afresh = plan->iteration == ESR_NO_STATE;
    solver->iteration = afresh ? 0 : plan->iteration;
    solver->cg.x = solver->history.x;
    if (!afresh)
        ESR_TRY(gather(solver, plan, scratch->previous));
    if (solver->team.part < 0)
        return MPI_SUCCESS;
    return afresh ? esr_build_first(solver)
                  : esr_rebuild(solver, plan->beta, plan->missing, scratch);
}

/* On the compute ranks: protects the state again, as if it had just been computed. */
static int protect(esr_solver *solver, const double *previous)
{
    struct esr_history *history = &solver->history;
    struct esr_mark mark = {solver->iteration, solver->cg.beta};
    if (!esr_marks_find(&history->vault.note.near, mark.iteration)) {
        esr_history_put(history, esr_history_x(history, mark.iteration), solver->cg.x);
        esr_history_put(history, esr_history_p(history, mark.iteration), solver->cg.p);
        esr_history_put(history, esr_history_p(history, mark.iteration - 1), previous);
        esr_trouble(solver, esr_history_keep(history, mark));
    }
    if (solver->copies) {
        double unused = 0;
        struct esr_mark before = {mark.iteration - 1, ESR_ONLY_P};
        ESR_TRY(esr_protected_product(solver, before, previous, &unused));
        ESR_TRY(esr_protected_product(solver, mark, solver->cg.p, &unused));
    }
    return esr_order(solver, -1, ESR_ORDER_JOIN);
}

static int append_recovery(struct esr_report *report, struct esr_recovery recovery,
                           const bool *bereft, int parts)
{
    struct esr_recovery *grown =
        core_grow(report->recovery, (size_t)report->recoveries, sizeof *grown);
    if (!grown)
        return core_fail_memory();
    report->recovery = grown;
    for (int part = 0; part < parts; part++)
        recovery.count += bereft[part];
    recovery.parts = esr_alloc((size_t)recovery.count, sizeof *recovery.parts);
    if (!recovery.parts)
        return core_fail_memory();
    for (int part = 0, i = 0; part < parts; part++)
        if (bereft[part])
            recovery.parts[i++] = part;
    grown[report->recoveries++] = recovery;
    return MPI_SUCCESS;
}

/* Every rank keeps the log, since any may be the one that lives to report. */
static int log_recovery(esr_solver *solver, const struct esr_plan *plan)
{
    int64_t took = solver->failed_at ? core_now() - solver->failed_at : 0;
    struct esr_recovery recovery = {.iteration = solver->reached, .resumed_at = solver->iteration};
    ESR_TRY(esr_most(&solver->team, &took, 1));
    ESR_TRY(esr_measure_deviation(solver, &recovery.deviation));
    recovery.seconds = (double)took / CORE_SECOND;
    esr_trouble(solver,
                append_recovery(&solver->report, recovery, plan->bereft, solver->team.parts));
    return MPI_SUCCESS;
}

static int follow(esr_solver *solver, struct esr_plan *plan, const struct esr_scratch *scratch)
{
    ESR_TRY(esr_plan_make(solver, plan));
    if (!solver->started)
        solver->report.resumed_at = plan->iteration;
    solver->started = true;
    solver->reached = CORE_MAX(solver->reached, plan->iteration);

    esr_trouble(solver, esr_change_notes(solver, esr_note_rewind, plan->iteration));
    int error = restore(solver, plan, scratch);
    if (error == ESR_LOST || error == ESR_BROKEN)
        return error;
    esr_trouble(solver, error);
    ESR_TRY(esr_agree_on_trouble(solver)); /* all have rewound before any slot is written */

    ESR_TRY(solver->team.part >= 0 ? protect(solver, scratch->previous) : esr_obey(solver));
    ESR_TRY(esr_agree_on_trouble(solver)); /* all have kept this state before any goes on */
    if (memchr(plan->bereft, true, (size_t)solver->team.parts))
        ESR_TRY(log_recovery(solver, plan));
    solver->bereft = false;
    solver->failed_at = 0;
    return MPI_SUCCESS;
}

int esr_recover(esr_solver *solver)
{
    int error = esr_team_replace(&solver->team);
    if (error == MPI_ERR_OTHER)
        return core_fail(error, "%s; %s", core_message(), esr_prospect(solver));
    ESR_TRY(error);
    if (solver->team.part >= 0 && !solver->ready) {
        solver->bereft = true;
        esr_trouble(solver, esr_take_part(solver));
    }

    size_t rows = solver->system.rows;
    struct esr_plan plan;
    struct esr_scratch scratch = {.previous = calloc(3 * rows + 1, sizeof(double)),
                                  .ranks = calloc((size_t)solver->team.parts, sizeof(int))};
    esr_trouble(solver, esr_plan_create(&plan, solver->team.parts));
    bool equipped = scratch.previous && scratch.ranks;
    esr_trouble(solver, equipped ? MPI_SUCCESS : core_fail_memory());
    error = esr_agree_on_trouble(solver);
    if (error == MPI_SUCCESS && equipped) {
        scratch.r = scratch.previous + rows;
        scratch.p = scratch.r + rows;
        error = follow(solver, &plan, &scratch);
    }
    esr_plan_free(&plan);
    free(scratch.previous);
    free(scratch.ranks);
    return error;
}
