/* Where one rank keeps its slots and its header: the back ends of NVM-ESR, and plain memory. */
#ifndef ESR_BACKEND_STORAGE_H
#define ESR_BACKEND_STORAGE_H

#include "core/hints/hints.h"
#include "esr/backend/header.h"

struct esr_storage;
struct store;

enum esr_presence { ESR_ABSENT, ESR_PRESENT, ESR_IN_USE };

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
    /* Whether a store has the storage `name`. It neither waits nor makes anything. */
    enum esr_presence (*probe)(const struct store *store, const char *name, const char *namespace_);
};

struct esr_storage {
    const struct esr_backend *backend; /* NULL while it is closed */
    size_t bytes, header_bytes;        /* of the slots, and see esr_header_bytes */
    double *slots;                     /* they start on a page */
    struct esr_header header;
    bool streams; /* see store_can_stream */
    uint64_t ram_bytes, persistent_bytes;
    void *self; /* the back end's */
};

extern const struct esr_backend esr_backend_memory, esr_backend_file, esr_backend_pmemobj,
    esr_backend_window;

/* Only with HAVE_PMEMBLK. */
extern const struct esr_backend esr_backend_pmemblk;

/* Opens a storage for the states of `problem` (see esr_header), and checks its header. On failure
 * it is left closed. */
int esr_storage_open(struct esr_storage *storage, const struct esr_backend *backend,
                     const char *name, size_t bytes, uint64_t problem,
                     const struct core_hints *hints);

/* These accept a closed storage. One that lists no state is always dropped. */
void esr_storage_close(struct esr_storage *storage, bool drop);
void esr_storage_flush(struct esr_storage *storage, const double *at, size_t count);
int esr_storage_commit(struct esr_storage *storage);

/* The probe of a back end that keeps a set, of enum store_set_kind. */
enum esr_presence esr_probe_set(const struct store *store, int kind, const char *name,
                                const char *namespace_);

#endif
