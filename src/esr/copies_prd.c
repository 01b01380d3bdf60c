/* NVM-ESR on PRD ranks. Each exposes a persistent window to the parts that it serves, its wards.
 *
 * A vector is put in a PSCW epoch that spans the product. The compute ranks then go on while the
 * PRD rank persists, and the leader hears that it has before the next product. No MPI can close an
 * epoch whose origin has died, so where deaths are survived the vectors travel as messages instead.
 */
#include "esr/copies.h"

#include "esr/window.h"
#include <mpipmem/win.h>

#include <stdlib.h>
#include <string.h>

/* A state that is kept whole takes three slots. */
enum { WHOLE_PREVIOUS, WHOLE_P, WHOLE_X, WHOLE_SLOTS };

/* One PRD rank's window, as that rank or a ward sees it. A slot has a vector of every ward. */
struct server {
    struct esr_window window;
    MPI_Group others; /* the wards, or the PRD rank */
    size_t stride;    /* of a slot */
};

struct prd {
    struct server *server; /* by number; only this rank's are open */
    int own;               /* the number of this rank, or -1 */
    int wards;
    int *ward;
    size_t *offset; /* by copy: where this rank's part is in a slot */
    struct esr_order order;
    int64_t *reply;    /* by server */
    int awaited_epoch; /* of the team, while replies are due; else -1 */
};

static int server_of(const esr_solver *solver, int part, int64_t copy)
{
    return (int)((part + copy) % solver->team.servers);
}

static bool serves(const esr_solver *solver, int server, int part)
{
    int servers = solver->team.servers;
    return (server + servers - part % servers) % servers < solver->options.copies;
}

/* Where a part's rows begin in the server's slots; for the part after the last, their length. */
static size_t offset_in_slot(const esr_solver *solver, int server, int part)
{
    size_t offset = 0;
    for (int before = 0; before < part; before++)
        if (serves(solver, server, before))
            offset += esr_slot_stride(solver->parts[before].rows);
    return offset;
}

/* After the slots of p: the one where x arrives, and then the whole states. */
static int x_slot(const esr_solver *solver)
{
    return esr_p_slots(solver->options.period);
}

/* One PRD rank may have persisted a whole state that another has not, and then the last counts. */
static int whole_states(const esr_solver *solver)
{
    return solver->team.servers > 1 ? 2 : 1;
}

static int whole_slot(const esr_solver *solver, int64_t iteration)
{
    int64_t turn = iteration / solver->options.x_period % whole_states(solver);
    return x_slot(solver) + 1 + WHOLE_SLOTS * (int)turn;
}

static bool is_whole(const esr_solver *solver, struct esr_mark mark)
{
    return esr_mark_is_kept(mark, solver->options.x_period);
}

/* ---- Opening and closing ---- */

static int open_window(esr_solver *solver, int number, MPI_Comm comm)
{
    struct server *server = &((struct prd *)solver->copies)->server[number];
    int slots = x_slot(solver) + 1 + WHOLE_SLOTS * whole_states(solver);
    size_t bytes = (size_t)slots * server->stride * sizeof(double);
    char name[CORE_NAME_MAX];
    (void)snprintf(name, sizeof name, "%s.prd%d", solver->name, number);
    struct core_hints hints;
    ESR_TRY(core_agree(comm, esr_hints_of(solver, solver->team.rank, &hints)));
    int error = esr_window_open(&server->window, comm, name, bytes, &hints);
    if (error != MPI_ERR_IO)
        return error;
    /* Its versions are missing or damaged. Recovery will tell whether they are needed. */
    if (solver->team.rank == esr_team_server(&solver->team, number))
        core_warn("PRD rank %d has lost its data: %s", solver->team.rank, core_message());
    hints.version = CORE_VERSION_NONE;
    return esr_window_open(&server->window, comm, name, bytes, &hints);
}

