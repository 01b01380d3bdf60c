/* The `window` back end: a persistent window of one rank, which copies the slots at each commit. */
#include "esr/backend/storage.h"

#include "esr/backend/slot_window.h"
#include "store/set/set.h"

#include <stdlib.h>

static int open_storage(struct esr_storage *storage, const char *name,
                        const struct core_hints *hints)
{
    struct esr_window *window = storage->self = calloc(1, sizeof *window);
    if (!window)
        return core_fail_memory();
    MPI_Comm self;
    ESR_TRY(core_from_mpi(PMPI_Comm_dup(MPI_COMM_SELF, &self)));
    int error = esr_window_open(window, self, name, storage->bytes, hints);
    PMPI_Comm_free(&self);
    ESR_TRY(error);
    storage->slots = window->slots;
    storage->header = *window->header;
    storage->ram_bytes = window->ram_bytes;
    storage->persistent_bytes = window->persistent_bytes;
    return MPI_SUCCESS;
}

static int commit_storage(struct esr_storage *storage)
{
    struct esr_window *window = storage->self;
    *window->header = storage->header;
    return esr_window_persist_alone(window);
}

static void close_storage(struct esr_storage *storage, bool drop)
{
    if (storage->self)
        esr_window_close(storage->self, drop, false);
    free(storage->self);
}

static enum esr_presence probe_storage(const struct store *store, const char *name,
                                       const char *namespace_)
{
    return esr_probe_set(store, STORE_SET_WINDOW, name, namespace_);
}

const struct esr_backend esr_backend_window = {
    .open = open_storage, .commit = commit_storage, .close = close_storage, .probe = probe_storage};
