#include "mpiio-cache/shard/drain.h"

#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/generation.h"
#include "mpiio-cache/shard/write.h"

void cache_shard_keep_failure(struct cache_shard *shard, int error)
{
    struct cache_control *control = shard->control;
    char message[CORE_MESSAGE_MAX];
    snprintf(message, sizeof message, "%s", core_message());
    if (!cache_mutex_lock(shard->pool, &control->header)) {
        control->error = error;
        memcpy(control->message, message, sizeof message);
        cache_mutex_unlock(&control->header);
    }
    core_describe("%s", message);
}

int cache_shard_failure(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    int error = cache_mutex_lock(shard->pool, &control->header);
    if (error)
        return error;
    error = core_fail(core_nonzero(control->error), "%s", control->message);
    cache_mutex_unlock(&control->header);
    return error;
}

int cache_shard_await(struct cache_shard *shard)
{
    const struct cache_control *control = shard->control;
    uint32_t prepared = control->prepared;
    for (int64_t since = core_now(); control->completed < CORE_MIN(prepared, control->prepared);
         core_pause(since)) {
        if (control->failed)
            return cache_shard_failure(shard);
        if (control->aborted && cache_is_transactional(shard))
            return cache_shard_refusal(shard);
        if (!cache_generation_help(shard) && shard->pool->control->broken)
            return cache_mutex_lock(shard->pool, &shard->control->header);
    }
    return 0;
}

/* ---- Under the drain's lock ---- */

/* The file has been cut by now (I10), so the index need no longer pretend that. */
static int take_cut(struct cache_shard *shard, struct cache_generation *generation)
{
    struct cache_control *control = shard->control;
    int64_t cut = generation->cut;
    int error = cut == CACHE_UNCUT ? 0 : cache_shard_invalidate(shard, cut);
    if (error || cut == CACHE_UNCUT)
        return error;
    cache_lower(&control->data_end, cut);
    generation->cut = CACHE_UNCUT;
    control->cuts--;
    return 0;
}

static bool is_in_oldest(struct cache_shard *shard, int64_t offset)
{
    struct cache_block *block;
    return !cache_block_find(shard, cache_block_of(offset), false, &block) && block &&
           block->oldest == shard->control->oldest;
}

static int retire(struct cache_shard *shard, const struct cache_generation *generation,
                  const struct cache_written *written)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    header.retired = generation->last_order;
    header.spilled = generation->spilled ? 0 : header.spilled;
    for (int i = 0; i < CACHE_FINGERPRINTS && written; i++) {
        if (is_in_oldest(shard, header.fingerprints[i].offset))
            header.fingerprints[i] = (struct cache_fingerprint){0};
    }
    for (size_t i = 0; written && i < CORE_MIN(written->count, CORE_COUNT(written->fingerprints));
         i++)
        cache_fingerprints_add(&header, written->fingerprints[i]);
    return cache_shard_publish(shard, &header);
}

static int drain_oldest(struct cache_shard *shard, bool flush)
{
    struct cache_control *control = shard->control;
    struct cache_generation *generation = cache_generation(control, control->oldest);
    struct cache_written written = {0};
    int error = cache_pool_map(shard->pool, shard->pool->control->views);
    if (error || (error = take_cut(shard, generation)))
        return error;
    if (!generation->segments && !generation->spilled)
        return cache_generation_fold(shard, true);
    if ((error = cache_generation_write(shard, &written)))
        return error;
    /* The file is as safe as the records are before they go (I6). */
    if (flush || shard->policy.careful)
        error = cache_file_flush(shard);
    else
        control->exposed = true;
    if (error || (error = retire(shard, generation, &written)))
        return error;
    if (!control->cuts)
        cache_raise(&control->floor, written.end);
    return cache_generation_fold(shard, true);
}

struct goal {
    uint32_t serial; /* of the last generation to drain */
    int flags;
};

static int lead(struct cache_shard *shard, struct goal goal)
{
    struct cache_control *control = shard->control;
    int error = 0;
    while (!error && control->oldest <= goal.serial && !cache_shard_is_clean(shard)) {
        if (control->oldest == control->current)
            error = cache_generation_freeze(shard, false);
        if (!error)
            error = drain_oldest(shard, goal.flags & CACHE_DRAIN_FLUSH);
    }
    /* A close that has no need to flush must still tell of a flush that failed. */
    if (!error && goal.flags & (CACHE_DRAIN_FLUSH | (control->damaged ? CACHE_DRAIN_UNMARK : 0)))
        error = cache_file_flush(shard);
    if (!error && goal.flags & CACHE_DRAIN_UNMARK)
        error = cache_shard_unmark(shard);
    return error;
}

/* ---- Taking turns ---- */

static int drain(struct cache_shard *shard, struct goal goal)
{
    struct cache_control *control = shard->control;
    uint32_t failures = control->drain_failures;
    int error;
    for (int64_t since = 0;
         (error = cache_mutex_try(shard->pool, &control->drain)) == MPI_ERR_PENDING;) {
        if (goal.flags & CACHE_DRAIN_IF_IDLE)
            return 0;
        if (cache_generation_help(shard) || !since)
            since = core_now();
        core_pause(since);
    }
    if (error)
        return error;
    struct report_tally *tally = shard->tally;
    int64_t began = report_work_begins(tally);
    /* Of the ranks that came together, only one need find out that the disk is full. */
    if (control->drain_failures != failures) {
        error = cache_shard_failure(shard);
    } else if ((error = lead(shard, goal))) {
        cache_shard_keep_failure(shard, error);
        control->drain_failures++;
    }
    report_work_ends(tally, began);
    cache_mutex_unlock(&control->drain);
    return error;
}

int cache_shard_drain(struct cache_shard *shard, int flags)
{
    bool committed_only = cache_is_transactional(shard);
    int error = flags & CACHE_DRAIN_NOW || committed_only ? 0 : cache_shard_await(shard);
    return error ? error
                 : drain(shard, (struct goal){committed_only ? 0 : shard->control->current, flags});
}

int cache_shard_drain_committed(struct cache_shard *shard, uint32_t transaction, int flags)
{
    struct cache_control *control = shard->control;
    struct goal goal = {0, flags};
    struct cache_pause pause;
    /* Only a freeze gives a generation's place to another. */
    int error = cache_writers_pause(shard->pool, &pause);
    if (error)
        return error;
    for (uint32_t serial = control->oldest; serial < control->current; serial++) {
        if (cache_generation(control, serial)->transaction <= transaction)
            goal.serial = serial;
    }
    cache_writers_resume(shard->pool, &pause);
    return drain(shard, goal);
}

int cache_shard_discard(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    if (cache_shard_is_clean(shard))
        return cache_shard_unmark(shard);
    int error = cache_mutex_await(shard->pool, &control->drain);
    if (error)
        return error;
    while (!error && !cache_shard_is_clean(shard)) {
        if (control->oldest == control->current)
            error = cache_generation_freeze(shard, false);
        if (!error && !(error = retire(shard, cache_generation(control, control->oldest), NULL)))
            error = cache_generation_fold(shard, false);
    }
    cache_mutex_unlock(&control->drain);
    return error ? error : cache_shard_unmark(shard);
}
