/* Keys that are blocks of global arrays, and their restart on another division. */
#include "state/state.h"

#include "core/rpc/collective.h"
#include "snapshot/set/inventory.h"
#include "store/set/pages.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct state_shape {
    struct state_shape *next;
    struct state_block block;
    struct state_axis axes[STATE_DIMS_MAX];
    char key[];
};

static struct state_shape **find_link(struct state_shapes *shapes, const char *key)
{
    struct state_shape **link = &shapes->declared;
    while (*link && strcmp((*link)->key, key) != 0)
        link = &(*link)->next;
    return link;
}

static const struct state_block *find_block(const struct state_shapes *shapes, const char *key)
{
    const struct state_shape *shape = shapes->declared;
    while (shape && strcmp(shape->key, key) != 0)
        shape = shape->next;
    return shape ? &shape->block : NULL;
}

void state_shapes_forget(mpipmem_state *state, const char *key)
{
    struct state_shape **link = find_link(&state->shapes, key), *shape = *link;
    if (!shape)
        return;
    *link = shape->next;
    free(shape);
    state->shapes.changed = true;
}

static void forget_opened(struct state_shapes *shapes)
{
    state_table_free(&shapes->opened);
    free(shapes->added);
    shapes->added = NULL;
}

void state_shapes_free(mpipmem_state *state)
{
    while (state->shapes.declared)
        state_shapes_forget(state, state->shapes.declared->key);
    forget_opened(&state->shapes);
}

/* ---- Declaring ---- */

/* NumPy's letter for a type: 'V' for one that it does not know. */
static char kind_of(MPI_Datatype type)
{
    const struct {
        char kind;
        MPI_Datatype types[20];
    } kinds[] = {
        {'f',
         {MPI_DOUBLE, MPI_FLOAT, MPI_LONG_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL, MPI_REAL4,
          MPI_REAL8}},
        {'i',
         {MPI_CHAR, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
          MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER,
          MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_LOGICAL}},
        {'u',
         {MPI_BYTE, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
          MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T}},
        {'c',
         {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX,
          MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX}},
        {'b', {MPI_C_BOOL, MPI_CXX_BOOL}},
    };
    for (size_t i = 0; i < CORE_COUNT(kinds); i++)
        for (size_t j = 0; j < CORE_COUNT(kinds[i].types); j++)
            if (kinds[i].types[j] == type)
                return kinds[i].kind;
    return 'V';
}

static int describe_type(MPI_Datatype type, struct state_block *block)
{
    MPI_Aint lower = 0, extent = 0, true_lower = 0, true_extent = 0;
    if (type != MPI_DATATYPE_NULL) {
        PMPI_Type_get_extent(type, &lower, &extent);
        PMPI_Type_get_true_extent(type, &true_lower, &true_extent);
    }
    if (extent < 1 || extent > INT_MAX || lower != 0 || true_lower < 0 ||
        true_lower + true_extent > extent)
        return core_fail(MPI_ERR_TYPE, "the type of \"%s\" must lie within its extent, from 0 on",
                         block->key);
    char kind = kind_of(type);
    block->element = (uint32_t)extent;
    snprintf(block->type, sizeof block->type, "%c%c%" PRIu32,
             extent == 1 || kind == 'V' ? '|' : '<', kind, block->element);
    return 0;
}

static int declare(mpipmem_state *state, const char *key, MPI_Datatype type, int dims,
                   const int64_t *global, const int64_t *start, const int64_t *count,
                   const int *ghosts)
{
    if (state_find(state, key))
        return core_fail(MPI_ERR_ARG, "\"%s\" has been added already: give its shape first", key);
    if (dims < 0 || dims > STATE_DIMS_MAX || (dims > 0 && (!global || !start || !count)))
        return core_fail(MPI_ERR_ARG,
                         "the shape of \"%s\" needs 0 to %d dimensions, and a size, a start and a "
                         "count for each",
                         key, STATE_DIMS_MAX);
    size_t key_bytes = strlen(key) + 1;
    struct state_shape *shape = calloc(1, sizeof *shape + key_bytes);
    if (!shape)
        return core_fail_memory();
    shape->block = (struct state_block){.key = memcpy(shape->key, key, key_bytes),
                                        .dims = dims,
                                        .axes = shape->axes,
                                        .rank = state->rank};
    for (int d = 0; d < dims; d++)
        shape->axes[d] = (struct state_axis){global[d], start[d], count[d], ghosts ? ghosts[d] : 0};
    int error = describe_type(type, &shape->block);
    if (error || (error = state_block_check(&shape->block))) {
        free(shape);
        return error;
    }
    state_shapes_forget(state, key);
    *find_link(&state->shapes, key) = shape;
    return 0;
}

int mpipmem_state_shape(mpipmem_state *state, const char *key, MPI_Datatype type, int dims,
                        const int64_t *global, const int64_t *start, const int64_t *count,
                        const int *ghosts)
{
    int error = state_check_key(state, key);
    if (!error)
        error =
            state_name_error(state, declare(state, key, type, dims, global, start, count, ghosts));
    return state_raise(state, error);
}

