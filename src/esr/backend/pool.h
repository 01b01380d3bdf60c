/* The files of the `pmemobj` back end: their names and locks, for the solver and for the tool.
 * Nothing here needs MPI. docs/formats/solver.md has the layout. */
#ifndef ESR_BACKEND_POOL_H
#define ESR_BACKEND_POOL_H

#include "esr/backend/storage.h"
#include "store/media/lock.h"

#include <libpmemobj.h>

struct esr_pool_id {
    char name[CORE_NAME_MAX];
    uint64_t namespace_; /* see esr_pool_namespace */
};

static inline uint64_t esr_pool_namespace(const char *namespace_)
{
    return core_hash_text(namespace_, 0);
}

/* A pool's place in a store, which may be empty. */
struct esr_pool {
    struct store *directory;
    struct store_lock *lock;
    char file[CORE_NAME_MAX + 32];
    PMEMobjpool *handle; /* NULL until it is opened or created */
};

/* Locks the place, and removes what a crash has left of a pool in the making. Waits a little for
 * the ranks of a killed job to end; after that the error is MPI_ERR_FILE_IN_USE. Release the pool
 * whether or not this succeeds. */
int esr_pool_claim(const struct store *store, const struct esr_pool_id *id, struct esr_pool *pool);
void esr_pool_release(struct esr_pool *pool);

/* The probe of a back end that keeps pools. */
enum esr_presence esr_pool_probe(const struct store *store, const char *name,
                                 const char *namespace_);

static inline bool esr_pool_exists(const struct esr_pool *pool)
{
    return store_has(pool->directory, pool->file);
}

/* These set pool->handle. A new pool has `bytes`, of which `root` are its root object, and takes
 * the place of any other. */
int esr_pool_open(struct esr_pool *pool);
int esr_pool_create(struct esr_pool *pool, size_t bytes, size_t root);

/* Has libpmemobj check a pool that is not open. */
int esr_pool_check(const struct esr_pool *pool);

int esr_pool_remove(const struct esr_pool *pool);

/* Describes libpmemobj's last error as a failure to `action` the pool. Returns MPI_ERR_IO. */
int esr_pool_fail(const struct esr_pool *pool, const char *action);

/* One place in a store, as seen without its lock. */
struct esr_pool_listing {
    const struct store *store;
    struct esr_pool_id id;
    int64_t bytes; /* of its files */
    bool whole;    /* else it is being made, or a crash interrupted that */
    bool in_use;
};

/* Calls `visit` once for each place, until it gives an error. */
typedef int esr_pool_visitor(const struct esr_pool_listing *listing, void *context);
int esr_pool_list(const struct store *store, esr_pool_visitor *visit, void *context);

#endif
