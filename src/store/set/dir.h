/* A set's directory in one store: its lock, and what can be done to all the parts in it.
 *
 * Nothing here needs MPI, so the tool uses it too. */
#ifndef STORE_SET_DIR_H
#define STORE_SET_DIR_H

#include "store/media/lock.h"
#include "store/set/shard.h"

struct store_home {
    struct store *sets;
    struct store *directory;
    struct store_lock *lock;
    char name[17]; /* of the directory */
};

/* Fills in all of `id` but the ranks. Fails if no set can have this name. */
int store_home_identify(uint32_t kind, const char *name, const char *namespace_,
                        struct store_part_id *id);

/* What the directory is named after: a hash of the kind, the namespace and the name. */
uint64_t store_home_key(const struct store_part_id *id);

/* "window", "state" and so on. */
const char *store_home_kind(const struct store_part_id *id);

/* Opens the directory and takes its lock, with enum store_lock_flags. STORE_LOCK_CREATE makes a
 * missing directory; without it that is MPI_ERR_NO_SUCH_FILE. STORE_LOCK_RETRY waits a little, for
 * the ranks of a killed job to end; after that the error is MPI_ERR_FILE_IN_USE. */
int store_home_open(const struct store *store, uint64_t key, int flags, struct store_home *home);

/* Releases the lock. Its last holder removes a directory without parts. Accepts a zeroed home. */
void store_home_close(struct store_home *home);

/* Calls `visit` with the rank of each part, until it gives an error. */
typedef int store_home_visitor(const struct store *directory, int rank, void *context);
int store_home_each(const struct store *directory, store_home_visitor *visit, void *context);

/* The two steps of deleting a set. Take the first on all its stores, then the second. */
int store_home_condemn(const struct store_home *home);
int store_home_clear(const struct store_home *home);

/* Removes what crashes have left, and no version. */
int store_home_sweep(const struct store_home *home);

/* Deletes one version from each part, or all but the `keep` newest; adds their number to *count. */
int store_home_forget(const struct store_home *home, int64_t version, int *count);
int store_home_retain(const struct store_home *home, int64_t keep, int *count);

/* One set in a store, as seen without its lock. */
struct store_listing {
    const struct store *store;
    const struct store *directory;
    uint64_t key;
    const struct store_part_id *id; /* of one part; NULL if none can be read */
    bool in_use;
    bool deleted; /* a crash interrupted its deletion, or its making */
};

typedef int store_listing_visitor(const struct store_listing *listing, void *context);
int store_home_list(const struct store *store, store_listing_visitor *visit, void *context);

#endif
