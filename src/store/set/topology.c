/* The stores of a set's communicator, and its lock on each. */
#include "store/set/internal.h"

#include "core/rpc/collective.h"

#include <stdlib.h>
#include <string.h>

int store_topology_min(const struct store_topology *topo, int64_t *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = ~values[i];
    int error = core_allreduce_max(topo->comm, values, count);
    for (int i = 0; i < count; i++)
        values[i] = ~values[i];
    return error;
}

int store_topology_rank(const struct store_topology *topo, int store, int local_rank)
{
    int rank = topo->stores.store[store].leader;
    local_rank %= topo->stores.store[store].members;
    while (topo->stores.of_rank[rank] != store || local_rank-- > 0)
        rank++;
    return rank;
}

int store_topology_error(const struct store_topology *topo, int error)
{
    if (!error)
        return 0;
    return core_fail(error, "%s \"%s\": %s", store_dir_kind(&topo->id), topo->id.name,
                     core_message());
}

static int open_store(const struct store_set_options *options, struct store_topology *topo)
{
    /* Programs of one job may differ in name and directory, and so in the default namespace. */
    char *namespace_ = topo->hints.namespace_;
    int error = core_broadcast(namespace_, sizeof topo->hints.namespace_, 0, topo->comm);
    if (!error)
        error = store_dir_identify(options->kind, options->name, namespace_, &topo->id);
    if (!error)
        error = store_open_hinted(&topo->hints, &topo->store);
    return core_hints_refuse(topo->comm, error);
}

/* Ranks belong together if they share the set's directory, which they may name differently. */
static int find_stores(struct store_topology *topo)
{
    int ranks;
    PMPI_Comm_size(topo->comm, &ranks);
    topo->id.rank = topo->rank;
    topo->id.ranks = ranks;
    uint64_t key = store_dir_key(&topo->id);
    struct core_place here = core_place_of(topo->hints.path);
    here.store ^= key;
    struct core_place *places = calloc(ranks, sizeof *places);
    int64_t keys[] = {(int64_t)key, ~(int64_t)key};
    int error = core_agree(topo->comm, places ? 0 : core_fail_memory());
    if (!error)
        error = core_from_mpi(PMPI_Allgather(&here, sizeof here, MPI_BYTE, places, sizeof here,
                                             MPI_BYTE, topo->comm));
    if (!error)
        error = store_topology_min(topo, keys, 2);
    if (!error)
        error = core_agree(topo->comm, core_stores_make(places, ranks, &topo->stores));
    free(places);
    topo->one_name = keys[0] == ~keys[1];
    for (int rank = 0; rank < topo->rank && !error; rank++)
        topo->local_rank += topo->stores.of_rank[rank] == topo->stores.of_rank[topo->rank];
    return error;
}

static int take_lock(struct store_topology *topo, int flags)
{
    int error =
        store_dir_open(topo->store, store_dir_key(&topo->id), flags | STORE_LOCK_RETRY, &topo->dir);
    if (error == MPI_ERR_FILE_IN_USE)
        return core_fail(error,
                         "the name is in use, by this job or another, in %s: free it, or "
                         "set pmem_namespace",
                         topo->store->path);
    return error == MPI_ERR_NO_SUCH_FILE && !(flags & STORE_LOCK_CREATE) ? 0 : error;
}

/* The leader shuts others out. Then all ranks share the lock, so it lasts while any one does. */
static int lock(struct store_topology *topo, bool create)
{
    int error = topo->local_rank == 0 ? take_lock(topo, create ? STORE_LOCK_CREATE : 0) : 0;
    if (!error && create && topo->local_rank == 0)
        store_lock_change(topo->dir.lock, STORE_LOCK_SHARED);
    error = core_agree(topo->comm, error);
    if (!error && create)
        error = core_agree(topo->comm, topo->local_rank
                                           ? take_lock(topo, STORE_LOCK_SHARED | STORE_LOCK_CREATE)
                                           : 0);
    return store_topology_error(topo, error);
}

int store_topology_open(MPI_Comm comm, const struct store_set_options *options, bool create,
                        struct store_topology *topo)
{
    *topo = (struct store_topology){.comm = MPI_COMM_NULL, .hints = *options->hints};
    int is_inter = 0;
    PMPI_Comm_test_inter(comm, &is_inter);
    if (is_inter)
        return core_fail(MPI_ERR_COMM, "an intercommunicator cannot have persistent objects");
    /* Unlike MPI_Comm_dup, this runs none of the program's attribute callbacks. */
    int error = core_from_mpi(PMPI_Comm_split(comm, 0, 0, &topo->comm));
    if (error)
        return error;
    PMPI_Comm_set_errhandler(topo->comm, MPI_ERRORS_RETURN);
    PMPI_Comm_rank(topo->comm, &topo->rank);
    error = open_store(options, topo);
    if (!error)
        error = find_stores(topo);
    return error ? error : lock(topo, create);
}

void store_topology_close(struct store_topology *topo)
{
    store_dir_close(&topo->dir);
    store_close(topo->store);
    core_stores_free(&topo->stores);
    if (topo->comm != MPI_COMM_NULL)
        PMPI_Comm_free(&topo->comm);
}

int store_topology_clear(struct store_topology *topo)
{
    bool leads = topo->local_rank == 0 && topo->dir.lock;
    /* No shard goes before all are marked, or a crash would leave a set with shards missing. */
    int error = core_agree(topo->comm, leads ? store_dir_mark_deleted(&topo->dir) : 0);
    return error ? error : core_agree(topo->comm, leads ? store_dir_clear(&topo->dir) : 0);
}

static int count_shard(const struct store *directory, int rank, void *count)
{
    (void)directory, (void)rank;
    ++*(int *)count;
    return 0;
}

static int delete_found(struct store_topology *topo, int64_t version)
{
    int found = 0, error = 0;
    if (topo->dir.lock)
        error = version < 0 ? store_dir_each_shard(topo->dir.directory, count_shard, &found)
                            : store_dir_forget(&topo->dir, version, &found);
    int64_t none = !found;
    error = core_agree(topo->comm, error);
    if (error || (error = store_topology_min(topo, &none, 1)))
        return error;
    if (none)
        return core_fail(MPI_ERR_NO_SUCH_FILE, "no store has %s",
                         version < 0 ? "it" : "that version");
    return version < 0 ? store_topology_clear(topo) : 0;
}

int store_set_delete(MPI_Comm comm, const struct store_set_options *options, int64_t version)
{
    struct store_topology topo;
    int error = store_topology_open(comm, options, false, &topo);
    if (!error) {
        error = store_topology_error(&topo, delete_found(&topo, version));
        store_dir_close(&topo.dir);
        /* The name is free on all stores before any rank goes on to use it. */
        error = core_agree(topo.comm, error);
    }
    store_topology_close(&topo);
    return error;
}
