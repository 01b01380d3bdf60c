/* Making a file's cache in all its stores, and removing it. */
#include "core/collective.h"
#include "core/error.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/rpc/protocol.h"

#include <stdlib.h>
#include <string.h>

struct creation {
    struct cache_opening *opening;
    struct cache_plan plan;
    int32_t *routes;
    bool by_environment; /* the ring's stores are those of each rank's environment */
};

static size_t route_count(const struct cache_plan *plan)
{
    return (size_t)plan->parts * (plan->copies + 1);
}

/*
 * Collective. The ring runs over the whole job's stores if they can be known: when all ranks here
 * use their environment's pmem_path, or all use the same one. Otherwise it is this open's.
 */
static int find_ring(struct creation *creation, struct core_stores *job, bool *of_job)
{
    const struct cache_opening *opening = creation->opening;
    char own[PATH_MAX];
    core_hints_job_path(own);
    int64_t hash = (int64_t)(core_hash_text(opening->hints->path, 0) >> 1);
    int64_t facts[] = {strcmp(own, opening->hints->path) != 0, hash, -hash};
    int error = core_allreduce_max(opening->comm, facts, CORE_COUNT(facts));
    creation->by_environment = !facts[0];
    *of_job = creation->by_environment || facts[1] == -facts[2];
    if (error || !*of_job)
        return error;
    error = core_stores_of_job(creation->by_environment ? NULL : opening->hints->path, job);
    /* Ranks may differ in what one relative path means. */
    *of_job = job->count >= opening->stores.count;
    return error;
}

/* Collective. Every rank works out the same routes. */
static int plan_routes(struct creation *creation)
{
    const struct cache_opening *opening = creation->opening;
    const struct core_stores *stores = &opening->stores;
    uint32_t copies = creation->plan.copies;
    struct core_stores job = {0};
    bool of_job = false;
    int error = copies ? find_ring(creation, &job, &of_job) : 0;
    if (!error && !(creation->routes = calloc(route_count(&creation->plan), sizeof(int32_t))))
        error = core_fail_memory();

    for (int i = 0; i < stores->count && !error; i++) {
        int32_t *route = &creation->routes[i * (copies + 1)];
        int neighbours[CORE_COPIES_MAX];
        route[0] = opening->world[stores->store[i].leader];
        if (copies)
            error =
                core_stores_neighbours(of_job ? &job : stores, of_job ? job.of_rank[route[0]] : i,
                                       (int)copies, neighbours);
        for (uint32_t copy = 0; copy < copies && !error; copy++)
            route[copy + 1] = of_job ? job.store[neighbours[copy]].leader
                                     : opening->world[stores->store[neighbours[copy]].leader];
    }
    core_stores_free(&job);
    if (!error && copies && !core_rpc_is_open())
        error = core_fail(MPI_ERR_INFO_VALUE, "pmem_failsafe=log needs the manager threads: leave "
                                              "pmem_threads enabled, or drop log");
    return copies ? core_hints_refuse(opening->comm, error) : core_agree(opening->comm, error);
}

static void draw_plan(const struct cache_opening *opening, struct cache_plan *plan)
{
    bool writable = !(opening->amode & MPI_MODE_RDONLY);
    uint32_t levels =
        opening->hints->failsafe & (CORE_LEVEL_NODE | (writable ? CORE_LEVEL_LOG : 0));
    *plan = (struct cache_plan){
        .id = core_unique(),
        .job = core_job.id,
        .created = core_date(),
        .file = opening->file.id,
        .parts = opening->stores.count,
        .copies = levels & CORE_LEVEL_LOG ? opening->hints->copies : 0,
        .levels = levels,
        .flags = writable ? CACHE_WRITABLE : 0,
    };
    memcpy(plan->name, opening->name, sizeof plan->name);
}

/* Collective: rank 0 makes the marker, and its plan becomes everyone's. */
static int share_plan(struct creation *creation, struct backend_file **marker)
{
    const struct cache_opening *opening = creation->opening;
    struct cache_plan *plan = &creation->plan;
    int error = 0;
    if (opening->rank == 0 && plan->flags & CACHE_WRITABLE && plan->levels)
        error = cache_marker_create(plan, &opening->file, marker);
    if (*marker)
        plan->flags |= CACHE_MARKED;
    error = core_agree(opening->comm, error);
    if (!error)
        error = core_broadcast(plan, offsetof(struct cache_plan, name), 0, opening->comm);
    plan->index = opening->stores.of_rank[opening->rank];
    return error;
}

