/* Writing through a handle. */
#include "mpiio-cache/shard/write.h"
#include "core/ending.h"
#include "mpiio-cache/client/access.h"
#include "mpiio-cache/recovery/sweep.h"
#include "mpiio-cache/rpc/size.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/room.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

static int write_here(struct cache_shard *shard, struct cache_batch *part, const char *data)
{
    int outcome = cache_shard_write(shard, part, data, false);
    if (outcome == CACHE_FULL && cache_pool_reclaim(shard->pool, shard->policy.limit))
        outcome = cache_shard_write(shard, part, data, false);
    return outcome == CACHE_FULL ? cache_shard_write_anyhow(shard, part, data) : outcome;
}

static int write_part(struct cache_access *access, uint32_t owner, struct cache_batch_head *head,
                      const char *data)
{
    struct cache *cache = access->cache;
    struct cache_shard *shard = cache->shard;
    struct cache_batch *part = &head->batch, sealed;
    size_t bytes = cache_batch_bytes(part), copies = shard->policy.copies;
    int outcome;
    if (owner == shard->policy.index) {
        outcome = write_here(shard, part, data);
    } else {
        head->head = cache_head_of(shard, CACHE_PUT, 0, 0);
        outcome = cache_access_send(
            access, owner, head,
            &(struct core_request){.out = data,
                                   .out_size = bytes,
                                   .in = &sealed,
                                   .in_size = copies ? cache_batch_size(part) : 0});
        part = &sealed;
    }
    if (outcome || !copies)
        return outcome;
    cache_count(cache, CACHE_MESSAGES, (int64_t)copies);
    cache_count(cache, CACHE_MESSAGE_BYTES, (int64_t)(copies * (cache_batch_size(part) + bytes)));
    return cache_replicate(shard, owner, part, data, bytes);
}

/* With `whole`, a crash leaves all of the batch or none (I3). */
static int write_batch(struct cache_access *access, struct cache_batch *batch, const char *data,
                       bool whole)
{
    struct cache_shard *shard = access->cache->shard;
    struct cache_batch_head head;
    cache_ref intent = 0;
    size_t done = 0, most = batch->count;
    int outcome = 0;
    while (done < batch->count && !outcome) {
        uint32_t owner = 0;
        outcome = cache_access_split(access, batch, done, most, &head.batch, &owner);
        if (!outcome && whole && !done && !intent && head.batch.count < batch->count)
            outcome = cache_shard_intend(shard, batch, data, &intent);
        if (!outcome && !(outcome = write_part(access, owner, &head, data))) {
            done += head.batch.count;
            data += cache_batch_bytes(&head.batch);
        } else if (outcome == CACHE_FULL && head.batch.count > 1 && cache_is_transactional(shard)) {
            most = 1;
            outcome = 0;
        } else {
            outcome = cache_access_retry(access, outcome, &head.batch, owner);
        }
    }
    for (bool direct = outcome == CACHE_NOT_CACHING; direct;) {
        struct cache_extent extent = cache_batch_join(batch, &done);
        outcome = cache_shard_write_file(shard, &extent, data);
        data += cache_extent_bytes(&extent);
        direct = !outcome && done < batch->count;
    }
    if (intent && outcome)
        CORE_KEEPING_MESSAGE(cache_shard_fulfil(shard, intent));
    return intent && !outcome ? cache_shard_fulfil(shard, intent) : outcome;
}

static int write_logged(struct cache_access *access, const struct cache_extent *extents,
                        size_t count, const char *data, bool whole)
{
    struct cache_shard *shard = access->cache->shard;
    struct cache_cutter cutter = cache_cutter(extents, count);
    struct cache_batch batch;
    int error = 0;
    for (int64_t at = 0; !error && cache_batch_fill(&batch, &cutter); at = cutter.packed) {
        /* Blocks that a request passes over are not its to claim. */
        if (count > 1 || (!cache_extent_is_contiguous(extents) && extents->stride > CACHE_BLOCK))
            access->end = 0;
        error = write_batch(access, &batch, data + at, whole);
        if (cache_shard_has_stream(shard))
            cache_shard_drain_early(shard);
        else
            cache_shard_drain_behind(shard);
    }
    return error;
}

/* A large write goes straight to the file, but for those blocks where it may not (I8). */
static int write_large(struct cache_access *access, struct cache_extent rest, const char *data)
{
    struct cache_shard *shard = access->cache->shard;
    int outcome = 0;
    while (rest.length && outcome <= 0) {
        int64_t done = 0, number = cache_block_of(rest.offset);
        uint32_t owner;
        if (!(outcome = cache_access_owner(access, number, &owner)) && owner == shard->policy.index)
            outcome = cache_shard_write_through(shard, &rest, data, &done);
        if (!done && outcome <= 0) {
            /* Another owner is likely to have the next blocks too. */
            int64_t blocks = owner == shard->policy.index ? 1 : CACHE_BATCH_BYTES / CACHE_BLOCK;
            done = CORE_MIN(rest.length, ((number + blocks) << CACHE_BLOCK_SHIFT) - rest.offset);
            outcome = write_logged(access, &(struct cache_extent){rest.offset, done, 0, 1}, 1, data,
                                   false);
        }
        rest.offset += done;
        rest.length -= done;
        data += done;
    }
    return outcome;
}

/* A write that the file system would refuse must fail now. In the log it would block the drain. */
static int check_end(struct cache_shard *shard, int64_t end)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    int64_t most = (int64_t)CORE_MIN(limit.rlim_cur, INT64_MAX);
    int64_t ahead = CORE_MIN(CORE_MAX(2 * end, CORE_GIB), most);
    if (end > most)
        raise(SIGXFSZ);
    if (end <= most && backend_accepts(shard->file, ahead))
        cache_raise(&shard->control->accepted, ahead);
    else if (end > most || !backend_accepts(shard->file, end))
        return cache_shard_check(shard, -EFBIG, "write");
    return 0;
}

static int write_checked(struct cache *cache, const struct cache_extent *extents, size_t count,
                         const char *data, int64_t end)
{
    struct cache_shard *shard = cache->shard;
    const struct cache_policy *policy = &shard->policy;
    struct cache_extent run = {extents->offset, cache_extent_bytes(extents), 0, 1};
    bool solid = count == 1 && cache_extent_is_contiguous(extents);
    if (solid && shard->control->bypass == CACHE_BYPASSED)
        return cache_shard_write_file(shard, &run, data);
    struct cache_access access = cache_access_begin(cache, CACHE_TO_WRITE, extents->offset, end);
    if (solid && run.length > CACHE_ATOMIC_MAX && policy->streams && policy->timed)
        return write_large(&access, run, data);
    return write_logged(&access, extents, count, data,
                        solid && run.length <= CACHE_ATOMIC_MAX &&
                            policy->levels & CORE_LEVEL_NODE && !cache_is_transactional(shard));
}

int cache_write(struct cache *cache, const struct cache_extent *extents, size_t count,
                const void *data)
{
    int64_t bytes = 0, end = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += cache_extent_bytes(&extents[i]);
        end = CORE_MAX(end, cache_extent_end(&extents[i]));
    }
    int error = cache_news(cache);
    if (!error && end > cache->shard->control->accepted)
        error = check_end(cache->shard, end);
    if (error || !bytes)
        return error;
    core_ending_enter();
    error = write_checked(cache, extents, count, data, end);
    core_ending_leave();
    if (error)
        return error;
    cache_count(cache, CACHE_BYTES_WRITTEN, bytes);
    return cache_size_extend(cache->shard, end);
}
