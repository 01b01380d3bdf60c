#include "mpiio-cache/shard/life.h"

#include "mpiio-cache/log/header.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/generation.h"
#include "mpiio-cache/shard/refresh.h"
#include "mpiio-cache/shard/table.h"

#include <stdlib.h>

/* Leaves a block of an earlier cache nothing but its frame, and that only if `sound`. */
static int inherit(struct cache_shard *shard, int64_t number, struct cache_block *block,
                   void *sound)
{
    (void)number;
    int error = *(const bool *)sound ? 0 : cache_block_invalidate(shard, block);
    *block = (struct cache_block){.frame = block->frame};
    if (block->frame) {
        struct cache_segment *segment = cache_segment_at(shard->pool, block->frame);
        segment->own &= cache_owns_all(shard);
        segment->frame = cache_owns_all(shard) ? CACHE_CLEAN : CACHE_UNCLAIMED;
    }
    return error;
}

static void reset(struct cache_control *control, const struct cache_policy *policy,
                  const struct backend_stat *status)
{
    /* What lies outside this range is the pool's list's, or the index's. */
    memset(&control->mode, 0,
           offsetof(struct cache_control, frames) - offsetof(struct cache_control, mode));
    memset(&control->root, 0, sizeof control->root);
    control->fetched = control->written_back = 0;
    pthread_mutex_t *mutexes[] = {&control->header,           &control->drain,
                                  &control->root.commit,      &control->root.completion,
                                  &control->sizing.reporting, &control->sizing.polling};
    for (size_t i = 0; i < CORE_COUNT(mutexes); i++)
        cache_mutex_init(mutexes[i]);
    control->mode = status->mode;
    control->size = control->sizing.told = control->data_end = control->floor =
        (int64_t)status->size;
    control->stamp = cache_stamp_of(status, &control->stamp_is_sure);
    control->unflushed = policy->flags & CACHE_WRITABLE;
    control->sizing.epoch = 1;
    control->oldest = 1;
    control->last = UINT32_MAX;
    control->root.opens = 1;
    cache_generation_start(control, 1, 1);
}

static int write_first_header(const struct cache_shard *shard, const char *name)
{
    const struct cache_policy *policy = &shard->policy;
    const struct cache_control *control = shard->control;
    struct cache_header header;
    memset(&header, 0, offsetof(struct cache_header, name));
    header.cache = policy->cache;
    header.created = core_date();
    header.file = control->identity.id;
    header.shards = policy->shards;
    header.index = policy->index;
    header.copies = policy->copies;
    header.levels = policy->levels;
    header.flags = policy->flags;
    header.state = CACHE_ACTIVE;
    if (control->stamp_is_sure)
        header.stamp = control->stamp;
    snprintf(header.name, sizeof header.name, "%s", name);
    return cache_header_write(shard->pool, shard->ref, &header);
}

int cache_shard_start(struct cache_pool *pool, cache_ref reserved,
                      const struct cache_policy *policy, const char *name,
                      const struct backend_stat *status, struct backend_file **file,
                      struct cache_shard **started)
{
    struct cache_control *control = cache_control_at(pool, reserved);
    struct cache_shard shard = {pool, reserved, control, *policy, .references = 0};
    bool sound = control->stamp_is_sure && cache_stamp_matches(control->stamp, status);
    int error = cache_blocks_each(&shard, 0, inherit, &sound);
    if (error)
        return error;
    reset(control, policy, status);
    if ((error = write_first_header(&shard, name)) ||
        (error = cache_mutex_lock(pool, &pool->control->mutex)))
        return error;
    control->policy = *policy;
    cache_mutex_unlock(&pool->control->mutex);
    error = cache_shard_attach(pool, policy->cache, file, policy->flags & CACHE_WRITABLE, started);
    if (!error)
        cache_shard_host(*started);
    return error;
}

static int set_state(struct cache_shard *shard, enum cache_header_state state, bool publish)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    header.state = state;
    return publish ? cache_shard_publish(shard, &header) : cache_shard_save(shard, &header);
}

int cache_shard_finish(struct cache_shard *shard)
{
    return set_state(shard, CACHE_FINISHED, false);
}

int cache_shard_end(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    bool retained = shard->policy.background && !shard->policy.scratch && control->frames &&
                    control->stamp_is_sure && !control->touched && !control->bypass;
    int error = cache_shard_discard(shard);
    if (error || (error = set_state(shard, retained ? CACHE_RETAINED : CACHE_FINISHED, true)))
        return error;
    control->phase = retained ? CACHE_RETAINING : CACHE_ENDED;
    cache_shard_dismiss(shard);
    return 0;
}

/* ---- Frames of a dead job ---- */

int cache_dormant_begin(struct cache_pool *pool, const struct cache_header *header,
                        const struct backend_stat *status, struct cache_shard *dormant)
{
    struct cache_identity identity = cache_identity_of(header->name, status);
    struct cache_sighting *others;
    size_t count;
    *dormant = (struct cache_shard){.pool = pool, .policy.limit = pool->control->share};
    int error = cache_shard_reserve(pool, &identity, &dormant->ref, &others, &count);
    free(others);
    if (error || !dormant->ref)
        return error ? error : CACHE_FULL;
    struct cache_control *control = dormant->control = cache_control_at(pool, dormant->ref);
    struct cache_header copy;
    cache_header_copy(&copy, header);
    if (!(error = cache_shard_invalidate(dormant, 0)))
        error = cache_header_write(pool, dormant->ref, &copy);
    control->stamp = header->stamp;
    control->stamp_is_sure = true;
    if (error)
        cache_dormant_end(dormant);
    return error;
}

int cache_dormant_add(struct cache_shard *dormant, int64_t number, const char *data)
{
    struct cache_pool *pool = dormant->pool;
    pthread_mutex_t *mutex = cache_block_mutex(dormant, number);
    struct cache_block *block;
    cache_ref frame;
    int error = cache_block_find(dormant, number, true, &block);
    if (error || (error = cache_mutex_lock(pool, mutex)))
        return error;
    if (!block->frame && !(error = cache_segments_take(pool, 1, dormant->policy.limit, &frame))) {
        memcpy(cache_frame_image(pool, frame)->data, data, CACHE_BLOCK);
        cache_frame_install(dormant, number, block, frame, cache_frame_sum(pool, frame));
    }
    cache_mutex_unlock(mutex);
    return error;
}

void cache_dormant_end(struct cache_shard *dormant)
{
    cache_shard_unreserve(dormant->pool, dormant->ref);
}
