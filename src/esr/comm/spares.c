#include "esr/comm/spares.h"

#include "esr/comm/reduce.h"

#include <stdlib.h>

/* An unused spare, if possible on the host where the part's store is. -1 if none is left. */
static int choose_spare(const struct esr_comm *comm, const int64_t *holds, int part)
{
    int choice = -1;
    for (int rank = comm->parts + comm->spares - 1; rank >= comm->parts; rank--) {
        bool worse =
            choice >= 0 &&
            core_node_of(comm->place[choice].host) == core_node_of(comm->place[part].host) &&
            core_node_of(comm->place[rank].host) != core_node_of(comm->place[part].host);
        if (!comm->detector.dead[rank] && holds[rank] == 0 && !worse)
            choice = rank;
    }
    return choice;
}

/* `holds` has 1 + the part of each rank that has one. */
static int assign_parts(struct esr_comm *comm, int64_t *holds)
{
    for (int server = 0; server < comm->servers; server++)
        if (comm->detector.dead[esr_comm_server(comm, server)])
            return core_fail(MPI_ERR_OTHER, "PRD rank %d died, and cannot be replaced",
                             esr_comm_server(comm, server));
    int *holder = comm->compute.rank;
    for (int rank = 0; rank < comm->size; rank++)
        if (holds[rank] > 0)
            holder[holds[rank] - 1] = rank;
    for (int part = 0; part < comm->parts; part++) {
        if (holds[holder[part]] == part + 1)
            continue;
        int spare = choose_spare(comm, holds, part);
        if (spare < 0)
            return core_fail(MPI_ERR_OTHER, "rank %d died, and no spare is left", holder[part]);
        holder[part] = spare;
        holds[spare] = part + 1;
    }
    comm->compute.me = comm->part = (int)holds[comm->rank] - 1;
    return MPI_SUCCESS;
}

int esr_assign_spares(struct esr_comm *comm)
{
    if (comm->epoch == 0)
        return MPI_SUCCESS;
    /* Ranks may have missed an assignment that a death cut short, so each says what it holds. */
    int64_t *holds = esr_alloc((size_t)comm->size, sizeof *holds);
    int error = esr_agree(comm, holds ? MPI_SUCCESS : core_fail_memory());
    if (error == MPI_SUCCESS && holds) {
        holds[comm->rank] = comm->part + 1;
        error = esr_max(comm, holds, (size_t)comm->size);
        if (error == MPI_SUCCESS)
            error = assign_parts(comm, holds);
    }
    free(holds);
    return error;
}
