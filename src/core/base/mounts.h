/* The mount table, and the default store that follows from it. */
#ifndef CORE_MOUNTS_H
#define CORE_MOUNTS_H

#include <limits.h>

/* The user's directory on the first DAX mount of `table` that they can write, else in /dev/shm. */
void core_mounts_find_store(const char *table, char path[PATH_MAX]);

/* The same for this machine's table, which is read once. */
const char *core_mounts_default_store(void);

#endif
