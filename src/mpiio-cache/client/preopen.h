/* What comes before a file is opened, beyond cache_prepare. */
#ifndef CACHE_CLIENT_PREOPEN_H
#define CACHE_CLIENT_PREOPEN_H

#include "mpiio-cache/cache.h"

/*
 * Collective. A read-only open at a version leaves the file as it is: this restores the version to
 * a temporary file, and gives its name, or "" for any other open.
 */
int cache_copy_version(const struct cache_opening *opening, char copy[BACKEND_NAME_MAX]);

/* Waits while a live cache other than `own` has synced data on its way to the file. */
int cache_await_drains(const char *file, uint64_t own);

/* Whether this rank's store has the file for a live cache of this job. */
bool cache_store_has_open(const struct core_hints *hints, const char *file,
                          const struct backend_stat *status);

#endif
