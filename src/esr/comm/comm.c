#include "esr/comm/comm.h"

#include "core/rpc/collective.h"

#include <sched.h>
#include <stdlib.h>

enum {
    SPINS = 200,      /* tests of a request before the core is offered to others */
    IDLE_NS = 500000, /* how long an idle rank sleeps between tests */
    PATIENCE_S = 30   /* how long a failed transfer waits for the news of a death */
};

struct esr_pending {
    MPI_Request request;
    int rank;
    bool receive, failed;
};

static int allocate(struct esr_comm *comm)
{
    size_t size = (size_t)comm->size;
    comm->compute.rank = esr_alloc(size, sizeof(int));
    comm->living.rank = esr_alloc(size, sizeof(int));
    comm->detector.dead = esr_alloc(size, sizeof(bool));
    comm->place = esr_alloc(size, sizeof *comm->place);
    comm->pending = esr_alloc(8 * size, sizeof *comm->pending);
    comm->scratch = esr_alloc(size * ESR_REDUCE_PER_RANK + 2 * CORE_MESSAGE_MAX, 1);
    bool all = comm->compute.rank && comm->living.rank && comm->detector.dead && comm->place &&
               comm->pending && comm->scratch;
    return all ? MPI_SUCCESS : core_fail_memory();
}

static void list_living(struct esr_comm *comm)
{
    comm->living.size = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        if (rank == comm->rank)
            comm->living.me = comm->living.size;
        if (!comm->detector.dead[rank])
            comm->living.rank[comm->living.size++] = rank;
    }
}

int esr_comm_create(struct esr_comm *comm, MPI_Comm users, int spares, int servers,
                    struct core_place place)
{
    *comm = (struct esr_comm){
        .mpi = MPI_COMM_NULL, .of_parts = MPI_COMM_NULL, .spares = spares, .servers = servers};
    if (PMPI_Comm_dup(users, &comm->mpi) != MPI_SUCCESS)
        return ESR_BROKEN;
    PMPI_Comm_set_errhandler(comm->mpi, MPI_ERRORS_RETURN);
    PMPI_Comm_rank(users, &comm->rank);
    PMPI_Comm_size(users, &comm->size);
    comm->parts = comm->size - spares - servers;
    comm->part = comm->rank < comm->parts ? comm->rank : -1;
    comm->detector =
        (struct ft_detector){.comm = comm->mpi, .rank = comm->rank, .size = comm->size};
    ESR_TRY(core_agree(comm->mpi, allocate(comm)));

    comm->compute.size = comm->parts;
    comm->compute.me = comm->part;
    for (int part = 0; part < comm->parts; part++)
        comm->compute.rank[part] = part;
    list_living(comm);
    if (PMPI_Allgather(&place, sizeof place, MPI_BYTE, comm->place, sizeof place, MPI_BYTE,
                       comm->mpi) != MPI_SUCCESS)
        return ESR_BROKEN;

    if (core_job.started) /* a plug-in sees no MPI_Finalize, in which the watchdogs expect a vote */
        ESR_TRY(ft_detect_by_watchdog(&comm->detector));
    if (!esr_comm_survives(comm))
        ft_detect_by_ulfm(&comm->detector);
    return MPI_SUCCESS;
}

void esr_comm_free(struct esr_comm *comm)
{
    /* After a death the communicator may still have requests that will never complete. */
    if (comm->mpi != MPI_COMM_NULL && esr_comm_is_whole(comm)) {
        if (comm->of_parts != MPI_COMM_NULL)
            PMPI_Comm_free(&comm->of_parts);
        PMPI_Comm_free(&comm->mpi);
    }
    free(comm->compute.rank);
    free(comm->living.rank);
    free(comm->detector.dead);
    free(comm->place);
    free(comm->pending);
    free(comm->scratch);
}

int esr_comm_gather_parts(struct esr_comm *comm)
{
    if (comm->of_parts != MPI_COMM_NULL)
        return MPI_SUCCESS;
    MPI_Group all;
    MPI_Group parts;
    PMPI_Comm_group(comm->mpi, &all);
    PMPI_Group_incl(all, comm->parts, comm->compute.rank, &parts);
    /* PRD ranks make theirs with their numbers as tags. */
    int code = PMPI_Comm_create_group(comm->mpi, parts, comm->servers, &comm->of_parts);
    PMPI_Group_free(&parts);
    PMPI_Group_free(&all);
    return code == MPI_SUCCESS ? MPI_SUCCESS : ESR_BROKEN;
}

