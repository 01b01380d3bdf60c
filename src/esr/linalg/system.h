/* The whole of A x = b, as one rank sees it: its own rows, and a summary of every part. */
#ifndef ESR_LINALG_SYSTEM_H
#define ESR_LINALG_SYSTEM_H

#include "esr/linalg/halo.h"

struct esr_system {
    struct esr_summary *parts;
    struct esr_summary total;
    bool loaded; /* this rank has its rows */
    struct esr_matrix matrix;
    struct esr_halo halo;
};

/* Over all living ranks: shares the summaries, and checks that they make a symmetric system. */
int esr_system_summarize(struct esr_system *system, struct esr_comm *comm);
void esr_system_free(struct esr_system *system);

/* Rounding can make the method take many times n iterations. */
static inline int64_t esr_default_max_iter(const struct esr_system *system)
{
    return 10 * system->total.rows + 1000000;
}

#endif
