/* One rank's shard of a set, as it lies in a store: a head, two indexes, and slots of data.
 *
 * A ring copy is the same directory on another store. Nothing here needs MPI or takes a lock. */
#ifndef STORE_SET_SHARD_H
#define STORE_SET_SHARD_H

#include "store/media/map.h"
#include "store/set/index.h"

enum { STORE_SHARD_NAME_SIZE = 32 };

/* Whose shard it is. Stored as it is. */
struct store_shard_id {
    uint32_t kind; /* enum store_set_kind */
    uint32_t rank;
    uint32_t ranks;
    uint32_t zero;
    char name[256];
    char namespace_[4096];
};

/* A large slot that has passed its check, and stays mapped for the restore that follows. */
struct store_loaded {
    struct store_loaded *next;
    struct store_entry entry;
    struct store_map map;
    uint64_t *sums; /* of its pages */
};

struct store_shard {
    struct store *directory;
    struct store_shard_id id;
    struct store_index index; /* the one that a crash would leave */
    struct store_map head;
    struct store_map indexes[2];
    struct store_loaded *loaded;
    int broken; /* the error of a flush, after which nothing is known to be durable */
};

/* The rank that a name in a set's directory stands for, or -1. */
int store_shard_rank(const char *name);

/* Whether a set's directory has a shard of `rank`, in whatever condition. */
bool store_shard_exists(const struct store *dir, int rank);

/* Opens the shard of `rank` in a set's directory. MPI_ERR_NO_SUCH_FILE means that there is none. */
int store_shard_open(const struct store *dir, int rank, struct store_shard **shard);

/* Makes a shard with an empty index, in place of any that is there. */
int store_shard_create(const struct store *dir, const struct store_shard_id *id,
                       struct store_shard **shard);

/* NULL is accepted. */
void store_shard_close(struct store_shard *shard);

/* Removes a shard in one step, and what a crash left of making or removing it. */
int store_shard_remove(const struct store *dir, int rank);

/* Removes the directory `name` if it is such a leftover. */
int store_shard_remove_leftover(const struct store *dir, const char *name);

/* Makes `index` the shard's own, durably and in one step, and gives back the old one in its place.
 * The slots that it lists must be durable already. */
int store_shard_publish(struct store_shard *shard, struct store_index *index);

/* Publishes that the set is deleted. One such shard outvotes all others. */
int store_shard_mark_deleted(struct store_shard *shard);

/* The name of a slot's file in the shard's directory. */
const char *store_shard_name_slot(uint32_t slot, char name[STORE_SHARD_NAME_SIZE]);

/* Maps the slot of an entry, which must have bytes. */
int store_shard_map(const struct store_shard *shard, const struct store_entry *entry,
                    struct store_map *map);

/* Makes and maps a zeroed slot, in place of any with that number. `huge_pages` is a wish. */
int store_shard_make_slot(const struct store_shard *shard, uint32_t slot, size_t bytes,
                          bool huge_pages, struct store_map *map);

/* Whether new slots are best filled by store_map_write: on tmpfs, with nothing to flush. */
bool store_shard_prefers_writes(const struct store_shard *shard);

/* For such a shard: makes and maps a slot that has no bytes until store_map_write gives it some. */
int store_shard_make_empty_slot(const struct store_shard *shard, uint32_t slot, size_t bytes,
                                struct store_map *map);

int store_shard_remove_slot(const struct store_shard *shard, uint32_t slot);

/* Removes the slots that the index does not list. */
int store_shard_sweep(const struct store_shard *shard);

/* The same, but for those that `keeps` wants. */
typedef bool store_shard_keeper(void *context, uint32_t slot);
int store_shard_sweep_but(const struct store_shard *shard, store_shard_keeper *keeps,
                          void *context);

/* The length of a slot's file; 0 if there is none, or if it has another name too. */
uint64_t store_shard_slot_bytes(const struct store_shard *shard, uint32_t slot);

/* Maps an unlisted slot and zeroes it, with no flush. Leaves `map` for the caller to close. */
int store_shard_reuse_slot(const struct store_shard *shard, uint32_t slot, struct store_map *map);

/* Checks an entry's slot: its length, and its checksum if it has one. */
int store_shard_check_entry(const struct store_shard *shard, const struct store_entry *entry);

/* The same for all entries of the versions from `first` to `last`. */
int store_shard_check(const struct store_shard *shard, int64_t first, int64_t last);

/* store_shard_check of the objects alone. Adds large slots with checksums to shard->loaded. */
int store_shard_load(struct store_shard *shard, int64_t first, int64_t last);

/* Closes what is left of those. */
void store_shard_unload(struct store_shard *shard);

/* The bytes that its files take. */
uint64_t store_shard_footprint(const struct store_shard *shard);

#endif
