#include "esr/protect/open.h"

#include "esr/protect/redundancy.h"

#include <inttypes.h>

/* The name covers all that decides the iterates and where they are kept, but not when to stop. */
static void name_state(struct esr_protection *protection)
{
    const struct esr_options *options = protection->options;
    bool prd = options->protect == ESR_PROTECT_PRD;
    const int64_t shape[] = {options->precond,
                             options->protect,
                             options->backend,
                             options->period,
                             options->prd_ranks,
                             prd * options->copies,
                             protection->system->total.rows,
                             prd * options->x_period};
    (void)snprintf(protection->name, sizeof protection->name, "%s-%016" PRIx64, options->name,
                   core_hash(shape, sizeof shape, protection->system->total.digest));
}

static int open_ring(struct esr_protection *protection)
{
    static const struct esr_backend *const BACKENDS[] = {
        [ESR_BACKEND_FILE] = &esr_backend_file,
        [ESR_BACKEND_PMEMOBJ] = &esr_backend_pmemobj,
        [ESR_BACKEND_WINDOW] = &esr_backend_window,
    };
    const struct esr_options *options = protection->options;
    struct esr_ring *ring = &protection->ring;
    ring->period = options->period;
    if (options->protect == ESR_PROTECT_NONE)
        return MPI_SUCCESS;
    /* The PRD ranks have p, and may be one state behind. */
    ring->x_slots = options->protect == ESR_PROTECT_PRD ? 3 : 2;
    ring->p_slots = options->protect == ESR_PROTECT_PRD ? 0 : esr_p_slots(options->period);

    /* A spare goes on in the store of the rank that it replaces, where a new run will look. */
    struct core_hints hints;
    char name[CORE_NAME_MAX];
    ESR_TRY(esr_hints_of(protection, protection->comm->part, &hints));
    (void)snprintf(name, sizeof name, "%s.%d", protection->name, protection->comm->part);
    bool in_memory = options->protect == ESR_PROTECT_MEMORY;
    return esr_ring_open(ring, in_memory ? &esr_backend_memory : BACKENDS[options->backend], name,
                         &hints);
}

int esr_protection_open(struct esr_protection *protection)
{
    name_state(protection);
    if (protection->options->protect == ESR_PROTECT_MEMORY)
        protection->redundancy = &esr_redundancy_partner;
    if (protection->options->protect == ESR_PROTECT_PRD)
        protection->redundancy = &esr_redundancy_prd;
    return protection->redundancy ? protection->redundancy->open(protection) : MPI_SUCCESS;
}

int esr_protection_take_part(struct esr_protection *protection)
{
    if (protection->replicas && protection->redundancy->take_part)
        ESR_TRY(protection->redundancy->take_part(protection));
    return open_ring(protection);
}

void esr_protection_close(struct esr_protection *protection, bool drop)
{
    struct esr_ring *ring = &protection->ring;
    esr_ring_close(ring, drop || esr_header_is_empty(&ring->storage.header));
    if (protection->replicas)
        protection->redundancy->close(protection, drop);
    protection->replicas = NULL;
}
