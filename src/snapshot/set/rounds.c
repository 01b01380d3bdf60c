#include "snapshot/set/rounds.h"

#include "core/rpc/fan_out.h"

struct poll {
    const int *world;
    struct snapshot_round_request request;
    bool busy;
};

static int send_request(void *context, size_t i, void *head, struct core_request *request)
{
    const struct poll *poll = context;
    (void)head;
    *request = (struct core_request){.head = &poll->request, .head_size = sizeof poll->request};
    return poll->world[i];
}

static int take_reply(void *context, size_t i, struct core_request *request, int error)
{
    struct poll *poll = context;
    (void)i;
    poll->busy |= error || request->result[0];
    return 0;
}

/* Whether any of the first `count` ranks is busy. */
static bool poll_ranks(const int world[], int count, int operation, struct snapshot_id id)
{
    struct poll poll = {world, {{id.opened, operation}, id}, false};
    core_fan_out(&(struct core_fan_out){.service = CORE_SERVICE_SNAPSHOT,
                                        .count = (size_t)count,
                                        .start = send_request,
                                        .done = take_reply,
                                        .context = &poll});
    return poll.busy;
}

void snapshot_round_ask(const int world[], struct snapshot_id id)
{
    poll_ranks(world, 1, SNAPSHOT_ASK_ROUND, id);
}

void snapshot_round_start(const int world[], int ranks, struct snapshot_id id)
{
    if (!poll_ranks(world, ranks, SNAPSHOT_ASK_IDLE, id))
        poll_ranks(world, ranks, SNAPSHOT_START_ROUND, id);
}
