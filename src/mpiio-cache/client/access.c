#include "mpiio-cache/client/access.h"

#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/index.h"

/* A rank that goes on in sequence claims ahead: so many blocks at first, and then twice as many. */
enum { FIRST_WINDOW = 16 };

struct cache_access cache_access_begin(struct cache *cache, int purpose, int64_t start, int64_t end)
{
    struct cache_access access = {cache, purpose, end, 0, 0};
    if (cache_owns_all(cache->shard))
        return access;
    /* A manager that shares this core would answer only when this thread leaves it. */
    core_rpc_attend();
    if (atomic_exchange_explicit(&cache->next_offset, end, memory_order_relaxed) == start)
        access.ahead = CORE_MAX(cache->window, FIRST_WINDOW);
    else if (cache->window)
        cache->window = 0;
    return access;
}

bool cache_batch_fill(struct cache_batch *batch, struct cache_cutter *cutter)
{
    struct cache_extent cut;
    int64_t start = cutter->packed;
    for (batch->count = 0; batch->count < CACHE_BATCH_RECORDS &&
                           cutter->packed - start < CACHE_BATCH_BYTES && cache_cut(cutter, &cut);)
        batch->records[batch->count++] = cache_record_for(&cut);
    return batch->count;
}

/* The index has no room to say who owns what, so nobody can. */
static int give_up(struct cache_shard *shard)
{
    int error = cache_bypass_all(shard);
    if (error && cache_is_transactional(shard))
        return core_fail(MPI_ERR_NO_SPACE, "the store %s is full", shard->pool->store->path);
    if (error)
        return error;
    core_warn_once("%s goes straight to the file system, as a store is full",
                   cache_shard_name(shard));
    report_note(shard->tally, "a store was full");
    return CACHE_NOT_CACHING;
}

int cache_access_owner(struct cache_access *access, int64_t number, uint32_t *owner)
{
    struct cache *cache = access->cache;
    struct cache_shard *shard = cache->shard;
    *owner = shard->policy.index;
    if (shard->control->bypass)
        return CACHE_NOT_CACHING;
    if (cache_owns_all(shard))
        return 0;
    struct cache_block *block;
    if (!cache_block_find(shard, number, false, &block) && block && block->owner == *owner + 1)
        return 0;
    int64_t last = CORE_MAX(cache_block_of(access->end - 1), number);
    int outcome = cache_owner_find(
        shard, (struct cache_need){number, last, last + access->ahead, access->purpose}, owner);
    cache->window = CORE_MIN(2 * access->ahead, CACHE_ZONE_BLOCKS);
    return outcome == CACHE_FULL ? give_up(shard) : outcome;
}

int cache_access_split(struct cache_access *access, const struct cache_batch *batch, size_t first,
                       size_t most, struct cache_batch *part, uint32_t *owner)
{
    int64_t number = -1;
    for (part->count = 0; part->count < most && first + part->count < batch->count; part->count++) {
        const struct cache_record *record = &batch->records[first + part->count];
        if (cache_block_of(record->offset) != number) {
            uint32_t next;
            int outcome =
                cache_access_owner(access, number = cache_block_of(record->offset), &next);
            if (outcome || (part->count && next != *owner))
                return outcome;
            *owner = next;
        }
        part->records[part->count] = *record;
    }
    return 0;
}

int cache_access_send(struct cache_access *access, uint32_t owner, struct cache_batch_head *head,
                      struct core_request *request)
{
    struct cache *cache = access->cache;
    request->head = head;
    request->head_size = offsetof(struct cache_batch_head, batch) + cache_batch_size(&head->batch);
    cache_count(cache, CACHE_MESSAGES, 1);
    cache_count(cache, CACHE_MESSAGE_BYTES,
                (int64_t)(request->head_size + request->out_size + request->in_size));
    int error = cache_send(cache->shard, owner, request);
    if (!error && !request->result[0])
        cache_count(cache, CACHE_BYTES_REMOTE, (int64_t)cache_batch_bytes(&head->batch));
    return error ? error : (int)request->result[0];
}

int cache_access_retry(struct cache_access *access, int outcome, const struct cache_batch *part,
                       uint32_t owner)
{
    struct cache_shard *shard = access->cache->shard;
    if (outcome == CACHE_FULL)
        outcome = give_up(shard);
    if (outcome >= 0 || shard->control->bypass == CACHE_BYPASSED)
        return outcome > 0 ? outcome : CACHE_NOT_CACHING;
    for (size_t i = 0; outcome == CACHE_NOT_OWNER && i < part->count; i++)
        cache_owner_forget(shard, cache_block_of(part->records[i].offset), owner);
    core_pause(access->since = access->since ? access->since : core_now());
    return 0;
}
