#include "state/blocks.h"

#include "snapshot/set/inventory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "mpmSHAPE"
enum { FORMAT = 1 };

/* ---- One block ---- */

static int64_t padded(const struct state_axis *axis)
{
    return axis->count + 2 * axis->ghosts;
}

int state_block_check(const struct state_block *block)
{
    const int64_t most = (int64_t)1 << 60;
    double whole = block->element, own = block->element;
    for (int d = 0; d < block->dims; d++) {
        const struct state_axis *axis = &block->axes[d];
        if (axis->global < 0 || axis->global > most || axis->count < 0 || axis->count > most ||
            axis->ghosts < 0 || axis->ghosts > INT_MAX)
            return core_fail(MPI_ERR_ARG,
                             "a size of \"%s\" is negative or too large in dimension %d",
                             block->key, d);
        whole *= (double)CORE_MAX(axis->global, 1);
        own *= (double)CORE_MAX(padded(axis), 1);
    }
    for (int d = 0; d < block->dims && !state_block_is_empty(block); d++) {
        const struct state_axis *axis = &block->axes[d];
        if (axis->start < 0 || axis->start > axis->global - axis->count)
            return core_fail(MPI_ERR_ARG,
                             "the block of \"%s\" leaves its array in dimension %d: %" PRId64
                             " cells from %" PRId64 ", of %" PRId64,
                             block->key, d, axis->count, axis->start, axis->global);
    }
    if (whole > (double)most || own > (double)most)
        return core_fail(MPI_ERR_ARG, "the array \"%s\" is too large", block->key);
    return 0;
}

bool state_block_is_empty(const struct state_block *block)
{
    for (int d = 0; d < block->dims; d++)
        if (block->axes[d].count == 0)
            return true;
    return false;
}

uint64_t state_block_bytes(const struct state_block *block)
{
    uint64_t bytes = block->element;
    for (int d = 0; d < block->dims; d++)
        bytes *= (uint64_t)padded(&block->axes[d]);
    return bytes;
}

bool state_block_same_array(const struct state_block *a, const struct state_block *b)
{
    bool same = a->dims == b->dims && a->element == b->element && strcmp(a->type, b->type) == 0;
    for (int d = 0; same && d < a->dims; d++)
        same = a->axes[d].global == b->axes[d].global;
    return same;
}

bool state_block_same(const struct state_block *a, const struct state_block *b)
{
    return state_block_same_array(a, b) &&
           memcmp(a->axes, b->axes, (size_t)a->dims * sizeof *a->axes) == 0;
}

/* Orders the blocks of an array by their cells, whatever their ghosts. */
static int compare_cells(const struct state_block *a, const struct state_block *b)
{
    for (int d = 0; d < a->dims && a->dims == b->dims; d++) {
        const struct state_axis *x = &a->axes[d], *y = &b->axes[d];
        if (x->start != y->start)
            return x->start < y->start ? -1 : 1;
        if (x->count != y->count)
            return x->count < y->count ? -1 : 1;
    }
    return a->dims - b->dims;
}

const char *state_block_describe(const struct state_block *block, char *text, size_t room)
{
    size_t length = (size_t)snprintf(text, room, "%s", block->type);
    for (int d = 0; d < block->dims && length < room; d++)
        length += (size_t)snprintf(text + length, room - length, "%c%" PRId64 "%s", d ? ',' : '[',
                                   block->axes[d].global, d == block->dims - 1 ? "]" : "");
    return text;
}

/* ---- The stored form ---- */

struct stored_list {
    struct store_record record;
    uint32_t rank;
    uint32_t count;
};

/* Its key follows its axes, padded with at least one zero to a multiple of 8 bytes. */
struct stored_block {
    char type[STATE_TYPE_SIZE];
    uint32_t element;
    uint32_t dims;
    struct state_axis axes[];
};

static size_t stored_size(const struct state_block *block)
{
    return sizeof(struct stored_block) + (size_t)block->dims * sizeof(struct state_axis) +
           (size_t)core_round_up((int64_t)strlen(block->key) + 1, 8);
}

