/*
 * Multipass blur: each pass replaces every pixel with the mean of its 3 x 3 neighbourhood, in which
 * the image's edge is repeated. The file holds two planes of 8-bit grey, and each pass reads one
 * and writes the other, so an even number of passes ends in the first. A rank takes a band of rows
 * and holds only three of them, which lets the image be far larger than memory.
 */
#include "apps.h"

#include <stdlib.h>

static int64_t clamp(int64_t index, int64_t count)
{
    if (index < 0)
        return 0;
    return index < count ? index : count - 1;
}

static void blur_row(int64_t width, unsigned char *const rows[3], unsigned char *result)
{
    for (int64_t x = 0; x < width; x++) {
        int sum = 0;
        for (int64_t dx = -1; dx <= 1; dx++) {
            int64_t column = clamp(x + dx, width);
            sum += rows[0][column] + rows[1][column] + rows[2][column];
        }
        result[x] = (unsigned char)((sum + 4) / 9);
    }
}

static void blur_band(MPI_File file, const struct app_options *options, int64_t pass)
{
    int64_t side = options->size;
    MPI_Offset source = pass % 2 * side * side;
    MPI_Offset target = (pass + 1) % 2 * side * side;
    unsigned char *memory = app_allocate(4 * side);
    unsigned char *rows[3] = {memory, memory + side, memory + 2 * side};
    unsigned char *result = memory + 3 * side;
    int64_t first;
    int64_t last;
    app_share(side, &first, &last);

    /* Row y takes the place of row y - 3 (a sum has no order), and completes row y - 1. */
    for (int64_t y = first - 1; y <= last; y++) {
        unsigned char *newest = memory + (y + 1) % 3 * side;
        MPI_File_read_at(file, source + clamp(y, side) * side, newest, (int)side, MPI_BYTE,
                         MPI_STATUS_IGNORE);
        if (y <= first)
            continue;
        if (!options->io_only)
            blur_row(side, rows, result);
        MPI_File_write_at(file, target + (y - 1) * side, options->io_only ? newest : result,
                          (int)side, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    free(memory);
}

static void prepare(MPI_File file, const struct app_options *options)
{
    MPI_File_set_size(file, 2 * options->size * options->size);
    app_fill(file, options->size, options->size);
}

static void run(MPI_File file, const struct app_options *options)
{
    for (int64_t pass = 0; pass < options->steps; pass++) {
        blur_band(file, options, pass);
        app_work(options->work);
        app_publish(file);
    }
}

const struct app app_blur = {
    .name = "blur",
    .defaults = {.size = 4000, .steps = 10},
    .prepare = prepare,
    .run = run,
};
