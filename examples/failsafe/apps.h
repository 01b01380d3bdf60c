/*
 * Three applications that keep all their state in one file, from Malinowski and Czarnul, "Three
 * levels of fail-safe mode in MPI I/O NVRAM distributed cache" (2018). They are plain MPI-IO:
 * relinking puts them on the cache, and MPIPMEM_FAILSAFE chooses how they are protected.
 *
 * They run on all ranks of MPI_COMM_WORLD, and leave errors to the file's error handler.
 */
#ifndef APPS_H
#define APPS_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct app_options {
    int64_t size;       /* walk: chunks in the file; graph: vertices; blur: pixels along a side */
    int64_t steps;      /* walk: iterations of each rank; graph: multiplications; blur: passes */
    int64_t sync_every; /* walk: iterations between syncs. The others sync after each step. */
    int64_t chunk;      /* walk: bytes in a chunk */
    int64_t work;       /* rounds of app_work that each rank adds to each step */
    bool io_only;       /* leave out the arithmetic, and keep the pattern of reads and writes */
};

struct app {
    const char *name;
    struct app_options defaults;
    /* Collective. Writes the input to an empty file. */
    void (*prepare)(MPI_File file, const struct app_options *options);
    /* Collective. */
    void (*run)(MPI_File file, const struct app_options *options);
};

extern const struct app app_walk;
extern const struct app app_graph;
extern const struct app app_blur;

/* The next number of the SplitMix64 sequence. */
uint64_t app_random(uint64_t *state);

/* Keeps the processor busy for a time proportional to `rounds`. */
void app_work(int64_t rounds);

/* Zeroed memory, or the end of the job. */
unsigned char *app_allocate(int64_t bytes);

/* This rank's share [*first, *last) of `count` things. */
void app_share(int64_t count, int64_t *first, int64_t *last);

/* Collective. Writes `rows` rows of `width` random bytes. */
void app_fill(MPI_File file, int64_t rows, int64_t width);

/* Collective. Makes every rank's writes visible to the others; with level 3, that is a version. */
void app_publish(MPI_File file);

#endif