struct store_record *state_blocks_encode(const struct state_block *blocks, size_t count, int rank)
{
    size_t bytes = sizeof(struct stored_list);
    for (size_t i = 0; i < count; i++)
        bytes += stored_size(&blocks[i]);
    struct stored_list *list = bytes < INT_MAX ? calloc(1, bytes) : NULL;
    if (!list)
        return NULL;
    list->rank = (uint32_t)rank;
    list->count = (uint32_t)count;
    char *at = (char *)(list + 1);
    for (const struct state_block *block = blocks; block < blocks + count; block++) {
        struct stored_block *stored = (struct stored_block *)at;
        memcpy(stored->type, block->type, sizeof stored->type);
        stored->element = block->element;
        stored->dims = (uint32_t)block->dims;
        memcpy(stored->axes, block->axes, stored->dims * sizeof *stored->axes);
        memcpy(stored->axes + stored->dims, block->key, strlen(block->key));
        at += stored_size(block);
    }
    store_record_seal(&list->record, MAGIC, FORMAT, bytes);
    return &list->record;
}

static int nonsense(void)
{
    return core_fail(MPI_ERR_IO, "its list of shapes is damaged");
}

static int decode_list(const struct stored_list *list, struct state_table *table)
{
    const char *at = (const char *)(list + 1), *end = (const char *)list + list->record.bytes;
    for (uint32_t i = 0; i < list->count; i++) {
        const struct stored_block *stored = (const struct stored_block *)at;
        if (end - at < (ptrdiff_t)sizeof *stored || stored->dims > STATE_DIMS_MAX ||
            !stored->element || stored->type[STATE_TYPE_SIZE - 1])
            return nonsense();
        const char *key = (const char *)(stored->axes + stored->dims);
        if (key >= end || !memchr(key, 0, (size_t)(end - key)))
            return nonsense();
        struct state_block *blocks = core_grow(table->blocks, table->count, sizeof *blocks);
        if (!blocks)
            return core_fail_memory();
        table->blocks = blocks;
        struct state_block *block = &blocks[table->count++];
        *block = (struct state_block){
            key, "", stored->element, (int)stored->dims, stored->axes, (int)list->rank};
        memcpy(block->type, stored->type, sizeof block->type);
        if (state_block_check(block))
            return nonsense();
        at += stored_size(block);
    }
    return at == end ? 0 : nonsense();
}

static int by_key(const void *left, const void *right)
{
    const struct state_block *a = left, *b = right;
    int order = strcmp(a->key, b->key);
    order = order ? order : compare_cells(a, b);
    return order ? order : a->rank - b->rank;
}

int state_table_decode(void *records, size_t bytes, struct state_table *table)
{
    state_table_free(table);
    table->records = records;
    int error = 0;
    for (size_t at = 0; at < bytes && !error;) {
        const struct stored_list *list = (const struct stored_list *)((char *)records + at);
        error = store_record_error(
            store_record_check(&list->record, MAGIC, FORMAT, sizeof *list, bytes - at),
            "its list of shapes");
        if (!error && !(error = decode_list(list, table)))
            at += list->record.bytes;
    }
    if (error)
        state_table_free(table);
    else if (table->count > 0)
        qsort(table->blocks, table->count, sizeof *table->blocks, by_key);
    return error;
}

void state_table_free(struct state_table *table)
{
    free(table->records);
    free(table->blocks);
    *table = (struct state_table){0};
}

