#include "esr/protect/prd.h"

#include <stdlib.h>
#include <string.h>

static int windows_of(const struct esr_protection *protection)
{
    return esr_replica_slots(protection) + esr_prd_full_states(protection);
}

static bool serves(const struct esr_protection *protection, int server, int part)
{
    int servers = protection->comm->servers;
    return (server + servers - part % servers) % servers < protection->options->copies;
}

/* Where a part's rows begin in the server's vectors; for the part after the last, their length. */
static size_t offset_of(const struct esr_protection *protection, int server, int part)
{
    size_t offset = 0;
    for (int before = 0; before < part; before++)
        if (serves(protection, server, before))
            offset += esr_slot_stride(protection->system->parts[before].rows);
    return offset;
}

static int open_window(struct esr_protection *protection, int number, int w, MPI_Comm comm)
{
    struct esr_prd *prd = protection->replicas;
    struct esr_server *server = &prd->server[number];
    size_t vectors = w < esr_replica_slots(protection) ? 1 : ESR_FULL_VECTORS;
    size_t bytes = vectors * server->stride * sizeof(double);
    char name[CORE_NAME_MAX];
    esr_name_prd_window(protection, number, w, name);
    struct core_hints hints;
    ESR_TRY(esr_hints_of(protection, protection->comm->rank, &hints));
    hints.track = CORE_TRACK_COPY; /* all of a window changes, or nothing */
    int error = esr_window_open(&server->window[w], comm, name, bytes, &hints);
    if (error == MPI_ERR_IO) {
        /* Its versions are missing or damaged. Recovery will tell whether they are needed. */
        if (server == prd->own && !prd->unsaved)
            core_warn("PRD rank %d has lost data: %s", protection->comm->rank, core_message());
        hints.version = CORE_VERSION_NONE;
        error = esr_window_open(&server->window[w], comm, name, bytes, &hints);
    }
    /* A client's share is empty, and one that dies could not remove it when the solve ends. */
    if (!error && server != prd->own && esr_comm_survives(protection->comm))
        esr_window_discard(&server->window[w]);
    prd->unsaved |= (unsigned)(hints.version == CORE_VERSION_NONE) << w;
    return error;
}

/* Makes the communicator of a server, first, and its clients. */
static int gather_clients(struct esr_protection *protection, int number, MPI_Comm *comm)
{
    struct esr_prd *prd = protection->replicas;
    struct esr_server *server = &prd->server[number];
    int *ranks = prd->client;
    int count = 1;
    ranks[0] = esr_comm_server(protection->comm, number);
    for (int part = 0; part < protection->comm->parts; part++)
        if (serves(protection, number, part))
            ranks[count++] = part;

    MPI_Group all;
    MPI_Group members;
    PMPI_Comm_group(protection->comm->mpi, &all);
    PMPI_Group_incl(all, count, ranks, &members);
    if (server == prd->own) {
        prd->clients = count - 1;
        memmove(ranks, ranks + 1, (size_t)prd->clients * sizeof *ranks);
    }
    PMPI_Group_incl(all, server == prd->own ? prd->clients : 1, ranks, &server->others);
    int code = PMPI_Comm_create_group(protection->comm->mpi, members, number, comm);
    PMPI_Group_free(&members);
    PMPI_Group_free(&all);
    return code == MPI_SUCCESS ? MPI_SUCCESS : ESR_BROKEN;
}

/* Collective over a server and its clients. A window that cannot be opened is deferred. */
static int join_server(struct esr_protection *protection, int number)
{
    struct esr_server *server = &((struct esr_prd *)protection->replicas)->server[number];
    server->stride = offset_of(protection, number, protection->comm->parts);
    server->offset = offset_of(protection, number, protection->comm->part);
    MPI_Comm comm = MPI_COMM_NULL;
    ESR_TRY(gather_clients(protection, number, &comm));
    int error = MPI_SUCCESS;
    for (int w = 0; w < windows_of(protection) && error == MPI_SUCCESS; w++)
        error = open_window(protection, number, w, comm);
    esr_defer(protection->comm, error);
    PMPI_Comm_free(&comm);
    return MPI_SUCCESS;
}

/* Whether the window of p(j) holds that. */
static bool has_p(const struct esr_protection *protection, int64_t j)
{
    const struct esr_server *own = ((struct esr_prd *)protection->replicas)->own;
    int slot = esr_replica_slot(protection, j);
    return slot != ESR_NO_SLOT && esr_records_find(&own->window[slot].header->recent, j);
}

static int sum_up_headers(struct esr_protection *protection)
{
    struct esr_prd *prd = protection->replicas;
    for (int w = 0; w < windows_of(protection); w++)
        ESR_TRY(esr_header_check(prd->own->window[w].header, protection->name));
    for (int w = 0; w < windows_of(protection); w++) {
        const struct esr_header *header = prd->own->window[w].header;
        struct esr_record record = header->recent.record[0];
        if (header->recent.count > 0 && esr_record_is_kept(record, protection->options->period) &&
            has_p(protection, record.iteration - 1))
            esr_records_add(&prd->header.recent, record, ESR_RECORDS);
        if (header->full.count > 0)
            esr_records_add(&prd->header.full, header->full.record[0], ESR_RECORDS);
    }
    prd->header.finished = prd->own->window[0].header->finished;
    prd->header.problem = prd->own->window[0].header->problem;
    return MPI_SUCCESS;
}

