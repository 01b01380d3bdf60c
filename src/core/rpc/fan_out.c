#include "core/rpc/fan_out.h"

#include "core/base/error.h"
#include "core/base/job.h"

#include <stdlib.h>

/* Requests under way at once. As one ends the next starts, so a slow rank holds up only its own. */
enum { WINDOW = 256 };

struct slot {
    struct core_call call;
    size_t index;
    int64_t started;
    enum { FREE, BUSY } state;
    _Alignas(8) char head[CORE_FAN_OUT_HEAD];
};

struct progress {
    const struct core_fan_out *fan;
    size_t next, busy;
    int error; /* the first, whose message later calls would overwrite */
    char message[CORE_MESSAGE_MAX];
};

static void start_next(struct progress *progress, struct slot *slot)
{
    const struct core_fan_out *fan = progress->fan;
    for (slot->state = FREE; slot->state == FREE && progress->next < fan->count;) {
        slot->index = progress->next++;
        slot->call.request = (struct core_request){0};
        int rank = fan->start(fan->context, slot->index, slot->head, &slot->call.request);
        if (rank < 0)
            continue;
        core_call_start(&slot->call, rank, fan->service);
        slot->started = fan->timeout ? core_now() : 0;
        slot->state = BUSY;
        progress->busy++;
    }
}

static void finish(struct progress *progress, struct slot *slot, int error)
{
    const struct core_fan_out *fan = progress->fan;
    if (fan->done)
        error = fan->done(fan->context, slot->index, &slot->call.request, error);
    if (error && !progress->error) {
        progress->error = error;
        snprintf(progress->message, sizeof progress->message, "%s", core_message());
    }
    progress->busy--;
    start_next(progress, slot);
}

/* Returns whether the slot's request came to an end. */
static bool attend(struct progress *progress, struct slot *slot)
{
    int64_t timeout = progress->fan->timeout;
    if (slot->state != BUSY)
        return false;
    if (core_call_is_done(&slot->call) || (progress->busy == 1 && !timeout))
        finish(progress, slot, core_call_finish(&slot->call));
    else if (timeout && core_now() - slot->started > timeout)
        finish(progress, slot,
               core_fail(MPI_ERR_PENDING, "rank %d does not respond", slot->call.rank));
    else
        return false;
    return true;
}

int core_fan_out(const struct core_fan_out *fan)
{
    struct slot few[4];
    size_t count = CORE_MIN(fan->count, WINDOW);
    struct slot *slots = count > CORE_COUNT(few) ? malloc(count * sizeof *slots) : NULL;
    if (!slots) {
        slots = few;
        count = CORE_MIN(count, CORE_COUNT(few));
    }
    struct progress progress;
    progress.fan = fan;
    progress.next = progress.busy = progress.error = 0;
    for (size_t i = 0; i < count; i++)
        start_next(&progress, &slots[i]);
    for (int64_t since = 0; progress.busy;) {
        bool ended = false;
        for (size_t i = 0; i < count; i++)
            ended |= attend(&progress, &slots[i]);
        if (ended)
            since = 0;
        else
            core_pause(since = since ? since : core_now());
    }
    if (slots != few)
        free(slots);
    return progress.error ? core_fail(progress.error, "%s", progress.message) : 0;
}

struct multicast {
    const int *ranks;
    const struct core_request *request;
};

static int start_copy(void *context, size_t i, void *head, struct core_request *request)
{
    const struct multicast *multicast = context;
    (void)head;
    *request = *multicast->request;
    return multicast->ranks[i];
}

int core_call_each(const int ranks[], size_t count, enum core_service service,
                   const struct core_request *request)
{
    return core_fan_out(&(struct core_fan_out){.service = service,
                                               .count = count,
                                               .start = start_copy,
                                               .context = &(struct multicast){ranks, request}});
}
