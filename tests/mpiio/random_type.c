#include "random_type.h"

#include <stdbool.h>
#include <stdlib.h>

enum { MAX_BLOCKS = 4, MAX_DIMS = 3, MAX_SPAN = 1 << 16 };

/* Calls a constructor's plain or large-count form. Array arguments are passed through INTS or
 * BYTES, which pick the copy of the right width. */
#define INTS(name) (name).ints
#define BYTES(name) (name).addresses
#define COUNTS(name) (name).counts
#if MPI_VERSION >= 4
#define EITHER(constructor, ARGUMENTS)                                                             \
    (random_below(3) ? constructor(ARGUMENTS(INTS, BYTES))                                         \
                     : constructor##_c(ARGUMENTS(COUNTS, COUNTS)))
#else
#define EITHER(constructor, ARGUMENTS) constructor(ARGUMENTS(INTS, BYTES))
#endif

struct numbers {
    int ints[MAX_BLOCKS];
    MPI_Aint addresses[MAX_BLOCKS];
    MPI_Count counts[MAX_BLOCKS];
};

static uint64_t state;

void random_seed(uint64_t seed)
{
    state = seed;
}

int random_below(int limit)
{
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((state >> 33) % (uint64_t)limit);
}

static void set(struct numbers *numbers, int i, int64_t value)
{
    numbers->ints[i] = (int)value;
    numbers->addresses[i] = (MPI_Aint)value;
    numbers->counts[i] = value;
}

static int64_t extent_of(MPI_Datatype type)
{
    MPI_Count lb = 0;
    MPI_Count extent = 0;
    MPI_Type_get_extent_x(type, &lb, &extent);
    return extent;
}

/* Mostly a small gap; now and then a step backwards. */
static int gap(void)
{
    return random_below(12) ? random_below(3) : -random_below(9);
}

static MPI_Datatype build(MPI_Datatype element, int depth);

static MPI_Datatype build_vector(MPI_Datatype old)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    int count = 1 + random_below(random_below(4) ? 4 : 40);
    int length = 1 + random_below(3);
    int stride = length + gap();
    MPI_Aint bytes = (MPI_Aint)(stride * extent_of(old)) + 8L * random_below(2);
    if (bytes == -1 || stride * extent_of(old) == -1) /* Open MPI reads that as "contiguous" */
        bytes = stride = -2;
#define VECTOR(I, B) count, length, stride, old, &type
#define HVECTOR(I, B) count, length, bytes, old, &type
    if (random_below(2))
        EITHER(MPI_Type_vector, VECTOR);
    else
        EITHER(MPI_Type_create_hvector, HVECTOR);
    return type;
}

static MPI_Datatype build_indexed(MPI_Datatype old)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    int kind = random_below(4);
    int count = 1 + random_below(MAX_BLOCKS);
    int length = 1 + random_below(3);
    struct numbers lengths = {0};
    struct numbers at = {0};
    for (int i = 0, next = 0; i < count; next += lengths.ints[i++]) {
        next += gap();
        set(&lengths, i, kind < 2 ? random_below(4) : length);
        set(&at, i, kind % 2 ? next * extent_of(old) : next);
    }
#define INDEXED(I, B) count, I(lengths), I(at), old, &type
#define HINDEXED(I, B) count, I(lengths), B(at), old, &type
#define BLOCKS(I, B) count, length, I(at), old, &type
#define HBLOCKS(I, B) count, length, B(at), old, &type
    if (kind == 0)
        EITHER(MPI_Type_indexed, INDEXED);
    else if (kind == 1)
        EITHER(MPI_Type_create_hindexed, HINDEXED);
    else if (kind == 2)
        EITHER(MPI_Type_create_indexed_block, BLOCKS);
    else
        EITHER(MPI_Type_create_hindexed_block, HBLOCKS);
    return type;
}

static MPI_Datatype build_struct(MPI_Datatype element, int depth)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Datatype members[MAX_BLOCKS];
    int count = 1 + random_below(MAX_BLOCKS);
    struct numbers lengths = {0};
    struct numbers at = {0};
    int64_t next = 0;
    for (int i = 0; i < count; i++) {
        members[i] = build(element, random_below(depth + 1));
        next += 8L * gap();
        set(&lengths, i, random_below(3));
        set(&at, i, next);
        next += lengths.ints[i] * extent_of(members[i]);
    }
#define STRUCT(I, B) count, I(lengths), B(at), members, &type
    EITHER(MPI_Type_create_struct, STRUCT);
    for (int i = 0; i < count; i++)
        MPI_Type_free(&members[i]);
    return type;
}

static MPI_Datatype build_subarray(MPI_Datatype old)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    int ndims = 1 + random_below(MAX_DIMS);
    int order = random_below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    struct numbers sizes = {0};
    struct numbers parts = {0};
    struct numbers starts = {0};
    for (int i = 0; i < ndims; i++) {
        set(&sizes, i, 1 + random_below(5));
        set(&parts, i, 1 + random_below(sizes.ints[i]));
        set(&starts, i, random_below(sizes.ints[i] - parts.ints[i] + 1));
    }
#define SUBARRAY(I, B) ndims, I(sizes), I(parts), I(starts), order, old, &type
    EITHER(MPI_Type_create_subarray, SUBARRAY);
    return type;
}

