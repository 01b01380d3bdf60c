/* From an MPI datatype, of any constructor, to a layout. */
#include "mpiio-cache/datatype/flat.h"

#include "core/base/error.h"

#include <float.h>
#include <stdlib.h>

/* What sets a type's bounds. Each kind overrides the ones before it. */
enum bounds { BY_NOTHING, BY_DATA, BY_MARKERS };

/* A decoded type. MPI knows the bounds in memory, but not those in an external32 file. */
struct shape {
    struct layout_node data;
    int64_t lb, ub;
    enum bounds bounds;
};

/* Shapes being joined into one. */
struct sequence {
    struct layout_list list;
    struct shape shape;
};

/* The arguments that a type's constructor was given. */
struct contents {
    int combiner;
    MPI_Count nints, naddresses, ncounts, ntypes;
    int *ints;
    MPI_Aint *addresses;
    MPI_Count *counts; /* only from a large-count constructor */
    MPI_Datatype *types;
};

/* After an error, decoding goes on with empty shapes. */
struct decoder {
    struct cache_layout *layout;
    enum cache_layout_use use;
    int error;
};

static struct shape decode(struct decoder *decoder, MPI_Datatype type);

static bool failed(struct decoder *decoder, int error)
{
    if (!decoder->error)
        decoder->error = error;
    return decoder->error != 0;
}

/* ---- Asking MPI ---- */

#if MPI_VERSION >= 4
static int get_envelope(MPI_Datatype type, struct contents *c)
{
    return PMPI_Type_get_envelope_c(type, &c->nints, &c->naddresses, &c->ncounts, &c->ntypes,
                                    &c->combiner);
}

static int get_arguments(MPI_Datatype type, const struct contents *c)
{
    return PMPI_Type_get_contents_c(type, c->nints, c->naddresses, c->ncounts, c->ntypes, c->ints,
                                    c->addresses, c->counts, c->types);
}
#else
static int get_envelope(MPI_Datatype type, struct contents *c)
{
    int nints = 0;
    int naddresses = 0;
    int ntypes = 0;
    int error = PMPI_Type_get_envelope(type, &nints, &naddresses, &ntypes, &c->combiner);
    c->nints = nints;
    c->naddresses = naddresses;
    c->ntypes = ntypes;
    return error;
}

static int get_arguments(MPI_Datatype type, const struct contents *c)
{
    return PMPI_Type_get_contents(type, (int)c->nints, (int)c->naddresses, (int)c->ntypes, c->ints,
                                  c->addresses, c->types);
}
#endif

static bool is_predefined(MPI_Datatype type)
{
    struct contents c = {0};
    get_envelope(type, &c);
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
    if (c.combiner == MPI_COMBINER_VALUE_INDEX)
        return true;
#endif
    return c.combiner == MPI_COMBINER_NAMED || c.combiner == MPI_COMBINER_F90_REAL ||
           c.combiner == MPI_COMBINER_F90_COMPLEX || c.combiner == MPI_COMBINER_F90_INTEGER;
}

int cache_type_copy(MPI_Datatype type, MPI_Datatype *copy)
{
    if (!is_predefined(type))
        return core_from_mpi(PMPI_Type_dup(type, copy));
    *copy = type;
    return 0;
}

void cache_type_release(MPI_Datatype *type)
{
    if (*type != MPI_DATATYPE_NULL && !is_predefined(*type))
        PMPI_Type_free(type);
    *type = MPI_DATATYPE_NULL;
}

static int get_contents(MPI_Datatype type, struct contents *c)
{
    int error = core_from_mpi(get_envelope(type, c));
    if (!error && c->combiner != MPI_COMBINER_NAMED) {
        c->ints = calloc((size_t)c->nints + 1, sizeof(int));
        c->addresses = calloc((size_t)c->naddresses + 1, sizeof(MPI_Aint));
        c->counts = calloc((size_t)c->ncounts + 1, sizeof(MPI_Count));
        c->types = calloc((size_t)c->ntypes + 1, sizeof(MPI_Datatype));
        if (!c->ints || !c->addresses || !c->counts || !c->types)
            error = core_fail_memory();
        else
            error = core_from_mpi(get_arguments(type, c));
    }
    if (error || !c->types)
        c->ntypes = 0;
    return error;
}

