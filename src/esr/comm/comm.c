#include "esr/comm/comm.h"

#include "ft/finalize.h"

#include "core/collective.h"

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

static bool ranks_have_died;

bool esr_ranks_have_died(void)
{
    return ranks_have_died;
}

bool esr_finalize_alone(void)
{
    if (esr_leave_by_warden())
        return true;
    if (ranks_have_died)
        esr_leave_by_ulfm();
    return ranks_have_died;
}

static int allocate(struct esr_team *team)
{
    size_t size = (size_t)team->size;
    team->compute.rank = esr_alloc(size, sizeof(int));
    team->living.rank = esr_alloc(size, sizeof(int));
    team->watch.dead = esr_alloc(size, sizeof(bool));
    team->place = esr_alloc(size, sizeof *team->place);
    team->pending = esr_alloc(8 * size, sizeof *team->pending);
    team->scratch = esr_alloc(size * ESR_REDUCE_PER_RANK + 2 * CORE_MESSAGE_MAX, 1);
    bool all = team->compute.rank && team->living.rank && team->watch.dead && team->place &&
               team->pending && team->scratch;
    return all ? MPI_SUCCESS : core_fail_memory();
}

static void list_living(struct esr_team *team)
{
    team->living.size = 0;
    for (int rank = 0; rank < team->size; rank++) {
        if (rank == team->rank)
            team->living.me = team->living.size;
        if (!team->watch.dead[rank])
            team->living.rank[team->living.size++] = rank;
    }
}

int esr_team_create(struct esr_team *team, MPI_Comm comm, int spares, int servers,
                    struct core_place place)
{
    *team = (struct esr_team){.comm = MPI_COMM_NULL, .spares = spares, .servers = servers};
    if (PMPI_Comm_dup(comm, &team->comm) != MPI_SUCCESS)
        return ESR_BROKEN;
    PMPI_Comm_set_errhandler(team->comm, MPI_ERRORS_RETURN);
    PMPI_Comm_rank(comm, &team->rank);
    PMPI_Comm_size(comm, &team->size);
    team->parts = team->size - spares - servers;
    team->part = team->rank < team->parts ? team->rank : -1;
    team->watch = (struct esr_watch){.comm = team->comm, .rank = team->rank, .size = team->size};
    ESR_TRY(core_agree(team->comm, allocate(team)));

    team->compute.size = team->parts;
    team->compute.me = team->part;
    for (int part = 0; part < team->parts; part++)
        team->compute.rank[part] = part;
    list_living(team);
    team->place[team->rank] = place;
    ESR_TRY(esr_share(team, team->place, (size_t)team->size * sizeof *team->place));

    ESR_TRY(esr_watch_by_warden(&team->watch));
    if (!esr_team_survives(team))
        esr_watch_by_ulfm(&team->watch);
    return MPI_SUCCESS;
}

void esr_team_free(struct esr_team *team)
{
    /* After a death the communicator may still have requests that will never complete. */
    if (team->comm != MPI_COMM_NULL && esr_team_is_whole(team))
        PMPI_Comm_free(&team->comm);
    free(team->compute.rank);
    free(team->living.rank);
    free(team->watch.dead);
    free(team->place);
    free(team->pending);
    free(team->scratch);
}

bool esr_team_computes(const struct esr_team *team, int rank)
{
    for (int part = 0; part < team->parts; part++)
        if (team->compute.rank[part] == rank)
            return true;
    return false;
}

/* Agrees on who is dead, and opens the epoch that follows. */
static int regroup(struct esr_team *team, bool done)
{
    ESR_TRY(team->watch.ops->agree(&team->watch, &done));
    team->armed = !done;
    if (team->epoch == team->watch.deaths)
        return MPI_SUCCESS;
    team->epoch = team->watch.deaths;
    ranks_have_died = true;
    list_living(team);
    return ESR_LOST;
}

int esr_team_arm(struct esr_team *team)
{
    return esr_team_survives(team) ? regroup(team, false) : MPI_SUCCESS;
}

int esr_team_disarm(struct esr_team *team)
{
    return team->armed ? regroup(team, true) : MPI_SUCCESS;
}

/* An unused spare, if possible on the host where the part's store is. -1 if none is left. */
static int choose_spare(const struct esr_team *team, const int64_t *holds, int part)
{
    int choice = -1;
    for (int rank = team->parts + team->spares - 1; rank >= team->parts; rank--) {
        bool worse = choice >= 0 && team->place[choice].host == team->place[part].host &&
                     team->place[rank].host != team->place[part].host;
        if (!team->watch.dead[rank] && holds[rank] == 0 && !worse)
            choice = rank;
    }
    return choice;
}

