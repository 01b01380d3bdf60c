#ifndef CACHE_CLIENT_NAMES_H
#define CACHE_CLIENT_NAMES_H

#include "core/hints/hints.h"

/* From now on, versions that lie where these hints say follow their files' renames. */
void cache_names_watch_versions(const struct core_hints *hints);

/* Removes the markers that cache_before_rename made, once their caches have ended. */
void cache_names_tend(void);

#endif
