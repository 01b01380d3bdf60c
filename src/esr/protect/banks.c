#include "esr/protect/banks.h"

#include "esr/protect/open.h"
#include "esr/protect/redundancy.h"
#include "store/media/store.h"

#include <inttypes.h>
#include <stdatomic.h>

/* ---- Names ---- */

/* Covers all options that decide the iterates and where they are kept, but not when to stop. */
static uint64_t digest_options(const struct esr_protection *protection, uint64_t seed)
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
    return core_hash(shape, sizeof shape, seed + (prd && protection->logged));
}

/* The ranks count too, since solvers on different ones may share a store. */
static uint64_t shape_of(const struct esr_protection *protection)
{
    const struct esr_system *system = protection->system;
    uint64_t digest = system->total.flags & (ESR_OPERATOR | ESR_PRECONDITIONER);
    for (int part = 0; part < protection->comm->parts; part++) {
        const int64_t place[] = {system->parts[part].rows, protection->world_rank[part]};
        digest = core_hash(place, sizeof place, digest);
    }
    return digest_options(protection, digest) | 1;
}

static void name_state(struct esr_protection *protection, int bank)
{
    const struct esr_summary *total = &protection->system->total;
    const char *name = protection->options->name;
    protection->problem = bank == ESR_NO_BANK ? 0 : total->problem;
    if (bank == ESR_NO_BANK)
        (void)snprintf(protection->name, sizeof protection->name, "%s-%016" PRIx64, name,
                       digest_options(protection, total->name));
    else
        (void)snprintf(protection->name, sizeof protection->name, "%s-%016" PRIx64 "-%c", name,
                       protection->banks.shape, '0' + bank);
}

/* ---- What earlier runs have left ---- */

/* Over all living ranks: finds the banks of which any store has something. */
static int probe(struct esr_protection *protection, int64_t presence[ESR_BANKS])
{
    const struct esr_comm *comm = protection->comm;
    int server = comm->rank - esr_comm_server(comm, 0);
    const struct esr_backend *backend =
        server >= 0 ? &esr_backend_window : esr_backend_of(protection);
    struct core_hints hints = protection->hints;
    struct store *store = NULL;
    /* If the store cannot be used, opening the state will say so. */
    if ((comm->part >= 0 || server >= 0) && store_open_hinted(&hints, &store) == MPI_SUCCESS) {
        for (int bank = 0; bank < ESR_BANKS; bank++) {
            char name[CORE_NAME_MAX];
            name_state(protection, bank);
            if (server >= 0)
                esr_name_prd_window(protection, server, 0, name);
            else
                (void)snprintf(name, sizeof name, "%s.%d", protection->name, comm->part);
            presence[bank] = backend->probe(store, name, hints.namespace_);
        }
        store_close(store);
    }
    return esr_max(protection->comm, presence, ESR_BANKS);
}

/* Reads the headers of the open bank, and closes it. One that nobody can want is deleted. */
static int read_bank(struct esr_protection *protection, int bank)
{
    struct esr_banks *banks = &protection->banks;
    const struct esr_header *const headers[] = {&protection->ring.storage.header,
                                                esr_held(protection).header};
    enum { LISTED, FINISHED, FACTS };
    int64_t facts[FACTS] = {0};
    for (size_t i = 0; i < CORE_COUNT(headers) && headers[i]; i++) {
        banks->problem[bank][i] = headers[i]->problem;
        facts[LISTED] |= !esr_header_is_empty(headers[i]);
        facts[FINISHED] = CORE_MAX(facts[FINISHED], headers[i]->finished);
    }
    ESR_TRY(esr_max(protection->comm, facts, FACTS));
    protection->spent = !facts[LISTED] || facts[FINISHED] == INT64_MAX;
    banks->listed |= (unsigned)!protection->spent << bank;
    banks->unfinished |= (unsigned)(!protection->spent && !facts[FINISHED]) << bank;
    esr_protection_close(protection);
    return MPI_SUCCESS;
}

