/* The persistent windows of PRD ranks.
 *
 * Each PRD rank, or server, keeps vectors for some parts, its clients. It has a window for each
 * slot of p, so that a persist copies only the vector that has come, and one or two for full
 * states. Each window's header tells what that window holds, and the server's own header sums them
 * up. */
#ifndef ESR_PROTECT_PRD_H
#define ESR_PROTECT_PRD_H

#include "esr/backend/slot_window.h"
#include "esr/protect/control.h"
#include "esr/protect/redundancy.h"

/* The vectors in the window of a full state. */
enum { ESR_FULL_PREVIOUS, ESR_FULL_P, ESR_FULL_X, ESR_FULL_VECTORS };

enum { ESR_PRD_WINDOWS = 6 };

/* A server, as it or one of its clients sees it. Its vectors hold the rows of all its clients. */
struct esr_server {
    struct esr_window window[ESR_PRD_WINDOWS];
    MPI_Group others; /* the clients, or the server */
    size_t stride;    /* of a vector */
    size_t offset;    /* of this client's rows in a vector */
};

struct esr_prd {
    struct esr_server *server; /* by number; only those that concern this rank are open */
    bool by_message;           /* vectors travel as messages, not by RMA */

    /* On a server. */
    struct esr_server *own;
    int clients;
    int *client;
    struct esr_header header;
    unsigned unsaved; /* bit w: window w started afresh, and its store may have old versions */
    double *arriving; /* where x lands if it comes by message */

    /* On the leader. */
    struct esr_command command;
    int64_t *reply;    /* by server */
    int awaited_epoch; /* the communicator's, while replies are due; else -1 */
};

/* The number of the server that keeps a copy of a part. */
static inline int esr_prd_server_of(const struct esr_protection *protection, int part, int64_t copy)
{
    return (int)((part + copy) % protection->comm->servers);
}

/* One server may have persisted a full state that another has not; then the last one counts. */
static inline int esr_prd_full_states(const struct esr_protection *protection)
{
    return protection->comm->servers > 1 ? 2 : 1;
}

/* The window of a full state. Those of p come first, and have the numbers of their slots. */
static inline int esr_prd_full_window(const struct esr_protection *protection, int64_t iteration)
{
    return esr_replica_slots(protection) +
           (int)(iteration / protection->options->x_period % esr_prd_full_states(protection));
}

/* These are operations of esr_redundancy. */
int esr_prd_open(struct esr_protection *protection);
void esr_prd_close(struct esr_protection *protection, bool drop);
int esr_prd_commit(struct esr_protection *protection);

#endif
