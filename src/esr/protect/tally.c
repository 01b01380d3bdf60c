#include "esr/protect/tally.h"

#include "store/media/store.h"

void esr_start_tally(struct esr_protection *protection)
{
    const struct esr_options *options = protection->options;
    struct esr_ring *ring = &protection->ring;
    struct core_hints hints;
    struct store *store = NULL;
    if (!(ring->tally = report_find(REPORT_SOLVER, options->name)))
        return;
    int64_t levels = protection->hints.failsafe & CORE_LEVEL_CHECKPOINT;
    int64_t copies = options->protect == ESR_PROTECT_PRD ? options->copies - 1 : 0;
    if (protection->logged)
        copies = CORE_MAX(copies, protection->hints.copies);
    if (options->protect >= ESR_PROTECT_LOCAL &&
        !esr_hints_of(protection, protection->comm->part, &hints) &&
        !store_open_hinted(&hints, &store)) {
        levels |= CORE_LEVEL_NODE | CORE_LEVEL_LOG;
        /* A window has a tally of its own. */
        ring->store_tally = options->backend == ESR_BACKEND_WINDOW ? NULL : store_tally(store);
    }
    report_add(ring->tally, REPORT_OPENS, 1);
    report_survival(ring->tally, levels, copies, store && store_survives_power_loss(store));
    report_hold(ring->tally, ring->store_tally, (int64_t)ring->storage.persistent_bytes);
    store_close(store);
}

void esr_end_tally(struct esr_protection *protection)
{
    if (protection->spent)
        report_hold(protection->ring.tally, protection->ring.store_tally, 0);
}
