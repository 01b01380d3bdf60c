#include "esr/inject.h"

#include "esr/protect/control.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { X, R, Z, P, VECTORS };

/* A fault names a part, or the spare that holds it. */
static bool hits(const struct esr_protection *protection, const struct esr_faults *faults, int i,
                 int part)
{
    return faults->at[i].iteration == protection->reached &&
           (faults->at[i].rank == part ||
            faults->at[i].rank == protection->comm->compute.rank[part]);
}

static bool kills_everybody(const struct esr_protection *protection)
{
    const struct esr_faults *kills = &protection->options->kills;
    const struct esr_comm *comm = protection->comm;
    for (int part = 0; part < comm->parts; part++) {
        bool killed = false;
        for (int i = 0; i < kills->count; i++)
            killed |= hits(protection, kills, i, part);
        if (!killed)
            return false;
    }
    return comm->living.size == comm->parts;
}

void esr_die(const struct esr_protection *protection, int64_t iteration)
{
    bool last = protection->comm->part == 0 && kills_everybody(protection);
    if (last || !protection->comm->armed) /* nobody else will say it */
        core_warn("rank %d is killed in iteration %" PRId64 ", which ends this job; %s",
                  protection->comm->rank, iteration, esr_restart_advice(protection->options));
    /* Under ULFM, the launcher takes a job whose ranks were all killed for a success. */
    if (last && protection->comm->armed)
        _exit(1);
    (void)raise(SIGKILL);
}

/* Copies x, r, z and p. NULL if there is no memory for that. The user's preconditioner
 * cannot be called on one rank, so with that r stands for z. */
static double *snapshot(const struct esr_protection *protection)
{
    const struct esr_cg *cg = protection->cg;
    size_t rows = protection->system->rows;
    double *copy = esr_alloc(VECTORS * rows, sizeof *copy);
    if (!copy)
        return NULL;
    memcpy(copy + X * rows, cg->x, rows * sizeof *copy);
    memcpy(copy + R * rows, cg->r, rows * sizeof *copy);
    memcpy(copy + P * rows, cg->p, rows * sizeof *copy);
    for (size_t i = 0; i < rows; i++)
        copy[Z * rows + i] = cg->scale ? cg->scale[i] * cg->r[i] : cg->r[i];
    if (cg->precond == ESR_P && !protection->system->preconditioner.apply)
        esr_precond_solve(&protection->system->matrix.precond, cg->r, copy + Z * rows);
    return copy;
}

/* Leaves the rank with what a new process would have, once it had loaded its rows. */
static void destroy_state(struct esr_injector *injector, struct esr_protection *protection)
{
    free(injector->destroyed);
    injector->destroyed = snapshot(protection);
    double *const vectors[] = {protection->ring.x, protection->cg->p, protection->cg->r,
                               protection->cg->q};
    for (size_t v = 0; v < CORE_COUNT(vectors); v++)
        for (size_t i = 0; i < protection->system->rows; i++)
            vectors[v][i] = NAN;
    protection->cg->rr = protection->cg->rz = protection->cg->beta = NAN;
    esr_storage_close(&protection->ring.storage, false);
    protection->ready = false;
}

int esr_inject(struct esr_injector *injector, struct esr_protection *protection, int error)
{
    if (protection->reached <= injector->passed)
        return error;
    injector->passed = protection->reached;
    /* Ranks that are to die together do so even if one hears of the other's death first. */
    const struct esr_faults *kills = &protection->options->kills;
    for (int i = 0; i < kills->count; i++)
        if (hits(protection, kills, i, protection->comm->part))
            esr_die(protection, protection->reached);
    ESR_TRY(error);
    for (int i = 0; i < kills->count; i++)
        if (kills->at[i].iteration == protection->reached)
            ESR_TRY(esr_command_send(protection, kills->at[i].rank, ESR_COMMAND_DIE));

    const struct esr_faults *simulated = &protection->options->simulated;
    bool anybody = false;
    for (int i = 0; i < simulated->count; i++) {
        anybody |= simulated->at[i].iteration == protection->reached;
        if (hits(protection, simulated, i, protection->comm->part) && protection->ready)
            destroy_state(injector, protection);
    }
    if (!anybody)
        return MPI_SUCCESS;
    ESR_TRY(esr_command_send(protection, -1, ESR_COMMAND_RECOVER));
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

int esr_measure_deviation(struct esr_injector *injector, struct esr_protection *protection,
                          double *deviation)
{
    /* Doubles that are not negative are ordered as their bits are. */
    union {
        struct {
            double difference[VECTORS], size[VECTORS], compared;
        };
        int64_t bits[2 * VECTORS + 1];
    } most = {.bits = {0}};
    double *rebuilt = injector->destroyed && protection->iteration + 1 == protection->reached
                          ? snapshot(protection)
                          : NULL;
    if (rebuilt)
        compare(injector->destroyed, rebuilt, protection->system->rows, most.difference, most.size);
    most.compared = rebuilt != NULL;
    free(rebuilt);
    free(injector->destroyed);
    injector->destroyed = NULL;

    ESR_TRY(esr_max(protection->comm, most.bits, CORE_COUNT(most.bits)));
    *deviation = most.compared > 0 ? 0 : -1;
    for (int v = 0; v < VECTORS; v++)
        if (most.difference[v] > 0)
            *deviation =
                fmax(*deviation, most.difference[v] / (most.size[v] > 0 ? most.size[v] : 1));
    return MPI_SUCCESS;
}
