/* Where one rank keeps its slots and its note: the back ends of NVM-ESR, and plain memory. */
#ifndef ESR_BACKEND_BACKEND_H
#define ESR_BACKEND_BACKEND_H

#include "core/hints.h"
#include "esr/backend/header.h"

struct esr_vault;

struct esr_vault_ops {
    /* Finds or makes the vault `name` with vault->bytes of slots, and reads its note. Talks to no
     * other rank. Close the vault whether or not this succeeds. */
    int (*open)(struct esr_vault *vault, const char *name, const struct core_hints *hints);
    /* Starts doubles on their way to the medium. NULL if the commit finds what has changed. */
    void (*flush)(struct esr_vault *vault, const double *at, size_t count);
    /* Makes what was flushed durable, and then the note, whole or not at all. */
    int (*commit)(struct esr_vault *vault);
    /* With `drop`, deletes it too. */
    void (*close)(struct esr_vault *vault, bool drop);
};

struct esr_vault {
    const struct esr_vault_ops *ops; /* NULL while it is closed */
    size_t bytes;
    double *slots; /* they start on a page */
    struct esr_note note;
    bool streams; /* see store_can_stream */
    uint64_t ram_bytes, persistent_bytes;
    void *self; /* the back end's */
};

extern const struct esr_vault_ops esr_vault_memory, esr_vault_file, esr_vault_pmemobj,
    esr_vault_window;

#endif