/* Compares the reader's segment with the record of its shapes, which may be empty. */
static int find_shapeless(const struct snapshot_reader *reader, const void *record, size_t bytes,
                          char shapeless[STORE_LABEL_SIZE])
{
    const struct snapshot_segment *segment = reader->segment;
    struct state_table table = {0};
    bool *shaped = calloc(segment->count + 1, sizeof *shaped);
    void *copy = shaped ? malloc(bytes + 1) : NULL;
    int error =
        copy ? state_table_decode(memcpy(copy, record, bytes), bytes, &table) : core_fail_memory();
    for (size_t i = 0; i <= table.count && !error; i++) {
        const struct snapshot_object *object = snapshot_reader_find(
            reader, i < table.count ? table.blocks[i].key : SNAPSHOT_SHAPES_KEY);
        if (object)
            shaped[object - segment->objects] = true;
        if (i < table.count && table.blocks[i].rank != (int)segment->rank)
            error = nonsense();
    }
    for (size_t i = 0; i < segment->count && !error; i++) {
        const char *label = segment->objects[i].label;
        if (!shaped[i] && segment->objects[i].bytes)
            snprintf(shapeless, STORE_LABEL_SIZE, "%s", label + (*label == STORE_KEY_CARRIED[0]));
    }
    state_table_free(&table);
    free(shaped);
    return error;
}

int state_records_read(struct snapshot_reader *reader, int first, int step, void **records,
                       size_t *bytes, char shapeless[STORE_LABEL_SIZE])
{
    int error = 0;
    *records = NULL;
    *bytes = 0;
    *shapeless = '\0';
    for (int rank = first; rank < reader->summary.ranks && !error; rank += step) {
        if ((error = snapshot_reader_seek(reader, rank)))
            break;
        const struct snapshot_object *list = snapshot_reader_find(reader, SNAPSHOT_SHAPES_KEY);
        size_t size = list ? list->bytes : 0;
        char *more = realloc(*records, *bytes + size + 1);
        if (!more)
            return core_fail_memory();
        *records = more;
        if (list)
            error = snapshot_reader_read(reader, list, 0, size, more + *bytes);
        if (!error)
            error = find_shapeless(reader, more + *bytes, size, shapeless);
        *bytes += size;
    }
    return error;
}

/* ---- Arrays ---- */

struct state_array state_table_at(const struct state_table *table, size_t first)
{
    size_t end = first;
    while (end < table->count && strcmp(table->blocks[end].key, table->blocks[first].key) == 0)
        end++;
    return (struct state_array){table->blocks + first, end - first};
}

