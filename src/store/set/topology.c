/* The stores of a set's communicator, and its lock on each. */
#include "store/set/internal.h"

#include "core/collective.h"

#include <stdlib.h>
#include <string.h>

int store_site_least(const struct store_site *site, int64_t *values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = ~values[i];
    int error = core_allreduce_max(site->comm, values, count);
    for (int i = 0; i < count; i++)
        values[i] = ~values[i];
    return error;
}

int store_site_blame(const struct store_site *site, int error)
{
    if (!error)
        return 0;
    return core_fail(error, "%s \"%s\": %s", store_home_kind(&site->id), site->id.name,
                     core_message());
}

static int open_store(const struct store_set_options *options, struct store_site *site)
{
    /* Programs of one job may differ in name and directory, and so in the default namespace. */
    char *namespace_ = site->hints.namespace_;
    int error = core_broadcast(namespace_, sizeof site->hints.namespace_, 0, site->comm);
    if (!error)
        error = store_home_identify(options->kind, options->name, namespace_, &site->id);
    if (!error)
        error = store_open_hinted(&site->hints, &site->store);
    return core_hints_refuse(site->comm, error);
}

/* Ranks belong together if they share the set's directory, which they may name differently. */
static int find_stores(struct store_site *site)
{
    int ranks;
    PMPI_Comm_size(site->comm, &ranks);
    site->id.rank = site->rank;
    site->id.ranks = ranks;
    uint64_t key = store_home_key(&site->id);
    struct core_place here = core_place_of(site->hints.path);
    here.store ^= key;
    struct core_place *places = calloc(ranks, sizeof *places);
    int64_t keys[] = {(int64_t)key, ~(int64_t)key};
    int error = core_agree(site->comm, places ? 0 : core_fail_memory());
    if (!error)
        error = core_from_mpi(PMPI_Allgather(&here, sizeof here, MPI_BYTE, places, sizeof here,
                                             MPI_BYTE, site->comm));
    if (!error)
        error = store_site_least(site, keys, 2);
    if (!error)
        error = core_agree(site->comm, core_stores_make(places, ranks, &site->stores));
    free(places);
    site->one_name = keys[0] == ~keys[1];
    for (int rank = 0; rank < site->rank && !error; rank++)
        site->seat += site->stores.of_rank[rank] == site->stores.of_rank[site->rank];
    return error;
}

static int take_lock(struct store_site *site, int flags)
{
    int error = store_home_open(site->store, store_home_key(&site->id), flags | STORE_LOCK_RETRY,
                                &site->home);
    if (error == MPI_ERR_FILE_IN_USE)
        return core_fail(error,
                         "the name is in use, by this job or another, in %s: free it, or "
                         "set pmem_namespace",
                         site->store->path);
    return error == MPI_ERR_NO_SUCH_FILE && !(flags & STORE_LOCK_CREATE) ? 0 : error;
}

/* The leader shuts others out. Then all ranks share the lock, so it lasts while any one does. */
static int lock(struct store_site *site, bool create)
{
    int error = site->seat == 0 ? take_lock(site, create ? STORE_LOCK_CREATE : 0) : 0;
    if (!error && create && site->seat == 0)
        store_lock_change(site->home.lock, STORE_LOCK_SHARED);
    error = core_agree(site->comm, error);
    if (!error && create)
        error = core_agree(site->comm,
                           site->seat ? take_lock(site, STORE_LOCK_SHARED | STORE_LOCK_CREATE) : 0);
    return store_site_blame(site, error);
}

int store_site_open(MPI_Comm comm, const struct store_set_options *options, bool create,
                    struct store_site *site)
{
    *site = (struct store_site){.comm = MPI_COMM_NULL, .hints = *options->hints};
    int is_inter = 0;
    PMPI_Comm_test_inter(comm, &is_inter);
    if (is_inter)
        return core_fail(MPI_ERR_COMM, "an intercommunicator cannot have persistent objects");
    /* Unlike MPI_Comm_dup, this runs none of the program's attribute callbacks. */
    int error = core_from_mpi(PMPI_Comm_split(comm, 0, 0, &site->comm));
    if (error)
        return error;
    PMPI_Comm_set_errhandler(site->comm, MPI_ERRORS_RETURN);
    PMPI_Comm_rank(site->comm, &site->rank);
    error = open_store(options, site);
    if (!error)
        error = find_stores(site);
    return error ? error : lock(site, create);
}

void store_site_close(struct store_site *site)
{
    store_home_close(&site->home);
    store_close(site->store);
    core_stores_free(&site->stores);
    if (site->comm != MPI_COMM_NULL)
        PMPI_Comm_free(&site->comm);
}

int store_site_clear(struct store_site *site)
{
    bool leads = site->seat == 0 && site->home.lock;
    /* No part goes before all are condemned, or a crash would leave a set with parts missing. */
    int error = core_agree(site->comm, leads ? store_home_condemn(&site->home) : 0);
    return error ? error : core_agree(site->comm, leads ? store_home_clear(&site->home) : 0);
}

static int count_part(const struct store *directory, int rank, void *count)
{
    (void)directory, (void)rank;
    ++*(int *)count;
    return 0;
}

static int delete_found(struct store_site *site, int64_t version)
{
    int found = 0, error = 0;
    if (site->home.lock)
        error = version < 0 ? store_home_each(site->home.directory, count_part, &found)
                            : store_home_forget(&site->home, version, &found);
    int64_t none = !found;
    error = core_agree(site->comm, error);
    if (error || (error = store_site_least(site, &none, 1)))
        return error;
    if (none)
        return core_fail(MPI_ERR_NO_SUCH_FILE, "no store has %s",
                         version < 0 ? "it" : "that version");
    return version < 0 ? store_site_clear(site) : 0;
}

int store_set_delete(MPI_Comm comm, const struct store_set_options *options, int64_t version)
{
    struct store_site site;
    int error = store_site_open(comm, options, false, &site);
    if (!error) {
        error = store_site_blame(&site, delete_found(&site, version));
        store_home_close(&site.home);
        /* The name is free on all stores before any rank goes on to use it. */
        error = core_agree(site.comm, error);
    }
    store_site_close(&site);
    return error;
}
