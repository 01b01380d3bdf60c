/* A set's directory in one store: its lock, and what can be done to all the shards in it.
 *
 * Nothing here needs MPI, so the tool uses it too. */
#ifndef STORE_SET_DIR_H
#define STORE_SET_DIR_H

#include "store/media/lock.h"
#include "store/set/shard.h"

struct store_dir {
    struct store *sets;
    struct store *directory;
    struct store_lock *lock;
    char name[17]; /* of the directory */
};

/* Fills in all of `id` but the ranks. Fails if no set can have this name. */
int store_dir_identify(uint32_t kind, const char *name, const char *namespace_,
                       struct store_shard_id *id);

/* What the directory is named after: a hash of the kind, the namespace and the name. */
uint64_t store_dir_key(const struct store_shard_id *id);

/* "window", "state" and so on. */
const char *store_dir_kind(const struct store_shard_id *id);

/* Opens the directory and takes its lock, with enum store_lock_flags. STORE_LOCK_CREATE makes a
 * missing directory; without it that is MPI_ERR_NO_SUCH_FILE. STORE_LOCK_RETRY waits a little, for
 * the ranks of a killed job to end; after that the error is MPI_ERR_FILE_IN_USE. */
int store_dir_open(const struct store *store, uint64_t key, int flags, struct store_dir *dir);

/* Releases the lock. Its last holder removes a directory without shards. Accepts a zeroed one. */
void store_dir_close(struct store_dir *dir);

/* Calls `visit` with the rank of each shard, until it gives an error. */
typedef int store_dir_visitor(const struct store *directory, int rank, void *context);
int store_dir_each_shard(const struct store *directory, store_dir_visitor *visit, void *context);

/* The two steps of deleting a set. Take the first on all its stores, then the second. */
int store_dir_mark_deleted(const struct store_dir *dir);
int store_dir_clear(const struct store_dir *dir);

/* Removes what crashes have left, and no version. */
int store_dir_sweep(const struct store_dir *dir);

/* Deletes one version from each shard, or all but the `keep` newest; adds their number to *count.
 */
int store_dir_forget(const struct store_dir *dir, int64_t version, int *count);
int store_dir_retain(const struct store_dir *dir, int64_t keep, int *count);

/* One set in a store, as seen without its lock. */
struct store_listing {
    const struct store *store;
    const struct store *directory;
    uint64_t key;
    const struct store_shard_id *id; /* of one shard; NULL if none can be read */
    bool in_use;
    bool deleted; /* a crash interrupted its deletion, or its making */
};

typedef int store_listing_visitor(const struct store_listing *listing, void *context);
int store_dir_list(const struct store *store, store_listing_visitor *visit, void *context);

#endif
