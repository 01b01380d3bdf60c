/* The directories of versions that this process has used. */
#ifndef CACHE_CLIENT_REPOSITORIES_H
#define CACHE_CLIENT_REPOSITORIES_H

#include "core/hints/hints.h"

/* From now on, versions that lie where these hints say follow their files' renames. */
void cache_repositories_add(const struct core_hints *hints);

#endif
