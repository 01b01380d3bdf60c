/* What keeps a solve's state on one rank: its own ring of states, and the replicas of other ranks'.
 * Everything in this folder works on this structure. */
#ifndef ESR_PROTECT_PROTECTION_H
#define ESR_PROTECT_PROTECTION_H

#include "esr/base/options.h"
#include "esr/comm/reduce.h"
#include "esr/linalg/cg.h"
#include "esr/linalg/system.h"
#include "esr/protect/ring.h"

struct esr_redundancy;

struct esr_protection {
    /* What is protected. These belong to the handle. */
    const struct esr_options *options;
    struct esr_comm *comm;
    struct esr_system *system;
    struct esr_cg *cg;

    struct core_hints hints;
    int *world_rank;              /* by rank */
    char name[ESR_NAME_MAX + 20]; /* of the state: the user's name and the problem's digest */
    struct esr_ring ring;
    const struct esr_redundancy *redundancy; /* NULL if p is not copied to other ranks */
    void *replicas;                          /* the redundancy's own */

    bool ready;         /* this rank has all that it needs to compute its part */
    bool started;       /* the first state was set up */
    bool lost;          /* this rank has lost its part's state, or never had it */
    bool halted;        /* a PRD rank has deferred an error */
    int64_t iteration;  /* how many are done */
    int64_t reached;    /* the latest that was ever begun */
    int64_t resumed_at; /* the state that an earlier run left, or ESR_NO_STATE */
};

/* The hints for this rank's state: one version, in the store of `rank`. */
int esr_hints_of(const struct esr_protection *protection, int rank, struct core_hints *hints);

/* What a new run of a failed solve will do. */
const char *esr_restart_advice(const struct esr_options *options);

#endif
