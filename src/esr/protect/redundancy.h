/* Copies of p on other ranks: in their memory (in-memory ESR), or persisted by PRD ranks. */
#ifndef ESR_PROTECT_REDUNDANCY_H
#define ESR_PROTECT_REDUNDANCY_H

#include "esr/protect/restart_point.h"

/* What a holder of copies has. */
struct esr_holdings {
    struct esr_note *note; /* NULL if this rank holds none */
    int wards;
    const int *ward; /* the parts whose copies they are, ascending */
    uint64_t ram_bytes, persistent_bytes;
};

/* The optional ones may be NULL. */
struct esr_copies_ops {
    /* Collective, while blocking calls are allowed, but may fail on some ranks only. Close if it
     * has set solver->copies. */
    int (*open)(esr_solver *solver);
    /* Collective, unless ranks are dead. */
    void (*close)(esr_solver *solver, bool drop);
    struct esr_holdings (*holdings)(const esr_solver *solver);

    /* Optional, local: this rank starts on its part with nothing in memory. */
    int (*take_part)(esr_solver *solver);

    /* On the compute ranks, before and after each product with p(mark.iteration). */
    int (*send)(esr_solver *solver, struct esr_mark mark, const double *p);
    int (*sent)(esr_solver *solver, struct esr_mark mark);

    /* Optional, on the compute ranks: the leader waits until all that was sent is safe. */
    int (*settle)(esr_solver *solver);
    /* Optional, on a rank without a part: ESR_ORDER_KEEP. */
    int (*keep)(esr_solver *solver, struct esr_mark mark);
    /* Optional, local: commits a change to the note. */
    int (*commit)(esr_solver *solver);

    /* On all living ranks: brings the plan's vectors to the parts whose source is another rank. */
    int (*fetch)(esr_solver *solver, const struct esr_plan *plan, double *previous, double *p,
                 double *x);
};

extern const struct esr_copies_ops esr_copies_in_memory, esr_copies_on_prd;

static inline struct esr_holdings esr_holdings(const esr_solver *solver)
{
    return solver->copies ? solver->copies_ops->holdings(solver) : (struct esr_holdings){0};
}

static inline size_t esr_part_bytes(const esr_solver *solver, int part)
{
    return (size_t)solver->parts[part].rows * sizeof(double);
}

#endif
