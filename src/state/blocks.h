/*
 * Global arrays and the blocks of them that ranks hold: their stored form
 * (docs/formats/set-versions.md), whether they fit together, and reading one from others.
 */
#ifndef STATE_BLOCKS_H
#define STATE_BLOCKS_H

#include "snapshot/set/segment.h"

enum { STATE_DIMS_MAX = 16, STATE_TYPE_SIZE = 16 };

/* Stored as it is. */
struct state_axis {
    int64_t global, start, count, ghosts;
};

struct state_block {
    const char *key;
    char type[STATE_TYPE_SIZE]; /* as NumPy spells it */
    uint32_t element;           /* its bytes */
    int dims;
    const struct state_axis *axes;
    int rank;
};

/* Fails unless the axes are in range, and the block and its array have sizes that can be counted.
 */
int state_block_check(const struct state_block *block);

bool state_block_is_empty(const struct state_block *block);

/* With its ghosts. */
uint64_t state_block_bytes(const struct state_block *block);

/* Whether they are blocks of one array, and whether they are the same one with the same ghosts. */
bool state_block_same_array(const struct state_block *a, const struct state_block *b);
bool state_block_same(const struct state_block *a, const struct state_block *b);

/* Such as "<f8[100,200]". */
const char *state_block_describe(const struct state_block *block, char *text, size_t room);

/* The record that lists a rank's blocks, for the caller to free. NULL without memory. */
struct store_record *state_blocks_encode(const struct state_block *blocks, size_t count, int rank);

/* The blocks of all ranks, by key. Zero it before its first use. */
struct state_table {
    void *records;
    struct state_block *blocks;
    size_t count;
};

/* Takes over any number of records, end to end, even if it fails. */
int state_table_decode(void *records, size_t bytes, struct state_table *table);
void state_table_free(struct state_table *table);

/*
 * Reads the records of the ranks `first`, `first + step` and so on from a snapshot, for the caller
 * to free. Sets `shapeless` to the label of an object that has bytes but no shape, if there is one.
 */
int state_records_read(struct snapshot_reader *reader, int first, int step, void **records,
                       size_t *bytes, char shapeless[STORE_LABEL_SIZE]);

/* The blocks of one array. */
struct state_array {
    const struct state_block *blocks;
    size_t count; /* 0 if there is no such array */
};

struct state_array state_table_find(const struct state_table *table, const char *key);

/* The array whose first block is table->blocks[first]. */
struct state_array state_table_at(const struct state_table *table, size_t first);

/* Fails unless the blocks cover the array exactly. Several ranks may hold the very same block. */
int state_array_check(struct state_array array);

/* Where the old blocks come from, as by snapshot_set_read, and where the new one goes. */
struct state_transfer {
    int (*read)(void *context, int rank, const char *key, uint64_t offset, size_t bytes,
                void *data);
    int (*write)(void *context, uint64_t offset, const void *data, size_t bytes);
    void *context;
};

/* Writes all cells of `block` but its ghosts. It holds one batch at a time. */
int state_array_gather(struct state_array array, const struct state_block *block,
                       const struct state_transfer *transfer);

#endif
