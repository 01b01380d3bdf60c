/* Looks up neutron cross sections at random energies, flushing only the tallies and an index.
 *
 *     mpicc -O2 monte_carlo.c $(pkg-config --cflags --libs mpipmem) -o monte_carlo
 *     mpiexec -n 4 ./monte_carlo [LOOKUPS [PERIOD]]
 *
 * It prints "kept K of N lookups", which an earlier run had made, and then a tally for each
 * reaction. Kill it and run it again: the tallies are those of a run that was left alone. */
#include <inttypes.h>
#include <mpipmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUCLIDES = 34, ENERGIES = 1000, REACTIONS = 5 };

static double table[NUCLIDES][ENERGIES + 1][REACTIONS];

struct tallies {
    double cross_sections[REACTIONS];
    int64_t reactions[REACTIONS];
};

/* The numbers are a function of the index, so a run can start anywhere. */
static double uniform(uint64_t seed, uint64_t index)
{
    uint64_t bits = (seed << 40) + index + 1;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return (double)(bits >> 11) / 0x1p53;
}

static void look_up(void *context, uint64_t seed, int64_t first, int64_t count, void *data)
{
    (void)context;
    struct tallies *tallies = data;
    for (int64_t i = first; i < first + count; i++) {
        double energy = uniform(seed, 2 * i) * ENERGIES, sections[REACTIONS] = {0}, total = 0;
        int below = (int)energy;
        for (int nuclide = 0; nuclide < NUCLIDES; nuclide++)
            for (int r = 0; r < REACTIONS; r++)
                sections[r] += table[nuclide][below][r] * (below + 1 - energy) +
                               table[nuclide][below + 1][r] * (energy - below);
        for (int r = 0; r < REACTIONS; r++) {
            tallies->cross_sections[r] += sections[r];
            total += sections[r];
        }
        int reaction = 0;
        for (double left = uniform(seed, 2 * i + 1) * total; reaction < REACTIONS - 1; reaction++)
            if ((left -= sections[reaction]) < 0)
                break;
        tallies->reactions[reaction]++;
    }
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int64_t lookups = argc > 1 ? atoll(argv[1]) : 50000000;
    int64_t period = argc > 2 ? atoll(argv[2]) : 0;
    double *entries = (double *)table;
    for (size_t i = 0; i < sizeof table / sizeof *entries; i++)
        entries[i] = uniform(0, i);

    mpipmem_state *state;
    mpipmem_progress progress;
    struct tallies mine = {0}, all;
    mpipmem_state_open(MPI_COMM_WORLD, "lookups", MPI_INFO_NULL, &state);
    mpipmem_monte_carlo(state, look_up, NULL, rank + 1, lookups, period, &mine, sizeof mine,
                        &progress);

    MPI_Reduce(mine.cross_sections, all.cross_sections, REACTIONS, MPI_DOUBLE, MPI_SUM, 0,
               MPI_COMM_WORLD);
    MPI_Reduce(mine.reactions, all.reactions, REACTIONS, MPI_INT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        fprintf(stderr, "kept %" PRId64 " of %" PRId64 " lookups\n", progress.kept,
                progress.reached);
        for (int r = 0; r < REACTIONS; r++)
            printf("reaction %d: %" PRId64 " times, cross section %.17g\n", r, all.reactions[r],
                   all.cross_sections[r]);
    }
    mpipmem_state_drop(&state);
    MPI_Finalize();
    return 0;
}
