#include "core/rpc/collective.h"

#include "core/rpc/rpc.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

int core_broadcast(void *data, size_t bytes, int root, MPI_Comm comm)
{
    if (comm == MPI_COMM_NULL)
        return 0;
    MPI_Request request;
    int code = PMPI_Ibcast(data, (int)bytes, MPI_BYTE, root, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int core_allreduce_max(MPI_Comm comm, int64_t values[], size_t count)
{
    if (comm == MPI_COMM_NULL)
        return 0;
    MPI_Request request;
    int code =
        PMPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_INT64_T, MPI_MAX, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int core_share_error(MPI_Comm comm, int error)
{
    if (comm == MPI_COMM_NULL)
        return error;
    int rank, size, first;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    if (size == 1)
        return error;

    /* Requests that are served during the wait may overwrite the thread's message. */
    struct {
        int error;
        char text[CORE_MESSAGE_MAX];
    } report = {.error = error};
    if (error)
        snprintf(report.text, sizeof report.text, "%s", core_message());

    int mine = error ? rank : INT_MAX;
    MPI_Request request;
    int code = PMPI_Iallreduce(&mine, &first, 1, MPI_INT, MPI_MIN, comm, &request);
    if (code || (code = core_wait(&request, MPI_STATUS_IGNORE)))
        return core_from_mpi(code);
    if (first == INT_MAX)
        return 0;
    code = core_broadcast(&report, sizeof report, first, comm);
    return code ? code : core_fail(report.error, "%s", report.text);
}

static int gather_alone(const void *mine, size_t bytes, void **all, size_t *total)
{
    *all = malloc(bytes + 1);
    *total = *all ? bytes : 0;
    if (*total)
        memcpy(*all, mine, bytes);
    return *all ? 0 : core_fail_memory();
}

int core_gather_all(MPI_Comm comm, const void *mine, size_t bytes, void **all, size_t *total)
{
    if (comm == MPI_COMM_NULL)
        return gather_alone(mine, bytes, all, total);
    int ranks, count = (int)CORE_MIN(bytes, (size_t)INT_MAX);
    PMPI_Comm_size(comm, &ranks);
    int *counts = calloc(2 * (size_t)ranks, sizeof *counts);
    int error = core_agree(comm, counts ? 0 : core_fail_memory());
    if (!error)
        error = core_from_mpi(PMPI_Allgather(&count, 1, MPI_INT, counts, 1, MPI_INT, comm));
    size_t sum = 0;
    for (int rank = 0; rank < ranks && !error; sum += (size_t)counts[rank++])
        counts[ranks + rank] = (int)sum;
    void *joined = !error && sum < INT_MAX ? malloc(sum + 1) : NULL;
    if (!error)
        error = core_agree(comm, joined ? 0 : core_fail_memory());
    if (!error)
        error = core_from_mpi(
            PMPI_Allgatherv(mine, count, MPI_BYTE, joined, counts, counts + ranks, MPI_BYTE, comm));
    free(counts);
    if (error)
        free(joined);
    *all = error ? NULL : joined;
    *total = error ? 0 : sum;
    return error;
}
