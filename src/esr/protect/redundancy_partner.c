/* In-memory ESR. The product is augmented: a part's holders get all of its p where they would have
 * got some entries or none, and keep the last few. */
#include "esr/protect/redundancy.h"

#include "core/stores.h"

#include <stdlib.h>

struct memory {
    int *holder; /* of part s: `copies` parts from holder[s * copies] */
    int clients;
    int *client;
    size_t stride; /* of a slot, which has the p of all clients */
    double *slots;
    struct esr_header header;
};

/* The part that is `index`th in a store, going round and round. */
static int member(const struct core_stores *stores, const int *first, const int *members, int store,
                  int index)
{
    return members[first[store] + index % stores->store[store].members];
}

/* Goes round the ring of stores, and takes one part of each. So the copies lie on different stores
 * if there are enough, and a store's parts share the load. */
static void choose_holders(const struct core_stores *stores, const int *first, const int *members,
                           int at, int copies, int *holders)
{
    int store = stores->of_rank[members[at]];
    for (int step = 1, found = 0; found < copies; step++) {
        int next = stores->ring[(stores->store[store].position + step) % stores->count];
        int part = member(stores, first, members, next, at - first[store] + step / stores->count);
        bool fresh = part != members[at];
        for (int i = 0; i < found; i++)
            fresh = fresh && holders[i] != part;
        if (fresh)
            holders[found++] = part;
    }
}

static int place_copies(const struct core_stores *stores, int copies, int *holder)
{
    int *first = esr_alloc((size_t)stores->count + (size_t)stores->ranks, sizeof *first);
    if (!first)
        return core_fail_memory();
    int *members = first + stores->count; /* the parts, store by store */
    for (int store = 0, end = 0; store < stores->count; store++)
        first[store] = end += stores->store[store].members;
    for (int part = stores->ranks - 1; part >= 0; part--)
        members[--first[stores->of_rank[part]]] = part;
    for (int at = 0; at < stores->ranks; at++)
        choose_holders(stores, first, members, at, copies, holder + (size_t)members[at] * copies);
    free(first);
    return MPI_SUCCESS;
}

static int open_memory(struct esr_protection *protection)
{
    size_t parts = (size_t)protection->comm->parts;
    struct memory *memory = protection->replicas = calloc(1, sizeof *memory);
    if (!memory)
        return core_fail_memory();
    memory->holder = esr_alloc(parts * (size_t)protection->options->copies, sizeof *memory->holder);
    memory->client = esr_alloc(parts, sizeof *memory->client);
    if (!memory->holder || !memory->client)
        return core_fail_memory();
    struct core_stores stores;
    ESR_TRY(core_stores_make(protection->comm->place, protection->comm->parts, &stores));
    int error = place_copies(&stores, (int)protection->options->copies, memory->holder);
    core_stores_free(&stores);
    return error;
}

static void close_memory(struct esr_protection *protection, bool drop)
{
    (void)drop;
    struct memory *memory = protection->replicas;
    free(memory->holder);
    free(memory->client);
    free(memory->slots);
    free(memory);
}

static size_t slots_bytes(const struct esr_protection *protection)
{
    const struct memory *memory = protection->replicas;
    return (size_t)esr_p_slots(protection->options->period) * memory->stride * sizeof(double);
}

static int take_part(struct esr_protection *protection)
{
    struct memory *memory = protection->replicas;
    free(memory->slots);
    *memory = (struct memory){.holder = memory->holder, .client = memory->client};
    for (int64_t i = 0; i < protection->comm->parts * protection->options->copies; i++) {
        if (memory->holder[i] == protection->comm->part) {
            int part = (int)(i / protection->options->copies);
            memory->client[memory->clients++] = part;
            memory->stride += esr_slot_stride(protection->system->parts[part].rows);
        }
    }
    memory->slots = esr_alloc(slots_bytes(protection), 1);
    return memory->slots ? MPI_SUCCESS : core_fail_memory();
}

static struct esr_held held_here(const struct esr_protection *protection)
{
    struct memory *memory = protection->replicas;
    return (struct esr_held){&memory->header, memory->clients, memory->client,
                             slots_bytes(protection), 0};
}

/* Where the first client's p(j) is. */
static double *slot_of(const struct esr_protection *protection, int64_t j)
{
    const struct memory *memory = protection->replicas;
    return memory->slots + (size_t)esr_p_slot(j, protection->options->period) * memory->stride;
}

static int send_p(struct esr_protection *protection, struct esr_record record, const double *p)
{
    if (esr_p_slot(record.iteration, protection->options->period) == ESR_NO_SLOT)
        return MPI_SUCCESS;
    const struct memory *memory = protection->replicas;
    struct esr_comm *comm = protection->comm;
    double *copy = slot_of(protection, record.iteration);
    for (int i = 0; i < memory->clients; i++) {
        int client = memory->client[i];
        struct esr_link *link = esr_halo_find(&protection->system->halo, client);
        if (link)
            link->gives_all = copy;
        esr_receive(comm, comm->compute.rank[client], ESR_COPY, copy,
                    esr_part_bytes(protection, client));
        copy += esr_slot_stride(protection->system->parts[client].rows);
    }
    for (int64_t i = 0; i < protection->options->copies; i++) {
        int holder = memory->holder[comm->part * protection->options->copies + i];
        struct esr_link *link = esr_halo_find(&protection->system->halo, holder);
        if (link)
            link->gets_all = true;
        esr_send(comm, comm->compute.rank[holder], ESR_COPY, p,
                 esr_part_bytes(protection, comm->part));
    }
    return MPI_SUCCESS;
}

static int sent_p(struct esr_protection *protection, struct esr_record record)
{
    struct memory *memory = protection->replicas;
    if (esr_record_is_kept(record, protection->options->period))
        esr_header_add(&memory->header, record, 2);
    return MPI_SUCCESS;
}

static int fetch(struct esr_protection *protection, const struct esr_restart_point *point,
                 double *previous, double *p, double *x)
{
    (void)x;
    const struct memory *memory = protection->replicas;
    struct esr_comm *comm = protection->comm;
    if (comm->part < 0)
        return MPI_SUCCESS;
    int source = point->source[comm->part];
    if (source != comm->rank) {
        esr_receive(comm, source, ESR_COPY, previous, esr_part_bytes(protection, comm->part));
        esr_receive(comm, source, ESR_COPY, p, esr_part_bytes(protection, comm->part));
    }
    size_t offset = 0;
    for (int i = 0; i < memory->clients; i++) {
        int client = memory->client[i];
        for (int64_t j = point->iteration - 1; j <= point->iteration; j++)
            if (point->source[client] == comm->rank)
                esr_send(comm, comm->compute.rank[client], ESR_COPY,
                         slot_of(protection, j) + offset, esr_part_bytes(protection, client));
        offset += esr_slot_stride(protection->system->parts[client].rows);
    }
    return esr_wait(comm);
}

const struct esr_redundancy esr_redundancy_partner = {.open = open_memory,
                                                      .close = close_memory,
                                                      .held = held_here,
                                                      .take_part = take_part,
                                                      .send = send_p,
                                                      .sent = sent_p,
                                                      .fetch = fetch};
