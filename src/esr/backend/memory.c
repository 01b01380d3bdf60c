/* Slots in RAM, for in-memory ESR: the survivors of a failure roll back to them. */
#include "esr/backend/storage.h"

#include <stdlib.h>

static int open_memory(struct esr_storage *storage, const char *name,
                       const struct core_hints *hints)
{
    (void)name;
    (void)hints;
    storage->slots = esr_alloc(storage->bytes, 1);
    storage->ram_bytes = storage->bytes;
    return storage->slots ? MPI_SUCCESS : core_fail_memory();
}

static int commit_memory(struct esr_storage *storage)
{
    (void)storage;
    return MPI_SUCCESS;
}

static void close_memory(struct esr_storage *storage, bool drop)
{
    (void)drop;
    free(storage->slots);
}

const struct esr_backend esr_backend_memory = {
    .open = open_memory, .commit = commit_memory, .close = close_memory};
