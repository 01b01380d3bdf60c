/* NVM-ESR on PRD ranks: how vectors get to their windows and back.
 *
 * A vector is put in a PSCW epoch that spans the product, or sent as a message. The compute ranks
 * then go on while the server persists, and the leader hears that it has before the next product.
 */
#include "esr/protect/prd.h"

#include <mpipmem/win.h>
#include <string.h>

/* The vectors that travel at one time, and where a server has them. */
struct transfer {
    int count;
    struct {
        int window, index;
    } at[ESR_FULL_VECTORS];
};

static struct transfer transfer_of_record(const struct esr_protection *protection,
                                          struct esr_record record)
{
    int slot = esr_replica_slot(protection, record.iteration);
    if (esr_record_is_kept(record, protection->options->x_period))
        return (struct transfer){
            2, {{slot, 0}, {esr_prd_full_window(protection, record.iteration), ESR_FULL_X}}};
    return (struct transfer){slot != ESR_NO_SLOT, {{slot, 0}}};
}

static struct transfer transfer_of_point(const struct esr_protection *protection,
                                         const struct esr_restart_point *point)
{
    struct transfer transfer = {.count = point->full ? ESR_FULL_VECTORS : 2};
    for (int i = 0; i < transfer.count; i++) {
        transfer.at[i].index = point->full ? i : 0;
        transfer.at[i].window = point->full
                                    ? esr_prd_full_window(protection, point->iteration)
                                    : esr_replica_slot(protection, point->iteration - 1 + i);
    }
    return transfer;
}

static struct esr_held held_here(const struct esr_protection *protection)
{
    struct esr_prd *prd = protection->replicas;
    if (!prd->own)
        return (struct esr_held){0};
    struct esr_held held = {.header = &prd->header, .clients = prd->clients, .client = prd->client};
    held.ram_bytes = prd->by_message ? prd->own->stride * sizeof(double) : 0;
    for (int w = 0; w < ESR_PRD_WINDOWS; w++) {
        held.ram_bytes += prd->own->window[w].ram_bytes;
        held.persistent_bytes += prd->own->window[w].persistent_bytes;
    }
    return held;
}

enum synchronization { START, COMPLETE, POST, WAIT };

/* Makes that call once on each window of the transfer, unless messages carry it. */
static int synchronize(const struct esr_prd *prd, const struct esr_server *server,
                       const struct transfer *transfer, enum synchronization call)
{
    for (int i = 0; i < transfer->count && !prd->by_message; i++) {
        if (i > 0 && transfer->at[i].window == transfer->at[i - 1].window)
            continue;
        MPI_Win win = server->window[transfer->at[i].window].win;
        int code = call == START      ? PMPI_Win_start(server->others, 0, win)
                   : call == COMPLETE ? PMPI_Win_complete(win)
                   : call == POST     ? PMPI_Win_post(server->others, 0, win)
                                      : PMPI_Win_wait(win);
        if (code != MPI_SUCCESS)
            return ESR_BROKEN;
    }
    return MPI_SUCCESS;
}

/* ---- The compute ranks' side ---- */

static int synchronize_with_servers(const struct esr_protection *protection,
                                    const struct transfer *transfer, enum synchronization call)
{
    const struct esr_prd *prd = protection->replicas;
    for (int64_t copy = 0; copy < protection->options->copies; copy++)
        ESR_TRY(synchronize(
            prd, &prd->server[esr_prd_server_of(protection, protection->comm->part, copy)],
            transfer, call));
    return MPI_SUCCESS;
}

/* Starts this part's rows of vector i of a transfer on their way: to a server if they come `from`
 * here, and otherwise `to` here. */