static int survey(struct esr_protection *protection)
{
    /* A killed job's ranks may hold their locks for a moment, and an open waits for that. Later in
     * the job a lock is a living handle's, perhaps of this very process. */
    static atomic_bool surveyed_before;
    int64_t impatient = atomic_exchange(&surveyed_before, true);
    int64_t presence[ESR_BANKS] = {ESR_ABSENT};
    ESR_TRY(esr_max(protection->comm, &impatient, 1));
    ESR_TRY(probe(protection, presence));
    for (int bank = 0; bank < ESR_BANKS; bank++) {
        if (presence[bank] == ESR_ABSENT)
            continue;
        name_state(protection, bank);
        int error = presence[bank] == ESR_IN_USE && impatient ? MPI_ERR_FILE_IN_USE
                                                              : esr_protection_open(protection);
        if (error == MPI_SUCCESS)
            ESR_TRY(read_bank(protection, bank));
        else if (error == ESR_BROKEN)
            return error;
        else
            protection->banks.busy |= 1U << bank;
        if (error != MPI_SUCCESS && error != MPI_ERR_FILE_IN_USE && protection->comm->rank == 0)
            core_warn("no solve can resume from %s: %s", protection->name, core_message());
    }
    return MPI_SUCCESS;
}

/* ---- The choice ---- */

/* Over all living ranks: a bank that has a state of this problem, or ESR_NO_BANK. */
static int find_own(struct esr_protection *protection, int64_t *found)
{
    const struct esr_banks *banks = &protection->banks;
    uint64_t problem = protection->system->total.problem;
    unsigned candidates = banks->listed & ~banks->foreign & ~banks->busy;
    *found = ESR_NO_BANK;
    for (int bank = 0; bank < ESR_BANKS; bank++)
        if (candidates >> bank & 1 &&
            (banks->problem[bank][0] == problem || banks->problem[bank][1] == problem))
            *found = bank;
    return candidates ? esr_max(protection->comm, found, 1) : MPI_SUCCESS;
}

/* A bank for a new solve. If dead jobs have left a solve in every one, one of those must go. */
static int find_free(struct esr_protection *protection, int64_t *found)
{
    const unsigned all = (1U << ESR_BANKS) - 1;
    struct esr_banks *banks = &protection->banks;
    unsigned usable = all & ~banks->busy & ~banks->foreign;
    unsigned unused = usable & ~banks->unfinished;
    if (!usable)
        return core_fail(MPI_ERR_FILE_IN_USE,
                         "%d solvers of this shape are called \"%s\" already: choose another name, "
                         "or remove what `mpipmem ls` shows of dead ones",
                         ESR_BANKS, protection->options->name);
    *found = __builtin_ctz(unused ? unused : usable);
    if (!unused && protection->comm->rank == 0)
        core_warn("dead jobs have left %d unfinished solves called \"%s\", and one is overwritten; "
                  "`mpipmem ls` shows the others",
                  ESR_BANKS, protection->options->name);
    return MPI_SUCCESS;
}

static int open_state(struct esr_protection *protection, bool reused)
{
    struct esr_banks *banks = &protection->banks;
    for (;;) {
        int64_t bank = ESR_NO_BANK;
        ESR_TRY(find_own(protection, &bank));
        if (bank == ESR_NO_BANK && protection->open) {
            name_state(protection, banks->current);
            return MPI_SUCCESS;
        }
        esr_protection_close(protection);
        if (bank == ESR_NO_BANK && reused)
            ESR_TRY(find_free(protection, &bank));
        banks->current = (int)bank;
        name_state(protection, banks->current);
        int error = esr_protection_open(protection);
        if (error != MPI_ERR_FILE_IN_USE || bank == ESR_NO_BANK)
            return error;
        banks->busy |= 1U << bank;
    }
}

int esr_choose_state(struct esr_protection *protection, bool again)
{
    struct esr_banks *banks = &protection->banks;
    uint64_t shape = shape_of(protection);
    unsigned current = protection->open && banks->current != ESR_NO_BANK ? 1U << banks->current : 0;
    if (again) {
        banks->foreign |= current;
        esr_protection_close(protection);
    } else { /* the last solve has written over what was there */
        banks->foreign = 0;
        banks->listed &= ~current;
        banks->unfinished &= ~current;
    }
    if (shape != banks->shape || (!protection->open && !again)) {
        esr_protection_close(protection);
        *banks = (struct esr_banks){.shape = shape};
        if (protection->options->protect >= ESR_PROTECT_LOCAL)
            ESR_TRY(survey(protection));
    }
    ESR_TRY(open_state(protection, protection->system->total.flags & ESR_REUSED));
    protection->hints.version = CORE_VERSION_LATEST; /* starting afresh is for the first opening */
    protection->spent = protection->started = protection->halted = false;
    protection->iteration = protection->reached = 0;
    protection->resumed_at = ESR_NO_STATE;
    return MPI_SUCCESS;
}
