/* One rank's part of a set, as it lies in a store: a head, two indexes, and slots of data.
 *
 * A ring copy is the same directory on another store. Nothing here needs MPI or takes a lock. */
#ifndef STORE_SET_SHARD_H
#define STORE_SET_SHARD_H

#include "store/media/map.h"
#include "store/set/index.h"

/* Whose part it is. Stored as it is. */
struct store_part_id {
    uint32_t kind; /* enum store_set_kind */
    uint32_t rank;
    uint32_t ranks;
    uint32_t zero;
    char name[256];
    char namespace_[4096];
};

struct store_part {
    struct store *directory;
    struct store_part_id id;
    struct store_index index; /* the one that a crash would leave */
    struct store_map head;
    struct store_map indexes[2];
    int broken; /* the error of a flush, after which nothing is known to be durable */
};

/* The rank that a name in a set's directory stands for, or -1. */
int store_part_rank(const char *name);

/* Opens the part of `rank` in a set's directory. MPI_ERR_NO_SUCH_FILE means that there is none. */
int store_part_open(const struct store *home, int rank, struct store_part **part);

/* Makes a part with an empty index, in place of any that is there. */
int store_part_create(const struct store *home, const struct store_part_id *id,
                      struct store_part **part);

/* NULL is accepted. */
void store_part_close(struct store_part *part);

/* Removes a part in one step, and what a crash left of making or removing it. */
int store_part_remove(const struct store *home, int rank);

/* Removes the directory `name` if it is such a leftover. */
int store_part_remove_leftover(const struct store *home, const char *name);

/* Makes `index` the part's own, durably and in one step, and gives back the old one in its place.
 * The slots that it lists must be durable already. */
int store_part_publish(struct store_part *part, struct store_index *index);

/* Publishes that the set is deleted. One such part outvotes all others. */
int store_part_condemn(struct store_part *part);

/* Maps the slot of a piece, which must have bytes. */
int store_part_map(const struct store_part *part, const struct store_piece *piece,
                   struct store_map *map);

/* Makes and maps a zeroed slot, in place of any with that number. */
int store_part_make_slot(const struct store_part *part, uint32_t slot, size_t bytes,
                         struct store_map *map);

int store_part_remove_slot(const struct store_part *part, uint32_t slot);

/* Removes the slots that the index does not list. */
int store_part_sweep(const struct store_part *part);

/* Checks a piece's slot: its length, and its checksum if it has one. */
int store_part_check_piece(const struct store_part *part, const struct store_piece *piece);

/* The same for all pieces of the versions from `first` to `last`. */
int store_part_check(const struct store_part *part, int64_t first, int64_t last);

/* The bytes that its files take. */
uint64_t store_part_footprint(const struct store_part *part);

#endif
