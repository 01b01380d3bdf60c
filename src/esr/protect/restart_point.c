#include "esr/protect/restart_point.h"

#include "esr/protect/redundancy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The census comes first in the table, and then whether each part is bereft. */
enum { REACHED, STARTED, FINISHED, NEWEST, FACTS };

/* In a survey, a part's own history outbids the rank + 1 of any holder of a copy. */
#define OWN INT64_MAX

int esr_plan_create(struct esr_plan *plan, int parts)
{
    *plan = (struct esr_plan){.iteration = ESR_NO_STATE};
    plan->source = esr_alloc((size_t)parts, sizeof *plan->source);
    plan->missing = esr_alloc((size_t)parts, sizeof *plan->missing);
    plan->bereft = esr_alloc((size_t)parts, sizeof *plan->bereft);
    plan->table = esr_alloc(2 * (size_t)parts + FACTS, sizeof *plan->table);
    bool all = plan->source && plan->missing && plan->bereft && plan->table;
    return all ? MPI_SUCCESS : core_fail_memory();
}

void esr_plan_free(struct esr_plan *plan)
{
    free(plan->source);
    free(plan->missing);
    free(plan->bereft);
    free(plan->table);
}

static const struct esr_marks *marks_of(const struct esr_note *note, bool whole)
{
    static const struct esr_marks none;
    if (!note)
        return &none;
    return whole ? &note->whole : &note->near;
}

static const struct esr_marks *own_marks(const esr_solver *solver, bool whole)
{
    return marks_of(&solver->history.vault.note, whole);
}

static const struct esr_marks *held_marks(const esr_solver *solver, bool whole)
{
    return marks_of(esr_holdings(solver).note, whole);
}

/* The newest state before `bound` of which this rank has anything. */
static int64_t newest_here(const esr_solver *solver, bool whole, int64_t bound)
{
    const struct esr_mark *own = esr_marks_before(own_marks(solver, whole), bound);
    const struct esr_mark *held = esr_marks_before(held_marks(solver, whole), bound);
    return CORE_MAX(own ? own->iteration : ESR_NO_STATE, held ? held->iteration : ESR_NO_STATE);
}

/* Fills in the plan for one state. `*known` is how many parts have their x; 0 if any lacks p. */
static int survey(esr_solver *solver, int64_t iteration, struct esr_plan *plan, int *known)
{
    int parts = solver->team.parts;
    int64_t *has_p = plan->table;
    int64_t *has_x = has_p + parts;
    int64_t *beta = has_x + parts; /* its bits, which are ordered as it is */
    memset(plan->table, 0, (2 * (size_t)parts + 1) * sizeof *plan->table);

    const struct esr_mark *held = esr_marks_find(held_marks(solver, plan->whole), iteration);
    struct esr_holdings holdings = esr_holdings(solver);
    for (int i = 0; held && i < holdings.wards; i++) {
        has_p[holdings.ward[i]] = solver->team.rank + 1;
        has_x[holdings.ward[i]] = plan->whole;
    }
    const struct esr_mark *own = esr_marks_find(own_marks(solver, plan->whole), iteration);
    if (own) {
        has_p[solver->team.part] = solver->history.p_slots > 0 ? OWN : 0;
        has_x[solver->team.part] = true;
    }
    if (own || held)
        memcpy(beta, own ? &own->beta : &held->beta, sizeof *beta);
    ESR_TRY(esr_most(&solver->team, plan->table, 2 * (size_t)parts + 1));

    memcpy(&plan->beta, beta, sizeof *beta);
    bool complete = true;
    *known = 0;
    for (int part = 0; part < parts; part++) {
        plan->source[part] =
            has_p[part] == OWN ? solver->team.compute.rank[part] : (int)has_p[part] - 1;
        plan->missing[part] = !has_x[part];
        complete &= has_p[part] > 0;
        *known += (int)has_x[part];
    }
    *known = complete ? *known : 0;
    return MPI_SUCCESS;
}

