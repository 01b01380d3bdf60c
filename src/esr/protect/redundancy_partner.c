/* Copies of p with partners among the compute ranks: in their memory, which is in-memory ESR, or
 * under pmem_failsafe=log in their stores. The product is augmented: a part's holders get all of
 * its p where they would have got some entries or none, and keep the last few. */
#include "esr/protect/redundancy.h"

#include "core/rpc/stores.h"

#include <inttypes.h>
#include <stdlib.h>

struct partners {
    int *holder; /* of part s: `copies` parts from holder[s * copies] */
    int copies;
    int clients;
    int *client;
    size_t stride; /* of a slot, which has the p of all clients */
    struct esr_storage storage;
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

static int open_partners(struct esr_protection *protection)
{
    size_t parts = (size_t)protection->comm->parts;
    struct partners *partners = protection->replicas = calloc(1, sizeof *partners);
    if (!partners)
        return core_fail_memory();
    partners->copies =
        (int)(protection->logged ? protection->hints.copies : protection->options->copies);
    partners->holder = esr_alloc(parts * (size_t)partners->copies, sizeof *partners->holder);
    partners->client = esr_alloc(parts, sizeof *partners->client);
    if (!partners->holder || !partners->client)
        return core_fail_memory();
    struct core_stores stores;
    ESR_TRY(core_stores_make(protection->comm->place, protection->comm->parts, &stores));
    int error = place_copies(&stores, partners->copies, partners->holder);
    core_stores_free(&stores);
    return error;
}

static void close_partners(struct esr_protection *protection, bool drop)
{
    struct partners *partners = protection->replicas;
    free(partners->holder);
    free(partners->client);
    esr_storage_close(&partners->storage, drop);
    free(partners);
}

static int take_part(struct esr_protection *protection)
{
    struct partners *partners = protection->replicas;
    esr_storage_close(&partners->storage, false);
    partners->clients = 0;
    partners->stride = 0;
    for (int i = 0; i < protection->comm->parts * partners->copies; i++) {
        if (partners->holder[i] == protection->comm->part) {
            int part = i / partners->copies;
            partners->client[partners->clients++] = part;
            partners->stride += esr_slot_stride(protection->system->parts[part].rows);
        }
    }
    /* A run on other hosts may choose other partners, and must not mistake one for another. */
    char suffix[16];
    (void)snprintf(
        suffix, sizeof suffix, ".log%08" PRIx32,
        (uint32_t)core_hash(partners->client, (size_t)partners->clients * sizeof(int), 0));
    size_t doubles = (size_t)esr_replica_slots(protection) * partners->stride;
    return esr_open_storage(protection, suffix, doubles * sizeof(double), &partners->storage);
}

static struct esr_held held_here(const struct esr_protection *protection)
{
    struct partners *partners = protection->replicas;
    struct esr_storage *storage = &partners->storage;
    return (struct esr_held){&storage->header, partners->clients, partners->client,
                             storage->ram_bytes, storage->persistent_bytes};
}

static int commit(struct esr_protection *protection)
{
    struct partners *partners = protection->replicas;
    return esr_storage_commit(&partners->storage);
}

/* Where the first client's p(j) is. */
static double *slot_of(const struct esr_protection *protection, int64_t j)
{
    const struct partners *partners = protection->replicas;
    return partners->storage.slots + (size_t)esr_replica_slot(protection, j) * partners->stride;
}

static int send_p(struct esr_protection *protection, struct esr_record record, const double *p,
                  struct esr_halo *halo)
{
    if (esr_replica_slot(protection, record.iteration) == ESR_NO_SLOT)
        return MPI_SUCCESS;
    const struct partners *partners = protection->replicas;
    struct esr_comm *comm = protection->comm;
    double *copy = slot_of(protection, record.iteration);
    for (int i = 0; i < partners->clients; i++) {
        int client = partners->client[i];
        struct esr_link *link = halo ? esr_halo_find(halo, client) : NULL;
        if (link)
            link->gives_all = copy;
        esr_receive(comm, comm->compute.rank[client], ESR_COPY, copy,
                    esr_part_bytes(protection, client));
        copy += esr_slot_stride(protection->system->parts[client].rows);
    }
    for (int i = 0; i < partners->copies; i++) {
        int holder = partners->holder[comm->part * partners->copies + i];
        struct esr_link *link = halo ? esr_halo_find(halo, holder) : NULL;
        if (link)
            link->gets_all = true;
        esr_send(comm, comm->compute.rank[holder], ESR_COPY, p,
                 esr_part_bytes(protection, comm->part));
    }
    return MPI_SUCCESS;
}

static int sent_p(struct esr_protection *protection, struct esr_record record)
{
    struct partners *partners = protection->replicas;
    if (esr_replica_slot(protection, record.iteration) != ESR_NO_SLOT)
        esr_storage_flush(&partners->storage, slot_of(protection, record.iteration),
                          partners->stride);
    if (esr_record_is_kept(record, protection->options->period)) {
        esr_header_add(&partners->storage.header, record, ESR_REPLICATED_STATES);
        esr_defer(protection->comm, commit(protection));
    }
    return MPI_SUCCESS;
}

static int fetch(struct esr_protection *protection, const struct esr_restart_point *point,
                 double *previous, double *p, double *x)
{
    (void)x;
    const struct partners *partners = protection->replicas;
    struct esr_comm *comm = protection->comm;
    if (comm->part < 0)
        return MPI_SUCCESS;
    int source = point->source[comm->part];
    if (source != comm->rank) {
        esr_receive(comm, source, ESR_COPY, previous, esr_part_bytes(protection, comm->part));
        esr_receive(comm, source, ESR_COPY, p, esr_part_bytes(protection, comm->part));
    }
    size_t offset = 0;
    for (int i = 0; i < partners->clients; i++) {
        int client = partners->client[i];
        for (int64_t j = point->iteration - 1; j <= point->iteration; j++)
            if (point->source[client] == comm->rank)
                esr_send(comm, comm->compute.rank[client], ESR_COPY,
                         slot_of(protection, j) + offset, esr_part_bytes(protection, client));
        offset += esr_slot_stride(protection->system->parts[client].rows);
    }
    return esr_wait(comm);
}

const struct esr_redundancy esr_redundancy_partner = {.open = open_partners,
                                                      .close = close_partners,
                                                      .held = held_here,
                                                      .take_part = take_part,
                                                      .send = send_p,
                                                      .sent = sent_p,
                                                      .commit = commit,
                                                      .fetch = fetch};
