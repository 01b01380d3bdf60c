/* Finding the sources in a store, without disturbing them. */
#ifndef CACHE_RECOVERY_SCAN_H
#define CACHE_RECOVERY_SCAN_H

#include "mpiio-cache/recovery/source.h"
#include "store/media/lock.h"

struct cache_scan {
    const char *file;            /* those of this name; NULL for all */
    const struct backend_id *id; /* and those of this file, by any name; may be NULL */
    bool with_own_job;
    bool thorough; /* read and check the records */
};

/* The source is closed after the visit, unless the visitor sets its `kept`. */
typedef int cache_source_visitor(struct cache_source *source, void *context);

/* A pool that cannot be read is visited whatever the file, with a finding that is not `described`.
 */
int cache_scan(const struct store *store, const struct cache_scan *scan,
               cache_source_visitor *visit, void *context);

#define CACHE_STORE_LOCK "recovery"

/*
 * Whoever changes what dead jobs left in a store holds this lock. If another does, it is
 * MPI_ERR_FILE_IN_USE.
 */
int cache_store_lock(const struct store *store, struct store_lock **lock);
void cache_store_unlock(const struct store *store, struct store_lock *lock);

#endif
