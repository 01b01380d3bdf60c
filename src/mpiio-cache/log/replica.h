/*
 * A journal: the writes that one part took since it was last written back, kept in another store.
 *
 * A writer goes to the part first, and labels its entry with the part's epoch at that time. So a
 * pass of write-back that began epoch E has made every entry below E needless, whenever it arrives.
 */
#ifndef CACHE_LOG_REPLICA_H
#define CACHE_LOG_REPLICA_H

#include "mpiio-cache/shard/shard.h"

/* What pmem_log_size defaults to in a store. */
static inline int64_t cache_journal_share(const struct store *store)
{
    return store_medium_share(store->fd, store->medium) / 8;
}

/* plan->capacity is its bound in bytes. The caller holds the folder's gate. */
int cache_journal_create(const struct store *folder, const struct cache_plan *plan,
                         struct cache_piece *journal);

/* Joins the other processes that use it. */
int cache_journal_attach(const struct store *folder, struct cache_label label,
                         struct cache_piece *journal);

/*
 * Makes a write durable. If there is no room, *full is set, and stays so for all writers until a
 * trim empties the journal: they have the part written back instead.
 */
int cache_journal_append(struct cache_piece *journal, uint64_t epoch, const struct cache_run *runs,
                         size_t count, const void *data, bool *full);

/* Drops the entries of epochs below `floor`. */
int cache_journal_trim(struct cache_piece *journal, uint64_t floor);

/* Checks every entry of a journal that is merely open, and gives the bytes that still count. */
int cache_journal_check(const struct cache_piece *journal, int64_t *bytes);

/* Compares those with the real file. Having no witnesses, a journal finds no block contrary. */
int cache_journal_examine(const struct cache_piece *journal, struct cache_evidence *evidence);

/* Writes those to the real file, in order, and flushes it. The journal has been checked. */
int cache_journal_replay(const struct cache_piece *journal);

#endif
