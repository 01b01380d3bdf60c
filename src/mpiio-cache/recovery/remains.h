/* The remains of one cache: its sources and its markers, and what they add up to. */
#ifndef CACHE_RECOVERY_REMAINS_H
#define CACHE_RECOVERY_REMAINS_H

#include "mpiio-cache/recovery/inventory.h"

/* What has become of the file since: the rows of the table in verdict.c, in its order. */
enum cache_verdict {
    CACHE_COPIED,  /* this is a copy of it, and the markers were copied along */
    CACHE_RENAMED, /* it has another name in the same directory, or one that its job gave it */
    CACHE_DELETED,
    CACHE_REPLACED,
    CACHE_UNTOUCHED, /* nobody has changed it since the job's last write */
    CACHE_GIVEN_UP,  /* an earlier recovery went on without these records */
    CACHE_TRUNCATED,
    CACHE_REWRITTEN,
    CACHE_IN_DOUBT,
    CACHE_CONSISTENT, /* it has changed, but not in the bytes that the job wrote */
};

struct cache_remains {
    uint64_t cache, job;
    struct cache_found *found;
    size_t count;
    const struct cache_finding *sample; /* one that is described, or NULL */
    const struct cache_marker *marker;  /* one that is whole, or NULL */

    bool live, dying, aside, finished;
    bool complete; /* every copy of every shard has been found */
    bool creating; /* its open made the file */
    bool draining; /* its marker of a drain in the background is there */
    bool unmarked; /* a chosen source has records, but its marker is gone */
    bool has_records, has_intents, from_replica;
    int64_t bytes, last_write;
    uint32_t missing; /* shards that had unsynced data, and have no sound source */
    char loss[1024];  /* the first of them, in words */
    struct cache_scope scope;

    bool settled;    /* its sources are durable as they were read */
    bool superseded; /* its own job has replaced its file, which has no other name */
    enum cache_verdict verdict;
    struct cache_evidence evidence;
    char *other_name; /* the file's, if it is renamed or this is a copy */
};

/* Groups the inventory by cache, oldest first, and chooses the source of each shard. */
int cache_remains_list(struct cache_inventory *inventory, struct cache_remains **list,
                       size_t *count);
void cache_remains_free(struct cache_remains *list, size_t count);

/* Whether a name that led to one file now leads to another. */
bool cache_is_replaced(const struct backend_id *then, const struct backend_id *now);

/* Sets the verdict, and the evidence. */
int cache_remains_judge(const struct cache_inventory *inventory, struct cache_remains *remains);

/* What a verdict leads to, and why in words. */
enum cache_consequence { CACHE_APPLY, CACHE_ASK, CACHE_FILE_WINS, CACHE_NOT_ITS_OWN };
enum cache_consequence cache_consequence_of(enum cache_verdict verdict, const char **reason);

static inline bool cache_is_chosen(const struct cache_inventory *inventory,
                                   const struct cache_found *found)
{
    (void)inventory;
    return found->chosen;
}

static inline bool cache_remains_has_flag(const struct cache_remains *remains, uint32_t flag)
{
    return remains->sample && remains->sample->flags & flag;
}

#endif
