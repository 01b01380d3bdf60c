/* Requests between ranks: of every size, held, slow, failing, and to a rank that is outside MPI. */
#include "../check.h"

#include "core/collective.h"
#include "core/error.h"
#include "core/init.h"
#include "core/job.h"
#include "core/rpc.h"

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

static void call_held(int rank, bool proceed)
{
    static char out[5000] = {40}, in[sizeof out];
    char amount = 1;
    struct core_call call = {.request = {.head = &amount,
                                         .head_size = 1,
                                         .out = out,
                                         .out_size = sizeof out,
                                         .in = in,
                                         .in_size = sizeof in,
                                         .held = true}};
    in[0] = 0;
    core_call_start(&call, rank, CORE_SERVICE_CACHE);
    core_call_release(&call, proceed);
    CHECK(core_call_finish(&call) == (proceed ? 0 : MPI_ERR_OTHER));
    CHECK(in[0] == (proceed ? 41 : 0));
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
    core_rpc_register(CORE_SERVICE_SET, count_turns);
    CHECK_MPI(core_job_start(&argc, &argv, MPI_THREAD_SINGLE, NULL));
    for (int rank = 0; rank < core_job.size && core_job.rank != 0; rank++) {
        call_held(rank, false);
        call_held(rank, true);
        call_all_sizes(rank);
    }
    while (served < (core_job.size - 1) * (2 * (int)CORE_COUNT(sizes) + 1))
        core_sleep(CORE_MILLISECOND);

    /* Rank 1 stays outside MPI, so that its manager takes the turns in order. */
    if (core_job.rank == 0 && core_job.size > 1)
        call_slow(1);
    while (core_job.rank == 1 && turns <= OVERTAKERS)
        core_sleep(CORE_MILLISECOND);

    int last = core_job.size - 1;
    int error = core_job.rank == last ? core_fail(MPI_ERR_QUOTA, "from the last") : 0;
    CHECK(core_agree(MPI_COMM_WORLD, error) == MPI_ERR_QUOTA);
    CHECK(strcmp(core_message(), "from the last") == 0);
    CHECK_FAILS(MPI_ERR_QUOTA, core_error_code(MPI_ERR_QUOTA));
    return core_job_finish();
}