/* Of the states that can be rebuilt, takes the one with most of its x, and of those the newest. */
static int choose(esr_solver *solver, bool whole, struct esr_plan *plan)
{
    plan->whole = whole;
    int most = 0;
    for (int64_t candidate = INT64_MAX; most < solver->team.parts;) {
        candidate = newest_here(solver, whole, candidate);
        ESR_TRY(esr_most(&solver->team, &candidate, 1));
        if (candidate == ESR_NO_STATE)
            return most > 0 ? survey(solver, plan->iteration, plan, &most) : MPI_SUCCESS;
        int known = 0;
        ESR_TRY(survey(solver, candidate, plan, &known));
        if (known > most) {
            most = known;
            plan->iteration = candidate;
        }
    }
    return MPI_SUCCESS;
}

static int take_census(esr_solver *solver, struct esr_plan *plan, int64_t facts[FACTS])
{
    int parts = solver->team.parts;
    const struct esr_note *held = esr_holdings(solver).note;
    int64_t *table = memset(plan->table, 0, (FACTS + (size_t)parts) * sizeof *table);
    table[REACHED] = solver->reached;
    table[STARTED] = solver->started;
    table[FINISHED] = CORE_MAX(solver->history.vault.note.finished, held ? held->finished : 0);
    table[NEWEST] =
        CORE_MAX(newest_here(solver, false, INT64_MAX), newest_here(solver, true, INT64_MAX));
    if (solver->team.part >= 0)
        table[FACTS + solver->team.part] = solver->bereft;
    ESR_TRY(esr_most(&solver->team, table, FACTS + (size_t)parts));
    memcpy(facts, table, FACTS * sizeof *table);
    for (int part = 0; part < parts; part++)
        plan->bereft[part] = table[FACTS + part];
    solver->reached = facts[REACHED];
    solver->started = facts[STARTED];
    return MPI_SUCCESS;
}

static int refuse(esr_solver *solver, struct esr_plan *plan, int64_t newest)
{
    static const char *const CAUSE[] = {
        [ESR_PROTECT_NONE] = "nothing protects it",
        [ESR_PROTECT_MEMORY] = "the ranks that had its copies failed too",
        [ESR_PROTECT_LOCAL] = "its store is gone or out of reach",
        [ESR_PROTECT_PRD] = "the store of its PRD rank is gone or out of reach",
    };
    int known = 0;
    int part = 0;
    plan->whole = false;
    ESR_TRY(survey(solver, newest, plan, &known));
    while (part < solver->team.parts - 1 &&
           (newest == ESR_NO_STATE ? !plan->bereft[part] : plan->source[part] >= 0))
        part++;
    const char *cause = CAUSE[solver->options.protect];
    if (solver->started)
        return core_fail(MPI_ERR_OTHER,
                         "more failures than the protection covers: cannot recover the state of "
                         "rank %d, as %s%s",
                         part, cause,
                         solver->options.protect >= ESR_PROTECT_LOCAL
                             ? "; if the store is intact, running the same command again resumes"
                             : "");
    return core_fail(MPI_ERR_IO,
                     "cannot resume from iteration %" PRId64 ": the state of rank %d is lost, as "
                     "%s. Bring it back, or start afresh with --fresh (pmem_version=none)",
                     newest, part, cause);
}

int esr_plan_make(esr_solver *solver, struct esr_plan *plan)
{
    int64_t facts[FACTS];
    ESR_TRY(take_census(solver, plan, facts));
    if (solver->reached == 0 && facts[FINISHED] > solver->options.max_iter)
        return MPI_SUCCESS;
    ESR_TRY(choose(solver, false, plan));
    if (plan->iteration == ESR_NO_STATE)
        ESR_TRY(choose(solver, true, plan));
    /* All ranks keep state 0 before any goes on, so only that one may be incomplete by right. */
    if (plan->iteration == ESR_NO_STATE && (solver->reached > 0 || facts[NEWEST] > 0))
        return refuse(solver, plan, facts[NEWEST]);
    return MPI_SUCCESS;
}
