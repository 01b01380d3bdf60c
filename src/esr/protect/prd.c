#include "esr/protect/prd.h"

#include <stdlib.h>
#include <string.h>

static int windows_of(const esr_solver *solver)
{
    return esr_p_slots(solver->options.period) + esr_prd_whole_states(solver);
}

static bool serves(const esr_solver *solver, int server, int part)
{
    int servers = solver->team.servers;
    return (server + servers - part % servers) % servers < solver->options.copies;
}

/* Where a part's rows begin in the server's vectors; for the part after the last, their length. */
static size_t offset_of(const esr_solver *solver, int server, int part)
{
    size_t offset = 0;
    for (int before = 0; before < part; before++)
        if (serves(solver, server, before))
            offset += esr_slot_stride(solver->parts[before].rows);
    return offset;
}

static int open_window(esr_solver *solver, int number, int w, MPI_Comm comm)
{
    struct esr_prd *prd = solver->copies;
    struct esr_server *server = &prd->server[number];
    size_t vectors = w < esr_p_slots(solver->options.period) ? 1 : ESR_WHOLE_VECTORS;
    size_t bytes = vectors * server->stride * sizeof(double);
    char name[CORE_NAME_MAX];
    (void)snprintf(name, sizeof name, "%s.prd%d.%d", solver->name, number, w);
    struct core_hints hints;
    ESR_TRY(esr_hints_of(solver, solver->team.rank, &hints));
    hints.track = CORE_TRACK_COPY; /* all of a window changes, or nothing */
    int error = esr_window_open(&server->window[w], comm, name, bytes, &hints);
    if (error == MPI_ERR_IO) {
        /* Its versions are missing or damaged. Recovery will tell whether they are needed. */
        if (server == prd->own && !prd->unsaved)
            core_warn("PRD rank %d has lost data: %s", solver->team.rank, core_message());
        hints.version = CORE_VERSION_NONE;
        error = esr_window_open(&server->window[w], comm, name, bytes, &hints);
    }
    /* A ward's share is empty, and one that dies could not remove it when the solve ends. */
    if (!error && server != prd->own && esr_team_survives(&solver->team))
        esr_window_discard(&server->window[w]);
    prd->unsaved |= (unsigned)(hints.version == CORE_VERSION_NONE) << w;
    return error;
}

/* Makes the communicator of a server, first, and its wards. */
static int gather_wards(esr_solver *solver, int number, MPI_Comm *comm)
{
    struct esr_prd *prd = solver->copies;
    struct esr_server *server = &prd->server[number];
    int *ranks = prd->ward;
    int count = 1;
    ranks[0] = esr_team_server(&solver->team, number);
    for (int part = 0; part < solver->team.parts; part++)
        if (serves(solver, number, part))
            ranks[count++] = part;

    MPI_Group all;
    MPI_Group members;
    PMPI_Comm_group(solver->team.comm, &all);
    PMPI_Group_incl(all, count, ranks, &members);
    if (server == prd->own) {
        prd->wards = count - 1;
        memmove(ranks, ranks + 1, (size_t)prd->wards * sizeof *ranks);
    }
    PMPI_Group_incl(all, server == prd->own ? prd->wards : 1, ranks, &server->others);
    int code = PMPI_Comm_create_group(solver->team.comm, members, number, comm);
    PMPI_Group_free(&members);
    PMPI_Group_free(&all);
    return code == MPI_SUCCESS ? MPI_SUCCESS : ESR_BROKEN;
}

/* Collective over a server and its wards. A window that cannot be opened is kept as trouble. */
static int join_server(esr_solver *solver, int number)
{
    struct esr_server *server = &((struct esr_prd *)solver->copies)->server[number];
    server->stride = offset_of(solver, number, solver->team.parts);
    server->offset = offset_of(solver, number, solver->team.part);
    MPI_Comm comm = MPI_COMM_NULL;
    ESR_TRY(gather_wards(solver, number, &comm));
    int error = MPI_SUCCESS;
    for (int w = 0; w < windows_of(solver) && error == MPI_SUCCESS; w++)
        error = open_window(solver, number, w, comm);
    esr_trouble(solver, error);
    PMPI_Comm_free(&comm);
    return MPI_SUCCESS;
}

/* Whether the window of p(j) holds that. */
static bool has_p(const esr_solver *solver, int64_t j)
{
    const struct esr_server *own = ((struct esr_prd *)solver->copies)->own;
    int slot = esr_p_slot(j, solver->options.period);
    return slot != ESR_NO_SLOT && esr_marks_find(&own->window[slot].note->near, j);
}

