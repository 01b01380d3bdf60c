/* Giving orders about pieces (service.h). */
#include "mpiio-cache/rpc/protocol.h"

#include "core/error.h"
#include "core/job.h"

#include <stdlib.h>
#include <string.h>

void cache_back_off(int round, uint64_t *random)
{
    int64_t since = core_now();
    int64_t time = (int64_t)(core_random(random) % (100 * CORE_MICROSECOND << CORE_MIN(round, 9)));
    while (core_now() - since < time)
        core_pause(since);
}

int cache_route(const struct cache_part *part, struct cache_label label)
{
    const struct cache_plan *plan = part->piece.plan;
    if (!label.copy && label.index == plan->index)
        return core_job.rank;
    return part->routes[label.index * (plan->copies + 1) + label.copy];
}

int cache_ask(const struct cache_part *part, uint32_t index, struct cache_order order,
              int64_t results[CORE_RESULTS])
{
    order.label = (struct cache_label){part->piece.label.id, index, 0};
    struct core_request request = {.head = &order, .head_size = sizeof order};
    int error = core_call(cache_route(part, order.label), CORE_SERVICE_CACHE, &request);
    if (results)
        memcpy(results, request.result, sizeof request.result);
    return error;
}

struct telling {
    const struct cache_part *part;
    enum cache_audience audience;
    struct cache_order order;
    uint32_t first;
    int64_t *greatest;
    int64_t *floors; /* of each part: set by parts, and sent to their journals */
};

static struct cache_label label_of(const struct telling *telling, size_t i)
{
    const struct cache_plan *plan = telling->part->piece.plan;
    return (struct cache_label){plan->id, telling->first + i / (plan->copies + 1),
                                i % (plan->copies + 1)};
}

static int start_telling(void *context, size_t i, void *head, struct core_request *request)
{
    struct cache_order *order = head;
    const struct telling *telling = context;
    const struct cache_part *part = telling->part;
    *request = (struct core_request){.head = order, .head_size = sizeof *order};
    *order = telling->order;
    order->label = label_of(telling, i);
    if (!(telling->audience & (order->label.copy ? CACHE_TO_JOURNALS : CACHE_TO_PARTS)))
        return -1;
    if (telling->floors && order->label.copy &&
        !(order->value = telling->floors[order->label.index - telling->first]))
        return -1;
    /* Only its host can let go of a part, and of its marker, at once. */
    if ((order->verb == CACHE_END || order->verb == CACHE_SET_PHASE) && core_rpc_is_open())
        return part->routes[telling->first + i];
    return cache_route(part, order->label);
}

static int finish_telling(void *context, size_t i, struct core_request *request, int error)
{
    const struct telling *telling = context;
    struct cache_label label = label_of(telling, i);
    for (int r = 0; r < CORE_RESULTS && telling->greatest; r++)
        telling->greatest[r] = CORE_MAX(telling->greatest[r], request->result[r]);
    if (telling->floors && !label.copy && !error)
        telling->floors[label.index - telling->first] = request->result[0];
    return error;
}

static int tell(struct telling *telling, uint32_t parts)
{
    size_t count = (size_t)parts * (telling->part->piece.plan->copies + 1);
    return core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, count, start_telling,
                                               finish_telling, .context = telling});
}

int cache_tell(const struct cache_part *part, enum cache_audience audience,
               struct cache_order order, int64_t results[CORE_RESULTS])
{
    if (results)
        memset(results, 0, CORE_RESULTS * sizeof *results);
    return tell(&(struct telling){part, audience, order, .greatest = results},
                part->piece.plan->parts);
}

int cache_tell_write_back(const struct cache_part *part, uint32_t first, uint32_t count,
                          struct cache_order order)
{
    struct telling telling = {part,  CACHE_TO_PARTS, order,
                              first, NULL,           calloc(count, sizeof(int64_t))};
    int error = telling.floors ? tell(&telling, count) : core_fail_memory();
    if (!error) {
        telling.audience = CACHE_TO_JOURNALS;
        telling.order.verb = CACHE_TRIM;
        error = tell(&telling, count);
    }
    free(telling.floors);
    return error;
}
