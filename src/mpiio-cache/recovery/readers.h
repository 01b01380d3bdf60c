/* The reader of each format. Given a name in a store that is not its own, one does nothing. */
#ifndef CACHE_RECOVERY_READERS_H
#define CACHE_RECOVERY_READERS_H

#include "mpiio-cache/recovery/scan.h"

struct cache_scanning {
    const struct cache_scan *scan;
    cache_source_visitor *visit;
    void *context;
};

int cache_read_pool(const struct store *store, const char *name,
                    const struct cache_scanning *scanning);
int cache_read_v1_folder(const struct store *store, const char *name,
                         const struct cache_scanning *scanning);

static inline bool cache_scan_wants(const struct cache_scan *scan, const char *name,
                                    const struct backend_id *id)
{
    return !scan->file || strcmp(name, scan->file) == 0 ||
           (scan->id && backend_id_matches(scan->id, id));
}

/* Hands a source to the visitor, unless there is an `error`, and closes it unless it is kept. */
static inline int cache_scan_deliver(const struct cache_scanning *scanning,
                                     struct cache_source *source, int error)
{
    if (!error)
        error = scanning->visit(source, scanning->context);
    if (!source->kept)
        cache_source_close(source);
    return error;
}

/* With the store's lock: removes the dead pools that hold nothing, and frees what it can of the
 * rest. */
void cache_pools_trim(const struct store *store);

#endif
