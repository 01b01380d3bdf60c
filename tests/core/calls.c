/* Requests between ranks: of every size, held, slow, failing, and to a rank that is outside MPI. */
#include "../check.h"

#include "core/base/job.h"
#include "core/init.h"
#include "core/rpc/collective.h"
#include "core/rpc/context.h"
#include "core/rpc/fan_out.h"
#include "core/rpc/rpc.h"

#include <stdatomic.h>
#include <string.h>

static atomic_int served, turns;

/* Gives back the data with the head's byte added; a head of 0 is an error. */
static int add(struct core_request *request, int source)
{
    char amount = *(const char *)request->head;
    request->in_size = request->out_size;
    for (size_t i = 0; i < request->out_size; i++)
        ((char *)request->in)[i] = (char)(((const char *)request->out)[i] + amount);
    request->result[0] = source;
    served++;
    return amount ? 0 : core_fail(MPI_ERR_ARG, "nothing to add");
}

static const size_t sizes[] = {0, 1, 4000, 4096, 4097, 3 << 20};

static void call_all_sizes(int rank)
{
    static char out[3 << 20], in[(3 << 20) + 100];
    for (size_t i = 0; i < 2 * CORE_COUNT(sizes); i++) {
        size_t size = sizes[i / 2];
        char amount = (char)(i % 2 * i);
        memset(out, 40, size);
        struct core_request request = {.head = &amount,
                                       .head_size = 1,
                                       .out = out,
                                       .out_size = size,
                                       .in = in,
                                       .in_size = size + 100};
        int error = core_call(rank, CORE_SERVICE_CACHE, &request);
        if (!amount) {
            CHECK(error == MPI_ERR_ARG && strcmp(core_message(), "nothing to add") == 0);
            continue;
        }
        CHECK(!error && request.in_size == size && request.result[0] == core_job.rank);
        CHECK(!size || (in[0] == 40 + amount && in[size - 1] == 40 + amount));
    }
}

/* A continuation may wait for another rank: here, for the one that is waiting for it. */
static int call_back(struct core_request *request, int source)
{
    char amount = 1, out = 40, in = 0;
    struct core_request back = {
        .head = &amount, .head_size = 1, .out = &out, .out_size = 1, .in = &in, .in_size = 1};
    int error = core_call(source, CORE_SERVICE_CACHE, &back);
    request->result[0] = (unsigned char)in;
    return error;
}

static int defer(struct core_request *request, int source)
{
    (void)source;
    return core_defer(request, call_back);
}

static int ask_rank(void *context, size_t rank, void *head, struct core_request *request)
{
    (void)context, (void)head, (void)request;
    return (int)rank;
}

static int add_result(void *sum, size_t rank, struct core_request *request, int error)
{
    (void)rank;
    *(int64_t *)sum += request->result[0];
    return error;
}

static void call_all_deferred(void)
{
    int64_t sum = 0;
    CHECK(!core_fan_out(&(struct core_fan_out){CORE_SERVICE_WINDOW, core_job.size, ask_rank,
                                               add_result, .context = &sum}));
    CHECK(sum == 41 * core_job.size);
}

/* The greatest values, the error of the lowest rank that has one, and a sum of those before. */
static void take_steps_in_a_context(void)
{
    struct core_context context;
    int rank = core_job.rank, size = core_job.size;
    int64_t values[] = {rank, -rank}, sum = rank + 1;
    CHECK(!core_context_create(MPI_COMM_WORLD, &context));
    CHECK(!core_context_agree(&context, 0, values, 2) && values[0] == size - 1 && values[1] == 0);
    int error = rank >= size / 2 ? core_fail(MPI_ERR_QUOTA + rank, "%d", rank) : 0;
    CHECK(core_context_agree(&context, error, NULL, 0) == MPI_ERR_QUOTA + size / 2);
    CHECK(strtol(core_message(), NULL, 10) == size / 2);
    CHECK(!core_context_scan(&context, &sum) && sum == (rank + 1) * (rank + 2) / 2);
    core_context_free(&context);
}

enum { OVERTAKERS = 20 };

/* Gives the request's turn. The first is answered only after all that overtake it. */
static int count_turns(struct core_request *request, int source)
{
    (void)source;
    request->result[0] = turns++;
    while (request->result[0] == 0 && turns <= OVERTAKERS)
        core_pause(core_now());
    return 0;
}

/* Calls pass a slow one, and each gets its own answer. */
static void call_slow(int rank)
{
    struct core_call slow = {0};
    core_call_start(&slow, rank, CORE_SERVICE_SET);
    for (int turn = 1; turn <= OVERTAKERS; turn++) {
        struct core_request request = {0};
        CHECK(!core_call(rank, CORE_SERVICE_SET, &request) && request.result[0] == turn);
    }
    CHECK(!core_call_finish(&slow) && slow.request.result[0] == 0);
}

int main(int argc, char **argv)
{
    core_rpc_register(CORE_SERVICE_CACHE, add);
    core_rpc_register(CORE_SERVICE_WINDOW, defer);
    core_rpc_register(CORE_SERVICE_SET, count_turns);
    CHECK_MPI(core_job_start(&argc, &argv, MPI_THREAD_SINGLE, NULL));
    for (int rank = 0; rank < core_job.size && core_job.rank != 0; rank++) {
        call_all_sizes(rank);
    }
    while (served < (core_job.size - 1) * 2 * (int)CORE_COUNT(sizes))
        core_sleep(CORE_MILLISECOND);

    /* Rank 1 stays outside MPI, so that its manager takes the turns in order. */
    if (core_job.rank == 0 && core_job.size > 1)
        call_slow(1);
    while (core_job.rank == 1 && turns <= OVERTAKERS)
        core_sleep(CORE_MILLISECOND);

    take_steps_in_a_context();
    call_all_deferred();

    int last = core_job.size - 1;
    int error = core_job.rank == last ? core_fail(MPI_ERR_QUOTA, "from the last") : 0;
    CHECK(core_agree(MPI_COMM_WORLD, error) == MPI_ERR_QUOTA);
    CHECK(strcmp(core_message(), "from the last") == 0);
    CHECK_FAILS(MPI_ERR_QUOTA, core_error_code(MPI_ERR_QUOTA));
    return core_job_finish();
}
