/*
 * What the stores hold of a set that is not open, and copying that to a snapshot.
 *
 * Calls are collective over the inventory's communicator, which may be MPI_COMM_NULL to work alone
 * without MPI. They fail on all ranks or on none.
 */
#ifndef SNAPSHOT_SET_INVENTORY_H
#define SNAPSHOT_SET_INVENTORY_H

#include "snapshot/set/segment.h"
#include "store/set/dir.h"

/* The key under which a state describes how its arrays are divided among its ranks. */
#define SNAPSHOT_SHAPES_KEY STORE_KEY_CARRIED "shapes"

struct snapshot_inventory {
    MPI_Comm comm;
    const struct core_hints *hints;
    uint64_t key;
    int rank, ranks; /* of `comm` */

    struct store_dir *dirs; /* that this rank has locked */
    size_t dir_count;
    struct snapshot_replica *replicas; /* that any rank has found */
    size_t count;

    /* Of the last run that reached the stores. All are 0 if there is none, or it dropped the set.
     */
    int64_t opened;
    int64_t version; /* the newest that any rank is known to have committed */
    int set_ranks;
    bool has_shapes;
    bool has_fixed;
    bool unreadable; /* a shard is there, but cannot say what it holds */

    /* After an election */
    int64_t stamp; /* of the newest collective commit that all sound shards have */
    struct store_parity_remains remains;
    bool needs_parity; /* ranks without a sound shard are to be read out of it */
};

/* Starts an empty one. snapshot_inventory_close must follow. */
void snapshot_inventory_open(MPI_Comm comm, const struct core_hints *hints,
                             const struct store_shard_id *set,
                             struct snapshot_inventory *inventory);

/* Adds the ranks' own stores. MPI_ERR_FILE_IN_USE if the set is open in one. */
int snapshot_inventory_scan_own(struct snapshot_inventory *inventory);

/* Adds the other stores that pmem_path matches on the ranks' hosts, but those that are in use. */
int snapshot_inventory_scan_hosts(struct snapshot_inventory *inventory);

/* Local. Whether a snapshot has the newest version of every shard that was found. */
bool snapshot_inventory_is_in(const struct snapshot_inventory *inventory,
                              const struct snapshot_reader *reader);

/* Chooses a sound copy of each rank's shard. MPI_ERR_IO if one has none, and no parity either. */
int snapshot_inventory_elect(struct snapshot_inventory *inventory);

/* Writes the newest version that all of those have into the series of `owner`, as *written. */
int snapshot_inventory_write(struct snapshot_inventory *inventory,
                             const struct snapshot_owner *owner, int64_t keep,
                             struct snapshot_listed *written);

/* Deletes the set from the stores in which that last run left it. */
int snapshot_inventory_delete(struct snapshot_inventory *inventory);

/* Local. Lets go of the locks. */
void snapshot_inventory_close(struct snapshot_inventory *inventory);

#endif