/* `holds` has 1 + the part of each rank that has one. */
static int assign_parts(struct esr_team *team, int64_t *holds)
{
    for (int server = 0; server < team->servers; server++)
        if (team->watch.dead[esr_team_server(team, server)])
            return core_fail(MPI_ERR_OTHER, "PRD rank %d died, and cannot be replaced",
                             esr_team_server(team, server));
    int *holder = team->compute.rank;
    for (int rank = 0; rank < team->size; rank++)
        if (holds[rank] > 0)
            holder[holds[rank] - 1] = rank;
    for (int part = 0; part < team->parts; part++) {
        if (holds[holder[part]] == part + 1)
            continue;
        int spare = choose_spare(team, holds, part);
        if (spare < 0)
            return core_fail(MPI_ERR_OTHER, "rank %d died, and no spare is left", holder[part]);
        holder[part] = spare;
        holds[spare] = part + 1;
    }
    team->compute.me = team->part = (int)holds[team->rank] - 1;
    return MPI_SUCCESS;
}

int esr_team_replace(struct esr_team *team)
{
    /* Ranks may have missed an assignment that a death cut short, so each says what it holds. */
    int64_t *holds = esr_alloc((size_t)team->size, sizeof *holds);
    int error = esr_agree(team, holds ? MPI_SUCCESS : core_fail_memory());
    if (error == MPI_SUCCESS && holds) {
        holds[team->rank] = team->part + 1;
        error = esr_most(team, holds, (size_t)team->size);
        if (error == MPI_SUCCESS)
            error = assign_parts(team, holds);
    }
    free(holds);
    return error;
}

static struct esr_pending *add_pending(struct esr_team *team, int rank, bool receive)
{
    struct esr_pending *pending = &team->pending[team->pendings++];
    *pending = (struct esr_pending){MPI_REQUEST_NULL, rank, receive, false};
    return pending;
}

static int tag(const struct esr_team *team, enum esr_channel channel)
{
    return team->epoch * ESR_CHANNELS + (int)channel;
}

void esr_send(struct esr_team *team, int rank, enum esr_channel channel, const void *data,
              size_t bytes)
{
    struct esr_pending *pending = add_pending(team, rank, false);
    pending->failed = PMPI_Isend(data, (int)(bytes / 8), MPI_UINT64_T, rank, tag(team, channel),
                                 team->comm, &pending->request) != MPI_SUCCESS;
}

void esr_receive(struct esr_team *team, int rank, enum esr_channel channel, void *data,
                 size_t bytes)
{
    struct esr_pending *pending = add_pending(team, rank, true);
    pending->failed = PMPI_Irecv(data, (int)(bytes / 8), MPI_UINT64_T, rank, tag(team, channel),
                                 team->comm, &pending->request) != MPI_SUCCESS;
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
static void abandon(struct esr_team *team)
{
    for (int i = 0; i < team->pendings; i++) {
        struct esr_pending *pending = &team->pending[i];
        if (pending->receive && !is_over(pending)) {
            PMPI_Cancel(&pending->request);
            while (!is_over(pending) && !team->watch.dead[pending->rank]) {
                team->watch.ops->poll(&team->watch);
                sched_yield();
            }
        }
        if (!is_over(pending))
            PMPI_Request_free(&pending->request);
    }
    team->pendings = 0;
}

/* Passes the time between two tests, and looks for deaths. */
static int rest(struct esr_team *team, bool idly)
{
    if (esr_team_survives(team) && team->watch.ops->poll(&team->watch) > team->epoch) {
        abandon(team);
        return team->armed ? regroup(team, false) : ESR_BROKEN;
    }
    if (idly)
        core_sleep(IDLE_NS);
    else
        sched_yield();
    return MPI_SUCCESS;
}

static int complete(struct esr_team *team, bool idly)
{
    for (int i = 0, spins = 0; i < team->pendings; i++) {
        while (!is_over(&team->pending[i])) {
            if (spins < SPINS)
                spins++;
            else
                ESR_TRY(rest(team, idly));
        }
        if (team->pending[i].failed) {
            for (double until = PMPI_Wtime() + PATIENCE_S; team->armed && PMPI_Wtime() < until;)
                ESR_TRY(rest(team, true));
            return ESR_BROKEN;
        }
    }
    team->pendings = 0;
    return MPI_SUCCESS;
}

int esr_wait(struct esr_team *team)
{
    return complete(team, false);
}

int esr_wait_idly(struct esr_team *team)
{
    return complete(team, true);
}
