/* The `pmemobj` back end: a libpmemobj pool whose root object is the header and then the slots. The
 * header changes in a transaction. The slots are flushed as pmem_flush says, like any store file.
 */
#include "esr/backend/storage.h"

#include "esr/backend/pool.h"
#include "store/media/nt_store.h"

#include <libpmemobj.h>
#include <stdlib.h>
#include <string.h>

static const char LAYOUT[] = "mpipmem-pcg";

struct pooled {
    struct esr_pool pool;
    struct esr_header *header;
    struct store_map view; /* of the pool's own mapping */
};

static size_t root_bytes(const struct esr_storage *storage)
{
    return storage->header_bytes + STORE_PAGE + storage->bytes;
}

static void *create_handle(const char *path, const struct esr_storage *storage)
{
    PMEMobjpool *handle = pmemobj_create(path, LAYOUT, storage->persistent_bytes, 0600);
    if (!handle || !OID_IS_NULL(pmemobj_root(handle, root_bytes(storage))))
        return handle;
    pmemobj_close(handle);
    return NULL;
}

static void *open_handle(const char *path)
{
    return pmemobj_open(path, LAYOUT);
}

static void close_handle(void *handle)
{
    pmemobj_close(handle);
}

static bool check(const char *path)
{
    return pmemobj_check(path, LAYOUT) == 1;
}

const struct esr_pool_driver esr_pool_obj = {create_handle, open_handle, close_handle, check,
                                             pmemobj_errormsg};

static int open_pool(struct esr_storage *storage, const char *name, const struct core_hints *hints)
{
    struct pooled *self = storage->self = calloc(1, sizeof *self);
    if (!self)
        return core_fail_memory();
    struct esr_pool *pool = &self->pool;
    storage->persistent_bytes = core_round_up(PMEMOBJ_MIN_POOL + root_bytes(storage), CORE_MIB);
    ESR_TRY(esr_pool_attach(pool, &esr_pool_obj, storage, name, hints));
    if (pmemobj_root_size(pool->handle) != root_bytes(storage))
        return esr_pool_damaged(pool);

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
    esr_pool_touch(&self->pool);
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
    esr_pool_detach(&self->pool, drop);
    free(self);
}

const struct esr_backend esr_backend_pmemobj = {open_pool, flush_pool, commit_pool, close_pool,
                                                esr_pool_probe};
