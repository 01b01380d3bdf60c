/* What the programs of cases share. Each case is a function with one persisted loop. */
#ifndef TESTS_IPV_CASES_H
#define TESTS_IPV_CASES_H

#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 12 };

/* Set from the command line, CASE N KILL-AT PARAMETER, so that no compiler knows them. */
static int n, kill_at, rank, ranks;
static double parameter;

#define LEFT ((rank + ranks - 1) % ranks)
#define RIGHT ((rank + 1) % ranks)

struct test_case {
    const char *name;
    void (*run)(void);
};

/* Cases call this in the middle of an iteration. */
static inline void die_at(int step)
{
    if (step == kill_at && rank == ranks - 1)
        raise(SIGKILL);
}

static inline double *filled(double *u, int count)
{
    for (int i = 0; i < count; i++)
        u[i] = (i * 37 + rank * 11) % 101 / 7.0;
    return u;
}

static inline double *fresh(int count)
{
    return filled(calloc(count, sizeof(double)), count);
}

/* Prints a hash of every rank's bytes. */
static inline void show(const void *data, size_t bytes)
{
    uint64_t hash = rank;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    MPI_Allreduce(MPI_IN_PLACE, &hash, 1, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%016llx\n", (unsigned long long)hash);
}

static inline void finish(double *u, int count)
{
    show(u, count * sizeof *u);
    free(u);
}

/* Runs the case that the command line names, or all of them. */
static inline int run_cases(int argc, char **argv, const struct test_case *cases, size_t count)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    n = atoi(argv[2]);
    kill_at = atoi(argv[3]);
    parameter = atof(argv[4]);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(argv[1], cases[i].name) != 0 && strcmp(argv[1], "all") != 0)
            continue;
        if (rank == 0)
            printf("case %s\n", cases[i].name);
        cases[i].run();
    }
    MPI_Finalize();
    return 0;
}

#define CASE(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

#endif
