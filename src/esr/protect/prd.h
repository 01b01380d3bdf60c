/* The persistent windows of PRD ranks.
 *
 * Each PRD rank, or server, keeps vectors for some parts, its wards. It has a window for each slot
 * of p, so that a persist copies only the vector that has come, and one or two for whole states.
 * Each window's note tells what that window holds, and the server's own note sums them up. */
#ifndef ESR_PROTECT_PRD_H
#define ESR_PROTECT_PRD_H

#include "esr/backend/slot_window.h"
#include "esr/solver.h"

/* The vectors in the window of a whole state. */
enum { ESR_WHOLE_PREVIOUS, ESR_WHOLE_P, ESR_WHOLE_X, ESR_WHOLE_VECTORS };

enum { ESR_PRD_WINDOWS = 6 };

/* A server, as it or one of its wards sees it. Its vectors hold the rows of all its wards. */
struct esr_server {
    struct esr_window window[ESR_PRD_WINDOWS];
    MPI_Group others; /* the wards, or the server */
    size_t stride;    /* of a vector */
    size_t offset;    /* of this ward's rows in a vector */
};

struct esr_prd {
    struct esr_server *server; /* by number; only those that concern this rank are open */
    bool by_message;           /* vectors travel as messages, not by RMA */

    /* On a server. */
    struct esr_server *own;
    int wards;
    int *ward;
    struct esr_note note;
    unsigned unsaved; /* bit w: window w started afresh, and its store may have old versions */
    double *arriving; /* where x lands if it comes by message */

    /* On the leader. */
    struct esr_order order;
    int64_t *reply;    /* by server */
    int awaited_epoch; /* the team's, while replies are due; else -1 */
};

/* The number of the server that keeps a copy of a part. */
static inline int esr_prd_server_of(const esr_solver *solver, int part, int64_t copy)
{
    return (int)((part + copy) % solver->team.servers);
}

/* One server may have persisted a whole state that another has not; then the last one counts. */
static inline int esr_prd_whole_states(const esr_solver *solver)
{
    return solver->team.servers > 1 ? 2 : 1;
}

/* The window of a whole state. Those of p come first, and have the numbers of their slots. */
static inline int esr_prd_whole_window(const esr_solver *solver, int64_t iteration)
{
    return esr_p_slots(solver->options.period) +
           (int)(iteration / solver->options.x_period % esr_prd_whole_states(solver));
}

/* These are operations of esr_copies_ops. */
int esr_prd_open(esr_solver *solver);
void esr_prd_close(esr_solver *solver, bool drop);
int esr_prd_commit(esr_solver *solver);

#endif
