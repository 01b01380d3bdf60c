#include "esr/protect/open.h"

#include "core/rpc/stores.h"
#include "esr/protect/redundancy.h"
#include "esr/protect/tally.h"

/* Each copy must lie in another store than the part's own, and than the other copies. */
static int check_prd_stores(const struct esr_protection *protection)
{
    const struct esr_comm *comm = protection->comm;
    if (protection->options->copies < protection->hints.copies)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "pmem_failsafe=log with pmem_copies=%d needs as many copies on PRD "
                         "ranks: raise copies and prd-ranks",
                         (int)protection->hints.copies);
    for (int server = esr_comm_server(comm, 0); server < comm->size; server++)
        for (int rank = 0; rank < server; rank++)
            if (comm->place[rank].store == comm->place[server].store &&
                (rank < comm->parts || rank >= esr_comm_server(comm, 0)))
                return core_fail(MPI_ERR_INFO_VALUE,
                                 "pmem_failsafe=log needs a store of its own for PRD rank %d: "
                                 "give it a host, put %%r in pmem_path or drop log",
                                 server);
    return MPI_SUCCESS;
}

static int check_partner_stores(const struct esr_protection *protection)
{
    struct core_stores stores;
    int neighbours[CORE_COPIES_MAX];
    ESR_TRY(core_stores_make(protection->comm->place, protection->comm->parts, &stores));
    int error = core_stores_neighbours(&stores, 0, (int)protection->hints.copies, neighbours);
    core_stores_free(&stores);
    return error;
}

int esr_protection_configure(struct esr_protection *protection)
{
    int64_t protect = protection->options->protect;
    int64_t levels = protection->hints.failsafe;
    bool persistent = protect >= ESR_PROTECT_LOCAL;
    protection->logged = persistent && levels & CORE_LEVEL_LOG;
    if (protection->comm->rank == 0 && !persistent && levels & CORE_LEVEL_LOG)
        core_warn_once("pmem_failsafe=log has no effect on a solver that persists nothing; choose "
                       "protect local or prd");
    if (protection->comm->rank == 0 && persistent && !(levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG)))
        core_warn_once("the solver keeps its state in the stores although pmem_failsafe lacks "
                       "node; protect none turns that off");

    protection->checkpoint.wanted = protection->system->sketched = levels & CORE_LEVEL_CHECKPOINT;
    if (protection->comm->rank == 0 && protection->logged &&
        protection->hints.redundancy == CORE_REDUNDANCY_PARITY)
        core_warn_once("pmem_redundancy=parity has no effect on the solver, which keeps copies");

    if (protect == ESR_PROTECT_PRD)
        protection->redundancy = &esr_redundancy_prd;
    else if (protect == ESR_PROTECT_MEMORY || protection->logged)
        protection->redundancy = &esr_redundancy_partner;
    if (!protection->logged)
        return MPI_SUCCESS;
    return protect == ESR_PROTECT_PRD ? check_prd_stores(protection)
                                      : check_partner_stores(protection);
}

int esr_protection_take_part(struct esr_protection *protection)
{
    const struct esr_options *options = protection->options;
    struct esr_ring *ring = &protection->ring;
    ring->rows = protection->system->rows;
    ring->period = options->period;
    if (protection->redundancy && protection->redundancy->take_part)
        ESR_TRY(protection->redundancy->take_part(protection));
    if (options->protect != ESR_PROTECT_NONE) {
        /* The PRD ranks may be one state behind. They have p, but under `log` they may be lost. */
        ring->states = options->protect == ESR_PROTECT_PRD ? 3 : 2;
        ring->keeps_p = options->protect != ESR_PROTECT_PRD || protection->logged;
        ring->keeps_r = protection->system->total.flags & ESR_PRECONDITIONER;
        ESR_TRY(esr_open_storage(protection, "", esr_ring_bytes(ring), &ring->storage));
    }
    esr_start_tally(protection);
    protection->ready = true;
    return MPI_SUCCESS;
}

void esr_protection_close(struct esr_protection *protection)
{
    esr_end_tally(protection);
    esr_storage_close(&protection->ring.storage, protection->spent);
    if (protection->redundancy && protection->replicas)
        protection->redundancy->close(protection, protection->spent);
    protection->replicas = NULL;
    protection->open = protection->ready = protection->spent = false;
}

int esr_protection_open(struct esr_protection *protection)
{
    struct esr_comm *comm = protection->comm;
    int error = protection->redundancy ? protection->redundancy->open(protection) : MPI_SUCCESS;
    if (error != ESR_BROKEN) {
        esr_defer(comm, error);
        if (comm->part >= 0 && !comm->deferred)
            esr_defer(comm, esr_protection_take_part(protection));
        error = esr_agree_deferred(comm);
    }
    comm->broken |= error == ESR_BROKEN;
    comm->deferred = MPI_SUCCESS; /* all have heard of it */
    protection->open = true;
    if (error != MPI_SUCCESS)
        CORE_KEEPING_MESSAGE(esr_protection_close(protection));
    return error;
}
