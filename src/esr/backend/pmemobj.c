/* The `pmemobj` back end: a libpmemobj pool whose root object is the header and then the slots. The
 * header changes in a transaction. The slots are flushed as pmem_flush says, like any store file.
 */
#include "esr/backend/storage.h"

#include "esr/backend/pool.h"
#include "store/media/nt_store.h"

#include <stdlib.h>
#include <string.h>

struct pooled {
    struct esr_pool pool;
    struct esr_header *header;
    struct store_map view; /* of the pool's own mapping */
};

static size_t root_bytes(const struct esr_storage *storage)
{
    return storage->header_bytes + STORE_PAGE + storage->bytes;
}

static int claim(struct esr_pool *pool, const char *name, const struct core_hints *hints)
{
    struct core_hints resolved = *hints;
    struct store *store = NULL;
    ESR_TRY(store_open_hinted(&resolved, &store));
    struct esr_pool_id id = {.namespace_ = esr_pool_namespace(hints->namespace_)};
    (void)snprintf(id.name, sizeof id.name, "%s", name);
    int error = esr_pool_claim(store, &id, pool);
    store_close(store);
    return error;
}

static int find_or_create(struct esr_pool *pool, const struct esr_storage *storage, bool afresh)
{
    if (afresh)
        ESR_TRY(esr_pool_remove(pool));
    if (!esr_pool_exists(pool))
        return esr_pool_create(pool, storage->persistent_bytes, root_bytes(storage));
    ESR_TRY(esr_pool_open(pool));
    if (pmemobj_root_size(pool->handle) != root_bytes(storage))
        return core_fail(MPI_ERR_IO, "the pool %s/%s is damaged", pool->directory->path,
                         pool->file);
    return MPI_SUCCESS;
}

static int open_pool(struct esr_storage *storage, const char *name, const struct core_hints *hints)
{
    struct pooled *self = storage->self = calloc(1, sizeof *self);
    if (!self)
        return core_fail_memory();
    struct esr_pool *pool = &self->pool;
    storage->persistent_bytes = core_round_up(PMEMOBJ_MIN_POOL + root_bytes(storage), CORE_MIB);
    ESR_TRY(claim(pool, name, hints));
    ESR_TRY(find_or_create(pool, storage, hints->version == CORE_VERSION_NONE));

    char *root = pmemobj_direct(pmemobj_root(pool->handle, root_bytes(storage)));
    self->header = (struct esr_header *)root;
    self->view = (struct store_map){
        .base = (char *)pool->handle, .flush = pool->directory->flush, .path = pool->file};
    memcpy(&storage->header, root, storage->header_bytes);
    char *after = root + storage->header_bytes;
    storage->slots = (double *)(after + -(uintptr_t)after % STORE_PAGE);
    storage->streams = store_can_stream(self->view.flush);
    return MPI_SUCCESS;
}

static void flush_pool(struct esr_storage *storage, const double *at, size_t count)
{
    store_flush(&((struct pooled *)storage->self)->view, at, count * sizeof *at);
}

static int commit_pool(struct esr_storage *storage)
{
    struct pooled *self = storage->self;
    ESR_TRY(store_fence(&self->view)); /* the slots, before the header that lists them */
    store_persist_point();
    if (pmemobj_tx_begin(self->pool.handle, NULL, TX_PARAM_NONE) == 0 &&
        pmemobj_tx_add_range_direct(self->header, storage->header_bytes) == 0) {
        memcpy(self->header, &storage->header, storage->header_bytes);
        pmemobj_tx_commit();
    }
    return pmemobj_tx_end() == 0 ? MPI_SUCCESS : esr_pool_fail(&self->pool, "commit to");
}

static void close_pool(struct esr_storage *storage, bool drop)
{
    struct pooled *self = storage->self;
    if (!self)
        return;
    if (self->pool.handle && drop && esr_pool_remove(&self->pool) != MPI_SUCCESS)
        core_warn("%s", core_message());
    esr_pool_release(&self->pool);
    free(self);
}

const struct esr_backend esr_backend_pmemobj = {open_pool, flush_pool, commit_pool, close_pool,
                                                esr_pool_probe};
