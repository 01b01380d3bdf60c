/*
 * Random walk: each rank reads a chunk from a random place, adds one to each byte, and writes it
 * back. Of P ranks, rank r visits only chunks r, r + P, ..., so the result does not depend on
 * timing. The last chunks are left alone if P does not divide their number.
 */
#include "apps.h"

#include <stdlib.h>

static void prepare(MPI_File file, const struct app_options *options)
{
    app_fill(file, options->size, options->chunk);
}

static void run(MPI_File file, const struct app_options *options)
{
    int rank;
    int ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    uint64_t places = (uint64_t)(options->size / ranks);
    uint64_t state = (uint64_t)rank;
    int bytes = (int)options->chunk;
    unsigned char *chunk = app_allocate(bytes);

    for (int64_t step = 1; step <= options->steps && places > 0; step++) {
        MPI_Offset offset = ((MPI_Offset)(app_random(&state) % places) * ranks + rank) * bytes;
        MPI_File_read_at(file, offset, chunk, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
        for (int i = 0; i < (options->io_only ? 1 : bytes); i++)
            chunk[i]++;
        app_work(options->work);
        MPI_File_write_at(file, offset, chunk, bytes, MPI_BYTE, MPI_STATUS_IGNORE);
        if (step % options->sync_every == 0)
            MPI_File_sync(file);
    }
    free(chunk);
}

const struct app app_walk = {
    .name = "walk",
    .defaults = {.size = 16384, .steps = 6000, .sync_every = 2000, .chunk = 4096},
    .prepare = prepare,
    .run = run,
};