static void free_contents(struct contents *c)
{
    for (MPI_Count i = 0; i < c->ntypes; i++)
        cache_type_release(&c->types[i]);
    free(c->ints);
    free(c->addresses);
    free(c->counts);
    free(c->types);
}

/* The constructor's i-th number, whichever of the three arrays holds it. */
static int64_t number(const struct contents *c, int64_t i)
{
    if (c->ncounts > 0)
        return c->counts[i];
    return i < c->nints ? c->ints[i] : c->addresses[i - c->nints];
}

/* The i-th size of a subarray or darray, which follow `ints` plain integers. */
static int64_t array_size(const struct contents *c, int ints, int i)
{
    return c->ncounts > 0 ? c->counts[i] : c->ints[ints + i];
}

/* ---- Shapes ---- */

static int64_t extent(struct shape shape)
{
    return shape.ub - shape.lb;
}

static struct shape shift(struct shape shape, int64_t bytes)
{
    shape.data.offset += bytes;
    shape.lb += bytes;
    shape.ub += bytes;
    return shape;
}

static struct shape resize(struct shape shape, int64_t lb, int64_t bytes)
{
    return (struct shape){shape.data, lb, lb + bytes, BY_MARKERS};
}

static struct shape repeat(struct decoder *decoder, struct shape shape, int64_t count,
                           int64_t stride)
{
    if (count == 0)
        return (struct shape){0};
    if (!cache_layout_repeat(&shape.data, count, stride)) {
        struct layout_list item = {0};
        failed(decoder, cache_layout_append(&item, &shape.data));
        failed(decoder, cache_layout_close_list(&item, decoder->layout, &shape.data));
        cache_layout_repeat(&shape.data, count, stride);
    }
    *(stride < 0 ? &shape.lb : &shape.ub) += (count - 1) * stride;
    return shape;
}

/* `count` consecutive instances of `shape`, the first at byte `at`. */
static struct shape block(struct decoder *decoder, struct shape shape, int64_t count, int64_t at)
{
    return shift(repeat(decoder, shape, count, extent(shape)), at);
}

static void append(struct decoder *decoder, struct sequence *sequence, struct shape next)
{
    struct shape *all = &sequence->shape;
    failed(decoder, cache_layout_append(&sequence->list, &next.data));
    if (next.bounds > all->bounds) {
        *all = next;
    } else if (next.bounds == all->bounds && next.bounds != BY_NOTHING) {
        all->lb = CORE_MIN(all->lb, next.lb);
        all->ub = CORE_MAX(all->ub, next.ub);
    }
}

static struct shape finish(struct decoder *decoder, struct sequence *sequence)
{
    if (sequence->list.count == 1) {
        sequence->shape.data = sequence->list.pieces[0];
        free(sequence->list.pieces);
    } else {
        failed(decoder,
               cache_layout_close_list(&sequence->list, decoder->layout, &sequence->shape.data));
    }
    return sequence->shape;
}

/* ---- Predefined types ---- */

static int64_t size_of(MPI_Datatype type)
{
    MPI_Count size = 0;
    PMPI_Type_size_x(type, &size);
    return size;
}

static struct shape scalar(const struct decoder *decoder, int64_t size, enum cache_form form)
{
    if (size == 0)
        return (struct shape){0};
    if (decoder->use == CACHE_LAYOUT_EXTERNAL)
        size = size / cache_form_native_size(form) * cache_form_external_size(form);
    if (decoder->use != CACHE_LAYOUT_TYPED)
        form = CACHE_FORM_BYTES;
    return (struct shape){{.length = size, .count = 1, .form = form}, 0, size, BY_DATA};
}

/* A value and its index, as MPI_MAXLOC takes them. In memory, padding may lie between them. */
static struct shape pair(struct decoder *decoder, MPI_Datatype type, MPI_Datatype value_type,
                         MPI_Datatype index_type)
{
    struct shape value = decode(decoder, value_type);
    struct shape index = decode(decoder, index_type);
    MPI_Count start = 0;
    MPI_Count span = value.ub + index.ub;
    if (decoder->use != CACHE_LAYOUT_EXTERNAL)
        PMPI_Type_get_true_extent_x(type, &start, &span);
    struct sequence both = {0};
    append(decoder, &both, value);
    append(decoder, &both, shift(index, span - index.ub));
    return finish(decoder, &both);
}

