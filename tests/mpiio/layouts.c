/* Layouts of random datatypes against MPI_Pack. Usage: layouts SEED TYPES */
#include "cases.h"
#include "mpiio-cache/datatype/flat.h"
#include "random_type.h"

struct cursor {
    const struct mapped_type *mapped;
    int64_t position;
    int runs;
};

static int compare_run(void *context, const struct layout_node *run)
{
    struct cursor *cursor = context;
    for (int64_t i = 0; i < run->count; i++)
        for (int64_t byte = 0; byte < run->length; byte++)
            CHECK_EQ(run->offset + i * run->stride + byte,
                     offset_of(cursor->mapped, cursor->position++));
    return MPI_SUCCESS;
}

static void check_random_type(enum cache_layout_use use, enum type_demand demand)
{
    struct mapped_type mapped = random_type(MPI_BYTE, demand);
    struct cache_layout *layout = NULL;
    CHECK_MPI(cache_layout_decode(mapped.type, use, &layout));
    CHECK_EQ(layout->size, mapped.size);
    CHECK_EQ(layout->extent, mapped.extent);

    struct layout_node tiles = cache_layout_tile(layout, 1 + random_below(4));
    int size = (int)layout_piece_size(&tiles);
    int skip = random_below(2) * random_below(size);
    int take = size - skip - random_below(2) * random_below(size - skip);
    struct cursor cursor = {.mapped = &mapped, .position = skip};
    CHECK_MPI(cache_layout_walk(&tiles, skip, take, compare_run, &cursor));
    CHECK_EQ(cursor.position, skip + take);

    bool ascends = true;
    for (int i = 1; i < size; i++)
        ascends &= offset_of(&mapped, i - 1) < offset_of(&mapped, i);
    struct layout_order order = cache_layout_order(&tiles);
    CHECK_EQ(!order.overlaps, ascends);
    CHECK(!order.decreases || !ascends);
    cache_layout_free(layout);
    free_mapped_type(&mapped);
}

static int count_run(void *context, const struct layout_node *run)
{
    (void)run;
    ((struct cursor *)context)->runs++;
    return MPI_SUCCESS;
}

/* However it is spelt, every other double of a long array is one run. */
static void check_one_run(MPI_Datatype type, int64_t count)
{
    struct cache_layout *layout = NULL;
    CHECK_MPI(cache_layout_decode(type, CACHE_LAYOUT_NATIVE, &layout));
    struct layout_node tiles = cache_layout_tile(layout, count);
    struct cursor cursor = {0};
    CHECK_MPI(cache_layout_walk(&tiles, 0, layout_piece_size(&tiles), count_run, &cursor));
    CHECK_EQ(cursor.runs, 1);
    cache_layout_free(layout);
    MPI_Type_free(&type);
}

static void check_compactness(void)
{
    enum { MANY = 1 << 29, LISTED = 1000 };
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(MANY, 1, 2, MPI_DOUBLE, &type);
    check_one_run(type, 1);
    MPI_Type_create_resized(MPI_DOUBLE, 0, 16, &type);
    check_one_run(type, MANY);
    MPI_Type_create_subarray(2, (int[]){MANY, 2}, (int[]){MANY, 1}, (int[]){0, 1}, MPI_ORDER_C,
                             MPI_DOUBLE, &type);
    check_one_run(type, 3);
    MPI_Type_create_darray(2, 1, 1, (int[]){MANY}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){1},
                           (int[]){2}, MPI_ORDER_C, MPI_DOUBLE, &type);
    check_one_run(type, 3);
    int at[LISTED];
    for (int i = 0; i < LISTED; i++)
        at[i] = 2 * i;
    MPI_Type_create_indexed_block(LISTED, 1, at, MPI_DOUBLE, &type);
    check_one_run(type, 1);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    CHECK_EQ(argc, 3);
    random_seed(strtoull(argv[1], NULL, 10));
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
        check_random_type(left % 2 ? CACHE_LAYOUT_NATIVE : CACHE_LAYOUT_TYPED,
                          left % 3 ? ANY_TYPE : ASCENDING_TYPE);
    check_compactness();
    MPI_Finalize();
    return 0;
}
