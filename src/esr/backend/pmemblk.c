/* The `pmemblk` back end: a libpmemblk pool, whose blocks are each written whole or not at all.
 * Block 0 is the header, and the others are the slots. Blocks cannot be mapped, so the slots are
 * worked on in memory, and a commit writes the blocks that have changed, and then the header. */
#include "config.h"

#include "esr/backend/pool.h"

#ifdef HAVE_PMEMBLK

#include <libpmemblk.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK = 32 << 10,  /* each write has several fences, so blocks are large */
    SPARE_BLOCKS = 600 /* libpmemblk keeps 256 to write to, and wants as many in use */
};

struct blocks {
    struct esr_pool pool;
    size_t count;
    char *image; /* of all blocks */
    bool *changed;
};

static size_t blocks_of(const struct esr_storage *storage)
{
    return 1 + (storage->bytes + BLOCK - 1) / BLOCK;
}

static void *create_handle(const char *path, const struct esr_storage *storage)
{
    return pmemblk_create(path, BLOCK, storage->persistent_bytes, 0600);
}

static void *open_handle(const char *path)
{
    return pmemblk_open(path, BLOCK);
}

static void close_handle(void *handle)
{
    pmemblk_close(handle);
}

static bool check(const char *path)
{
    return pmemblk_check(path, BLOCK) == 1;
}

const struct esr_pool_driver esr_pool_blk = {create_handle, open_handle, close_handle, check,
                                             pmemblk_errormsg};

static int open_pool(struct esr_storage *storage, const char *name, const struct core_hints *hints)
{
    struct blocks *self = storage->self = calloc(1, sizeof *self);
    if (!self)
        return core_fail_memory();
    self->count = blocks_of(storage);
    self->image = esr_alloc(self->count, BLOCK);
    self->changed = calloc(self->count, sizeof *self->changed);
    if (!self->image || !self->changed)
        return core_fail_memory();
    storage->ram_bytes = self->count * BLOCK;
    storage->persistent_bytes = (self->count + self->count / 1024 + SPARE_BLOCKS) * BLOCK;
    ESR_TRY(esr_pool_attach(&self->pool, &esr_pool_blk, storage, name, hints));
    if (pmemblk_nblock(self->pool.handle) < self->count)
        return esr_pool_damaged(&self->pool);
    for (size_t i = 0; i < self->count; i++) /* one that was never written reads as zeros */
        if (pmemblk_read(self->pool.handle, self->image + i * BLOCK, (long long)i) != 0)
            return esr_pool_fail(&self->pool, "read");
    memcpy(&storage->header, self->image, storage->header_bytes);
    storage->slots = (double *)(self->image + BLOCK);
    return MPI_SUCCESS;
}

static void flush_pool(struct esr_storage *storage, const double *at, size_t count)
{
    struct blocks *self = storage->self;
    size_t offset = (size_t)((const char *)at - self->image);
    for (size_t i = offset / BLOCK; i * BLOCK < offset + count * sizeof *at; i++)
        self->changed[i] = true;
}

/* A write is durable when it returns, so the header, which comes last, follows all that it lists.
 */
static int commit_pool(struct esr_storage *storage)
{
    struct blocks *self = storage->self;
    esr_pool_touch(&self->pool);
    memcpy(self->image, &storage->header, storage->header_bytes);
    self->changed[0] = true;
    for (size_t i = self->count; i-- > 0;) {
        if (!self->changed[i])
            continue;
        store_persist_point();
        if (pmemblk_write(self->pool.handle, self->image + i * BLOCK, (long long)i) != 0)
            return esr_pool_fail(&self->pool, "commit to");
        self->changed[i] = false;
    }
    return MPI_SUCCESS;
}

static void close_pool(struct esr_storage *storage, bool drop)
{
    struct blocks *self = storage->self;
    if (!self)
        return;
    esr_pool_detach(&self->pool, drop);
    free(self->image);
    free(self->changed);
    free(self);
}

const struct esr_backend esr_backend_pmemblk = {open_pool, flush_pool, commit_pool, close_pool,
                                                esr_pool_probe};

#endif
