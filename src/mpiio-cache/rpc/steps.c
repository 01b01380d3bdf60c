#include "mpiio-cache/rpc/steps.h"

#include "core/base/job.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/life.h"
#include "mpiio-cache/shard/refresh.h"
#include "mpiio-cache/shard/room.h"
#include "mpiio-cache/shard/transaction.h"
#include "mpiio-cache/shard/write.h"

int cache_replicate(struct cache_shard *shard, uint32_t owner, const struct cache_batch *batch,
                    const char *data, size_t bytes)
{
    bool full = false;
    if (!shard->policy.copies || !batch->records->order)
        return 0;
    struct cache_replicas replicas = cache_replicas_of(shard, owner);
    int error = cache_replicas_append(&replicas, batch, data, bytes, &full);
    if (error || !full)
        return error;
    report_add(shard->tally, REPORT_FULL_JOURNALS, 1);
    return cache_ask(shard, owner, cache_head_of(shard, CACHE_RELIEVE, 0, 0), NULL);
}

/* ---- One shard's step ---- */

static int stop(struct cache_shard *shard)
{
    struct cache_pause pause;
    int error = cache_writers_pause(shard->pool, &pause);
    if (error)
        return error;
    enum cache_bypass caching = CACHE_CACHING;
    atomic_compare_exchange_strong(&shard->control->bypass, &caching, CACHE_STOPPING);
    cache_writers_resume(shard->pool, &pause);
    error = cache_shard_drain(shard, CACHE_DRAIN_UNMARK);
    return error ? error : cache_shard_invalidate(shard, 0);
}

static int resize(struct cache_shard *shard, int64_t size)
{
    struct cache_batch batch;
    batch.count = 1;
    batch.records[0] = (struct cache_record){.type = CACHE_RESIZE, .offset = size};
    int error = cache_shard_mark(shard);
    if (!error && !(error = cache_shard_clip(shard, size)))
        error = cache_shard_write(shard, &batch, "", false);
    if (error == CACHE_FULL)
        error = cache_shard_write_anyhow(shard, &batch, "");
    if (error < 0)
        return core_fail(MPI_ERR_NO_SPACE, "the store %s is full", shard->pool->store->path);
    return error ? error : cache_replicate(shard, shard->policy.index, &batch, "", 0);
}

static int fail(struct cache_shard *shard, const struct cache_head *head, const char *message)
{
    core_describe("%s", message);
    cache_shard_keep_failure(shard, (int)head->a);
    shard->control->failed = true;
    shard->control->failures += head->b;
    return 0;
}

/* Nobody may wait for a transaction after `committed`, which will never be drained. */
static int abort_after(struct cache_shard *shard, int64_t committed)
{
    struct cache_control *control = shard->control;
    control->aborted = true;
    /* A transaction that every header may hold stays until recovery has decided on it. */
    if (!cache_is_transactional(shard) && control->prepared > committed)
        control->prepared = (uint32_t)committed;
    control->last = (uint32_t)committed;
    control->committing = false;
    return 0;
}

static int take_transaction_step(struct cache_shard *shard, const struct cache_head *head,
                                 struct core_request *request)
{
    struct cache_control *control = shard->control;
    int error = 0;
    switch (head->operation) {
    case CACHE_STEP_RESIZE:
        return resize(shard, head->a);
    case CACHE_STEP_BEGIN:
        control->committing = true;
        return cache_shard_refusal(shard);
    case CACHE_STEP_PREPARE:
        /* An ending that came after BEGIN waits for this commit. */
        if (!control->committing || shard->pool->control->overtaken)
            error = cache_shard_refusal(shard);
        return error ? error : cache_shard_prepare(shard);
    case CACHE_STEP_ABORT:
        control->in_doubt = control->in_doubt || head->b;
        return abort_after(shard, head->a);
    case CACHE_STEP_TRUNCATED:
        return cache_shard_set_truncated(shard, head->a, head->b);
    case CACHE_STEP_DRAIN_COMMITTED:
        error = cache_shard_drain_committed(shard, head->a, (int)head->b);
        request->result[0] = !error && shard->policy.background && shard->policy.versioned &&
                             atomic_exchange(&control->unreported, false);
        return error;
    case CACHE_STEP_RESTAMP:
        return cache_shard_restamp(shard, (struct cache_stamp){head->a, head->b});
    case CACHE_STEP_COMPLETE:
        control->completed = head->a;
        control->failed = false;
        return 0;
    default:
        return fail(shard, head, request->out);
    }
}

