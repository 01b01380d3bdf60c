/* The runtime's messages. */
#include "loop.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ipv_say(const struct ipv_loop *loop, const char *format, ...)
{
    char text[1024];
    int rank = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    fprintf(stderr, "mpipmem-ipv: %s: rank %d: %s\n", loop->location, rank, text);
}

bool ipv_say_once(const struct ipv_loop *loop, const char *text)
{
    int rank = 0;
    MPI_Comm_rank(loop->comm, &rank);
    int lowest = *text ? rank : INT_MAX;
    MPI_Allreduce(MPI_IN_PLACE, &lowest, 1, MPI_INT, MPI_MIN, loop->comm);
    if (lowest == rank)
        ipv_say(loop, "%s", text);
    return lowest != INT_MAX;
}

void ipv_check(const struct ipv_loop *loop, int error)
{
    if (error == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(error, text, &length);
    ipv_fail("%s: cannot persist the loop: %s", loop->location, text);
}

void ipv_report(const struct ipv_loop *loop)
{
    const char *verbose = getenv("MPIPMEM_VERBOSE");
    if (!verbose || !*verbose || strcmp(verbose, "0") == 0)
        return;
    ipv_say(loop, "resumed at %" PRId64 ", %" PRId64 " commits%s",
            loop->resumed_at + loop->migrated_at, loop->commits,
            loop->splits_commits ? ", flushed by a helper thread" : "");
    for (size_t i = 0; i < loop->arrays.count; i++) {
        const struct ipv_array *array = &loop->arrays.at[i];
        ipv_say(loop, "%s: %s, %" PRId64 " bytes, %" PRId64 " bytes copied%s%s", array->name,
                array->is_copied ? "copied" : "in place", array->bytes, array->copied,
                array->is_copied ? ": " : "", array->reason);
    }
    if (loop->extent_bytes > IPV_SMALL)
        ipv_say(loop, "each commit also copied %zu bytes of scalars, tables and rows",
                loop->extent_bytes);
}
