/* Recovery. It may itself be cut short at any point: the chosen state stays where it was found, and
 * no rank writes a slot before all have forgotten the states that this could spoil. */
#include "esr/protect/recover.h"

#include "esr/protect/checkpoint.h"
#include "esr/protect/control.h"
#include "esr/protect/redundancy.h"

#include <stdlib.h>
#include <string.h>

int esr_protected_product(struct esr_protection *protection, struct esr_record record,
                          const double *p, double *pq)
{
    struct esr_system *system = protection->system;
    if (protection->replicas)
        ESR_TRY(protection->redundancy->send(protection, record, p, &system->halo));
    ESR_TRY(esr_system_product(system, NULL, p, protection->cg->q, pq));
    return protection->replicas ? protection->redundancy->sent(protection, record) : MPI_SUCCESS;
}

/* The same with no product. */
static int replicate(struct esr_protection *protection, struct esr_record record, const double *p)
{
    if (!protection->replicas)
        return MPI_SUCCESS;
    ESR_TRY(protection->redundancy->send(protection, record, p, NULL));
    ESR_TRY(esr_wait(protection->comm));
    return protection->redundancy->sent(protection, record);
}

int esr_change_headers(struct esr_protection *protection,
                       void (*change)(struct esr_header *, int64_t), int64_t value)
{
    change(&protection->ring.storage.header, value);
    ESR_TRY(esr_storage_commit(&protection->ring.storage));
    struct esr_header *held = esr_held(protection).header;
    if (!held)
        return MPI_SUCCESS;
    change(held, value);
    return protection->redundancy->commit(protection);
}

/* A header of another problem counts as empty, and the next commit makes it so. */
static void claim(struct esr_header *header, uint64_t problem)
{
    if (header && header->problem != problem)
        *header = (struct esr_header){.problem = problem};
}

static int rewind_to(struct esr_protection *protection, int64_t iteration)
{
    if (!protection->started)
        protection->resumed_at = iteration;
    protection->started = true;
    protection->reached = CORE_MAX(protection->reached, iteration);
    protection->iteration = CORE_MAX(iteration, 0);
    esr_defer(protection->comm, esr_change_headers(protection, esr_header_rewind, iteration));
    return esr_agree_deferred(protection->comm); /* all have rewound before any slot is written */
}

/* Lets the ranks without a part keep what the others send, until all have the state. */
static int join(struct esr_protection *protection)
{
    ESR_TRY(protection->comm->part >= 0 ? esr_command_send(protection, -1, ESR_COMMAND_JOIN)
                                        : esr_serve(protection, &(struct esr_command){0}));
    protection->lost = false;
    return esr_agree_deferred(protection->comm);
}

/* ---- From x0 ---- */

/* On the compute ranks: makes state 0 in its slots. The first product will replicate it. */
static int make_first_state(struct esr_protection *protection)
{
    struct esr_system *system = protection->system;
    struct esr_ring *ring = &protection->ring;
    struct esr_cg *cg = protection->cg;
    size_t bytes = system->rows * sizeof(double);
    bool guessed = system->total.flags & ESR_GUESSED && (system->bb > 0 || system->verbatim);
    cg->x = guessed && system->has_x0 ? system->x0 : memset(ring->x, 0, bytes);
    if (guessed) /* b = 0 is solved by x = 0 */
        ESR_TRY(esr_cg_apply(cg, ESR_A, cg->x, cg->q, &(double){0}));
    cg->r_copy = esr_ring_r(ring, 0);
    ESR_TRY(esr_cg_start(cg, system->b, guessed)); /* r = b - A x */

    memset(cg->p, 0, bytes);
    ESR_TRY(replicate(protection, (struct esr_record){-1, ESR_ONLY_P}, cg->p));
    struct esr_step step = esr_cg_step(cg, 0); /* p = z */
    esr_ring_advance(ring, 0, &step);
    cg->x = step.x_next;
    esr_defer(protection->comm, esr_ring_keep(ring, (struct esr_record){0, 0}));
    return MPI_SUCCESS;
}

static int start(struct esr_protection *protection)
{
    ESR_TRY(rewind_to(protection, ESR_NO_STATE));
    if (protection->comm->part >= 0)
        ESR_TRY(make_first_state(protection));
    return join(protection);
}

/* ---- From a restart point ---- */

/* Brings the restart point's vectors into the working ones. */
static int gather(struct esr_protection *protection, const struct esr_restart_point *point,
                  double *previous)
{
    const struct esr_ring *ring = &protection->ring;
    struct esr_cg *cg = protection->cg;
    size_t bytes = protection->system->rows * sizeof(double);
    int part = protection->comm->part;
    cg->x = ring->x;
    if (part >= 0 && point->source[part] == protection->comm->rank) {
        memcpy(previous, esr_ring_p(ring, point->iteration - 1), bytes);
        memcpy(cg->p, esr_ring_p(ring, point->iteration), bytes);
    }
    if (part >= 0 && !point->missing[part] && !point->full) {
        memcpy(cg->x, esr_ring_x(ring, point->iteration), bytes);
        if (ring->keeps_r)
            memcpy(cg->r, esr_ring_r(ring, point->iteration), bytes);
    }
    if (!protection->replicas)
        return MPI_SUCCESS;
    return protection->redundancy->fetch(protection, point, previous, cg->p, cg->x);
}

