/* What a recovery finds, and its means of acting on it. */
#ifndef CACHE_RECOVERY_INVENTORY_H
#define CACHE_RECOVERY_INVENTORY_H

#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/recovery/agent.h"
#include "mpiio-cache/recovery/recover.h"

/* A store that has something of the file, and the rank that acts in it. */
struct cache_location {
    struct cache_site site;
    int rank;
    uint64_t token;
};

/* A source, as the leader knows it. */
struct cache_found {
    struct cache_finding finding;
    size_t location;
    uint32_t source;
    bool chosen; /* it is the one from which its shard is recovered */
};

struct cache_inventory {
    struct cache_recovery *recovery;
    bool exists;
    struct backend_stat file;
    struct cache_location *locations;
    size_t location_count;
    struct cache_found *found; /* by cache, shard and copy */
    size_t count;
    struct cache_markers markers;
};

/* Finds the stores, of this host or of all, locks them, and lists what is there. Leave it anyway.
 */
int cache_inventory_take(struct cache_inventory *inventory, struct cache_recovery *recovery,
                         bool near);
void cache_inventory_leave(struct cache_inventory *inventory);

/* A request to several sources at once. */
struct cache_round {
    struct cache_agent_head head;
    struct cache_found *found;
    size_t count;
    bool (*wanted)(const struct cache_inventory *inventory,
                   const struct cache_found *found); /* or all */
    struct cache_evidence *evidence;                 /* of each, for CACHE_AGENT_EXAMINE */
    int64_t bytes;                                   /* that they have written */
};

int cache_inventory_ask(const struct cache_inventory *inventory, struct cache_round *round);

#endif