/* ---- The version that was opened ---- */

/* Collective. Decodes the records of all ranks. */
static int share_records(MPI_Comm comm, const void *mine, size_t bytes, int error,
                         struct state_table *table)
{
    void *all;
    if ((error = core_agree(comm, error)) ||
        (error = core_gather_all(comm, mine, bytes, &all, &bytes)))
        return error;
    return core_agree(comm, state_table_decode(all, bytes, table));
}

int state_shapes_redivide(void *context, MPI_Comm comm, struct snapshot_reader *reader)
{
    mpipmem_state *state = context;
    char shapeless[STORE_LABEL_SIZE];
    void *records;
    size_t bytes;
    int ranks;
    PMPI_Comm_size(comm, &ranks);
    int error = state_records_read(reader, state->rank, ranks, &records, &bytes, shapeless);
    if (!error && *shapeless)
        error =
            core_fail(MPI_ERR_SIZE,
                      "its rank count is %d, not %d, and \"%s\" has no shape: use as many ranks "
                      "as before, or pmem_version=none to start afresh",
                      reader->summary.ranks, ranks, shapeless);
    error = share_records(comm, records, bytes, error, &state->shapes.opened);
    free(records);
    return error;
}

static const struct store_entry *find_stored_list(const mpipmem_state *state)
{
    return store_shard_find(store_set_placement(state->set).shard, store_set_version(state->set),
                            SNAPSHOT_SHAPES_KEY);
}

int state_shapes_load(mpipmem_state *state)
{
    MPI_Comm comm = store_set_comm(state->set);
    struct state_shapes *shapes = &state->shapes;
    const struct store_entry *list = find_stored_list(state);
    int64_t any = list != NULL;
    int error = core_allreduce_max(comm, &any, 1);
    if (!error && any) {
        size_t bytes = list ? list->bytes : 0;
        void *mine = malloc(bytes + 1);
        error = mine ? 0 : core_fail_memory();
        if (!error && list)
            error =
                snapshot_set_read(state->kept, state->rank, SNAPSHOT_SHAPES_KEY, 0, bytes, mine);
        error = share_records(comm, mine, bytes, error, &shapes->opened);
        free(mine);
    }
    shapes->changed = list != NULL;
    if (!error && shapes->opened.count) {
        shapes->added = calloc(shapes->opened.count, sizeof *shapes->added);
        error = core_agree(comm, shapes->added ? 0 : core_fail_memory());
    }
    return state_name_error(state, error);
}

/* The blocks of a key in the version that was opened, until the key is added. */
static struct state_array find_opened(const struct state_shapes *shapes, const char *key)
{
    struct state_array array = state_table_find(&shapes->opened, key);
    bool gone = array.count && shapes->added[array.blocks - shapes->opened.blocks];
    return gone ? (struct state_array){0} : array;
}

int64_t state_shapes_foreign_size(const mpipmem_state *state, const char *key)
{
    struct state_array old = state_table_find(&state->shapes.opened, key);
    const struct state_block *block = find_block(&state->shapes, key);
    if (!block && old.count && old.blocks->dims == 0)
        block = old.blocks;
    return old.count && block ? (int64_t)state_block_bytes(block) : -1;
}

/* ---- Adding ---- */

static bool is_as_before(const mpipmem_state *state, struct state_array old,
                         const struct state_block *block)
{
    for (size_t i = 0; i < old.count; i++)
        if (old.blocks[i].rank == state->rank)
            return state_block_same(&old.blocks[i], block) && !state_block_is_empty(block);
    return false;
}

int state_shapes_admit(mpipmem_state *state, const struct store_object_options *options)
{
    const char *key = options->key;
    const struct state_block *block = find_block(&state->shapes, key);
    struct state_array old = find_opened(&state->shapes, key);
    char ours[128], theirs[128];
    if (!block && old.count && snapshot_set_is_foreign(state->kept))
        return core_fail(MPI_ERR_ARG,
                         "\"%s\" was committed by another number of ranks: give its shape first",
                         key);
    if (!block)
        return 0;
    if (options->kind == STORE_OBJECT_FIXED)
        return core_fail(MPI_ERR_ARG, "\"%s\" is direct memory, which cannot have a shape", key);
    if (options->bytes != state_block_bytes(block) &&
        (options->bytes || !state_block_is_empty(block)))
        return core_fail(MPI_ERR_SIZE,
                         "\"%s\" has %zu bytes on rank %d, but its shape makes %" PRIu64, key,
                         options->bytes, state->rank, state_block_bytes(block));
    if (old.count && !state_block_same_array(old.blocks, block))
        return core_fail(MPI_ERR_SIZE,
                         "\"%s\" is %s in version %" PRId64 ", not %s: use that shape, or "
                         "pmem_version=none to start afresh",
                         key, state_block_describe(old.blocks, theirs, sizeof theirs),
                         snapshot_set_version(state->kept),
                         state_block_describe(block, ours, sizeof ours));
    if (old.count && !is_as_before(state, old, block))
        store_set_withdraw(state->set, key);
    return 0;
}

