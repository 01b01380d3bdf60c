/* The `window` back end: a persistent window of one rank, which copies the slots at each commit. */
#include "esr/backend/backend.h"

#include "esr/backend/slot_window.h"

#include <stdlib.h>

static int open_vault(struct esr_vault *vault, const char *name, const struct core_hints *hints)
{
    struct esr_window *window = vault->self = calloc(1, sizeof *window);
    if (!window)
        return core_fail_memory();
    MPI_Comm self;
    ESR_TRY(core_from_mpi(PMPI_Comm_dup(MPI_COMM_SELF, &self)));
    int error = esr_window_open(window, self, name, vault->bytes, hints);
    PMPI_Comm_free(&self);
    ESR_TRY(error);
    vault->slots = window->slots;
    vault->note = *window->note;
    vault->ram_bytes = window->ram_bytes;
    vault->persistent_bytes = window->persistent_bytes;
    return MPI_SUCCESS;
}

static int commit_vault(struct esr_vault *vault)
{
    struct esr_window *window = vault->self;
    *window->note = vault->note;
    return esr_window_persist_alone(window);
}

static void close_vault(struct esr_vault *vault, bool drop)
{
    if (vault->self)
        esr_window_close(vault->self, drop, false);
    free(vault->self);
}

const struct esr_vault_ops esr_vault_window = {
    .open = open_vault, .commit = commit_vault, .close = close_vault};
