/* What the three applications share. */
#include "apps.h"

#include <stdio.h>
#include <stdlib.h>

uint64_t app_random(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15U;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
    value = (value ^ value >> 27) * 0x94d049bb133111ebU;
    return value ^ value >> 31;
}

void app_work(int64_t rounds)
{
    static volatile uint64_t result; /* keeps the loop from being optimized away */
    uint64_t state = result;
    for (int64_t i = 0; i < rounds; i++)
        state = app_random(&state);
    result = state;
}

unsigned char *app_allocate(int64_t bytes)
{
    unsigned char *memory = calloc(1, (size_t)bytes + 1);
    if (!memory) {
        perror("calloc");
        MPI_Abort(MPI_COMM_WORLD, 1);
        abort();
    }
    return memory;
}

void app_share(int64_t count, int64_t *first, int64_t *last)
{
    int rank;
    int ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    *first = count * rank / ranks;
    *last = count * (rank + 1) / ranks;
}

void app_fill(MPI_File file, int64_t rows, int64_t width)
{
    unsigned char *row = app_allocate(width);
    int64_t first;
    int64_t last;
    app_share(rows, &first, &last);
    for (int64_t y = first; y < last; y++) {
        uint64_t state = (uint64_t)y;
        uint64_t bits = 0;
        for (int64_t x = 0; x < width; x++) {
            bits = x % 8 ? bits >> 8 : app_random(&state);
            row[x] = (unsigned char)bits;
        }
        MPI_File_write_at(file, y * width, row, (int)width, MPI_BYTE, MPI_STATUS_IGNORE);
    }
    free(row);
}

void app_publish(MPI_File file)
{
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_sync(file);
}