struct filling {
    struct snapshot_set *kept;
    char *memory;
};

static int read_old(void *context, int rank, const char *key, uint64_t offset, size_t bytes,
                    void *data)
{
    const struct filling *filling = context;
    return snapshot_set_read(filling->kept, rank, key, offset, bytes, data);
}

static int write_new(void *context, uint64_t offset, const void *data, size_t bytes)
{
    const struct filling *filling = context;
    memcpy(filling->memory + offset, data, bytes);
    return 0;
}

int state_shapes_restore(mpipmem_state *state, const struct store_object_options *options,
                         struct store_object *object)
{
    struct state_shapes *shapes = &state->shapes;
    const struct state_block *block = find_block(shapes, options->key);
    struct state_array old = find_opened(shapes, options->key);
    if (block && old.count && !store_object_restored(object)) {
        struct filling filling = {state->kept, options->kind == STORE_OBJECT_PAIR
                                                   ? store_object_last(object)
                                                   : options->memory};
        int error =
            state_array_gather(old, block, &(struct state_transfer){read_old, write_new, &filling});
        if (error)
            return core_fail(error, "cannot restore \"%s\": %s", options->key, core_message());
    }
    if (old.count)
        shapes->added[old.blocks - shapes->opened.blocks] = true;
    shapes->changed |= block != NULL;
    return 0;
}

/* ---- Committing ---- */

/* The record of the shapes of the keys that are added. NULL if there are none. */
static int encode(const mpipmem_state *state, struct store_record **record)
{
    struct state_block *blocks = NULL;
    size_t count = 0;
    *record = NULL;
    for (const struct state_shape *shape = state->shapes.declared; shape; shape = shape->next) {
        if (!state_find(state, shape->key))
            continue;
        struct state_block *more = core_grow(blocks, count, sizeof *more);
        if (!more) {
            free(blocks);
            return core_fail_memory();
        }
        blocks = more;
        blocks[count++] = shape->block;
    }
    if (count > 0)
        *record = state_blocks_encode(blocks, count, state->rank);
    free(blocks);
    return count > 0 && !*record ? core_fail_memory() : 0;
}

static int copy_record(void *record, void *memory)
{
    memcpy(memory, record, ((const struct store_record *)record)->bytes);
    return 0;
}

static int put_list(mpipmem_state *state, struct store_record *record)
{
    if (!record) {
        store_set_withdraw(state->set, SNAPSHOT_SHAPES_KEY);
        return 0;
    }
    struct store_entry entry = store_entry_named(SNAPSHOT_SHAPES_KEY);
    entry.bytes = record->bytes;
    entry.flags = STORE_ENTRY_SUMMED;
    entry.checksum = store_pages_checksum((const char *)record, record->bytes, NULL);
    return store_set_put(state->set, &entry, copy_record, record);
}

/* Collective. An array that no rank has added again would be buried by the commit. */
static int check_all_added(mpipmem_state *state)
{
    const struct state_table *opened = &state->shapes.opened;
    MPI_Comm comm = store_set_comm(state->set);
    int64_t *added = calloc(opened->count, sizeof *added);
    size_t keys = 0;
    for (size_t i = 0; added && i < opened->count; i += state_table_at(opened, i).count)
        added[keys++] = state->shapes.added[i];
    int error = core_agree(comm, added ? 0 : core_fail_memory());
    if (!error)
        error = core_allreduce_max(comm, added, keys);
    keys = 0;
    for (size_t i = 0; !error && i < opened->count; i += state_table_at(opened, i).count)
        if (!added[keys++])
            error = core_fail(MPI_ERR_ARG,
                              "the last commit holds the key \"%s\", which no rank has added; "
                              "pmem_version=none starts afresh",
                              opened->blocks[i].key);
    free(added);
    return error;
}

int state_shapes_prepare(mpipmem_state *state)
{
    MPI_Comm comm = store_set_comm(state->set);
    struct state_table table = {0};
    struct store_record *record = NULL;
    int error = state->shapes.opened.count ? check_all_added(state) : 0;
    if (!error) {
        error = encode(state, &record);
        error = share_records(comm, record, record ? record->bytes : 0, error, &table);
    }
    for (size_t i = 0; i < table.count && !error; i += state_table_at(&table, i).count)
        error = state_array_check(state_table_at(&table, i));
    error = state_name_error(state, error);
    if (!error)
        error = core_agree(comm, state->shapes.changed ? put_list(state, record) : 0);
    state_table_free(&table);
    free(record);
    return error;
}

void state_shapes_committed(mpipmem_state *state)
{
    state->shapes.changed = false;
    forget_opened(&state->shapes);
}
