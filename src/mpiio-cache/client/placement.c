#include "mpiio-cache/client/placement.h"

#include "core/base/mpi_next.h"
#include "core/rpc/collective.h"
#include "core/rpc/stores.h"
#include "mpiio-cache/shard/table.h"

#include <stdlib.h>

static int keyval = MPI_KEYVAL_INVALID;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* ---- Remembering ---- */

static int forget(MPI_Comm comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)context;
    cache_routes_release(((struct cache_placement *)value)->routes);
    free(value);
    return MPI_SUCCESS;
}

/* HDF5 duplicates its communicator for each file. */
static MPI_Comm holder_of(MPI_Comm comm)
{
    int relation;
    PMPI_Comm_compare(comm, MPI_COMM_WORLD, &relation);
    return relation == MPI_CONGRUENT ? MPI_COMM_WORLD : comm;
}

static uint64_t key_of(const struct cache_opening *opening, const struct store *store,
                       uint32_t copies)
{
    return core_hash_text(opening->hints->path, store_identity(store) + copies);
}

static struct cache_placement share(const struct cache_placement *placement)
{
    if (placement->routes)
        placement->routes->references++;
    return *placement;
}

bool cache_placement_recall(const struct cache_opening *opening, const struct store *store,
                            uint32_t copies, struct cache_placement *placement)
{
    *placement = (struct cache_placement){.shards = 1, .host = core_job.rank};
    if (opening->context->size == 1 && !copies)
        return true;
    const struct cache_placement *kept;
    int found = 0;
    pthread_mutex_lock(&mutex);
    if (keyval != MPI_KEYVAL_INVALID)
        PMPI_Comm_get_attr(holder_of(opening->comm), keyval, (void *)&kept, &found);
    if ((found = found && kept->key == key_of(opening, store, copies)))
        *placement = share(kept);
    pthread_mutex_unlock(&mutex);
    return found;
}

static void remember(const struct cache_opening *opening, const struct cache_placement *placement)
{
    struct cache_placement *kept = malloc(sizeof *kept);
    MPI_Comm holder = holder_of(opening->comm);
    pthread_mutex_lock(&mutex);
    if (keyval == MPI_KEYVAL_INVALID)
        PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &keyval, NULL);
    /* Even without memory, the one before must go: the other ranks no longer have it. */
    if (kept) {
        *kept = share(placement);
        MPI_NEXT(Comm_set_attr)(holder, keyval, kept);
    } else {
        MPI_NEXT(Comm_delete_attr)(holder, keyval);
    }
    pthread_mutex_unlock(&mutex);
}

/* ---- Finding ---- */

struct plan {
    const struct cache_opening *opening;
    struct core_stores stores; /* of the open */
    struct core_stores job;
    bool ring_is_jobs;
    int *world;
};

/*
 * Collective. The ring runs over the whole job's stores if they can be known: when all ranks here
 * use their environment's pmem_path, or all use the same one. Otherwise it is this open's.
 */
static int find_ring(struct plan *plan, bool *by_environment)
{
    const char *pattern = plan->opening->hints->path;
    char own[PATH_MAX];
    core_hints_job_path(own);
    int64_t hash = (int64_t)(core_hash_text(pattern, 0) >> 1);
    int64_t facts[] = {strcmp(own, pattern) != 0, hash, -hash};
    int error = core_context_agree(plan->opening->context, 0, facts, CORE_COUNT(facts));
    *by_environment = !facts[0];
    if (error || (!*by_environment && facts[1] != -facts[2]))
        return error;
    error = core_stores_of_job(*by_environment ? NULL : pattern, &plan->job);
    /* Ranks may differ in what one relative path means. */
    plan->ring_is_jobs = plan->job.count >= plan->stores.count;
    return error;
}

/* Every rank works out the same routes. */
static int plan_routes(const struct plan *plan, uint32_t copies, struct cache_placement *placement)
{
    const struct core_stores *stores = &plan->stores,
                             *ring = plan->ring_is_jobs ? &plan->job : stores;
    struct cache_routes *routes = placement->routes =
        malloc(sizeof *routes + (size_t)stores->count * (copies + 1) * sizeof *routes->ranks);
    if (!routes)
        return core_fail_memory();
    routes->references = 1;
    int error = 0;
    for (int i = 0; i < stores->count && !error; i++) {
        int32_t *route = &routes->ranks[i * (copies + 1)];
        int neighbours[CORE_COPIES_MAX];
        route[0] = plan->world[stores->store[i].leader];
        if (copies)
            error = core_stores_neighbours(ring, plan->ring_is_jobs ? ring->of_rank[route[0]] : i,
                                           (int)copies, neighbours);
        for (uint32_t copy = 0; copy < copies && !error; copy++) {
            int leader = ring->store[neighbours[copy]].leader;
            route[copy + 1] = plan->ring_is_jobs ? leader : plan->world[leader];
            if (!plan->ring_is_jobs && (uint32_t)i == placement->index)
                placement->neighbours[copy] = ring->store[neighbours[copy]].place.store;
        }
    }
    if (!error && copies && !core_rpc_is_open())
        error = core_fail(MPI_ERR_INFO_VALUE, "pmem_failsafe=log needs the manager threads: leave "
                                              "pmem_threads enabled, or drop log");
    return error;
}

int cache_placement_find(const struct cache_opening *opening, const struct store *store,
                         uint32_t copies, struct cache_placement *placement)
{
    struct plan plan = {.opening = opening};
    cache_routes_release(placement->routes);
    *placement = (struct cache_placement){.key = key_of(opening, store, copies)};
    /* Ranks that open one directory form one store, by whatever path they name it. */
    struct core_place here = {core_job_host(), store_identity(store)};
    int error = core_stores_of_places(opening->comm, here, &plan.stores);
    if (error)
        return error;
    if (copies)
        error = find_ring(&plan, &placement->by_environment);
    if (!error && !(error = core_world_ranks(opening->comm, &plan.world))) {
        placement->shards = plan.stores.count;
        placement->index = plan.stores.of_rank[opening->context->rank];
        placement->host = plan.world[plan.stores.store[placement->index].leader];
        if (copies || placement->shards > 1)
            error = plan_routes(&plan, copies, placement);
    }
    if (!(error = core_hints_refuse(opening->comm, error)))
        remember(opening, placement);
    core_stores_free(&plan.stores);
    core_stores_free(&plan.job);
    free(plan.world);
    return error;
}
