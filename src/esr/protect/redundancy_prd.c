/* NVM-ESR on PRD ranks: how vectors get to their windows and back.
 *
 * A vector is put in a PSCW epoch that spans the product, or sent as a message. The compute ranks
 * then go on while the server persists, and the leader hears that it has before the next product.
 */
#include "esr/protect/prd.h"
#include "esr/protect/redundancy.h"

#include <mpipmem/win.h>
#include <string.h>

/* The vectors that travel at one time, and where a server has them. */
struct transfer {
    int count;
    struct {
        int window, index;
    } at[ESR_WHOLE_VECTORS];
};

static struct transfer transfer_of_mark(const esr_solver *solver, struct esr_mark mark)
{
    int slot = esr_p_slot(mark.iteration, solver->options.period);
    if (esr_mark_is_kept(mark, solver->options.x_period))
        return (struct transfer){
            2, {{slot, 0}, {esr_prd_whole_window(solver, mark.iteration), ESR_WHOLE_X}}};
    return (struct transfer){slot != ESR_NO_SLOT, {{slot, 0}}};
}

static struct transfer transfer_of_plan(const esr_solver *solver, const struct esr_plan *plan)
{
    struct transfer transfer = {.count = plan->whole ? ESR_WHOLE_VECTORS : 2};
    for (int i = 0; i < transfer.count; i++) {
        transfer.at[i].index = plan->whole ? i : 0;
        transfer.at[i].window = plan->whole
                                    ? esr_prd_whole_window(solver, plan->iteration)
                                    : esr_p_slot(plan->iteration - 1 + i, solver->options.period);
    }
    return transfer;
}