bool esr_comm_computes(const struct esr_comm *comm, int rank)
{
    for (int part = 0; part < comm->parts; part++)
        if (comm->compute.rank[part] == rank)
            return true;
    return false;
}

/* Agrees on who is dead, and opens the epoch that follows. */
static int regroup(struct esr_comm *comm, bool done)
{
    if (!comm->detector.ops->agree(&comm->detector, &done))
        return ESR_BROKEN;
    comm->armed = !done;
    if (comm->epoch == comm->detector.deaths)
        return MPI_SUCCESS;
    comm->epoch = comm->detector.deaths;
    list_living(comm);
    return ESR_LOST;
}

int esr_comm_arm(struct esr_comm *comm)
{
    return esr_comm_survives(comm) ? regroup(comm, false) : MPI_SUCCESS;
}

int esr_comm_disarm(struct esr_comm *comm)
{
    return comm->armed ? regroup(comm, true) : MPI_SUCCESS;
}

void esr_defer(struct esr_comm *comm, int error)
{
    if (error == MPI_SUCCESS || comm->deferred)
        return;
    comm->deferred = error;
    (void)snprintf(comm->deferred_message, sizeof comm->deferred_message, "%s", core_message());
}

static struct esr_pending *add_pending(struct esr_comm *comm, int rank, bool receive)
{
    struct esr_pending *pending = &comm->pending[comm->pendings++];
    *pending = (struct esr_pending){MPI_REQUEST_NULL, rank, receive, false};
    return pending;
}

static int tag(const struct esr_comm *comm, enum esr_channel channel)
{
    return comm->epoch * ESR_CHANNELS + (int)channel;
}

void esr_send(struct esr_comm *comm, int rank, enum esr_channel channel, const void *data,
              size_t bytes)
{
    struct esr_pending *pending = add_pending(comm, rank, false);
    pending->failed = PMPI_Isend(data, (int)(bytes / 8), MPI_UINT64_T, rank, tag(comm, channel),
                                 comm->mpi, &pending->request) != MPI_SUCCESS;
}

void esr_receive(struct esr_comm *comm, int rank, enum esr_channel channel, void *data,
                 size_t bytes)
{
    struct esr_pending *pending = add_pending(comm, rank, true);
    pending->failed = PMPI_Irecv(data, (int)(bytes / 8), MPI_UINT64_T, rank, tag(comm, channel),
                                 comm->mpi, &pending->request) != MPI_SUCCESS;
}

static bool is_over(struct esr_pending *pending)
{
    int over = 0;
    if (!pending->failed)
        pending->failed = PMPI_Test(&pending->request, &over, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    return over || pending->failed;
}

/* Gives up all transfers. A receive that a living rank has begun to fill cannot be cancelled, and
 * is waited for. A send may still be read from until the agreement that follows. */
static void abandon(struct esr_comm *comm)
{
    for (int i = 0; i < comm->pendings; i++) {
        struct esr_pending *pending = &comm->pending[i];
        if (pending->receive && !is_over(pending)) {
            PMPI_Cancel(&pending->request);
            while (!is_over(pending) && !comm->detector.dead[pending->rank]) {
                comm->detector.ops->poll(&comm->detector);
                sched_yield();
            }
        }
        if (!is_over(pending))
            PMPI_Request_free(&pending->request);
    }
    comm->pendings = 0;
}

/* Passes the time between two tests, and looks for deaths. */
static int rest(struct esr_comm *comm, bool idly)
{
    if (esr_comm_survives(comm) && comm->detector.ops->poll(&comm->detector) > comm->epoch) {
        abandon(comm);
        return comm->armed ? regroup(comm, false) : ESR_BROKEN;
    }
    if (idly)
        core_sleep(IDLE_NS);
    else
        sched_yield();
    return MPI_SUCCESS;
}

static int complete(struct esr_comm *comm, bool idly)
{
    if (comm->broken)
        return ESR_BROKEN;
    for (int i = 0, spins = 0; i < comm->pendings; i++) {
        while (!is_over(&comm->pending[i])) {
            if (spins < SPINS)
                spins++;
            else
                ESR_TRY(rest(comm, idly));
        }
        if (comm->pending[i].failed) {
            for (double until = PMPI_Wtime() + PATIENCE_S; comm->armed && PMPI_Wtime() < until;)
                ESR_TRY(rest(comm, true));
            return ESR_BROKEN;
        }
    }
    comm->pendings = 0;
    return MPI_SUCCESS;
}

int esr_wait(struct esr_comm *comm)
{
    return complete(comm, false);
}

int esr_wait_idly(struct esr_comm *comm)
{
    return complete(comm, true);
}
