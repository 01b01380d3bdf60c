#include "mpiio-cache/rpc/size.h"

#include "mpiio-cache/shard/file.h"

/* ---- Upwards ---- */

/* Returns once the next query is sure to reach this shard. */
static int report_growth(struct cache_shard *shard)
{
    struct cache_sizing *sizing = &shard->control->sizing;
    if (!shard->policy.index || sizing->reported == sizing->epoch)
        return 0;
    /* Those who come together make one report. */
    int error = cache_mutex_await(shard->pool, &sizing->reporting);
    if (error)
        return error;
    uint32_t epoch = sizing->epoch, parent = (shard->policy.index - 1) / CACHE_CHILDREN;
    if (sizing->reported != epoch &&
        !(error = cache_ask(shard, parent, cache_head_of(shard, CACHE_GROWN, 0, 0), NULL)))
        sizing->reported = epoch;
    cache_mutex_unlock(&sizing->reporting);
    return error;
}

int cache_size_extend(struct cache_shard *shard, int64_t end)
{
    cache_raise(&shard->control->size, end);
    return end > shard->control->sizing.told ? report_growth(shard) : 0;
}

/* ---- Downwards ---- */

struct poll {
    struct cache_shard *shard;
    unsigned grown;
};

static int ask_child(void *context, size_t child, void *room, struct core_request *request)
{
    struct poll *poll = context;
    struct cache_shard *shard = poll->shard;
    if (!(poll->grown >> child & 1))
        return -1;
    *(struct cache_head *)room = cache_head_of(shard, CACHE_SIZE, 0, 0);
    *request = (struct core_request){.head = room, .head_size = sizeof(struct cache_head)};
    shard->pool->control->requests++;
    return cache_route(shard, shard->policy.index * CACHE_CHILDREN + 1 + child);
}

static int take_size(void *context, size_t child, struct core_request *request, int error)
{
    struct cache_control *control = ((struct poll *)context)->shard->control;
    if (error)
        control->sizing.grown |= 1U << child;
    else
        cache_raise(&control->size, request->result[0]);
    return error;
}

static int poll_children(struct cache_shard *shard)
{
    struct cache_sizing *sizing = &shard->control->sizing;
    int error = cache_mutex_await(shard->pool, &sizing->polling);
    if (error)
        return error;
    sizing->busy = true;
    struct poll poll = {shard, atomic_exchange(&sizing->grown, 0)};
    error = core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, CACHE_CHILDREN, ask_child,
                                                take_size, .context = &poll});
    sizing->busy = false;
    cache_mutex_unlock(&sizing->polling);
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

/* ---- Serving ---- */

bool cache_size_waits(const struct cache_shard *shard, const struct cache_head *head)
{
    const struct cache_sizing *sizing = &shard->control->sizing;
    if (head->operation == CACHE_GROWN)
        return shard->policy.index;
    /* Below shard 0, a child's report may come between this look and the new epoch. */
    if (shard->policy.index)
        return shard->policy.index * CACHE_CHILDREN + 1 < shard->policy.shards;
    return sizing->grown || sizing->busy;
}

int cache_size_serve(struct cache_shard *shard, struct core_request *request, bool may_wait)
{
    const struct cache_head *head = request->head;
    struct cache_sizing *sizing = &shard->control->sizing;
    if (head->operation == CACHE_GROWN) {
        sizing->grown |= 1U << (head->origin - 1) % CACHE_CHILDREN;
        return report_growth(shard);
    }
    /* Growth that this answer misses comes after the new epoch, and so is reported again. */
    sizing->epoch++;
    int error = may_wait ? poll_children(shard) : 0;
    request->result[0] = shard->control->size;
    sizing->told = request->result[0];
    return error;
}
