#include "mpiio-cache/recovery/readers.h"

static int read_name(const struct store *store, const char *name, void *scanning)
{
    int error = cache_read_pool(store, name, scanning);
    return error ? error : cache_read_v1_folder(store, name, scanning);
}

int cache_scan(const struct store *store, const struct cache_scan *scan,
               cache_source_visitor *visit, void *context)
{
    return store_list(store, read_name, &(struct cache_scanning){scan, visit, context});
}

int cache_store_lock(const struct store *store, struct store_lock **lock)
{
    return store_lock_take(store, CACHE_STORE_LOCK, STORE_LOCK_CREATE, lock);
}

void cache_store_unlock(const struct store *store, struct store_lock *lock)
{
    if (lock)
        store_remove(store, CACHE_STORE_LOCK);
    store_lock_release(lock);
}
