/* A fault-tolerant communicator: the ranks of a solver, and all of their communication.
 *
 * The rows are divided into parts. Each part is held by a compute rank, or by the spare that took
 * its place. Messages are nonblocking and go between two ranks, which is all that every MPI can
 * still do once a rank has died. A function that waits returns ESR_LOST if ranks die meanwhile.
 * By then all the living have given up what they were doing, and no buffer is in use any more. */
#ifndef ESR_COMM_COMM_H
#define ESR_COMM_COMM_H

#include "core/base/job.h"
#include "esr/base/esr.h"
#include "ft/detector.h"

#include <mpi.h>

/* Between two ranks, the messages of a channel arrive in order. */
enum esr_channel { ESR_REDUCE, ESR_HALO, ESR_COPY, ESR_COMMAND, ESR_REPLY, ESR_CHANNELS };

/* Ranks that reduce together. */
struct esr_group {
    int size;
    int me; /* this rank's index in `rank`, if it is a member */
    int *rank;
};

struct esr_pending;

struct esr_comm {
    MPI_Comm mpi;      /* a duplicate of the user's */
    MPI_Comm of_parts; /* see esr_comm_gather_parts */
    int rank, size;
    int parts, spares, servers; /* the ranks come in this order; servers are the PRD ranks */
    int part;                   /* the one that this rank holds, or -1 */
    struct esr_group compute;   /* compute.rank[s] holds part s */
    struct esr_group living;
    struct ft_detector detector; /* has no ops if this launch cannot survive a death */
    struct core_place *place;    /* by rank */

    bool armed;
    bool broken; /* every wait gives ESR_BROKEN at once */
    int epoch;   /* the deaths agreed on; messages of different epochs never match */
    int pendings;
    struct esr_pending *pending;
    void *scratch;

    int deferred; /* an error on this rank, until all hear of it */
    char deferred_message[CORE_MESSAGE_MAX];
};

/* Collective. Free it whether or not this succeeds. */
int esr_comm_create(struct esr_comm *comm, MPI_Comm users, int spares, int servers,
                    struct core_place place);
void esr_comm_free(struct esr_comm *comm);

/* Collective over the compute ranks, before any has died: makes `of_parts`, their communicator for
 * blocking calls, unless it is there. */
int esr_comm_gather_parts(struct esr_comm *comm);

static inline bool esr_comm_survives(const struct esr_comm *comm)
{
    return comm->detector.ops != NULL;
}

/* Whether collective MPI calls can still be made. */
static inline bool esr_comm_is_whole(const struct esr_comm *comm)
{
    return comm->detector.deaths == 0 && !comm->broken;
}

/* Whether a rank holds a part. */
bool esr_comm_computes(const struct esr_comm *comm, int rank);

/* The rank of PRD rank `server`. */
static inline int esr_comm_server(const struct esr_comm *comm, int server)
{
    return comm->parts + comm->spares + server;
}

/* Collective. Deaths are survived between these two, and blocking MPI calls are not allowed there.
 * Before and after, a death ends the job. esr_comm_disarm returns ESR_LOST, and leaves it
 * armed, if a rank died before it got there. */
int esr_comm_arm(struct esr_comm *comm);
int esr_comm_disarm(struct esr_comm *comm);

/* Keeps this rank's first error, and its message, for the next esr_agree_deferred. */
void esr_defer(struct esr_comm *comm, int error);

/* Start a transfer of `bytes`, a multiple of 8. Between two waits, up to four may go to each rank.
 */
void esr_send(struct esr_comm *comm, int rank, enum esr_channel channel, const void *data,
              size_t bytes);
void esr_receive(struct esr_comm *comm, int rank, enum esr_channel channel, void *data,
                 size_t bytes);

/* Completes all transfers. esr_wait_idly sleeps meanwhile. */
int esr_wait(struct esr_comm *comm);
int esr_wait_idly(struct esr_comm *comm);

/* The most that may be reduced at once: this much for each rank, or one error message. */
enum { ESR_REDUCE_PER_RANK = 128 };

#endif