static MPI_Datatype build_darray(MPI_Datatype old)
{
    static const int kinds[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    int ndims = 1 + random_below(MAX_DIMS);
    int order = random_below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    struct numbers sizes = {0};
    int distribs[MAX_DIMS];
    int dargs[MAX_DIMS];
    int grid[MAX_DIMS];
    int procs = 1;
    for (int i = 0; i < ndims; i++) {
        set(&sizes, i, 1 + random_below(11));
        distribs[i] = kinds[random_below(3)];
        grid[i] = distribs[i] == MPI_DISTRIBUTE_NONE ? 1 : 1 + random_below(3);
        int least = distribs[i] == MPI_DISTRIBUTE_BLOCK ? (sizes.ints[i] - 1) / grid[i] + 1 : 1;
        bool given = distribs[i] != MPI_DISTRIBUTE_NONE && random_below(2);
        dargs[i] = given ? least + random_below(3) : MPI_DISTRIBUTE_DFLT_DARG;
        procs *= grid[i];
    }
    int me = random_below(procs);
#define DARRAY(I, B) procs, me, ndims, I(sizes), distribs, dargs, grid, order, old, &type
    EITHER(MPI_Type_create_darray, DARRAY);
    return type;
}

/* Always a new type, so that the caller frees it. */
static MPI_Datatype build(MPI_Datatype element, int depth)
{
    const MPI_Datatype mix[] = {MPI_BYTE,   MPI_CHAR,      MPI_SHORT,     MPI_INT,
                                MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    if (depth == 0) {
        MPI_Type_dup(element == MPI_BYTE ? mix[random_below(7)] : element, &type);
        return type;
    }
    int kind = random_below(9);
    if (kind == 0)
        return build_struct(element, depth - 1);
    MPI_Datatype old = build(element, depth - 1);
    MPI_Count size = 0;
    MPI_Type_size_x(old, &size);
    int count = 1 + random_below(5);
    MPI_Aint lb = 8L * gap();
    MPI_Aint extent = (MPI_Aint)extent_of(old) + 8L * random_below(3);
#define CONTIGUOUS(I, B) count, old, &type
#define RESIZED(I, B) old, lb, extent, &type
    if (kind == 1)
        EITHER(MPI_Type_contiguous, CONTIGUOUS);
    else if (kind == 2)
        EITHER(MPI_Type_create_resized, RESIZED);
    else if (kind == 3)
        type = build_subarray(old);
    else if (kind == 4 && size > 0) /* Open MPI refuses to deal out empty types */
        type = build_darray(old);
    else
        type = kind < 7 ? build_vector(old) : build_indexed(old);
    MPI_Type_free(&old);
    return type;
}

/* Packs memory in which every byte holds a digit of its own address, once for each digit. */
static bool map(struct mapped_type *mapped)
{
    MPI_Count size = 0;
    MPI_Count first = 0;
    MPI_Count span = 0;
    MPI_Type_size_x(mapped->type, &size);
    MPI_Type_get_true_extent_x(mapped->type, &first, &span);
    mapped->size = size;
    mapped->extent = extent_of(mapped->type);
    if (size == 0 || size > MAX_SPAN || span > MAX_SPAN || mapped->extent > MAX_SPAN)
        return false;
    static unsigned char memory[MAX_SPAN];
    static unsigned char packed[MAX_SPAN];
    mapped->offsets = calloc((size_t)size, sizeof *mapped->offsets);
    for (int shift = 0; shift < 16; shift += 8) {
        int position = 0;
        for (int i = 0; i < span; i++)
            memory[i] = (unsigned char)(i >> shift);
        MPI_Pack(&memory[0] - first, 1, mapped->type, packed, MAX_SPAN, &position, MPI_COMM_SELF);
        for (int i = 0; i < size; i++)
            mapped->offsets[i] += (packed[i] << shift) + (shift ? first : 0);
    }
    return true;
}

static bool meets(const struct mapped_type *mapped, enum type_demand demand)
{
    if (demand == ANY_TYPE)
        return true;
    if (mapped->extent <= 0)
        return false;
    bool good = demand == DISJOINT_TYPE || mapped->offsets[0] >= 0;
    char *taken = calloc((size_t)mapped->extent, 1);
    for (int64_t i = 0; i < mapped->size && good; i++) {
        int64_t place = (mapped->offsets[i] % mapped->extent + mapped->extent) % mapped->extent;
        good = !taken[place]++ &&
               (demand == DISJOINT_TYPE || offset_of(mapped, i) < offset_of(mapped, i + 1));
    }
    free(taken);
    return good;
}

struct mapped_type random_type(MPI_Datatype element, enum type_demand demand)
{
    for (int depth = random_below(5);;) {
        struct mapped_type mapped = {.type = build(element, depth)};
        MPI_Type_commit(&mapped.type);
        if (map(&mapped) && meets(&mapped, demand))
            return mapped;
        free_mapped_type(&mapped);
    }
}

void free_mapped_type(struct mapped_type *mapped)
{
    MPI_Type_free(&mapped->type);
    free(mapped->offsets);
    mapped->offsets = NULL;
}