static struct shape named(struct decoder *decoder, MPI_Datatype type)
{
    const MPI_Datatype pairs[][2] = {{MPI_SHORT_INT, MPI_SHORT},
                                     {MPI_LONG_INT, MPI_LONG},
                                     {MPI_FLOAT_INT, MPI_FLOAT},
                                     {MPI_DOUBLE_INT, MPI_DOUBLE},
                                     {MPI_LONG_DOUBLE_INT, MPI_LONG_DOUBLE}};
    for (size_t i = 0; i < CORE_COUNT(pairs); i++)
        if (type == pairs[i][0])
            return pair(decoder, type, pairs[i][1], MPI_INT);
    int64_t size = size_of(type);
    return scalar(decoder, size, cache_form_of(type, size));
}

/* A Fortran real or complex kind: `parts` numbers with the precision and range in `c`. */
static struct shape real_kind(const struct decoder *decoder, MPI_Datatype type,
                              const struct contents *c, int parts)
{
    int64_t size = size_of(type);
    bool extended = size > parts * (int64_t)sizeof(double) && c->ints[0] <= LDBL_DIG;
    return scalar(decoder, size,
                  cache_form_of(extended ? MPI_LONG_DOUBLE : MPI_DATATYPE_NULL, size / parts));
}

/* ---- Derived types ---- */

/* Arguments: count, one block length or `count` of them, and `count` displacements. */
static struct shape indexed(struct decoder *decoder, const struct contents *c)
{
    bool one_length =
        c->combiner == MPI_COMBINER_INDEXED_BLOCK || c->combiner == MPI_COMBINER_HINDEXED_BLOCK;
    bool in_extents =
        c->combiner == MPI_COMBINER_INDEXED || c->combiner == MPI_COMBINER_INDEXED_BLOCK;
    int64_t count = number(c, 0);
    int64_t displacements = one_length ? 2 : 1 + count;
    struct sequence all = {0};
    struct shape item = {0};
    for (int64_t i = 0; i < count && !decoder->error; i++) {
        if (i == 0 || (i < c->ntypes && c->types[i] != c->types[i - 1]))
            item = decode(decoder, c->types[i]);
        int64_t at = number(c, displacements + i) * (in_extents ? extent(item) : 1);
        append(decoder, &all, block(decoder, item, number(c, one_length ? 1 : 1 + i), at));
    }
    return finish(decoder, &all);
}

/* Arguments: count, block length and stride. */
static struct shape vector(struct decoder *decoder, const struct contents *c)
{
    struct shape item = decode(decoder, c->types[0]);
    int64_t stride = number(c, 2) * (c->combiner == MPI_COMBINER_VECTOR ? extent(item) : 1);
    return repeat(decoder, block(decoder, item, number(c, 1), 0), number(c, 0), stride);
}

/* The dimension that varies i-th fastest. An array's last integer is its order. */
static int dimension(const struct contents *c, int ndims, int i)
{
    return c->ints[c->nints - 1] == MPI_ORDER_C ? ndims - 1 - i : i;
}

/* Arguments: ndims; the sizes, subsizes and starts; the order. */
static struct shape subarray(struct decoder *decoder, const struct contents *c)
{
    int ndims = c->ints[0];
    struct shape shape = decode(decoder, c->types[0]);
    for (int i = 0; i < ndims; i++) {
        int d = dimension(c, ndims, i);
        int64_t step = extent(shape);
        int64_t start = array_size(c, 1, 2 * ndims + d);
        shape = block(decoder, shape, array_size(c, 1, ndims + d), start * step);
        shape = resize(shape, 0, array_size(c, 1, d) * step);
    }
    return shape;
}

/* What process `me` of `procs` gets when `size` items are dealt out in blocks of `length`. */
static struct shape deal(struct decoder *decoder, struct shape item, int64_t size, int64_t length,
                         int procs, int me)
{
    int64_t step = extent(item);
    int64_t cycle = length * procs;
    int64_t first = length * me;
    int64_t whole = size >= first + length ? (size - first - length) / cycle + 1 : 0;
    int64_t rest = first + whole * cycle;
    struct sequence mine = {0};
    append(decoder, &mine,
           repeat(decoder, block(decoder, item, length, first * step), whole, cycle * step));
    if (rest < size)
        append(decoder, &mine, block(decoder, item, size - rest, rest * step));
    return resize(finish(decoder, &mine), 0, size * step);
}

