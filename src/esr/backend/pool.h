/* The files of the `pmemobj` and `pmemblk` back ends: their names and locks, for the solver and for
 * the tool. Nothing here needs MPI. docs/formats/solver.md has the layout. */
#ifndef ESR_BACKEND_POOL_H
#define ESR_BACKEND_POOL_H

#include "esr/backend/storage.h"
#include "store/media/lock.h"

/* What differs between PMDK's kinds of pool. The first two give NULL if they fail. */
struct esr_pool_driver {
    /* `storage` says what the pool must hold. */
    void *(*create)(const char *path, const struct esr_storage *storage);
    void *(*open)(const char *path);
    void (*close)(void *handle);
    bool (*check)(const char *path);
    const char *(*last_error)(void);
};

/* The second exists only with HAVE_PMEMBLK. */
extern const struct esr_pool_driver esr_pool_obj, esr_pool_blk;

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
    const struct esr_pool_driver *driver;
    void *handle;    /* NULL until it is opened or created */
    int64_t touched; /* by core_now() */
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

/* For a back end's open: claims the pool `name` in this rank's store, and opens or creates it. */
int esr_pool_attach(struct esr_pool *pool, const struct esr_pool_driver *driver,
                    const struct esr_storage *storage, const char *name,
                    const struct core_hints *hints);

/* For its commit: keeps the file's time stamp at the last use, which stores to a mapping do not. */
void esr_pool_touch(struct esr_pool *pool);

/* For its close. */
void esr_pool_detach(struct esr_pool *pool, bool drop);

/* Whether the file begins as libpmemblk's do. */
bool esr_pool_has_blocks(const struct esr_pool *pool);

/* Has the pool's driver check it, while it is not open. */
int esr_pool_check(const struct esr_pool *pool);

int esr_pool_remove(const struct esr_pool *pool);

/* Describes the driver's last error as a failure to `action` the pool. Returns MPI_ERR_IO. */
int esr_pool_fail(const struct esr_pool *pool, const char *action);

/* One place in a store, as seen without its lock. */
struct esr_pool_listing {
    const struct store *store;
    struct esr_pool_id id;
    int64_t bytes; /* of its files */
    int64_t time;  /* of its last use, by core_date() */
    bool whole;    /* else it is being made, or a crash interrupted that */
    bool in_use;
};

/* Calls `visit` once for each place, until it gives an error. */
typedef int esr_pool_visitor(const struct esr_pool_listing *listing, void *context);
int esr_pool_list(const struct store *store, esr_pool_visitor *visit, void *context);

/* The error for a pool of another size than it must have. */
int esr_pool_damaged(const struct esr_pool *pool);

#endif
