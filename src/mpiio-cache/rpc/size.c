#include "mpiio-cache/rpc/size.h"

#include "mpiio-cache/shard/file.h"

int cache_size_extend(struct cache_shard *shard, int64_t end)
{
    struct cache_control *control = shard->control;
    cache_raise(&control->size, end);
    if (!shard->policy.index || end <= control->size_told)
        return 0;
    uint32_t epoch = control->size_epoch;
    if (control->size_reported == epoch)
        return 0;
    int error = cache_ask(shard, 0, cache_head_of(shard, CACHE_GROWN, 0, 0), NULL);
    if (!error)
        control->size_reported = epoch;
    return error;
}

int cache_size_get(struct cache_shard *shard, int64_t *size)
{
    struct cache_control *control = shard->control;
    struct backend_stat status = {0};
    int error = 0;
    *size = control->size;
    if (control->bypass == CACHE_BYPASSED) {
        error = cache_shard_check(shard, backend_revalidate(shard->file, &status), "examine");
        *size = (int64_t)status.size;
    } else if (!cache_owns_all(shard) &&
               !(error = cache_ask(shard, 0, cache_head_of(shard, CACHE_SIZE, 0, 0), size))) {
        cache_raise(&control->size, *size);
    }
    return error;
}

/* ---- At shard 0 ---- */

struct poll {
    struct cache_shard *shard;
    uint64_t growers[CACHE_GROWER_BITS / 64];
};

static int ask_grower(void *context, size_t index, void *room, struct core_request *request)
{
    struct poll *poll = context;
    size_t bit = index % CACHE_GROWER_BITS;
    if (!index || !(poll->growers[bit / 64] >> bit % 64 & 1))
        return -1;
    *(struct cache_head *)room = cache_head_of(poll->shard, CACHE_LOCAL_SIZE, 0, 0);
    *request = (struct core_request){.head = room, .head_size = sizeof(struct cache_head)};
    poll->shard->control->requests++;
    return cache_route(poll->shard, index);
}

static int take_size(void *context, size_t index, struct core_request *request, int error)
{
    (void)index;
    if (!error)
        cache_raise(&((struct poll *)context)->shard->control->size, request->result[0]);
    return error;
}

static int poll_growers(struct cache_shard *shard)
{
    struct cache_root *root = &shard->control->root;
    struct poll poll = {.shard = shard};
    int error = cache_mutex_await(shard->pool, &root->sizing);
    if (error)
        return error;
    root->sizing_now = true;
    if (atomic_exchange(&root->grown, false)) {
        for (size_t i = 0; i < CORE_COUNT(poll.growers); i++)
            poll.growers[i] = atomic_exchange(&root->growers[i], 0);
        error = core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, shard->policy.shards,
                                                    ask_grower, take_size, .context = &poll});
    }
    root->sizing_now = false;
    cache_mutex_unlock(&root->sizing);
    return error;
}

bool cache_size_waits(const struct cache_shard *shard)
{
    return shard->control->root.grown || shard->control->root.sizing_now;
}

int cache_size_serve(struct cache_shard *shard, struct core_request *request, bool may_wait)
{
    const struct cache_head *head = request->head;
    struct cache_control *control = shard->control;
    int error = 0;
    if (head->operation == CACHE_GROWN) {
        size_t bit = head->origin % CACHE_GROWER_BITS;
        control->root.growers[bit / 64] |= (uint64_t)1 << bit % 64;
        control->root.grown = true;
    } else if (head->operation == CACHE_LOCAL_SIZE) {
        control->size_epoch++;
    } else if (may_wait) {
        error = poll_growers(shard);
    }
    request->result[0] = control->size;
    if (head->operation == CACHE_LOCAL_SIZE)
        control->size_told = request->result[0];
    return error;
}
