#include "core/collective.h"

#include "core/rpc.h"

#include <limits.h>

int core_broadcast(void *data, size_t bytes, int root, MPI_Comm comm)
{
    MPI_Request request;
    int code = PMPI_Ibcast(data, (int)bytes, MPI_BYTE, root, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int core_allreduce_max(MPI_Comm comm, int64_t values[], size_t count)
{
    MPI_Request request;
    int code =
        PMPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_INT64_T, MPI_MAX, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int core_share_error(MPI_Comm comm, int error)
{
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