static int take_step(struct cache_shard *shard, const struct cache_head *head,
                     struct core_request *request)
{
    enum cache_bypass stopping = CACHE_STOPPING;
    switch (head->operation) {
    case CACHE_STEP_DRAIN:
        return cache_shard_drain(shard, (int)head->a);
    case CACHE_STEP_REFRESH:
        return cache_shard_refresh(shard, head->a);
    case CACHE_STEP_BEFORE_RESIZE:
        return cache_shard_before_resize(shard, head->a);
    case CACHE_STEP_AFTER_RESIZE:
        return cache_shard_after_resize(shard, head->a, head->b);
    case CACHE_STEP_STOP:
        return stop(shard);
    case CACHE_STEP_BYPASS:
        atomic_compare_exchange_strong(&shard->control->bypass, &stopping,
                                       head->a ? CACHE_BYPASSED : CACHE_CACHING);
        return 0;
    case CACHE_STEP_FINISH:
        return cache_shard_finish(shard);
    case CACHE_STEP_END:
        return cache_shard_end(shard);
    default:
        return take_transaction_step(shard, head, request);
    }
}

/* ---- The tree, whose root is the shard at which the step began ---- */

static uint32_t first_child(const struct cache_shard *shard, const struct cache_head *head)
{
    uint32_t shards = shard->policy.shards;
    return (shard->policy.index + shards - head->origin) % shards * CACHE_CHILDREN + 1;
}

static uint32_t count_children(const struct cache_shard *shard, const struct cache_head *head)
{
    uint32_t first = first_child(shard, head), shards = shard->policy.shards;
    return head->alone || first >= shards ? 0 : CORE_MIN(shards - first, CACHE_CHILDREN);
}

bool cache_step_waits(const struct cache_shard *shard, const struct cache_head *head)
{
    switch (count_children(shard, head) ? CACHE_STEP_DRAIN : head->operation) {
    case CACHE_STEP_REFRESH:
    case CACHE_STEP_AFTER_RESIZE:
    case CACHE_STEP_BYPASS:
    case CACHE_STEP_BEGIN:
    case CACHE_STEP_ABORT:
    case CACHE_STEP_COMPLETE:
    case CACHE_STEP_FAIL:
    case CACHE_STEP_FINISH:
        return false;
    case CACHE_STEP_BEFORE_RESIZE:
    case CACHE_STEP_END:
        return shard->policy.copies || !cache_shard_is_clean(shard);
    default:
        return true;
    }
}

struct descent {
    struct cache_shard *shard;
    struct core_request *request;
    uint32_t children;
};

/* The shard's own step comes last, so that it runs while the children take theirs. */
static int descend(void *context, size_t i, void *room, struct core_request *request)
{
    const struct descent *descent = context;
    const struct cache_shard *shard = descent->shard;
    struct cache_head *head = memcpy(room, descent->request->head, sizeof *head);
    *request = (struct core_request){.head = head,
                                     .head_size = sizeof *head,
                                     .out = descent->request->out,
                                     .out_size = descent->request->out_size};
    if ((head->alone = i == descent->children))
        return core_job.rank;
    return cache_route(shard, (head->origin + first_child(shard, head) + i) % shard->policy.shards);
}

static int ascend(void *context, size_t i, struct core_request *request, int error)
{
    int64_t *greatest = &((const struct descent *)context)->request->result[0];
    (void)i;
    *greatest = CORE_MAX(*greatest, request->result[0]);
    return error;
}

int cache_step_serve(struct cache_shard *shard, struct core_request *request)
{
    const struct cache_head *head = request->head;
    struct descent descent = {shard, request, count_children(shard, head)};
    shard->pool->control->requests += descent.children;
    if (descent.children)
        return core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, descent.children + 1,
                                                   descend, ascend, .context = &descent});
    int error = take_step(shard, head, request);
    /* If the step has made the file shorter, it has done so on shard 0 too. */
    cache_lower(&shard->control->sizing.told, shard->control->size);
    return error;
}

int cache_step(struct cache_shard *shard, enum cache_step step, int64_t a, int64_t b,
               int64_t *result)
{
    struct cache_head head = cache_head_of(shard, step, a, b);
    struct core_request request = {.head = &head, .head_size = sizeof head};
    char message[CORE_MESSAGE_MAX];
    if (step == CACHE_STEP_FAIL) {
        request.out_size = snprintf(message, sizeof message, "%s", core_message()) + 1;
        request.out = message;
    }
    int error = cache_shard_can_drain(shard) ? cache_step_serve(shard, &request)
                                             : cache_send(shard, shard->policy.index, &request);
    if (result)
        *result = request.result[0];
    return error;
}

int cache_bypass_all(struct cache_shard *shard)
{
    if (shard->control->bypass == CACHE_BYPASSED)
        return 0;
    if (cache_is_transactional(shard))
        return core_fail(
            MPI_ERR_UNSUPPORTED_OPERATION,
            "%s is open with pmem_commit=sync or close, so every access to it must go "
            "through that one cache: give this one the same hints, ranks and pmem_path",
            cache_shard_name(shard));
    /* No shard goes straight to the file while another still has records (I8). */
    int error = cache_step(shard, CACHE_STEP_STOP, 0, 0, NULL);
    if (error)
        CORE_KEEPING_MESSAGE(cache_step(shard, CACHE_STEP_BYPASS, false, 0, NULL));
    return error ? error : cache_step(shard, CACHE_STEP_BYPASS, true, 0, NULL);
}
