/* Recovery. It may itself be cut short at any point: the chosen state stays where it was found, and
 * no rank writes a slot before all have forgotten the states that this could spoil. */
#include "esr/protect/recover.h"

#include "esr/protect/control.h"
#include "esr/protect/reconstruct.h"
#include "esr/protect/redundancy.h"

#include <stdlib.h>
#include <string.h>

int esr_protected_product(struct esr_protection *protection, struct esr_record record,
                          const double *p, double *pq)
{
    if (protection->replicas)
        ESR_TRY(protection->redundancy->send(protection, record, p));
    ESR_TRY(esr_halo_product(&protection->system->halo, NULL, p, protection->cg->q, pq));
    return protection->replicas ? protection->redundancy->sent(protection, record) : MPI_SUCCESS;
}

int esr_change_headers(struct esr_protection *protection,
                       void (*change)(struct esr_header *, int64_t), int64_t value)
{
    change(&protection->ring.storage.header, value);
    ESR_TRY(esr_ring_commit(&protection->ring));
    struct esr_header *held = esr_held(protection).header;
    if (!held)
        return MPI_SUCCESS;
    change(held, value);
    return protection->redundancy->commit ? protection->redundancy->commit(protection)
                                          : MPI_SUCCESS;
}

/* Brings the restart point's vectors into the working ones. */
static int gather(struct esr_protection *protection, const struct esr_restart_point *point,
                  double *previous)
{
    const struct esr_ring *ring = &protection->ring;
    size_t bytes = protection->system->matrix.rows * sizeof(double);
    int part = protection->comm->part;
    if (part >= 0 && point->source[part] == protection->comm->rank) {
        memcpy(previous, esr_ring_p(ring, point->iteration - 1), bytes);
        memcpy(protection->cg->p, esr_ring_p(ring, point->iteration), bytes);
    }
    if (part >= 0 && !point->missing[part] && !point->full)
        memcpy(ring->x, esr_ring_x(ring, point->iteration), bytes);
    if (!protection->replicas)
        return MPI_SUCCESS;
    return protection->redundancy->fetch(protection, point, previous, protection->cg->p, ring->x);
}

static int restore(struct esr_protection *protection, const struct esr_restart_point *point,
                   const struct esr_scratch *scratch)
{
    bool afresh = point->iteration == ESR_NO_STATE;
    protection->iteration = afresh ? 0 : point->iteration;
    protection->cg->x = protection->ring.x;
    if (!afresh)
        ESR_TRY(gather(protection, point, scratch->previous));
    if (protection->comm->part < 0)
        return MPI_SUCCESS;
    return afresh ? esr_build_first(protection)
                  : esr_rebuild(protection, point->beta, point->missing, scratch);
}

/* On the compute ranks: protects the state again, as if it had just been computed. */
static int protect(struct esr_protection *protection, const double *previous)
{
    struct esr_ring *ring = &protection->ring;
    struct esr_record record = {protection->iteration, protection->cg->beta};
    if (!esr_records_find(&ring->storage.header.recent, record.iteration)) {
        esr_ring_put(ring, esr_ring_x(ring, record.iteration), protection->cg->x);
        esr_ring_put(ring, esr_ring_p(ring, record.iteration), protection->cg->p);
        esr_ring_put(ring, esr_ring_p(ring, record.iteration - 1), previous);
        esr_defer(protection->comm, esr_ring_keep(ring, record));
    }
    if (protection->replicas) {
        double unused = 0;
        struct esr_record before = {record.iteration - 1, ESR_ONLY_P};
        ESR_TRY(esr_protected_product(protection, before, previous, &unused));
        ESR_TRY(esr_protected_product(protection, record, protection->cg->p, &unused));
    }
    return esr_command_send(protection, -1, ESR_COMMAND_JOIN);
}

static int follow(struct esr_protection *protection, struct esr_restart_point *point,
                  const struct esr_scratch *scratch)
{
    ESR_TRY(esr_restart_point_choose(protection, point));
    if (!protection->started)
        protection->resumed_at = point->iteration;
    protection->started = true;
    protection->reached = CORE_MAX(protection->reached, point->iteration);

    esr_defer(protection->comm,
              esr_change_headers(protection, esr_header_rewind, point->iteration));
    int error = restore(protection, point, scratch);
    if (error == ESR_LOST || error == ESR_BROKEN)
        return error;
    esr_defer(protection->comm, error);
    ESR_TRY(esr_agree_deferred(protection->comm)); /* all have rewound before any slot is written */

    ESR_TRY(protection->comm->part >= 0 ? protect(protection, scratch->previous)
                                        : esr_serve(protection, &(struct esr_command){0}));
    ESR_TRY(esr_agree_deferred(protection->comm)); /* all have kept this state before any goes on */
    protection->lost = false;
    return MPI_SUCCESS;
}

int esr_recover(struct esr_protection *protection, bool *lost)
{
    size_t rows = protection->system->matrix.rows;
    struct esr_restart_point point;
    struct esr_scratch scratch = {.previous = calloc(3 * rows + 1, sizeof(double)),
                                  .ranks = calloc((size_t)protection->comm->parts, sizeof(int))};
    esr_defer(protection->comm, esr_restart_point_create(&point, protection->comm->parts));
    bool equipped = scratch.previous && scratch.ranks;
    esr_defer(protection->comm, equipped ? MPI_SUCCESS : core_fail_memory());
    int error = esr_agree_deferred(protection->comm);
    if (error == MPI_SUCCESS && equipped) {
        scratch.r = scratch.previous + rows;
        scratch.p = scratch.r + rows;
        error = follow(protection, &point, &scratch);
        memcpy(lost, point.lost, (size_t)protection->comm->parts * sizeof *lost);
    }
    esr_restart_point_free(&point);
    free(scratch.previous);
    free(scratch.ranks);
    return error;
}