/* Arguments: size, rank and ndims; the gsizes, distribs, dargs and psizes; the order. */
static struct shape darray(struct decoder *decoder, const struct contents *c)
{
    int ndims = c->ints[2];
    const int *psizes = c->ints + c->nints - 1 - ndims;
    const int *dargs = psizes - ndims;
    const int *distribs = dargs - ndims;
    struct shape shape = decode(decoder, c->types[0]);
    for (int i = 0; i < ndims; i++) {
        int d = dimension(c, ndims, i);
        int me = c->ints[1]; /* the process grid is row-major in either order */
        for (int later = d + 1; later < ndims; later++)
            me /= psizes[later];
        int64_t size = array_size(c, 3, d);
        int64_t length = dargs[d];
        if (distribs[d] == MPI_DISTRIBUTE_NONE || dargs[d] == MPI_DISTRIBUTE_DFLT_DARG)
            length = distribs[d] == MPI_DISTRIBUTE_CYCLIC ? 1 : (size + psizes[d] - 1) / psizes[d];
        shape = deal(decoder, shape, size, length > 0 ? length : 1, psizes[d], me % psizes[d]);
    }
    return shape;
}

static struct shape construct(struct decoder *decoder, MPI_Datatype type, const struct contents *c)
{
    switch (c->combiner) {
    case MPI_COMBINER_F90_INTEGER:
        return named(decoder, type);
    case MPI_COMBINER_F90_REAL:
        return real_kind(decoder, type, c, 1);
    case MPI_COMBINER_F90_COMPLEX:
        return real_kind(decoder, type, c, 2);
#if MPI_VERSION * 10 + MPI_SUBVERSION >= 41
    case MPI_COMBINER_VALUE_INDEX:
        return pair(decoder, type, c->types[0], c->types[1]);
#endif
    case MPI_COMBINER_DUP:
        return decode(decoder, c->types[0]);
    case MPI_COMBINER_RESIZED:
        return resize(decode(decoder, c->types[0]), number(c, 0), number(c, 1));
    case MPI_COMBINER_CONTIGUOUS:
        return block(decoder, decode(decoder, c->types[0]), number(c, 0), 0);
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
        return vector(decoder, c);
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
    case MPI_COMBINER_STRUCT:
        return indexed(decoder, c);
    case MPI_COMBINER_SUBARRAY:
        return subarray(decoder, c);
    case MPI_COMBINER_DARRAY:
        return darray(decoder, c);
    default:
        failed(decoder, core_fail(MPI_ERR_TYPE, "datatype constructor %d is unknown", c->combiner));
        return (struct shape){0};
    }
}

static struct shape decode(struct decoder *decoder, MPI_Datatype type)
{
    struct shape shape = {0};
    struct contents c = {0};
    if (!failed(decoder, get_contents(type, &c)))
        shape = c.types ? construct(decoder, type, &c) : named(decoder, type);
    free_contents(&c);
    if (!decoder->error && decoder->use != CACHE_LAYOUT_EXTERNAL) {
        MPI_Count lb = 0;
        MPI_Count bytes = 0;
        PMPI_Type_get_extent_x(type, &lb, &bytes);
        shape = resize(shape, lb, bytes);
    }
    return shape;
}

int cache_layout_decode(MPI_Datatype type, enum cache_layout_use use, struct cache_layout **layout)
{
    struct cache_layout *made = calloc(1, sizeof *made);
    if (!made)
        return core_fail_memory();
    struct decoder decoder = {made, use, 0};
    struct shape shape = decode(&decoder, type);
    if (decoder.error) {
        cache_layout_free(made);
        return decoder.error;
    }
    made->root = shape.data;
    made->size = layout_piece_size(&shape.data);
    made->extent = extent(shape);
    made->alone = (struct layout_list){.pieces = &made->root, .count = 1};
    *layout = made;
    return 0;
}
