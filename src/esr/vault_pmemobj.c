/* The `pmemobj` back end: a libpmemobj pool whose root object is the note and then the slots. The
 * note changes in a transaction. The slots are flushed as pmem_flush says, like any store file. */
#include "esr/vault.h"

#include "store/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <libpmemobj.h>
#include <stdlib.h>
#include <string.h>

static const char DIRECTORY[] = "pools";
static const char LAYOUT[] = "mpipmem-pcg";

enum { NAME_ROOM = CORE_NAME_MAX + 32 };

struct pool {
    struct store *store, *directory;
    char name[NAME_ROOM];
    PMEMobjpool *handle;
    struct esr_note *note;
    struct store_map view; /* of the pool's own mapping */
};

/* libpmemobj wants a path. This one goes through the directory that was checked. */
static void path_of(const struct pool *pool, const char *name, char path[PATH_MAX])
{
    (void)snprintf(path, PATH_MAX, "/proc/self/fd/%d/%s", pool->directory->fd, name);
}

static int fail(const struct pool *pool, const char *action)
{
    if (errno == EWOULDBLOCK)
        return core_fail(MPI_ERR_FILE_IN_USE, "%s/%s is in use by another solve",
                         pool->directory->path, pool->name);
    return core_fail(MPI_ERR_IO, "cannot %s the pool %s/%s: %s", action, pool->directory->path,
                     pool->name, pmemobj_errormsg());
}

static size_t root_bytes(const struct esr_vault *vault)
{
    return sizeof(struct esr_note) + STORE_PAGE + vault->bytes;
}

/* A pool whose making was cut short cannot be opened, so it gets its name only when it is whole. */
static int create(struct pool *pool, size_t root, size_t size)
{
    char draft[NAME_ROOM + 8];
    char path[PATH_MAX];
    (void)snprintf(draft, sizeof draft, "%s.new", pool->name);
    path_of(pool, draft, path);
    ESR_TRY(store_remove(pool->directory, draft));
    pool->handle = pmemobj_create(path, LAYOUT, size, 0600);
    if (pool->handle && !OID_IS_NULL(pmemobj_root(pool->handle, root)))
        return store_rename(pool->directory, draft, pool->name);
    int error = fail(pool, "create");
    store_remove(pool->directory, draft);
    return error;
}

static int find_or_create(struct pool *pool, const struct esr_vault *vault, bool afresh)
{
    if (store_has(pool->directory, pool->name)) {
        char path[PATH_MAX];
        path_of(pool, pool->name, path);
        pool->handle = pmemobj_open(path, LAYOUT);
        if (pool->handle)
            return pmemobj_root_size(pool->handle) == root_bytes(vault)
                       ? MPI_SUCCESS
                       : core_fail(MPI_ERR_IO, "the pool %s/%s is damaged", pool->directory->path,
                                   pool->name);
        if (!afresh || errno == EWOULDBLOCK)
            return fail(pool, "open");
    }
    return create(pool, root_bytes(vault), vault->persistent_bytes);
}

static int open_pool(struct esr_vault *vault, const char *name, const struct core_hints *hints)
{
    struct pool *pool = vault->self = calloc(1, sizeof *pool);
    if (!pool)
        return core_fail_memory();
    struct core_hints resolved = *hints;
    ESR_TRY(store_open_hinted(&resolved, &pool->store));
    ESR_TRY(store_open_child(pool->store, DIRECTORY, true, &pool->directory));
    (void)snprintf(pool->name, sizeof pool->name, "%s.%016" PRIx64, name,
                   core_hash_text(hints->namespace_, 0));
    vault->persistent_bytes = core_round_up(PMEMOBJ_MIN_POOL + root_bytes(vault), CORE_MIB);
    ESR_TRY(find_or_create(pool, vault, hints->version == CORE_VERSION_NONE));

    char *root = pmemobj_direct(pmemobj_root(pool->handle, root_bytes(vault)));
    pool->note = (struct esr_note *)root;
    pool->view = (struct store_map){
        .base = (char *)pool->handle, .flush = pool->store->flush, .path = pool->name};
    if (hints->version != CORE_VERSION_NONE)
        vault->note = *pool->note;
    char *after = root + sizeof *pool->note;
    vault->slots = (double *)(after + -(uintptr_t)after % STORE_PAGE);
    vault->streams = store_can_stream(pool->view.flush);
    return MPI_SUCCESS;
}

static void flush_pool(struct esr_vault *vault, const double *at, size_t count)
{
    store_flush(&((struct pool *)vault->self)->view, at, count * sizeof *at);
}

static int commit_pool(struct esr_vault *vault)
{
    struct pool *pool = vault->self;
    ESR_TRY(store_fence(&pool->view)); /* the slots, before the note that lists them */
    store_persist_point();
    if (pmemobj_tx_begin(pool->handle, NULL, TX_PARAM_NONE) == 0 &&
        pmemobj_tx_add_range_direct(pool->note, sizeof *pool->note) == 0) {
        *pool->note = vault->note;
        pmemobj_tx_commit();
    }
    return pmemobj_tx_end() == 0 ? MPI_SUCCESS : fail(pool, "commit to");
}

static void close_pool(struct esr_vault *vault, bool drop)
{
    struct pool *pool = vault->self;
    if (!pool)
        return;
    if (pool->handle && drop && store_remove(pool->directory, pool->name) != MPI_SUCCESS)
        core_warn("%s", core_message());
    if (pool->handle)
        pmemobj_close(pool->handle);
    store_close(pool->directory);
    store_close(pool->store);
    free(pool);
}

const struct esr_vault_ops esr_vault_pmemobj = {open_pool, flush_pool, commit_pool, close_pool};
