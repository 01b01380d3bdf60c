/*
 * A part's dealings with the real file. It records them, in its status and in the marker, before
 * it has them: recovery must know whether data is missing, and tell our writes from a stranger's.
 */
#ifndef CACHE_SHARD_INTENT_H
#define CACHE_SHARD_INTENT_H

#include "mpiio-cache/shard/shard.h"

/* The real file as it is now, with no intent. */
int cache_ledger_stamp(struct cache_part *part, struct cache_stamp *stamp);

/* File systems round time stamps, so only an older one can prove a file unchanged. Else 0. */
static inline int64_t cache_ledger_settled_ctime(int64_t ctime)
{
    return core_date() - ctime > 2 * CORE_SECOND ? ctime : 0;
}

/* Records, in the part alone, that its clean blocks are those of the file with this stamp. */
int cache_ledger_restamp(struct cache_part *part, struct cache_stamp stamp);

/* Takes note of the real file's size. The caller holds all stripes, or is alone. */
void cache_ledger_found_size(struct cache_part *part, int64_t size);

/* Whether the real file surely has nothing in the block, as far as this cache goes. */
bool cache_ledger_is_hole(const struct cache_part *part, uint64_t block);

/* Moves between CACHE_SYNCED and CACHE_UNSYNCED. With `flush`, the marker is flushed. */
int cache_ledger_set_phase(struct cache_part *part, enum cache_phase phase, bool flush);

/* Lets go of the marker, which is about to be removed. */
void cache_ledger_close_marker(struct cache_part *part);

/* Every batch and every change of size lies between these. The end flushes the file if asked. */
int cache_ledger_begin(struct cache_part *part, bool resizing);
int cache_ledger_end(struct cache_part *part, bool flush);

/* Gathers writes to one chunk of the real file into few requests. Data must outlast the batch. */
struct cache_batch {
    struct cache_part *part;
    int error;
    size_t count;
    struct backend_iovec pieces[512];
};
void cache_batch_start(struct cache_batch *batch, struct cache_part *part);
void cache_batch_add(struct cache_batch *batch, int64_t offset, const void *data, size_t length);
int cache_batch_finish(struct cache_batch *batch);

#endif