/* Collective over a server and its wards. `ranks` has room for them. */
static int join_server(esr_solver *solver, int number, int *ranks)
{
    struct prd *prd = solver->copies;
    struct server *server = &prd->server[number];
    server->stride = offset_in_slot(solver, number, solver->team.parts);
    int count = 1;
    ranks[0] = esr_team_server(&solver->team, number);
    for (int part = 0; part < solver->team.parts; part++)
        if (serves(solver, number, part))
            ranks[count++] = part;

    MPI_Group all;
    MPI_Group members;
    MPI_Comm comm = MPI_COMM_NULL;
    PMPI_Comm_group(solver->team.comm, &all);
    PMPI_Group_incl(all, count, ranks, &members);
    if (number == prd->own) {
        prd->wards = count - 1;
        prd->ward = memmove(ranks, ranks + 1, (size_t)prd->wards * sizeof *ranks);
        PMPI_Group_incl(all, prd->wards, prd->ward, &server->others);
    } else {
        PMPI_Group_incl(all, 1, ranks, &server->others);
    }
    int error = PMPI_Comm_create_group(solver->team.comm, members, number, &comm) ? ESR_BROKEN : 0;
    PMPI_Group_free(&members);
    PMPI_Group_free(&all);
    ESR_TRY(error);
    error = open_window(solver, number, comm);
    PMPI_Comm_free(&comm);
    return error;
}

static int allocate(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    struct prd *prd = solver->copies = calloc(1, sizeof *prd);
    if (!prd)
        return core_fail_memory();
    prd->own = CORE_MAX(team->rank - esr_team_server(team, 0), -1);
    prd->awaited_epoch = -1;
    prd->server = esr_alloc((size_t)team->servers, sizeof *prd->server);
    for (int number = 0; prd->server && number < team->servers; number++)
        prd->server[number].others = MPI_GROUP_EMPTY;
    prd->ward = esr_alloc((size_t)team->parts + 1, sizeof *prd->ward);
    prd->offset = esr_alloc((size_t)solver->options.copies, sizeof *prd->offset);
    prd->reply = esr_alloc((size_t)team->servers, sizeof *prd->reply);
    return prd->server && prd->ward && prd->offset && prd->reply ? MPI_SUCCESS : core_fail_memory();
}

static int open_prd(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    ESR_TRY(esr_agree(team, allocate(solver)));
    struct prd *prd = solver->copies;
    /* In one order on all ranks, and on after a failure, since others wait at the next window. */
    for (int number = 0; number < team->servers; number++) {
        if (number != prd->own && (team->part < 0 || !serves(solver, number, team->part)))
            continue;
        int error = join_server(solver, number, prd->ward);
        if (error == ESR_BROKEN)
            return error;
        esr_trouble(solver, error);
    }
    for (int64_t copy = 0; team->part >= 0 && copy < solver->options.copies; copy++)
        prd->offset[copy] = offset_in_slot(solver, server_of(solver, team->part, copy), team->part);
    const struct esr_note *note = esr_holdings(solver).note;
    return note ? esr_note_check(note, solver->name) : MPI_SUCCESS;
}

static void close_prd(esr_solver *solver, bool drop)
{
    struct prd *prd = solver->copies;
    for (int number = 0; prd->server && number < solver->team.servers; number++) {
        struct server *server = &prd->server[number];
        esr_window_close(&server->window, drop, !esr_team_is_whole(&solver->team));
        if (server->others != MPI_GROUP_EMPTY)
            PMPI_Group_free(&server->others);
    }
    free(prd->server);
    free(prd->ward);
    free(prd->offset);
    free(prd->reply);
    free(prd);
}

static struct esr_holdings holdings(const esr_solver *solver)
{
    const struct prd *prd = solver->copies;
    if (prd->own < 0 || !prd->server[prd->own].window.open)
        return (struct esr_holdings){0};
    const struct esr_window *window = &prd->server[prd->own].window;
    return (struct esr_holdings){window->note, prd->wards, prd->ward, window->ram_bytes,
                                 window->persistent_bytes};
}

/* ---- The compute ranks' side ---- */

