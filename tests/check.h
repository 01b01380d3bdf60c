/* Assertions for the MPI programs that the tests run. A failure ends the process with status 3. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline _Noreturn void check_failed(const char *file, int line, const char *what, int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code != MPI_SUCCESS)
        MPI_Error_string(code, text, &length);
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, what, text);
    fflush(NULL);
    _exit(3);
}

static inline void check_class(const char *file, int line, const char *call, int code, int expected)
{
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        MPI_Error_class(code, &class);
    if (class != expected)
        check_failed(file, line, call, code);
}

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, 0))

/* An MPI call that must succeed, and one that must fail with an error of the given class. */
#define CHECK_MPI(call) check_class(__FILE__, __LINE__, #call, call, MPI_SUCCESS)
#define CHECK_FAILS(class, call) check_class(__FILE__, __LINE__, #call, call, class)

#endif
