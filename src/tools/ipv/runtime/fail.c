#include "fail.h"

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void ipv_fail(const char *format, ...)
{
    char message[1024];
    int has_mpi = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "mpipmem-ipv: %s\n", message);
    MPI_Initialized(&has_mpi);
    if (has_mpi)
        MPI_Abort(MPI_COMM_WORLD, 1);
    _Exit(1);
}

void *ipv_reserve(void *items, size_t *capacity, size_t count, size_t size)
{
    if (items && count <= *capacity)
        return items;
    *capacity = count > 2 * *capacity ? count : 2 * *capacity + 1;
    items = realloc(items, *capacity * size);
    if (!items)
        ipv_fail("out of memory");
    return items;
}

void *ipv_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes + 1);
    if (!memory)
        ipv_fail("out of memory");
    return memory;
}