static int settle(esr_solver *solver)
{
    struct prd *prd = solver->copies;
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

static struct server *server_for(const esr_solver *solver, int64_t copy)
{
    return &((struct prd *)solver->copies)->server[server_of(solver, solver->team.part, copy)];
}

static MPI_Aint displacement(const esr_solver *solver, int64_t copy, int slot)
{
    const struct prd *prd = solver->copies;
    size_t doubles = (size_t)slot * server_for(solver, copy)->stride + prd->offset[copy];
    return (MPI_Aint)(ESR_WINDOW_SLOTS + doubles * sizeof(double));
}

static int put(esr_solver *solver, int64_t copy, int slot, const double *vector)
{
    struct esr_team *team = &solver->team;
    int rows = (int)solver->system.rows;
    if (esr_team_survives(team)) {
        esr_send(team, esr_team_server(team, server_of(solver, team->part, copy)), ESR_COPY, vector,
                 esr_part_bytes(solver, team->part));
        return MPI_SUCCESS;
    }
    return MPI_Win_Put_pmem(vector, rows, MPI_DOUBLE, 0, displacement(solver, copy, slot), rows,
                            MPI_DOUBLE, server_for(solver, copy)->window.win);
}

static int get(esr_solver *solver, int64_t copy, int slot, double *vector)
{
    struct esr_team *team = &solver->team;
    int rows = (int)solver->system.rows;
    if (esr_team_survives(team)) {
        esr_receive(team, esr_team_server(team, server_of(solver, team->part, copy)), ESR_COPY,
                    vector, esr_part_bytes(solver, team->part));
        return MPI_SUCCESS;
    }
    return MPI_Win_Get_pmem(vector, rows, MPI_DOUBLE, 0, displacement(solver, copy, slot), rows,
                            MPI_DOUBLE, server_for(solver, copy)->window.win);
}

static int start_epoch(esr_solver *solver, int64_t copy)
{
    if (esr_team_survives(&solver->team))
        return MPI_SUCCESS;
    const struct server *server = server_for(solver, copy);
    return PMPI_Win_start(server->others, 0, server->window.win);
}

static int complete_epochs(esr_solver *solver)
{
    for (int64_t copy = 0; !esr_team_survives(&solver->team) && copy < solver->options.copies;
         copy++)
        if (PMPI_Win_complete(server_for(solver, copy)->window.win) != MPI_SUCCESS)
            return ESR_BROKEN;
    return MPI_SUCCESS;
}

static int send_p(esr_solver *solver, struct esr_mark mark, const double *p)
{
    struct prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    /* Once the coming reduction is over, all know that every PRD rank has the last state. */
    ESR_TRY(settle(solver));
    int slot = esr_p_slot(mark.iteration, solver->options.period);
    if (slot == ESR_NO_SLOT)
        return MPI_SUCCESS;
    if (team->part == 0) {
        prd->order = (struct esr_order){ESR_ORDER_KEEP, mark};
        for (int number = 0; number < team->servers; number++)
            esr_send(team, esr_team_server(team, number), ESR_ORDER, &prd->order,
                     sizeof prd->order);
        prd->awaited_epoch = team->epoch;
    }
    for (int64_t copy = 0; copy < solver->options.copies; copy++)
        if (start_epoch(solver, copy) || put(solver, copy, slot, p) ||
            (is_whole(solver, mark) && put(solver, copy, x_slot(solver), solver->cg.x)))
            return ESR_BROKEN;
    return MPI_SUCCESS;
}

static int sent_p(esr_solver *solver, struct esr_mark mark)
{
    bool sent = esr_p_slot(mark.iteration, solver->options.period) != ESR_NO_SLOT;
    return sent ? complete_epochs(solver) : MPI_SUCCESS;
}

/* ---- The PRD rank's side ---- */

static struct server *own_server(const esr_solver *solver)
{
    const struct prd *prd = solver->copies;
    return &prd->server[prd->own];
}

static double *slot_at(const esr_solver *solver, int slot)
{
    return own_server(solver)->window.slots + (size_t)slot * own_server(solver)->stride;
}

/* Receives a slot from all wards or, with a plan, sends it to those whose source this rank is. */
static void move_slot(esr_solver *solver, int slot, const struct esr_plan *plan)
{
    const struct prd *prd = solver->copies;
    struct esr_team *team = &solver->team;
    double *rows = slot_at(solver, slot);
    for (const int *ward = prd->ward; ward < prd->ward + prd->wards; ward++) {
        size_t bytes = esr_part_bytes(solver, *ward);
        if (!plan)
            esr_receive(team, team->compute.rank[*ward], ESR_COPY, rows, bytes);
        else if (plan->source[*ward] == team->rank)
            esr_send(team, team->compute.rank[*ward], ESR_COPY, rows, bytes);
        rows += esr_slot_stride(solver->parts[*ward].rows);
    }
}

static int commit(esr_solver *solver)
{
    if (!holdings(solver).note)
        return MPI_SUCCESS;
    ESR_TRY(esr_window_post(&own_server(solver)->window, MPI_GROUP_EMPTY));
    return esr_window_persist(&own_server(solver)->window);
}

/* Sets a state aside with its x, before its p are overwritten. */
static int keep_whole(esr_solver *solver, struct esr_mark mark)
{
    const int from[WHOLE_SLOTS] = {esr_p_slot(mark.iteration - 1, solver->options.period),
                                   esr_p_slot(mark.iteration, solver->options.period),
                                   x_slot(solver)};
    for (int i = 0; i < WHOLE_SLOTS; i++)
        memcpy(slot_at(solver, whole_slot(solver, mark.iteration) + i), slot_at(solver, from[i]),
               own_server(solver)->stride * sizeof(double));
    esr_marks_add(&own_server(solver)->window.note->whole, mark, whole_states(solver));
    return commit(solver);
}

static int keep(esr_solver *solver, struct esr_mark mark)
{
    struct server *server = own_server(solver);
    bool by_message = esr_team_survives(&solver->team);
    if (by_message) {
        move_slot(solver, esr_p_slot(mark.iteration, solver->options.period), NULL);
        if (is_whole(solver, mark))
            move_slot(solver, x_slot(solver), NULL);
        ESR_TRY(esr_wait(&solver->team));
    }
    if (esr_mark_is_kept(mark, solver->options.period))
        esr_note_add(server->window.note, mark, 2);
    if (esr_window_post(&server->window, by_message ? MPI_GROUP_EMPTY : server->others))
        return ESR_BROKEN;
    esr_trouble(solver, esr_window_persist(&server->window));
    if (is_whole(solver, mark))
        esr_trouble(solver, keep_whole(solver, mark));

    int64_t reply = solver->trouble;
    esr_send(&solver->team, solver->team.compute.rank[0], ESR_REPLY, &reply, sizeof reply);
    return esr_wait(&solver->team);
}

/* ---- Both sides ---- */

static int fetch(esr_solver *solver, const struct esr_plan *plan, double *previous, double *p,
                 double *x)
{
    struct esr_team *team = &solver->team;
    double *const vector[WHOLE_SLOTS] = {previous, p, x};
    int vectors = plan->whole ? WHOLE_SLOTS : WHOLE_X;
    int slot[WHOLE_SLOTS];
    for (int i = 0; i < vectors; i++)
        slot[i] = plan->whole ? whole_slot(solver, plan->iteration) + i
                              : esr_p_slot(plan->iteration - 1 + i, solver->options.period);

    if (team->part >= 0) {
        for (int64_t copy = 0; copy < solver->options.copies; copy++) {
            int rank = esr_team_server(team, server_of(solver, team->part, copy));
            int error = start_epoch(solver, copy);
            for (int i = 0; i < vectors && !error && plan->source[team->part] == rank; i++)
                error = get(solver, copy, slot[i], vector[i]);
            if (error)
                return ESR_BROKEN;
        }
        ESR_TRY(complete_epochs(solver));
    } else if (holdings(solver).note && esr_team_survives(team)) {
        for (int i = 0; i < vectors; i++)
            move_slot(solver, slot[i], plan);
    } else if (holdings(solver).note) {
        struct server *server = own_server(solver);
        if (esr_window_post(&server->window, server->others) || PMPI_Win_wait(server->window.win))
            return ESR_BROKEN;
    }
    return esr_wait(team);
}

const struct esr_copies_ops esr_copies_on_prd = {.open = open_prd,
                                                 .close = close_prd,
                                                 .holdings = holdings,
                                                 .send = send_p,
                                                 .sent = sent_p,
                                                 .settle = settle,
                                                 .keep = keep,
                                                 .commit = commit,
                                                 .fetch = fetch};