struct state_array state_table_find(const struct state_table *table, const char *key)
{
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(table->blocks[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == table->count || strcmp(table->blocks[low].key, key) != 0)
        return (struct state_array){0};
    return state_table_at(table, low);
}

/* Whether a block adds nothing to those before it. */
static bool is_redundant(struct state_array array, size_t i)
{
    return state_block_is_empty(&array.blocks[i]) ||
           (i > 0 && compare_cells(&array.blocks[i - 1], &array.blocks[i]) == 0);
}

/* The sum of random weights of the cells from `start` on. That of a box is a product of these. */
static uint64_t weigh(int dimension, int64_t start, int64_t count)
{
    int64_t end = start + count;
    return core_hash(&end, sizeof end, (uint64_t)dimension) -
           core_hash(&start, sizeof start, (uint64_t)dimension);
}

/* The blocks weigh as much as the array only if each cell is in one, so no two are compared. */
int state_array_check(struct state_array array)
{
    const struct state_block *first = array.blocks;
    uint64_t cells = 1, weight = 1;
    for (int d = 0; d < first->dims; d++) {
        cells *= (uint64_t)first->axes[d].global;
        weight *= weigh(d, 0, first->axes[d].global);
    }
    uint64_t covered = 0;
    for (size_t i = 0; i < array.count; i++) {
        const struct state_block *block = &array.blocks[i];
        char ours[128], theirs[128];
        if (!state_block_same_array(block, first))
            return core_fail(MPI_ERR_ARG, "\"%s\" is %s on rank %d, but %s on rank %d", first->key,
                             state_block_describe(first, ours, sizeof ours), first->rank,
                             state_block_describe(block, theirs, sizeof theirs), block->rank);
        if (is_redundant(array, i))
            continue;
        uint64_t own_cells = 1, own_weight = 1;
        for (int d = 0; d < block->dims; d++) {
            own_cells *= (uint64_t)block->axes[d].count;
            own_weight *= weigh(d, block->axes[d].start, block->axes[d].count);
        }
        covered += own_cells;
        weight -= own_weight;
    }
    if (covered == cells && weight == 0)
        return 0;
    return core_fail(MPI_ERR_ARG,
                     "the ranks' blocks of \"%s\" %s: they have %" PRIu64
                     " cells, and the array %" PRIu64,
                     first->key,
                     covered < cells   ? "leave a gap"
                     : covered > cells ? "overlap"
                                       : "overlap, and leave a gap",
                     covered, cells);
}

/* ---- Gathering ---- */

/* The batch of an old block that was read last. */
struct source {
    const struct state_transfer *transfer;
    const struct state_block *block;
    uint64_t limit; /* nothing after it is needed */
    uint64_t from, to;
    char *buffer;
};

static int copy_run(struct source *source, uint64_t from, uint64_t to, uint64_t bytes)
{
    const struct state_transfer *transfer = source->transfer;
    int error = 0;
    for (uint64_t end = from + bytes; from < end && !error;) {
        if (from >= source->to) {
            source->from = from - from % SNAPSHOT_CHUNK;
            source->to = CORE_MIN(source->from + SNAPSHOT_BATCH, source->limit);
            error = transfer->read(transfer->context, source->block->rank, source->block->key,
                                   source->from, source->to - source->from, source->buffer);
        }
        size_t size = CORE_MIN(end, source->to) - from;
        if (!error)
            error = transfer->write(transfer->context, to, source->buffer + (from - source->from),
                                    size);
        from += size;
        to += size;
    }
    return error;
}

/* Where a cell of the array lies in a block's memory. */
static uint64_t offset_of(const struct state_block *block, const int64_t *cell)
{
    int64_t index = 0;
    for (int d = 0; d < block->dims; d++) {
        const struct state_axis *axis = &block->axes[d];
        index = index * padded(axis) + cell[d] - axis->start + axis->ghosts;
    }
    return (uint64_t)index * block->element;
}

/* Copies the cells that both blocks have, a row at a time. */
static int copy_overlap(struct source *source, const struct state_block *to)
{
    const struct state_block *from = source->block;
    int64_t low[STATE_DIMS_MAX] = {0}, last[STATE_DIMS_MAX] = {0}, cell[STATE_DIMS_MAX] = {0};
    int dims = to->dims;
    for (int d = 0; d < dims; d++) {
        const struct state_axis *a = &from->axes[d], *b = &to->axes[d];
        cell[d] = low[d] = CORE_MAX(a->start, b->start);
        last[d] = CORE_MIN(a->start + a->count, b->start + b->count) - 1;
        if (last[d] < low[d])
            return 0;
    }
    uint64_t end = core_round_up((int64_t)(offset_of(from, last) + from->element), SNAPSHOT_CHUNK);
    source->limit = CORE_MIN(end, state_block_bytes(from));
    uint64_t row = (uint64_t)(dims ? last[dims - 1] - low[dims - 1] + 1 : 1) * to->element;
    for (;;) {
        int error = copy_run(source, offset_of(from, cell), offset_of(to, cell), row);
        int d = dims - 2;
        for (; d >= 0 && cell[d] == last[d]; d--)
            cell[d] = low[d];
        if (error || d < 0)
            return error;
        cell[d]++;
    }
}

int state_array_gather(struct state_array array, const struct state_block *block,
                       const struct state_transfer *transfer)
{
    if (state_block_is_empty(block))
        return 0;
    char *buffer = malloc(SNAPSHOT_BATCH);
    int error = buffer ? 0 : core_fail_memory();
    for (size_t i = 0; i < array.count && !error; i++)
        if (!is_redundant(array, i))
            error = copy_overlap(
                &(struct source){.transfer = transfer, .block = &array.blocks[i], .buffer = buffer},
                block);
    free(buffer);
    return error;
}
