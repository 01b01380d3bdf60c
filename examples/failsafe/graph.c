/*
 * Powers of a directed graph, by Cannon's algorithm. Entry (i, j) of the kth power is 1 if a walk
 * of k edges leads from vertex i to vertex j.
 *
 * The file holds three n x n matrices of bytes: the adjacency matrix, then the last even power,
 * then the last odd one. Each is cut into q x q tiles. In round s, the owner of tile (i, j)
 * multiplies tiles (i, k) and (k, j) with k = (i + j + s) mod q, so no two owners want the same
 * tile at once. Where Cannon passes tiles on to a neighbour, here they pass through the file.
 */
#include "apps.h"

#include <stdlib.h>
#include <string.h>

#define EDGES_PER_VERTEX 2

struct grid {
    MPI_File file;
    int64_t vertices;
    int64_t tiles; /* q */
    int64_t side;  /* of a tile; those at the edge are padded with zeros in memory */
};

enum direction { READ, WRITE };

static int matrix_of_power(int64_t power)
{
    return power == 1 ? 0 : 1 + (int)(power % 2);
}

static void move_tile(const struct grid *grid, enum direction direction, int matrix, int64_t i,
                      int64_t j, unsigned char *tile)
{
    int64_t n = grid->vertices;
    int64_t left = j * grid->side;
    int width = (int)(left + grid->side <= n ? grid->side : n - left);
    if (direction == READ)
        memset(tile, 0, (size_t)(grid->side * grid->side));
    for (int64_t y = 0; width > 0 && y < grid->side && i * grid->side + y < n; y++) {
        MPI_Offset offset = (matrix * n + i * grid->side + y) * n + left;
        unsigned char *row = tile + y * grid->side;
        if (direction == READ)
            MPI_File_read_at(grid->file, offset, row, width, MPI_BYTE, MPI_STATUS_IGNORE);
        else
            MPI_File_write_at(grid->file, offset, row, width, MPI_BYTE, MPI_STATUS_IGNORE);
    }
}

/* c |= a b, with "or" for the sum and "and" for the product. */
static void multiply_add(int64_t side, const unsigned char *a, const unsigned char *b,
                         unsigned char *restrict c)
{
    for (int64_t i = 0; i < side; i++)
        for (int64_t k = 0; k < side; k++)
            for (int64_t j = 0; a[i * side + k] && j < side; j++)
                c[i * side + j] |= b[k * side + j];
}

static void compute_tile(const struct grid *grid, int64_t power, int64_t i, int64_t j, bool io_only)
{
    int64_t bytes = grid->side * grid->side;
    unsigned char *a = app_allocate(3 * bytes);
    unsigned char *b = a + bytes;
    unsigned char *c = b + bytes;
    for (int64_t round = 0; round < grid->tiles; round++) {
        int64_t k = (i + j + round) % grid->tiles;
        move_tile(grid, READ, matrix_of_power(power - 1), i, k, a);
        move_tile(grid, READ, matrix_of_power(1), k, j, b);
        if (!io_only)
            multiply_add(grid->side, a, b, c);
    }
    move_tile(grid, WRITE, matrix_of_power(power), i, j, io_only ? a : c);
    free(a);
}

static void prepare(MPI_File file, const struct app_options *options)
{
    int64_t n = options->size;
    unsigned char *row = app_allocate(n);
    int64_t first;
    int64_t last;
    MPI_File_set_size(file, 3 * n * n);
    app_share(n, &first, &last);
    for (int64_t i = first; i < last; i++) {
        uint64_t state = (uint64_t)i;
        memset(row, 0, (size_t)n);
        for (int edge = 0; edge < EDGES_PER_VERTEX; edge++)
            row[app_random(&state) % (uint64_t)n] = 1;
        MPI_File_write_at(file, i * n, row, (int)n, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    free(row);
}

static void run(MPI_File file, const struct app_options *options)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct grid grid = {.file = file, .vertices = options->size, .tiles = 1};
    /* On a square number of ranks each has one tile, as Cannon has it; otherwise some have more. */
    while (grid.tiles * grid.tiles < ranks)
        grid.tiles++;
    grid.side = (grid.vertices + grid.tiles - 1) / grid.tiles;
    int64_t first;
    int64_t last;
    app_share(grid.tiles * grid.tiles, &first, &last);

    for (int64_t power = 2; power <= options->steps + 1; power++) {
        for (int64_t tile = first; tile < last; tile++)
            compute_tile(&grid, power, tile / grid.tiles, tile % grid.tiles, options->io_only);
        app_work(options->work);
        app_publish(file);
    }
}

const struct app app_graph = {
    .name = "graph",
    .defaults = {.size = 2000, .steps = 5},
    .prepare = prepare,
    .run = run,
};
