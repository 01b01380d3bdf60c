/*
 * Only whoever is granted a block makes it its shard's, and after a handover not until the home
 * knows. So a block never has two owners. For a moment it may have none, and askers then wait.
 */
#include "mpiio-cache/rpc/directory.h"

#include "mpiio-cache/shard/ownership.h"

int cache_directory_serve(struct cache_shard *shard, struct core_request *request)
{
    const struct cache_head *head = request->head;
    size_t count = head->b;
    bool written = false;
    int outcome;
    if (head->operation == CACHE_CLAIM)
        outcome =
            cache_directory_claim(shard, head->origin, head->a, head->needed, &count, request->in);
    else if (head->operation == CACHE_HANDOVER)
        outcome = cache_blocks_give(shard, head->a, head->needed, &count, &written);
    else
        outcome = cache_directory_assign(shard, head->origin, head->a, count);
    request->result[0] = outcome ? outcome : (int64_t)count;
    request->result[1] = written;
    return CORE_MAX(outcome, 0);
}

/* How many blocks there are from `first` to `last`, within the zone. */
static size_t count_to(int64_t first, int64_t last)
{
    return CORE_MIN(last, first | (CACHE_ZONE_BLOCKS - 1)) - first + 1;
}

/* Gives an outcome too. */
static int call(struct cache_shard *shard, uint32_t index, struct core_request *request)
{
    shard->pool->control->requests += index != shard->policy.index;
    int error = cache_send(shard, index, request);
    return error ? error : (int)CORE_MIN(request->result[0], 0);
}

static int claim(struct cache_shard *shard, struct cache_need need, struct cache_block *blocks)
{
    uint32_t owners[CACHE_ZONE_BLOCKS], own = shard->policy.index + 1;
    size_t count = count_to(need.first, need.wanted);
    struct cache_head head = cache_head_of(shard, CACHE_CLAIM, need.first, (int64_t)count);
    head.needed = count_to(need.first, need.last);
    struct core_request request = {
        .head = &head, .head_size = sizeof head, .in = owners, .in_size = count * sizeof *owners};
    int error = call(shard, cache_home_of(shard, need.first), &request);
    for (int64_t i = 0; i < request.result[0] && !error; i++) {
        uint32_t unknown = 0;
        if (owners[i] & CACHE_GRANTED)
            error = cache_block_take(shard, need.first + i, &blocks[i], true, false);
        else if (owners[i] != own)
            atomic_compare_exchange_strong(&blocks[i].owner, &unknown, owners[i]);
    }
    return error;
}

static int ask_for(struct cache_shard *shard, struct cache_need need, struct cache_block *blocks,
                   uint32_t owner)
{
    struct cache_head head = cache_head_of(shard, CACHE_HANDOVER, need.first,
                                           (int64_t)count_to(need.first, need.wanted));
    head.needed = need.purpose == CACHE_TO_WRITE;
    struct core_request request = {.head = &head, .head_size = sizeof head};
    int error = call(shard, owner, &request);
    int64_t count = request.result[0], written = request.result[1];
    if (error == CACHE_NOT_OWNER)
        cache_owner_forget(shard, need.first, owner);
    if (error || !count) {
        blocks->refused = !error;
        return error == CACHE_NOT_OWNER ? 0 : error;
    }
    head = cache_head_of(shard, CACHE_ASSIGN, need.first, count);
    error = call(shard, cache_home_of(shard, need.first), &request);
    for (int64_t i = 0; i < count && !error; i++)
        error = cache_block_take(shard, need.first + i, &blocks[i], false, written);
    return error;
}

int cache_owner_find(struct cache_shard *shard, struct cache_need need, uint32_t *owner)
{
    struct cache_block *block;
    int error = cache_block_find(shard, need.first, true, &block);
    for (int64_t since = 0; !error;) {
        uint32_t known = block->owner;
        *owner = known - 1;
        if (known && (*owner == shard->policy.index || block->refused || !need.purpose))
            break;
        if (since)
            core_pause(since);
        error = known ? ask_for(shard, need, block, *owner) : claim(shard, need, block);
        if (!block->owner && !since)
            since = core_now();
    }
    return error;
}

void cache_owner_forget(struct cache_shard *shard, int64_t number, uint32_t owner)
{
    struct cache_block *block;
    uint32_t hint = owner + 1;
    if (owner != shard->policy.index && !cache_block_find(shard, number, false, &block) && block)
        atomic_compare_exchange_strong(&block->owner, &hint, 0);
}
