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

enum { ESR_BANKS = 8, ESR_NO_BANK = -1 };

/* What a handle knows of the banks; see banks.h. The masks have a bit for each. */
struct esr_banks {
    uint64_t shape;                 /* the digest in their names; 0 before they are surveyed */
    int current;                    /* the one that is open, or ESR_NO_BANK */
    unsigned busy;                  /* another handle has it, or it cannot be opened */
    unsigned listed;                /* it has a state that an earlier run left */
    unsigned unfinished;            /* of a solve that was cut short */
    unsigned foreign;               /* which this solve has tried, and is not its own */
    uint64_t problem[ESR_BANKS][2]; /* as this rank's ring and its replicas name it */
};

/* What checkpoint.h keeps. */
struct esr_checkpoint {
    bool wanted;                 /* pmem_failsafe has `checkpoint` */
    bool taken_before;           /* by this handle */
    struct mpipmem_state *state; /* on the compute ranks, during a solve */
    double *last[3], *next[3];   /* its vectors */
    int64_t iteration;           /* of its last version, or ESR_NO_STATE */
    double rz;
    int64_t ended, cost; /* when the last one was taken, and how long that took */
};

struct esr_protection {
    /* What is protected. These belong to the handle. */
    const struct esr_options *options;
    struct esr_comm *comm;
    struct esr_system *system;
    struct esr_cg *cg;

    struct core_hints hints;
    int *world_rank; /* by rank */
    bool logged;     /* pmem_failsafe has `log` */
    struct esr_banks banks;
    struct esr_checkpoint checkpoint;

    bool open;
    bool spent; /* the last solve has no more use for the state */
    char name[ESR_NAME_MAX + 24];
    uint64_t problem; /* for the headers */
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

/* Whether the iteration makes calls that would wait for a dead rank for ever. */
static inline bool esr_may_block(const struct esr_protection *protection)
{
    return esr_system_has_callbacks(protection->system) || protection->checkpoint.wanted;
}

/* Where compute ranks keep their slots. */
const struct esr_backend *esr_backend_of(const struct esr_protection *protection);

/* Local: opens a storage of this rank's part, under the state's name and a suffix. */
int esr_open_storage(const struct esr_protection *protection, const char *suffix, size_t bytes,
                     struct esr_storage *storage);

/* What a new run of a failed solve will do. */
const char *esr_restart_advice(const struct esr_options *options);

#endif
