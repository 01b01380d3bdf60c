/* Looks at states without opening them. Exported for mpipmem-ipv's runtime, which is linked into
 * programs, so these must stay as they are. Both are local, and take their hints from the
 * environment and the hints file; an open reports what is wrong with those. */
#ifndef STATE_INSPECT_H
#define STATE_INSPECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `data` is what some rank has under the key in the newest version, or NULL. */
typedef void state_inspector(const char *name, int64_t version, const void *data, size_t bytes,
                             void *context);

/* Visits the states of this rank's store and namespace whose names start with `prefix`. Another job
 * may be using one, so the data is only a hint of what an open would find. */
void mpipmem_state_inspect(const char *prefix, const char *key, state_inspector *visit,
                           void *context);

struct state_settings {
    bool has_copies; /* on other stores */
    bool flushes;    /* a commit spends time on making bytes durable */
};

struct state_settings mpipmem_state_settings(const char *name);

#endif