/* On the compute ranks: protects the state again, as if it had just been computed. */
static int protect(struct esr_protection *protection, const double *previous)
{
    struct esr_ring *ring = &protection->ring;
    const struct esr_cg *cg = protection->cg;
    struct esr_record record = {protection->iteration, cg->beta};
    if (!esr_records_find(&ring->storage.header.recent, record.iteration)) {
        esr_ring_put(ring, esr_ring_x(ring, record.iteration), cg->x);
        esr_ring_put(ring, esr_ring_r(ring, record.iteration), cg->r);
        esr_ring_put(ring, esr_ring_p(ring, record.iteration), cg->p);
        esr_ring_put(ring, esr_ring_p(ring, record.iteration - 1), previous);
        esr_defer(protection->comm, esr_ring_keep(ring, record));
    }
    ESR_TRY(replicate(protection, (struct esr_record){record.iteration - 1, ESR_ONLY_P}, previous));
    return replicate(protection, record, cg->p);
}

/* No digest covers a callback, so a state that an earlier run left is tried against them. */
static int recognize(struct esr_protection *protection, int64_t iteration,
                     const struct esr_scratch *scratch)
{
    bool own = true;
    if (protection->started || !esr_system_has_callbacks(protection->system))
        return MPI_SUCCESS;
    if (protection->comm->part >= 0)
        ESR_TRY(esr_recognize(protection->cg, iteration, scratch, &own));
    int64_t foreign = !own;
    ESR_TRY(esr_max(protection->comm, &foreign, 1));
    return foreign ? ESR_FOREIGN : MPI_SUCCESS;
}

static int resume(struct esr_protection *protection, const struct esr_restart_point *point,
                  const struct esr_scratch *scratch)
{
    bool computes = protection->comm->part >= 0;
    ESR_TRY(gather(protection, point, scratch->previous));
    if (computes)
        ESR_TRY(esr_reconstruct(protection->cg, point, scratch));
    ESR_TRY(esr_agree_deferred(protection->comm));
    ESR_TRY(recognize(protection, point->iteration, scratch));
    ESR_TRY(rewind_to(protection, point->iteration));
    if (computes)
        ESR_TRY(protect(protection, scratch->previous));
    return join(protection);
}

/* ---- From a checkpoint ---- */

/* Over all living ranks: the iteration of a checkpoint that this solve may go on from. */
static int find_checkpoint(struct esr_protection *protection, int64_t *iteration)
{
    const struct esr_checkpoint *checkpoint = &protection->checkpoint;
    *iteration = ESR_NO_STATE;
    if (checkpoint->state && checkpoint->iteration < protection->options->max_iter)
        *iteration = checkpoint->iteration;
    return checkpoint->wanted ? esr_max(protection->comm, iteration, 1) : MPI_SUCCESS;
}

/* Returns ESR_FOREIGN, and forgets the checkpoint, if it is another problem's. */
static int load_checkpoint(struct esr_protection *protection, int64_t iteration,
                           const struct esr_scratch *scratch)
{
    bool computes = protection->comm->part >= 0;
    bool was_started = protection->started;
    bool is_foreign = false;
    if (computes)
        ESR_TRY(esr_checkpoint_restore(protection, scratch, &is_foreign));
    int64_t foreign = is_foreign;
    ESR_TRY(esr_agree_deferred(protection->comm));
    ESR_TRY(esr_max(protection->comm, &foreign, 1));
    if (foreign) {
        if (protection->comm->rank == 0)
            core_warn(
                "the solver's checkpoint is of a slightly different problem, and is replaced");
        protection->checkpoint.iteration = ESR_NO_STATE;
        return ESR_FOREIGN;
    }
    ESR_TRY(rewind_to(protection, ESR_NO_STATE));
    protection->iteration = iteration - iteration % protection->options->period;
    protection->reached = CORE_MAX(protection->reached, protection->iteration);
    if (!was_started)
        protection->resumed_at = protection->iteration;
    if (computes)
        ESR_TRY(protect(protection, scratch->previous));
    return join(protection);
}

/* ---- The choice ---- */

/* `refusal` is why the stores are of no use, if they are not. */
static int go_back(struct esr_protection *protection, const struct esr_restart_point *point,
                   int refusal, int64_t checkpoint, const struct esr_scratch *scratch)
{
    if (checkpoint > point->iteration) {
        int error = load_checkpoint(protection, checkpoint, scratch);
        if (error != ESR_FOREIGN)
            return error;
    }
    ESR_TRY(refusal);
    return point->iteration == ESR_NO_STATE ? start(protection)
                                            : resume(protection, point, scratch);
}

static int go_on(struct esr_protection *protection, struct esr_restart_point *point)
{
    struct esr_comm *comm = protection->comm;
    protection->cg->r_copy = NULL;
    claim(&protection->ring.storage.header, protection->problem);
    claim(esr_held(protection).header, protection->problem);
    int refusal = esr_restart_point_choose(protection, point);
    if (refusal == ESR_LOST || refusal == ESR_BROKEN)
        return refusal;
    int64_t checkpoint = ESR_NO_STATE;
    ESR_TRY(find_checkpoint(protection, &checkpoint));
    if (point->iteration == ESR_NO_STATE && checkpoint == ESR_NO_STATE)
        return refusal ? refusal : start(protection);

    struct esr_scratch scratch;
    esr_defer(comm, esr_scratch_create(&scratch, protection->system->rows, comm->parts));
    int error = esr_agree_deferred(comm);
    if (error == MPI_SUCCESS)
        error = go_back(protection, point, refusal, checkpoint, &scratch);
    esr_scratch_free(&scratch);
    return error;
}

int esr_recover(struct esr_protection *protection, bool *lost)
{
    struct esr_comm *comm = protection->comm;
    struct esr_restart_point point;
    esr_defer(comm, esr_restart_point_create(&point, comm->parts));
    int error = esr_agree_deferred(comm);
    if (error == MPI_SUCCESS) {
        error = go_on(protection, &point);
        memcpy(lost, point.lost, (size_t)comm->parts * sizeof *lost);
    }
    esr_restart_point_free(&point);
    return error;
}
