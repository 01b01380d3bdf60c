/* Writing a source's records to the file. A replay that is cut short can be done again (I11). */
#ifndef CACHE_RECOVERY_REPLAY_H
#define CACHE_RECOVERY_REPLAY_H

#include "mpiio-cache/recovery/source.h"

/* The records of the transactions up to `committed`. Adds to *bytes, and flushes the file. */
int cache_source_replay(const struct cache_source *source, uint32_t committed, const char *file,
                        int64_t *bytes);

/*
 * Its intents. Those writes had not returned, so they may come after all others, or not at all.
 * Unless `always`, one is completed only if the file has some of it.
 */
int cache_source_fulfil(const struct cache_source *source, bool always, const char *file,
                        int64_t *bytes);

/* Opens a file for that, even one that may not be read. Gives an MPI error class. */
int cache_open_to_write(const char *name, int flags, struct backend_file **file);

#endif
