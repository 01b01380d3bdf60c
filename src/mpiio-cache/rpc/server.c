#include "mpiio-cache/rpc/server.h"

#include "core/base/job.h"
#include "mpiio-cache/rpc/coordinator.h"
#include "mpiio-cache/rpc/directory.h"
#include "mpiio-cache/rpc/size.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/read.h"
#include "mpiio-cache/shard/room.h"
#include "mpiio-cache/shard/table.h"
#include "mpiio-cache/shard/write.h"

/* What a request gives that would have to wait, on a thread that may not. */
enum { WOULD_WAIT = -100 };

static int give_outcome(struct core_request *request, int outcome)
{
    request->result[0] = CORE_MIN(outcome, 0);
    return CORE_MAX(outcome, 0);
}

static int get(struct cache_shard *shard, struct core_request *request)
{
    const struct cache_batch_head *head = request->head;
    char *out = request->in;
    int outcome = 0;
    for (size_t i = 0; i < head->batch.count && !outcome; i++) {
        struct cache_extent extent = cache_record_extent(&head->batch.records[i]);
        outcome = cache_shard_read(shard, &extent, head->head.a, out);
        out += cache_extent_bytes(&extent);
    }
    request->in_size = outcome ? 0 : request->in_size;
    return give_outcome(request, outcome);
}

static int put(struct cache_shard *shard, struct core_request *request, bool may_wait)
{
    const struct cache_batch *sent = &((const struct cache_batch_head *)request->head)->batch;
    struct cache_batch batch;
    memcpy(&batch, sent, cache_batch_size(sent));
    int outcome = cache_shard_write(shard, &batch, request->out, false);
    if (outcome == CACHE_FULL && !may_wait)
        return WOULD_WAIT;
    if (outcome == CACHE_FULL)
        outcome = cache_shard_write_anyhow(shard, &batch, request->out);
    memcpy(request->in, &batch, request->in_size);
    cache_shard_drain_behind(shard);
    return give_outcome(request, outcome);
}

static int give_routes(const struct cache_shard *shard, struct core_request *request)
{
    memcpy(request->in, shard->routes->ranks, request->in_size);
    return 0;
}

/* ---- At shard 0 ---- */

static int join(struct cache_shard *shard, struct core_request *request)
{
    cache_ref counter = 0;
    int error = cache_scratch_take(shard->pool, CACHE_NODE, 1, &counter);
    if (error)
        return error > 0 ? error : core_fail(MPI_ERR_NO_SPACE, "the store is full");
    /* The open that made the cache is counted already. */
    bool joined = ((const struct cache_head *)request->head)->a || cache_coordinator_join(shard);
    request->result[0] = joined ? (int64_t)counter : 0;
    return joined ? 0 : cache_scratch_free(shard->pool, CACHE_NODE, counter);
}

/* Another process may have added the view that has it. */
static int find_counter(struct cache_shard *shard, const struct cache_head *head,
                        _Atomic int64_t **counter)
{
    int error = cache_pool_map(shard->pool, (head->a >> CACHE_VIEW_SHIFT) + 1);
    *counter = error ? NULL : cache_at(shard->pool, head->a);
    return error;
}

static int count(struct cache_shard *shard, struct core_request *request)
{
    const struct cache_head *head = request->head;
    _Atomic int64_t *counter;
    int error = find_counter(shard, head, &counter);
    if (!error)
        request->result[0] = head->operation == CACHE_COUNT ? atomic_fetch_add(counter, head->b)
                                                            : atomic_exchange(counter, head->b);
    return error;
}

static int leave(struct cache_shard *shard, const struct cache_head *head)
{
    _Atomic int64_t *counter;
    if (head->a && !find_counter(shard, head, &counter)) {
        *counter = 0;
        cache_scratch_free(shard->pool, CACHE_NODE, head->a);
    }
    return cache_coordinator_leave(shard, head->b);
}

/* ---- Dispatch ---- */

static bool waits(const struct cache_shard *shard, const struct cache_head *head)
{
    switch (head->operation) {
    case CACHE_RELIEVE:
    case CACHE_LEAVE:
    case CACHE_COMMIT:
    case CACHE_SETTLE:
        return true;
    case CACHE_GROWN:
    case CACHE_SIZE:
        return cache_size_waits(shard, head);
    default:
        return head->operation >= CACHE_STEPS && cache_step_waits(shard, head);
    }
}

static int dispatch(struct cache_shard *shard, struct core_request *request, bool may_wait)
{
    const struct cache_head *head = request->head;
    if (!may_wait && waits(shard, head))
        return WOULD_WAIT;
    switch (head->operation) {
    case CACHE_GET:
        return get(shard, request);
    case CACHE_PUT:
        return put(shard, request, may_wait);
    case CACHE_RELIEVE:
        return cache_shard_relieve(shard);
    case CACHE_CLAIM:
    case CACHE_HANDOVER:
    case CACHE_ASSIGN:
        return cache_directory_serve(shard, request);
    case CACHE_ROUTES:
        return give_routes(shard, request);
    case CACHE_GROWN:
    case CACHE_SIZE:
        return cache_size_serve(shard, request, may_wait);
    case CACHE_JOIN:
        return join(shard, request);
    case CACHE_LEAVE:
        return leave(shard, head);
    case CACHE_COUNT:
    case CACHE_SET_COUNT:
        return count(shard, request);
    case CACHE_LOCK:
        request->result[0] = atomic_exchange(&shard->control->root.locked, head->a);
        return 0;
    case CACHE_COMMIT:
        return cache_coordinator_commit(shard, head->a, head->b);
    case CACHE_SETTLE:
        return cache_coordinator_settle(shard);
    default:
        return cache_step_serve(shard, request);
    }
}

static int serve(struct core_request *request, int source, bool may_wait)
{
    struct cache_shard *shard;
    int error = cache_shard_of(request, &shard);
    if (error)
        return error;
    error = dispatch(shard, request, may_wait);
    if (error != WOULD_WAIT && source != core_job.rank &&
        ((const struct cache_head *)request->head)->operation > CACHE_PUT)
        shard->pool->control->requests++;
    cache_shard_release(shard);
    return error;
}

static int serve_waiting(struct core_request *request, int source)
{
    return serve(request, source, true);
}

int cache_serve(struct core_request *request, int source)
{
    int error = serve(request, source, false);
    return error == WOULD_WAIT ? core_defer(request, serve_waiting) : error;
}
