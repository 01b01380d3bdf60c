/* The ranks of one solve, and all of their communication.
 *
 * The rows are divided into parts. Each part is held by a compute rank, or by the spare that took
 * its place. Messages are nonblocking and go between two ranks, which is all that every MPI can
 * still do once a rank has died. A function that waits returns ESR_LOST if ranks die meanwhile.
 * By then all the living have given up what they were doing, and no buffer is in use any more. */
#ifndef ESR_COMM_COMM_H
#define ESR_COMM_COMM_H

#include "core/job.h"
#include "ft/detector.h"

#include <mpi.h>

/* Between two ranks, the messages of a channel arrive in order. */
enum esr_channel { ESR_REDUCE, ESR_HALO, ESR_COPY, ESR_ORDER, ESR_REPLY, ESR_CHANNELS };

/* Ranks that reduce together. */
struct esr_group {
    int size;
    int me; /* this rank's index in `rank`, if it is a member */
    int *rank;
};

struct esr_pending;

struct esr_team {
    MPI_Comm comm; /* a duplicate of the user's */
    int rank, size;
    int parts, spares, servers; /* the ranks come in this order; servers are the PRD ranks */
    int part;                   /* the one that this rank holds, or -1 */
    struct esr_group compute;   /* compute.rank[s] holds part s */
    struct esr_group living;
    struct esr_watch watch;   /* has no ops if this launch cannot survive a death */
    struct core_place *place; /* by rank */

    bool armed;
    bool broken; /* ESR_BROKEN was met */
    int epoch;   /* the deaths agreed on; messages of different epochs never match */
    int pendings;
    struct esr_pending *pending;
    void *scratch;
};

/* Collective. Free the team whether or not this succeeds. */
int esr_team_create(struct esr_team *team, MPI_Comm comm, int spares, int servers,
                    struct core_place place);
void esr_team_free(struct esr_team *team);

static inline bool esr_team_survives(const struct esr_team *team)
{
    return team->watch.ops != NULL;
}

/* Whether any team of this process has seen a death. */
bool esr_ranks_have_died(void);

/* Whether collective MPI calls can still be made. */
static inline bool esr_team_is_whole(const struct esr_team *team)
{
    return team->watch.deaths == 0 && !team->broken;
}

/* Whether a rank holds a part. */
bool esr_team_computes(const struct esr_team *team, int rank);

/* The rank of PRD rank `server`. */
static inline int esr_team_server(const struct esr_team *team, int server)
{
    return team->parts + team->spares + server;
}

/* Collective. Deaths are survived between these two, and blocking MPI calls are not allowed there.
 * Before and after, a death ends the job. esr_team_disarm returns ESR_LOST, and leaves the team
 * armed, if a rank died before it got there. */
int esr_team_arm(struct esr_team *team);
int esr_team_disarm(struct esr_team *team);

/* Collective. Gives the parts of dead ranks to spares. Fails if there are too few, or if a PRD rank
 * is dead. */
int esr_team_replace(struct esr_team *team);

/* Start a transfer of `bytes`, a multiple of 8. Between two waits, up to four may go to each rank.
 */
void esr_send(struct esr_team *team, int rank, enum esr_channel channel, const void *data,
              size_t bytes);
void esr_receive(struct esr_team *team, int rank, enum esr_channel channel, void *data,
                 size_t bytes);

/* Completes all transfers. esr_wait_idly sleeps meanwhile. */
int esr_wait(struct esr_team *team);
int esr_wait_idly(struct esr_team *team);

/* The most that may be reduced at once: this much for each rank, or one error message. */
enum { ESR_REDUCE_PER_RANK = 128 };

/* Folds `from` into `into`. The order of the two must not matter. */
typedef void esr_fold(void *into, const void *from, size_t bytes);

/* Leaves the same bits on every rank of the group. */
int esr_reduce(struct esr_team *team, const struct esr_group *group, void *data, size_t bytes,
               esr_fold *fold);
int esr_sum(struct esr_team *team, const struct esr_group *group, double *values, size_t count);

/* Over all living ranks. esr_share merges tables in which each byte is set by one rank at most,
 * or by several to the same value. */
int esr_most(struct esr_team *team, int64_t *values, size_t count);
int esr_share(struct esr_team *team, void *table, size_t bytes);

/* Over all living ranks: gives the error and the message of the lowest rank that failed. Passes
 * ESR_LOST and ESR_BROKEN through. */
int esr_agree(struct esr_team *team, int error);

#endif