static int make_part(const struct creation *creation, struct backend_file **marker,
                     struct cache_held **held)
{
    const struct cache_opening *opening = creation->opening;
    struct cache_policy policy = {
        .limit = opening->hints->cache_size,
        .background = opening->hints->writeback == CORE_WRITEBACK_BACKGROUND,
        .sole = opening->amode & MPI_MODE_UNIQUE_OPEN,
    };
    struct cache_part part;
    uint64_t epoch;
    int error = cache_part_create(&opening->gate, &creation->plan, creation->routes, &policy,
                                  opening->stores.store[creation->plan.index].members, &part);
    if (!error) {
        part.control->is_open[0] = true;
        part.marker = *marker;
        *marker = NULL;
    }
    if (!error && opening->bypassed)
        error = cache_part_bypass(&part, &epoch);
    if (error || (error = cache_held_host(&part, opening->store, held)))
        cache_part_remove(&part);
    cache_part_close(&part);
    return error;
}

static int make_journal(const struct creation *creation, uint32_t copy)
{
    const struct cache_opening *opening = creation->opening;
    struct cache_commission commission = {
        .plan = creation->plan,
        .flush = opening->flush,
        .owner = store_identity(opening->store),
    };
    commission.plan.copy = copy;
    commission.plan.capacity = opening->hints->log_size;
    if (!creation->by_environment)
        memcpy(commission.pattern, opening->hints->path, sizeof commission.pattern);
    struct cache_order order = {.verb = CACHE_MAKE_JOURNAL};
    int host = creation->routes[creation->plan.index * (creation->plan.copies + 1) + copy];
    for (int64_t since = core_now();; core_pause(since)) {
        struct core_request request = {.head = &order,
                                       .head_size = sizeof order,
                                       .out = &commission,
                                       .out_size = sizeof commission};
        int error = core_call(host, CORE_SERVICE_CACHE, &request);
        if (error || !request.result[0])
            return error;
    }
}

/* Each leader takes back what it made. */
static void unmake(const struct creation *creation, struct cache_held **held)
{
    const struct cache_plan *plan = &creation->plan;
    if (creation->opening->rank == 0 && plan->flags & CACHE_MARKED)
        cache_marker_remove(plan, false);
    for (uint32_t copy = 0; copy <= plan->copies && *held; copy++) {
        struct cache_order order = {CACHE_END, 0, {plan->id, plan->index, copy}, true};
        core_call(creation->routes[plan->index * (plan->copies + 1) + copy], CORE_SERVICE_CACHE,
                  &(struct core_request){.head = &order, .head_size = sizeof order});
    }
    cache_held_release(*held);
    *held = NULL;
}

static int make_pieces(struct creation *creation, struct backend_file **marker,
                       struct cache_held **held)
{
    struct cache_opening *opening = creation->opening;
    int error = opening->leads ? make_part(creation, marker, held) : 0;
    /* Every part is there for other opens to find before a gate opens to them, or to a journal. */
    error = core_agree(opening->comm, error);
    cache_gate_leave(&opening->gate);
    opening->store_failed = error;
    if (!error && creation->plan.copies) {
        for (uint32_t copy = 1; copy <= creation->plan.copies && *held && !error; copy++)
            error = make_journal(creation, copy);
        error = core_agree(opening->comm, error);
    }
    /* Only now that every piece exists does any count for recovery. */
    if (!error && opening->rank == 0 && *held)
        error =
            cache_tell(&(*held)->part, CACHE_TO_ALL,
                       (struct cache_order){.verb = CACHE_SET_PHASE, .value = CACHE_SYNCED}, NULL);
    return core_agree(opening->comm, error);
}

int cache_create(struct cache_opening *opening, uint64_t *id, struct cache_held **held)
{
    struct creation creation = {.opening = opening};
    struct backend_file *marker = NULL;
    draw_plan(opening, &creation.plan);
    int error = plan_routes(&creation);
    if (!error)
        error = share_plan(&creation, &marker);
    if (!error && (error = make_pieces(&creation, &marker, held)))
        CORE_KEEPING_MESSAGE(unmake(&creation, held));
    *id = creation.plan.id;
    backend_close(marker);
    free(creation.routes);
    return error;
}

int cache_destroy(const struct cache_part *part)
{
    /* All pieces say that the cache is finished before any goes, so none can seem to be lost. */
    int error =
        cache_tell(part, CACHE_TO_ALL,
                   (struct cache_order){.verb = CACHE_SET_PHASE, .value = CACHE_IDLE}, NULL);
    if (!error && part->piece.plan->flags & CACHE_MARKED)
        error = cache_marker_remove(part->piece.plan, true);
    int ended = cache_tell(part, CACHE_TO_ALL,
                           (struct cache_order){.verb = CACHE_END, .value = true}, NULL);
    return error ? error : ended;
}
