/* Slots in RAM, for in-memory ESR: the survivors of a failure roll back to them. */
#include "esr/backend/backend.h"

#include <stdlib.h>

static int open_memory(struct esr_vault *vault, const char *name, const struct core_hints *hints)
{
    (void)name;
    (void)hints;
    vault->slots = esr_alloc(vault->bytes, 1);
    vault->ram_bytes = vault->bytes;
    return vault->slots ? MPI_SUCCESS : core_fail_memory();
}

static int commit_memory(struct esr_vault *vault)
{
    (void)vault;
    return MPI_SUCCESS;
}

static void close_memory(struct esr_vault *vault, bool drop)
{
    (void)drop;
    free(vault->slots);
}

const struct esr_vault_ops esr_vault_memory = {
    .open = open_memory, .commit = commit_memory, .close = close_memory};
