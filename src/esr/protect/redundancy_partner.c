/* In-memory ESR. The product is augmented: a part's holders get all of its p where they would have
 * got some entries or none, and keep the last few. */
#include "esr/protect/redundancy.h"

#include "core/stores.h"

#include <stdlib.h>

struct memory {
    int *holder; /* of part s: `copies` parts from holder[s * copies] */
    int wards;
    int *ward;
    size_t stride; /* of a slot, which has the p of all wards */
    double *slots;
    struct esr_note note;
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

static int open_memory(esr_solver *solver)
{
    size_t parts = (size_t)solver->team.parts;
    struct memory *memory = solver->copies = calloc(1, sizeof *memory);
    if (!memory)
        return core_fail_memory();
    memory->holder = esr_alloc(parts * (size_t)solver->options.copies, sizeof *memory->holder);
    memory->ward = esr_alloc(parts, sizeof *memory->ward);
    if (!memory->holder || !memory->ward)
        return core_fail_memory();
    struct core_stores stores;
    ESR_TRY(core_stores_make(solver->team.place, solver->team.parts, &stores));
    int error = place_copies(&stores, (int)solver->options.copies, memory->holder);
    core_stores_free(&stores);
    return error;
}

static void close_memory(esr_solver *solver, bool drop)
{
    (void)drop;
    struct memory *memory = solver->copies;
    free(memory->holder);
    free(memory->ward);
    free(memory->slots);
    free(memory);
}

static size_t slots_bytes(const esr_solver *solver)
{
    const struct memory *memory = solver->copies;
    return (size_t)esr_p_slots(solver->options.period) * memory->stride * sizeof(double);
}

static int take_part(esr_solver *solver)
{
    struct memory *memory = solver->copies;
    free(memory->slots);
    *memory = (struct memory){.holder = memory->holder, .ward = memory->ward};
    for (int64_t i = 0; i < solver->team.parts * solver->options.copies; i++) {
        if (memory->holder[i] == solver->team.part) {
            int part = (int)(i / solver->options.copies);
            memory->ward[memory->wards++] = part;
            memory->stride += esr_slot_stride(solver->parts[part].rows);
        }
    }
    memory->slots = esr_alloc(slots_bytes(solver), 1);
    return memory->slots ? MPI_SUCCESS : core_fail_memory();
}

static struct esr_holdings holdings(const esr_solver *solver)
{
    struct memory *memory = solver->copies;
    return (struct esr_holdings){&memory->note, memory->wards, memory->ward, slots_bytes(solver),
                                 0};
}

/* Where the first ward's p(j) is. */
static double *slot_of(const esr_solver *solver, int64_t j)
{
    const struct memory *memory = solver->copies;
    return memory->slots + (size_t)esr_p_slot(j, solver->options.period) * memory->stride;
}

static int send_p(esr_solver *solver, struct esr_mark mark, const double *p)
{
    if (esr_p_slot(mark.iteration, solver->options.period) == ESR_NO_SLOT)
        return MPI_SUCCESS;
    const struct memory *memory = solver->copies;
    struct esr_team *team = &solver->team;
    double *copy = slot_of(solver, mark.iteration);
    for (int i = 0; i < memory->wards; i++) {
        int ward = memory->ward[i];
        struct esr_link *link = esr_halo_find(&solver->halo, ward);
        if (link)
            link->gives_all = copy;
        esr_receive(team, team->compute.rank[ward], ESR_COPY, copy, esr_part_bytes(solver, ward));
        copy += esr_slot_stride(solver->parts[ward].rows);
    }
    for (int64_t i = 0; i < solver->options.copies; i++) {
        int holder = memory->holder[team->part * solver->options.copies + i];
        struct esr_link *link = esr_halo_find(&solver->halo, holder);
        if (link)
            link->gets_all = true;
        esr_send(team, team->compute.rank[holder], ESR_COPY, p, esr_part_bytes(solver, team->part));
    }
    return MPI_SUCCESS;
}

static int sent_p(esr_solver *solver, struct esr_mark mark)
{
    struct memory *memory = solver->copies;
    if (esr_mark_is_kept(mark, solver->options.period))
        esr_note_add(&memory->note, mark, 2);
    return MPI_SUCCESS;
}

static int fetch(esr_solver *solver, const struct esr_plan *plan, double *previous, double *p,
                 double *x)
{
    (void)x;
    const struct memory *memory = solver->copies;
    struct esr_team *team = &solver->team;
    if (team->part < 0)
        return MPI_SUCCESS;
    int source = plan->source[team->part];
    if (source != team->rank) {
        esr_receive(team, source, ESR_COPY, previous, esr_part_bytes(solver, team->part));
        esr_receive(team, source, ESR_COPY, p, esr_part_bytes(solver, team->part));
    }
    size_t offset = 0;
    for (int i = 0; i < memory->wards; i++) {
        int ward = memory->ward[i];
        for (int64_t j = plan->iteration - 1; j <= plan->iteration; j++)
            if (plan->source[ward] == team->rank)
                esr_send(team, team->compute.rank[ward], ESR_COPY, slot_of(solver, j) + offset,
                         esr_part_bytes(solver, ward));
        offset += esr_slot_stride(solver->parts[ward].rows);
    }
    return esr_wait(team);
}

const struct esr_copies_ops esr_copies_in_memory = {.open = open_memory,
                                                    .close = close_memory,
                                                    .holdings = holdings,
                                                    .take_part = take_part,
                                                    .send = send_p,
                                                    .sent = sent_p,
                                                    .fetch = fetch};