static int sum_up_notes(esr_solver *solver)
{
    struct esr_prd *prd = solver->copies;
    for (int w = 0; w < windows_of(solver); w++)
        ESR_TRY(esr_note_check(prd->own->window[w].note, solver->name));
    for (int w = 0; w < windows_of(solver); w++) {
        const struct esr_note *note = prd->own->window[w].note;
        struct esr_mark mark = note->near.mark[0];
        if (note->near.count > 0 && esr_mark_is_kept(mark, solver->options.period) &&
            has_p(solver, mark.iteration - 1))
            esr_marks_add(&prd->note.near, mark, ESR_MARKS);
        if (note->whole.count > 0)
            esr_marks_add(&prd->note.whole, note->whole.mark[0], ESR_MARKS);
    }
    prd->note.finished = prd->own->window[0].note->finished;
    return MPI_SUCCESS;
}

/* Between processes of one host MPI has no RDMA, so a put is a copy by the compute rank, while a
 * message is copied by its receiver. And no MPI can close an epoch whose origin has died. */
static bool goes_by_message(const esr_solver *solver)
{
    const struct esr_team *team = &solver->team;
    bool one_host = true;
    for (int rank = 1; rank < team->size; rank++)
        one_host &= team->place[rank].host == team->place[0].host;
    if (solver->options.transport == ESR_TRANSPORT_PUT && esr_team_survives(team) &&
        team->rank == 0)
        core_warn("transport put cannot survive a death, so messages are used");
    return esr_team_survives(team) || solver->options.transport == ESR_TRANSPORT_MESSAGE ||
           (solver->options.transport == ESR_TRANSPORT_AUTO && one_host);
}

static int allocate(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    struct esr_prd *prd = solver->copies = calloc(1, sizeof *prd);
    if (!prd)
        return core_fail_memory();
    prd->awaited_epoch = -1;
    prd->by_message = goes_by_message(solver);
    prd->server = esr_alloc((size_t)team->servers, sizeof *prd->server);
    for (int number = 0; prd->server && number < team->servers; number++)
        prd->server[number].others = MPI_GROUP_EMPTY;
    int own = team->rank - esr_team_server(team, 0);
    bool lands_x = own >= 0 && prd->by_message;
    prd->own = prd->server && own >= 0 ? &prd->server[own] : NULL;
    prd->arriving = esr_alloc(lands_x ? offset_of(solver, own, team->parts) : 0, sizeof(double));
    prd->ward = esr_alloc((size_t)team->parts + 1, sizeof *prd->ward);
    prd->reply = esr_alloc((size_t)team->servers, sizeof *prd->reply);
    return prd->server && prd->arriving && prd->ward && prd->reply ? MPI_SUCCESS
                                                                   : core_fail_memory();
}

int esr_prd_open(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    ESR_TRY(esr_agree(team, allocate(solver)));
    struct esr_prd *prd = solver->copies;
    /* In one order on all ranks, and on after trouble, since others wait at the next server. */
    for (int number = 0; number < team->servers; number++)
        if (&prd->server[number] == prd->own ||
            (team->part >= 0 && serves(solver, number, team->part)))
            ESR_TRY(join_server(solver, number));
    return prd->own && !solver->trouble ? sum_up_notes(solver) : MPI_SUCCESS;
}

void esr_prd_close(esr_solver *solver, bool drop)
{
    struct esr_prd *prd = solver->copies;
    for (int number = 0; prd->server && number < solver->team.servers; number++) {
        struct esr_server *server = &prd->server[number];
        for (int w = windows_of(solver) - 1; w >= 0; w--) /* the first says that all is over */
            esr_window_close(&server->window[w], drop, !esr_team_is_whole(&solver->team));
        if (server->others != MPI_GROUP_EMPTY)
            PMPI_Group_free(&server->others);
    }
    free(prd->server);
    free(prd->arriving);
    free(prd->ward);
    free(prd->reply);
    free(prd);
}

/* Takes out of each window's note what the server's note no longer needs. */
int esr_prd_commit(esr_solver *solver)
{
    struct esr_prd *prd = solver->copies;
    for (int w = 0; w < windows_of(solver); w++) {
        struct esr_window *window = &prd->own->window[w];
        struct esr_note *note = window->note;
        struct esr_note before = *note;
        int64_t j = note->near.mark[0].iteration;
        if (!esr_marks_find(&prd->note.near, j) && !esr_marks_find(&prd->note.near, j + 1))
            note->near.count = 0;
        if (!esr_marks_find(&prd->note.whole, note->whole.mark[0].iteration))
            note->whole.count = 0;
        note->finished = w == 0 ? prd->note.finished : 0;
        if (note->near.count != before.near.count || note->whole.count != before.whole.count ||
            note->finished != before.finished || prd->unsaved >> w & 1)
            ESR_TRY(esr_window_persist_alone(window));
    }
    prd->unsaved = 0;
    return MPI_SUCCESS;
}
