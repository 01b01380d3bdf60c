#ifndef CACHE_CLIENT_COUNTERS_H
#define CACHE_CLIENT_COUNTERS_H

#include "mpiio-cache/client/handle.h"

/* Prints what cache_report gives, on one line. */
void cache_print_counters(const struct cache *cache);

#endif
