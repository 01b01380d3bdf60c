/* Copies of p on other ranks: in their memory (in-memory ESR), or persisted by PRD ranks. */
#ifndef ESR_PROTECT_REDUNDANCY_H
#define ESR_PROTECT_REDUNDANCY_H

#include "esr/protect/restart_point.h"

/* What a holder of copies has. */
struct esr_held {
    struct esr_header *header; /* NULL if this rank holds none */
    int clients;
    const int *client; /* the parts whose copies they are, ascending */
    uint64_t ram_bytes, persistent_bytes;
};

/* The optional ones may be NULL. */
struct esr_redundancy {
    /* Collective, while blocking calls are allowed, but may fail on some ranks only. Close if it
     * has set protection->replicas. */
    int (*open)(struct esr_protection *protection);
    /* Collective, unless ranks are dead. */
    void (*close)(struct esr_protection *protection, bool drop);
    struct esr_held (*held)(const struct esr_protection *protection);

    /* Optional, local: this rank starts on its part with nothing in memory. */
    int (*take_part)(struct esr_protection *protection);

    /* On the compute ranks, before and after each product with p(record.iteration). */
    int (*send)(struct esr_protection *protection, struct esr_record record, const double *p);
    int (*sent)(struct esr_protection *protection, struct esr_record record);

    /* Optional, on the compute ranks: the leader waits until all that was sent is safe. */
    int (*await)(struct esr_protection *protection);
    /* Optional, on a rank without a part: ESR_COMMAND_KEEP. */
    int (*keep)(struct esr_protection *protection, struct esr_record record);
    /* Optional, local: commits a change to the header. */
    int (*commit)(struct esr_protection *protection);

    /* On all living ranks: brings the restart point's vectors to the parts whose source is another
     * rank. */
    int (*fetch)(struct esr_protection *protection, const struct esr_restart_point *point,
                 double *previous, double *p, double *x);
};

extern const struct esr_redundancy esr_redundancy_partner, esr_redundancy_prd;

static inline struct esr_held esr_held(const struct esr_protection *protection)
{
    return protection->replicas ? protection->redundancy->held(protection) : (struct esr_held){0};
}

static inline size_t esr_part_bytes(const struct esr_protection *protection, int part)
{
    return (size_t)protection->system->parts[part].rows * sizeof(double);
}

#endif
