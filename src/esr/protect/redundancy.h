/* Copies of p on other ranks: with partners, in their memory (in-memory ESR) or their stores, or
 * persisted by PRD ranks. */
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

    /* On the compute ranks: start and end the transfer of p(record.iteration), with an esr_wait in
     * between. If that is the one in a product, `halo` is the product's; otherwise it is NULL. */
    int (*send)(struct esr_protection *protection, struct esr_record record, const double *p,
                struct esr_halo *halo);
    int (*sent)(struct esr_protection *protection, struct esr_record record);

    /* Optional, on the compute ranks: the leader waits until all that was sent is safe. */
    int (*await)(struct esr_protection *protection);
    /* Optional, on a rank without a part: ESR_COMMAND_KEEP. */
    int (*keep)(struct esr_protection *protection, struct esr_record record);
    /* Local: commits a change to the header. */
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

/* The slots of the copies of p. */
static inline int esr_replica_slots(const struct esr_protection *protection)
{
    return esr_p_slots(protection->options->period, ESR_REPLICATED_STATES);
}

static inline int esr_replica_slot(const struct esr_protection *protection, int64_t j)
{
    return esr_p_slot(j, protection->options->period, ESR_REPLICATED_STATES);
}

static inline void esr_name_prd_window(const struct esr_protection *protection, int server,
                                       int window, char name[CORE_NAME_MAX])
{
    (void)snprintf(name, CORE_NAME_MAX, "%s.prd%d.%d", protection->name, server, window);
}

#endif
