#include "esr/io/problem.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    POINTS = 7,
    MOST_SIDE = 1000000,
    BYTES_PER_ROW = 300 /* the least that loading a Poisson row takes */
};

void esr_block_place(struct esr_block *block, int64_t n, int part, int parts)
{
    int64_t longer = n % parts;
    block->n = n;
    block->first = n / parts * part + CORE_MIN(part, longer);
    block->count = n / parts + (part < longer);
}

int esr_block_owner(int64_t n, int parts, int64_t row)
{
    int64_t longer = n % parts;
    int64_t in_longer = longer * (n / parts + 1);
    return (int)(row < in_longer ? row / (n / parts + 1)
                                 : longer + (row - in_longer) / (n / parts));
}

int esr_block_allocate(struct esr_block *block, size_t entries)
{
    block->start = esr_alloc((size_t)block->count + 1, sizeof *block->start);
    block->column = esr_alloc(entries, sizeof *block->column);
    block->value = esr_alloc(entries, sizeof *block->value);
    return block->start && block->column && block->value ? MPI_SUCCESS : core_fail_memory();
}

void esr_block_free(struct esr_block *block)
{
    free(block->start);
    free(block->column);
    free(block->value);
    *block = (struct esr_block){0};
}

int esr_poisson(int64_t side, int part, int parts, struct esr_block *block)
{
    *block = (struct esr_block){0};
    int64_t memory = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (side > MOST_SIDE || side * side * side / parts > memory / BYTES_PER_ROW)
        return core_fail(MPI_ERR_ARG,
                         "a Poisson problem of %" PRId64 " cells a side is too large for the "
                         "memory of %d compute rank(s)",
                         side, parts);
    esr_block_place(block, side * side * side, part, parts);
    ESR_TRY(esr_block_allocate(block, (size_t)block->count * POINTS));

    const int64_t offset[POINTS] = {-side * side, -side, -1, 0, 1, side, side * side};
    int64_t entries = 0;
    for (int64_t i = 0; i < block->count; i++) {
        int64_t row = block->first + i;
        int64_t x = row % side;
        int64_t y = row / side % side;
        int64_t z = row / side / side;
        const bool inside[POINTS] = {z > 0,        y > 0,        x > 0,       true,
                                     x < side - 1, y < side - 1, z < side - 1};
        for (int k = 0; k < POINTS; k++) {
            if (inside[k]) {
                block->column[entries] = row + offset[k];
                block->value[entries++] = offset[k] == 0 ? 6 : -1;
            }
        }
        block->start[i + 1] = entries;
    }
    return MPI_SUCCESS;
}
