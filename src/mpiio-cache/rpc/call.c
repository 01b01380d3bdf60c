#include "mpiio-cache/rpc/call.h"

#include "core/base/job.h"
#include "mpiio-cache/shard/table.h"

int cache_route(const struct cache_shard *shard, uint32_t index)
{
    if (index == shard->policy.index)
        return cache_shard_can_drain(shard) ? core_job.rank : shard->policy.host;
    return shard->routes->ranks[(size_t)index * (shard->policy.copies + 1)];
}

int cache_send(struct cache_shard *shard, uint32_t index, struct core_request *request)
{
    return core_call(cache_route(shard, index), CORE_SERVICE_CACHE, request);
}

int cache_ask(struct cache_shard *shard, uint32_t index, struct cache_head head, int64_t *result)
{
    struct core_request request = {.head = &head, .head_size = sizeof head};
    shard->pool->control->requests += index != shard->policy.index;
    int error = cache_send(shard, index, &request);
    if (result)
        *result = request.result[0];
    return error;
}

int cache_shard_of(const struct core_request *request, struct cache_shard **shard)
{
    *shard = cache_shard_find(((const struct cache_head *)request->head)->cache);
    return *shard ? 0
                  : core_fail(MPI_ERR_NO_SUCH_FILE, "rank %d has closed the file", core_job.rank);
}
