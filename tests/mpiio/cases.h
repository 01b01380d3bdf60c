/* Test programs made of named cases: `PROGRAM CASE...` runs them in the working directory. */
#ifndef CASES_H
#define CASES_H

#include "../check.h"

#include <mpi.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define CREATE (MPI_MODE_CREATE | MPI_MODE_RDWR)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define CHECK_EQ(value, expected) check_equal(__FILE__, __LINE__, #value, value, expected)

static inline void check_equal(const char *file, int line, const char *what, long long value,
                               long long expected)
{
    if (value == expected)
        return;
    fprintf(stderr, "%lld where %lld was expected\n", value, expected);
    check_failed(file, line, what, MPI_SUCCESS);
}

struct test_case {
    const char *name;
    void (*run)(void);
};

/* This process in MPI_COMM_WORLD. */
extern int me, ranks;

/* The whole of main(), from MPI_Init to MPI_Finalize. */
int run_cases(int argc, char **argv, const struct test_case *cases, size_t count);

/* How many `type`s the status reports. */
int count_of(const MPI_Status *status, MPI_Datatype type);

MPI_Datatype committed(MPI_Datatype type);

/* Checks the value that MPI_File_get_info reports for `key`. */
void check_hint(MPI_File fh, const char *key, const char *expected);

/* Opens a file and checks that the cache serves it. */
MPI_File open_cached(MPI_Comm comm, const char *path, int amode);

/* Checks, by POSIX calls, that the real file holds exactly these bytes. */
void check_file(const char *path, const void *bytes, size_t size);

#endif
