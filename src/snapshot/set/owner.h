/* Which run a window or state belongs to, and so its namespace and the place of its snapshots. */
#ifndef SNAPSHOT_SET_OWNER_H
#define SNAPSHOT_SET_OWNER_H

#include "snapshot/set/series.h"

/*
 * Collective. Describes the set `name`. If the namespace is the default, it is replaced by that of
 * the working directory's earlier runs, wherever the directory then was. `directory` is left empty
 * if the set can have no snapshots, which is an error only if the hints ask for some.
 */
int snapshot_owner_find(MPI_Comm comm, uint32_t kind, const char *name, struct core_hints *hints,
                        struct snapshot_owner *owner);

/* Reads the tag that a set has in one store, if it has any. */
bool snapshot_owner_read_tag(const struct store *directory, struct snapshot_owner *owner);

#endif
