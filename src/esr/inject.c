/* Failures on demand: the options `kill` and `simulate-failure`. */
#include "esr/protect/redundancy.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { X, R, Z, P, VECTORS };

/* A fault names a part, or the spare that holds it. */
static bool strikes(const esr_solver *solver, const struct esr_faults *faults, int i, int part)
{
    return faults->at[i].iteration == solver->reached &&
           (faults->at[i].rank == part || faults->at[i].rank == solver->team.compute.rank[part]);
}

static bool kills_everybody(const esr_solver *solver)
{
    const struct esr_faults *kills = &solver->options.kills;
    const struct esr_team *team = &solver->team;
    for (int part = 0; part < team->parts; part++) {
        bool killed = false;
        for (int i = 0; i < kills->count; i++)
            killed |= strikes(solver, kills, i, part);
        if (!killed)
            return false;
    }
    return team->living.size == team->parts;
}

void esr_die(const esr_solver *solver, int64_t iteration)
{
    bool last = solver->team.part == 0 && kills_everybody(solver);
    if (last || !esr_team_survives(&solver->team)) /* nobody else will say it */
        core_warn("rank %d is killed in iteration %" PRId64 ", which ends this job; %s",
                  solver->team.rank, iteration, esr_prospect(solver));
    /* Under ULFM, the launcher takes a job whose ranks were all killed for a success. */
    if (last && esr_team_survives(&solver->team))
        _exit(1);
    (void)raise(SIGKILL);
}

/* Copies x, r, z and p. NULL if there is no memory for that. */
static double *snapshot(const esr_solver *solver)
{
    const struct esr_cg *cg = &solver->cg;
    size_t rows = solver->system.rows;
    double *copy = esr_alloc(VECTORS * rows, sizeof *copy);
    if (!copy)
        return NULL;
    memcpy(copy + X * rows, cg->x, rows * sizeof *copy);
    memcpy(copy + R * rows, cg->r, rows * sizeof *copy);
    memcpy(copy + P * rows, cg->p, rows * sizeof *copy);
    for (size_t i = 0; i < rows; i++)
        copy[Z * rows + i] = cg->scale ? cg->scale[i] * cg->r[i] : cg->r[i];
    if (solver->system.precond.kind == ESR_PRECOND_IC0)
        esr_precond_solve(&solver->system.precond, cg->r, copy + Z * rows);
    return copy;
}

/* Leaves the rank with what a new process would have, once it had loaded its rows. */
static void destroy_state(esr_solver *solver)
{
    free(solver->lost);
    solver->lost = snapshot(solver);
    double *const vectors[] = {solver->history.x, solver->cg.p, solver->cg.r, solver->cg.q};
    for (size_t v = 0; v < CORE_COUNT(vectors); v++)
        for (size_t i = 0; i < solver->system.rows; i++)
            vectors[v][i] = NAN;
    solver->cg.rr = solver->cg.rz = solver->cg.beta = NAN;
    esr_history_close(&solver->history, false);
    solver->ready = false;
}

int esr_strike(esr_solver *solver, int error)
{
    /* Ranks that are to die together do so even if one hears of the other's death first. */
    const struct esr_faults *kills = &solver->options.kills;
    for (int i = 0; i < kills->count; i++)
        if (strikes(solver, kills, i, solver->team.part))
            esr_die(solver, solver->reached);
    ESR_TRY(error);
    for (int i = 0; i < kills->count; i++)
        if (kills->at[i].iteration == solver->reached)
            ESR_TRY(esr_order(solver, kills->at[i].rank, ESR_ORDER_DIE));

    const struct esr_faults *simulated = &solver->options.simulated;
    bool anybody = false;
    for (int i = 0; i < simulated->count; i++) {
        anybody |= simulated->at[i].iteration == solver->reached;
        if (strikes(solver, simulated, i, solver->team.part) && solver->ready)
            destroy_state(solver);
    }
    if (!anybody)
        return MPI_SUCCESS;
    ESR_TRY(esr_order(solver, -1, ESR_ORDER_RECOVER));
    return ESR_LOST;
}

/* Raises difference[v] and size[v] to the largest in this rank's rows of each vector. */
static void compare(const double *lost, const double *rebuilt, size_t rows, double *difference,
                    double *size)
{
    for (size_t i = 0; i < VECTORS * rows; i++) {
        double off = fabs(lost[i] - rebuilt[i]);
        difference[i / rows] = fmax(difference[i / rows], isnan(off) ? INFINITY : off);
        size[i / rows] = fmax(size[i / rows], fabs(lost[i]));
    }
}

int esr_measure_deviation(esr_solver *solver, double *deviation)
{
    /* Doubles that are not negative are ordered as their bits are. */
    union {
        struct {
            double difference[VECTORS], size[VECTORS], compared;
        };
        int64_t bits[2 * VECTORS + 1];
    } most = {.bits = {0}};
    double *rebuilt =
        solver->lost && solver->iteration + 1 == solver->reached ? snapshot(solver) : NULL;
    if (rebuilt)
        compare(solver->lost, rebuilt, solver->system.rows, most.difference, most.size);
    most.compared = rebuilt != NULL;
    free(rebuilt);
    free(solver->lost);
    solver->lost = NULL;

    ESR_TRY(esr_most(&solver->team, most.bits, CORE_COUNT(most.bits)));
    *deviation = most.compared > 0 ? 0 : -1;
    for (int v = 0; v < VECTORS; v++)
        if (most.difference[v] > 0)
            *deviation =
                fmax(*deviation, most.difference[v] / (most.size[v] > 0 ? most.size[v] : 1));
    return MPI_SUCCESS;
}
