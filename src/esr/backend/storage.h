/* Where one rank keeps its slots and its header: the back ends of NVM-ESR, and plain memory. */
#ifndef ESR_BACKEND_STORAGE_H
#define ESR_BACKEND_STORAGE_H

#include "core/hints.h"
#include "esr/backend/header.h"

struct esr_storage;

struct esr_backend {
    /* Finds or makes the storage `name` with storage->bytes of slots, and reads its header. Talks
     * to no other rank. Close the storage whether or not this succeeds. */
    int (*open)(struct esr_storage *storage, const char *name, const struct core_hints *hints);
    /* Starts doubles on their way to the medium. NULL if the commit finds what has changed. */
    void (*flush)(struct esr_storage *storage, const double *at, size_t count);
    /* Makes what was flushed durable, and then the header, whole or not at all. */
    int (*commit)(struct esr_storage *storage);
    /* With `drop`, deletes it too. */
    void (*close)(struct esr_storage *storage, bool drop);
};

struct esr_storage {
    const struct esr_backend *backend; /* NULL while it is closed */
    size_t bytes;
    double *slots; /* they start on a page */
    struct esr_header header;
    bool streams; /* see store_can_stream */
    uint64_t ram_bytes, persistent_bytes;
    void *self; /* the back end's */
};

extern const struct esr_backend esr_backend_memory, esr_backend_file, esr_backend_pmemobj,
    esr_backend_window;

#endif