static int move_rows(struct esr_protection *protection, int number, const struct transfer *transfer,
                     int i, const double *from, double *to)
{
    const struct esr_prd *prd = protection->replicas;
    struct esr_comm *comm = protection->comm;
    size_t bytes = esr_part_bytes(protection, comm->part);
    if (prd->by_message) {
        if (from)
            esr_send(comm, esr_comm_server(comm, number), ESR_COPY, from, bytes);
        else
            esr_receive(comm, esr_comm_server(comm, number), ESR_COPY, to, bytes);
        return MPI_SUCCESS;
    }
    const struct esr_server *server = &prd->server[number];
    MPI_Win win = server->window[transfer->at[i].window].win;
    size_t offset = (size_t)transfer->at[i].index * server->stride + server->offset;
    MPI_Aint at = (MPI_Aint)(ESR_WINDOW_SLOTS + offset * sizeof(double));
    int rows = (int)protection->system->rows;
    int code = from ? MPI_Win_Put_pmem(from, rows, MPI_DOUBLE, 0, at, rows, MPI_DOUBLE, win)
                    : MPI_Win_Get_pmem(to, rows, MPI_DOUBLE, 0, at, rows, MPI_DOUBLE, win);
    return code == MPI_SUCCESS ? MPI_SUCCESS : ESR_BROKEN;
}

static int await(struct esr_protection *protection)
{
    struct esr_prd *prd = protection->replicas;
    struct esr_comm *comm = protection->comm;
    if (prd->awaited_epoch != comm->epoch)
        return MPI_SUCCESS;
    prd->awaited_epoch = -1;
    for (int number = 0; number < comm->servers; number++)
        esr_receive(comm, esr_comm_server(comm, number), ESR_REPLY, &prd->reply[number],
                    sizeof *prd->reply);
    ESR_TRY(esr_wait(comm));
    for (int number = 0; number < comm->servers; number++)
        protection->halted |= prd->reply[number] != MPI_SUCCESS;
    return MPI_SUCCESS;
}

static int send_p(struct esr_protection *protection, struct esr_record record, const double *p,
                  struct esr_halo *halo)
{
    (void)halo;
    struct esr_prd *prd = protection->replicas;
    struct esr_comm *comm = protection->comm;
    /* Once the coming reduction is over, all know that every server has the last state. */
    ESR_TRY(await(protection));
    struct transfer transfer = transfer_of_record(protection, record);
    if (comm->part == 0 && transfer.count > 0) {
        prd->command = (struct esr_command){ESR_COMMAND_KEEP, record};
        for (int number = 0; number < comm->servers; number++)
            esr_send(comm, esr_comm_server(comm, number), ESR_COMMAND, &prd->command,
                     sizeof prd->command);
        prd->awaited_epoch = comm->epoch;
    }
    ESR_TRY(synchronize_with_servers(protection, &transfer, START));
    for (int64_t copy = 0; copy < protection->options->copies; copy++)
        for (int i = 0; i < transfer.count; i++)
            ESR_TRY(move_rows(protection, esr_prd_server_of(protection, comm->part, copy),
                              &transfer, i, i == 0 ? p : protection->cg->x, NULL));
    return MPI_SUCCESS;
}

static int sent_p(struct esr_protection *protection, struct esr_record record)
{
    struct transfer transfer = transfer_of_record(protection, record);
    return synchronize_with_servers(protection, &transfer, COMPLETE);
}

static int fetch_rows(struct esr_protection *protection, const struct esr_restart_point *point,
                      double *const *vectors)
{
    struct esr_comm *comm = protection->comm;
    struct transfer transfer = transfer_of_point(protection, point);
    int number = point->source[comm->part] - esr_comm_server(comm, 0);
    ESR_TRY(synchronize_with_servers(protection, &transfer, START));
    for (int i = 0; i < transfer.count && number >= 0; i++) /* else its own ring has them */
        ESR_TRY(move_rows(protection, number, &transfer, i, NULL, vectors[i]));
    ESR_TRY(synchronize_with_servers(protection, &transfer, COMPLETE));
    return esr_wait(comm);
}

/* ---- The servers' side ---- */

static double *vector_at(const struct esr_server *server, int window, int index)
{
    return server->window[window].slots + (size_t)index * server->stride;
}

/* Receives a vector from all clients or, with a restart point, sends it to those whose source this
 * rank is.
 */