static struct esr_holdings holdings(const esr_solver *solver)
{
    struct esr_prd *prd = solver->copies;
    if (!prd->own)
        return (struct esr_holdings){0};
    struct esr_holdings held = {.note = &prd->note, .wards = prd->wards, .ward = prd->ward};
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

static int synchronize_with_servers(const esr_solver *solver, const struct transfer *transfer,
                                    enum synchronization call)
{
    const struct esr_prd *prd = solver->copies;
    for (int64_t copy = 0; copy < solver->options.copies; copy++)
        ESR_TRY(synchronize(prd, &prd->server[esr_prd_server_of(solver, solver->team.part, copy)],
                            transfer, call));
    return MPI_SUCCESS;
}

/* Starts this part's rows of vector i of a transfer on their way: to a server if they come `from`
 * here, and otherwise `to` here. */
static int move_rows(esr_solver *solver, int number, const struct transfer *transfer, int i,
                     const double *from, double *to)
{
    const struct esr_prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    size_t bytes = esr_part_bytes(solver, team->part);
    if (prd->by_message) {
        if (from)
            esr_send(team, esr_team_server(team, number), ESR_COPY, from, bytes);
        else
            esr_receive(team, esr_team_server(team, number), ESR_COPY, to, bytes);
        return MPI_SUCCESS;
    }
    const struct esr_server *server = &prd->server[number];
    MPI_Win win = server->window[transfer->at[i].window].win;
    size_t offset = (size_t)transfer->at[i].index * server->stride + server->offset;
    MPI_Aint at = (MPI_Aint)(ESR_WINDOW_SLOTS + offset * sizeof(double));
    int rows = (int)solver->system.rows;
    int code = from ? MPI_Win_Put_pmem(from, rows, MPI_DOUBLE, 0, at, rows, MPI_DOUBLE, win)
                    : MPI_Win_Get_pmem(to, rows, MPI_DOUBLE, 0, at, rows, MPI_DOUBLE, win);
    return code == MPI_SUCCESS ? MPI_SUCCESS : ESR_BROKEN;
}

static int settle(esr_solver *solver)
{
    struct esr_prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    if (prd->awaited_epoch != team->epoch)
        return MPI_SUCCESS;
    prd->awaited_epoch = -1;
    for (int number = 0; number < team->servers; number++)
        esr_receive(team, esr_team_server(team, number), ESR_REPLY, &prd->reply[number],
                    sizeof *prd->reply);
    ESR_TRY(esr_wait(team));
    for (int number = 0; number < team->servers; number++)
        solver->halted |= prd->reply[number] != MPI_SUCCESS;
    return MPI_SUCCESS;
}

static int send_p(esr_solver *solver, struct esr_mark mark, const double *p)
{
    struct esr_prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    /* Once the coming reduction is over, all know that every server has the last state. */
    ESR_TRY(settle(solver));
    struct transfer transfer = transfer_of_mark(solver, mark);
    if (team->part == 0 && transfer.count > 0) {
        prd->order = (struct esr_order){ESR_ORDER_KEEP, mark};
        for (int number = 0; number < team->servers; number++)
            esr_send(team, esr_team_server(team, number), ESR_ORDER, &prd->order,
                     sizeof prd->order);
        prd->awaited_epoch = team->epoch;
    }
    ESR_TRY(synchronize_with_servers(solver, &transfer, START));
    for (int64_t copy = 0; copy < solver->options.copies; copy++)
        for (int i = 0; i < transfer.count; i++)
            ESR_TRY(move_rows(solver, esr_prd_server_of(solver, team->part, copy), &transfer, i,
                              i == 0 ? p : solver->cg.x, NULL));
    return MPI_SUCCESS;
}

static int sent_p(esr_solver *solver, struct esr_mark mark)
{
    struct transfer transfer = transfer_of_mark(solver, mark);
    return synchronize_with_servers(solver, &transfer, COMPLETE);
}

static int fetch_rows(esr_solver *solver, const struct esr_plan *plan, double *const *vectors)
{
    struct esr_team *team = &solver->team;
    struct transfer transfer = transfer_of_plan(solver, plan);
    int number = plan->source[team->part] - esr_team_server(team, 0);
    ESR_TRY(synchronize_with_servers(solver, &transfer, START));
    for (int i = 0; i < transfer.count; i++)
        ESR_TRY(move_rows(solver, number, &transfer, i, NULL, vectors[i]));
    ESR_TRY(synchronize_with_servers(solver, &transfer, COMPLETE));
    return esr_wait(team);
}

/* ---- The servers' side ---- */

static double *vector_at(const struct esr_server *server, int window, int index)
{
    return server->window[window].slots + (size_t)index * server->stride;
}

/* Receives a vector from all wards or, with a plan, sends it to those whose source this rank is. */
static void move_vector(esr_solver *solver, double *rows, const struct esr_plan *plan)
{
    const struct esr_prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    for (const int *ward = prd->ward; ward < prd->ward + prd->wards; ward++) {
        size_t bytes = esr_part_bytes(solver, *ward);
        if (!plan)
            esr_receive(team, team->compute.rank[*ward], ESR_COPY, rows, bytes);
        else if (plan->source[*ward] == team->rank)
            esr_send(team, team->compute.rank[*ward], ESR_COPY, rows, bytes);
        rows += esr_slot_stride(solver->parts[*ward].rows);
    }
}

/* Ends the epoch that brings a window its vector or, after messages, an empty one. */
static int persist(const struct esr_prd *prd, struct esr_window *window)
{
    return prd->by_message ? esr_window_persist_alone(window) : esr_window_persist(window);
}

/* Sets the two p aside with x. A message that is cut short must not spoil the last whole state, so
 * it lands elsewhere first. */
static int keep_whole(esr_solver *solver, struct esr_mark mark, int w)
{
    struct esr_prd *prd = solver->copies;
    size_t bytes = prd->own->stride * sizeof(double);
    for (int i = ESR_WHOLE_PREVIOUS; i <= ESR_WHOLE_P; i++) {
        int slot = esr_p_slot(mark.iteration - 1 + i, solver->options.period);
        memcpy(vector_at(prd->own, w, i), vector_at(prd->own, slot, 0), bytes);
    }
    if (prd->by_message)
        memcpy(vector_at(prd->own, w, ESR_WHOLE_X), prd->arriving, bytes);
    *prd->own->window[w].note = (struct esr_note){.whole = {1, {mark}}};
    esr_marks_add(&prd->note.whole, mark, esr_prd_whole_states(solver));
    return persist(prd, &prd->own->window[w]);
}

static int keep(esr_solver *solver, struct esr_mark mark)
{
    struct esr_prd *prd = solver->copies;
    struct transfer transfer = transfer_of_mark(solver, mark);
    struct esr_window *window = &prd->own->window[transfer.at[0].window];
    ESR_TRY(synchronize(prd, prd->own, &transfer, POST));
    for (int i = 0; i < transfer.count && prd->by_message; i++)
        move_vector(solver, i == 0 ? window->slots : prd->arriving, NULL);
    ESR_TRY(esr_wait(&solver->team));

    *window->note = (struct esr_note){.near = {1, {mark}}};
    esr_trouble(solver, persist(prd, window));
    if (esr_mark_is_kept(mark, solver->options.period))
        esr_note_add(&prd->note, mark, 2);
    if (transfer.count > 1)
        esr_trouble(solver, keep_whole(solver, mark, transfer.at[1].window));

    int64_t reply = solver->trouble;
    esr_send(&solver->team, solver->team.compute.rank[0], ESR_REPLY, &reply, sizeof reply);
    return esr_wait(&solver->team);
}

static int hand_out(esr_solver *solver, const struct esr_plan *plan)
{
    const struct esr_prd *prd = solver->copies;
    struct transfer transfer = transfer_of_plan(solver, plan);
    ESR_TRY(synchronize(prd, prd->own, &transfer, POST));
    for (int i = 0; i < transfer.count && prd->by_message; i++)
        move_vector(solver, vector_at(prd->own, transfer.at[i].window, transfer.at[i].index), plan);
    ESR_TRY(synchronize(prd, prd->own, &transfer, WAIT));
    return esr_wait(&solver->team);
}

static int fetch(esr_solver *solver, const struct esr_plan *plan, double *previous, double *p,
                 double *x)
{
    if (solver->team.part >= 0)
        return fetch_rows(solver, plan, (double *const[]){previous, p, x});
    return holdings(solver).note ? hand_out(solver, plan) : MPI_SUCCESS;
}

const struct esr_copies_ops esr_copies_on_prd = {.open = esr_prd_open,
                                                 .close = esr_prd_close,
                                                 .holdings = holdings,
                                                 .send = send_p,
                                                 .sent = sent_p,
                                                 .settle = settle,
                                                 .keep = keep,
                                                 .commit = esr_prd_commit,
                                                 .fetch = fetch};
