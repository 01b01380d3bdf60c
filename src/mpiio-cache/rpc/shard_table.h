/*
 * The live pieces that this process holds: for its handles, or as their *host*, which answers for
 * a piece to other stores until the cache's last handle is closed, wherever that is.
 */
#ifndef CACHE_RPC_SHARD_TABLE_H
#define CACHE_RPC_SHARD_TABLE_H

#include "mpiio-cache/shard/shard.h"

#include <sys/queue.h>

struct cache_held {
    struct cache_part part; /* of a journal, only part.piece is used */
    uint64_t store;         /* its identity */
    int users;
    bool hosted;
    LIST_ENTRY(cache_held) link;
};

/* Takes over a piece that was just made, as its host, and gives the caller a hold on it. */
int cache_held_host(struct cache_part *part, const struct store *store, struct cache_held **held);

/* Holds the piece of that store and file, mapping it unless the process has it already. */
int cache_held_attach(const struct store *store, const char *file, struct cache_label label,
                      struct cache_held **held);

/* Holds a piece that the process has, or gives NULL. */
struct cache_held *cache_held_find(struct cache_label label);

/* NULL is accepted. */
void cache_held_release(struct cache_held *held);

/* Ends the hosting of a piece, if this process does it. */
void cache_held_dismiss(struct cache_held *held);

/* Visits each part, or each of one file, holding it but no lock. Gives the first error. */
typedef int cache_held_visitor(struct cache_held *held, void *context);
int cache_held_each(const char *file, cache_held_visitor *visit, void *context);

#endif