static void move_vector(struct esr_protection *protection, double *rows,
                        const struct esr_restart_point *point)
{
    const struct esr_prd *prd = protection->replicas;
    struct esr_comm *comm = protection->comm;
    for (const int *client = prd->client; client < prd->client + prd->clients; client++) {
        size_t bytes = esr_part_bytes(protection, *client);
        if (!point)
            esr_receive(comm, comm->compute.rank[*client], ESR_COPY, rows, bytes);
        else if (point->source[*client] == comm->rank)
            esr_send(comm, comm->compute.rank[*client], ESR_COPY, rows, bytes);
        rows += esr_slot_stride(protection->system->parts[*client].rows);
    }
}

/* Ends the epoch that brings a window its vector or, after messages, an empty one. */
static int persist(const struct esr_prd *prd, struct esr_window *window)
{
    return prd->by_message ? esr_window_persist_alone(window) : esr_window_persist(window);
}

/* Sets the two p aside with x. A message that is cut short must not spoil the last full state, so
 * it lands elsewhere first. */
static int keep_full(struct esr_protection *protection, struct esr_record record, int w)
{
    struct esr_prd *prd = protection->replicas;
    size_t bytes = prd->own->stride * sizeof(double);
    for (int i = ESR_FULL_PREVIOUS; i <= ESR_FULL_P; i++) {
        int slot = esr_replica_slot(protection, record.iteration - 1 + i);
        memcpy(vector_at(prd->own, w, i), vector_at(prd->own, slot, 0), bytes);
    }
    if (prd->by_message)
        memcpy(vector_at(prd->own, w, ESR_FULL_X), prd->arriving, bytes);
    *prd->own->window[w].header =
        (struct esr_header){.full = {1, {record}}, .problem = protection->problem};
    esr_records_add(&prd->header.full, record, esr_prd_full_states(protection));
    return persist(prd, &prd->own->window[w]);
}

static int keep(struct esr_protection *protection, struct esr_record record)
{
    struct esr_prd *prd = protection->replicas;
    struct transfer transfer = transfer_of_record(protection, record);
    struct esr_window *window = &prd->own->window[transfer.at[0].window];
    ESR_TRY(synchronize(prd, prd->own, &transfer, POST));
    for (int i = 0; i < transfer.count && prd->by_message; i++)
        move_vector(protection, i == 0 ? window->slots : prd->arriving, NULL);
    ESR_TRY(esr_wait(protection->comm));

    *window->header = (struct esr_header){.recent = {1, {record}}, .problem = protection->problem};
    esr_defer(protection->comm, persist(prd, window));
    if (esr_record_is_kept(record, protection->options->period))
        esr_header_add(&prd->header, record, 2);
    if (transfer.count > 1)
        esr_defer(protection->comm, keep_full(protection, record, transfer.at[1].window));

    int64_t reply = protection->comm->deferred;
    esr_send(protection->comm, protection->comm->compute.rank[0], ESR_REPLY, &reply, sizeof reply);
    return esr_wait(protection->comm);
}

static int hand_out(struct esr_protection *protection, const struct esr_restart_point *point)
{
    const struct esr_prd *prd = protection->replicas;
    struct transfer transfer = transfer_of_point(protection, point);
    ESR_TRY(synchronize(prd, prd->own, &transfer, POST));
    for (int i = 0; i < transfer.count && prd->by_message; i++)
        move_vector(protection, vector_at(prd->own, transfer.at[i].window, transfer.at[i].index),
                    point);
    ESR_TRY(synchronize(prd, prd->own, &transfer, WAIT));
    return esr_wait(protection->comm);
}

static int fetch(struct esr_protection *protection, const struct esr_restart_point *point,
                 double *previous, double *p, double *x)
{
    if (protection->comm->part >= 0)
        return fetch_rows(protection, point, (double *const[]){previous, p, x});
    return held_here(protection).header ? hand_out(protection, point) : MPI_SUCCESS;
}

const struct esr_redundancy esr_redundancy_prd = {.open = esr_prd_open,
                                                  .close = esr_prd_close,
                                                  .held = held_here,
                                                  .send = send_p,
                                                  .sent = sent_p,
                                                  .await = await,
                                                  .keep = keep,
                                                  .commit = esr_prd_commit,
                                                  .fetch = fetch};