/* Between processes of one host MPI has no RDMA, so a put is a copy by the compute rank, while a
 * message is copied by its receiver. And no MPI can close an epoch whose origin has died. */
static bool goes_by_message(const struct esr_protection *protection)
{
    const struct esr_comm *comm = protection->comm;
    bool one_host = true;
    for (int rank = 1; rank < comm->size; rank++)
        one_host &= core_node_of(comm->place[rank].host) == core_node_of(comm->place[0].host);
    if (protection->options->transport == ESR_TRANSPORT_PUT && esr_comm_survives(comm) &&
        comm->rank == 0)
        core_warn_once("transport put cannot survive a death, so messages are used");
    return esr_comm_survives(comm) || protection->options->transport == ESR_TRANSPORT_MESSAGE ||
           (protection->options->transport == ESR_TRANSPORT_AUTO && one_host);
}

static int allocate(struct esr_protection *protection)
{
    struct esr_comm *comm = protection->comm;
    struct esr_prd *prd = protection->replicas = calloc(1, sizeof *prd);
    if (!prd)
        return core_fail_memory();
    prd->awaited_epoch = -1;
    prd->by_message = goes_by_message(protection);
    prd->server = esr_alloc((size_t)comm->servers, sizeof *prd->server);
    for (int number = 0; prd->server && number < comm->servers; number++)
        prd->server[number].others = MPI_GROUP_EMPTY;
    int own = comm->rank - esr_comm_server(comm, 0);
    bool lands_x = own >= 0 && prd->by_message;
    prd->own = prd->server && own >= 0 ? &prd->server[own] : NULL;
    prd->arriving =
        esr_alloc(lands_x ? offset_of(protection, own, comm->parts) : 0, sizeof(double));
    prd->client = esr_alloc((size_t)comm->parts + 1, sizeof *prd->client);
    prd->reply = esr_alloc((size_t)comm->servers, sizeof *prd->reply);
    return prd->server && prd->arriving && prd->client && prd->reply ? MPI_SUCCESS
                                                                     : core_fail_memory();
}

int esr_prd_open(struct esr_protection *protection)
{
    struct esr_comm *comm = protection->comm;
    ESR_TRY(esr_agree(comm, allocate(protection)));
    struct esr_prd *prd = protection->replicas;
    /* In one order on all ranks, and on after an error, since others wait at the next server. */
    for (int number = 0; number < comm->servers; number++)
        if (&prd->server[number] == prd->own ||
            (comm->part >= 0 && serves(protection, number, comm->part)))
            ESR_TRY(join_server(protection, number));
    return prd->own && !protection->comm->deferred ? sum_up_headers(protection) : MPI_SUCCESS;
}

void esr_prd_close(struct esr_protection *protection, bool drop)
{
    struct esr_prd *prd = protection->replicas;
    for (int number = 0; prd->server && number < protection->comm->servers; number++) {
        struct esr_server *server = &prd->server[number];
        for (int w = windows_of(protection) - 1; w >= 0; w--) /* the first says that all is over */
            esr_window_close(&server->window[w], drop, !esr_comm_is_whole(protection->comm));
        if (server->others != MPI_GROUP_EMPTY)
            PMPI_Group_free(&server->others);
    }
    free(prd->server);
    free(prd->arriving);
    free(prd->client);
    free(prd->reply);
    free(prd);
}

/* Takes out of each window's header what the server's header no longer needs. The first window
 * says which problem the others are about and whether it is finished, so it changes last. */
int esr_prd_commit(struct esr_protection *protection)
{
    struct esr_prd *prd = protection->replicas;
    for (int w = windows_of(protection) - 1; w >= 0; w--) {
        struct esr_window *window = &prd->own->window[w];
        struct esr_header *header = window->header;
        struct esr_header before = *header;
        int64_t j = header->recent.record[0].iteration;
        if (!esr_records_find(&prd->header.recent, j) &&
            !esr_records_find(&prd->header.recent, j + 1))
            header->recent.count = 0;
        if (!esr_records_find(&prd->header.full, header->full.record[0].iteration))
            header->full.count = 0;
        header->finished = w == 0 ? prd->header.finished : 0;
        header->problem = prd->header.problem;
        if (header->recent.count != before.recent.count ||
            header->full.count != before.full.count || header->finished != before.finished ||
            (w == 0 && header->problem != before.problem) || prd->unsaved >> w & 1)
            ESR_TRY(esr_window_persist_alone(window));
    }
    prd->unsaved = 0;
    return MPI_SUCCESS;
}
