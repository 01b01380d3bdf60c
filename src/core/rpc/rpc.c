#include "core/rpc/rpc.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/base/workers.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/*
 * A call is a message on REQUESTS and one on RESPONSES. Data up to INLINE_MAX rides in them; more
 * takes a message of its own, on BULK_OUT or behind the response.
 * All carry the same tag, which is the call's own.
 *
 * With the job's context, MPI_Init takes four communicators, as in the first release. MPICH numbers
 * the program's own after them, and a pragma loop's state knows its problem by such numbers too.
 */
enum channel { REQUESTS, RESPONSES, BULK_OUT, CHANNELS };
enum { INLINE_MAX = 4096, TAGS = 32768, TESTS_TO_A_PAUSE = 4, FLOWING = 64 };

struct header {
    uint32_t service;
    uint32_t head_size, out_size, in_size;
};

struct response {
    int32_t error; /* if set, the message follows in place of the data */
    uint32_t in_size;
    int64_t result[CORE_RESULTS];
    char data[INLINE_MAX];
};

static struct {
    MPI_Comm channels[CHANNELS];
    _Atomic(core_handler *) handlers[CORE_SERVICES];
    atomic_bool open;
    atomic_int flowing; /* how often core_rpc_attend is still to look */
    _Atomic int64_t last_polled;
} rpc;

void core_rpc_register(enum core_service service, core_handler *handler)
{
    rpc.handlers[service] = handler;
}

bool core_rpc_is_open(void)
{
    return rpc.open && !core_job.forked;
}

static size_t inlined(size_t bytes)
{
    return bytes <= INLINE_MAX ? bytes : 0;
}

static size_t aligned(size_t bytes)
{
    return core_round_up((int64_t)bytes, 8);
}

static int handle(enum core_service service, struct core_request *request, int source)
{
    core_handler *handler = service < CORE_SERVICES ? rpc.handlers[service] : NULL;
    if (!handler)
        return core_fail(MPI_ERR_INTERN, "rank %d does not serve this request", core_job.rank);
    return handler(request, source);
}

/* ---- Serving ---- */

/* Waits without serving. The peer has posted its side already, so this needs only its progress. */
static int complete(int code, MPI_Request *transfer)
{
    int done = 0;
    while (!code && !(code = PMPI_Test(transfer, &done, MPI_STATUS_IGNORE)) && !done)
        sched_yield();
    return core_from_mpi(code);
}

/* A request from another rank, from its arrival to its response. */
struct core_incoming {
    struct core_request request;
    int rank, tag;
    size_t bulk_in;             /* the room that the caller has posted for bulk data */
    char *bulk;                 /* holds what did not travel inline, either way */
    core_handler *continuation; /* of a deferred request */
    struct core_work work;
    struct response response;
    _Alignas(8) char message[]; /* as it came: the header, the head and any inline data */
};

static void reply(const struct core_incoming *incoming, enum channel channel, const void *data,
                  size_t bytes)
{
    MPI_Request transfer;
    int code = PMPI_Isend(data, (int)bytes, MPI_BYTE, incoming->rank, incoming->tag,
                          rpc.channels[channel], &transfer);
    if (complete(code, &transfer))
        core_warn_once("cannot answer rank %d, which may now wait for good: %s", incoming->rank,
                       core_message());
}

static int receive(const struct core_incoming *incoming, void *data, size_t bytes)
{
    MPI_Request transfer;
    int code = PMPI_Irecv(data, (int)bytes, MPI_BYTE, incoming->rank, incoming->tag,
                          rpc.channels[BULK_OUT], &transfer);
    return complete(code, &transfer);
}

/*
 * One large buffer is kept between requests, as fresh memory costs a page fault every 4 KiB. Its
 * data starts a page: some CPUs copy at a quarter speed to just past the source's page offset.
 */
struct buffer {
    size_t room;
    _Alignas(4096) char data[];
};

static _Atomic(struct buffer *) spare;

static char *take_buffer(size_t bytes)
{
    struct buffer *buffer = atomic_exchange(&spare, NULL);
    if (!buffer || buffer->room < bytes) {
        free(buffer);
        size_t room = core_round_up((int64_t)bytes, sizeof *buffer);
        if (!(buffer = aligned_alloc(_Alignof(struct buffer), sizeof *buffer + room)))
            return NULL;
        buffer->room = room;
    }
    return buffer->data;
}

static void return_buffer(char *data)
{
    if (data)
        free(atomic_exchange(&spare, (struct buffer *)data - 1));
}

static void respond(struct core_incoming *incoming, int error)
{
    const struct core_request *request = &incoming->request;
    struct response *response = &incoming->response;
    response->error = error;
    response->in_size = error ? 0 : request->in_size;
    memcpy(response->result, request->result, sizeof response->result);
    size_t bytes = incoming->bulk_in ? 0 : response->in_size;
    if (error)
        bytes = snprintf(response->data, sizeof response->data, "%s", core_message()) + 1;
    reply(incoming, RESPONSES, response, offsetof(struct response, data) + bytes);
    if (incoming->bulk_in)
        reply(incoming, RESPONSES, request->in, response->in_size);
    return_buffer(incoming->bulk);
    free(incoming);
}

static void continue_request(void *argument)
{
    struct core_incoming *incoming = argument;
    respond(incoming, incoming->continuation(&incoming->request, incoming->rank));
}

enum { DEFERRED = -1 };

int core_defer(struct core_request *request, core_handler *continuation)
{
    if (!request->incoming)
        return continuation(request, core_job.rank);
    request->incoming->continuation = continuation;
    return DEFERRED;
}

static void dispatch(struct core_incoming *incoming)
{
    const struct header *header = (const struct header *)incoming->message;
    struct core_request *request = &incoming->request;
    *request = (struct core_request){
        .head = header + 1,
        .head_size = header->head_size,
        .out = (const char *)(header + 1) + aligned(header->head_size),
        .out_size = header->out_size,
        .in = incoming->response.data,
        .in_size = header->in_size,
        .incoming = incoming,
    };
    size_t bulk_out = header->out_size - inlined(header->out_size);
    size_t bulk_in = incoming->bulk_in = header->in_size - inlined(header->in_size);
    char *bulk = incoming->bulk =
        bulk_out + bulk_in ? take_buffer(aligned(bulk_out) + bulk_in) : NULL;
    int error = 0;
    if (bulk_out) {
        /* With no memory this is cut short, which still lets the sender go. */
        error = receive(incoming, bulk, bulk ? bulk_out : 0);
        request->out = bulk;
    }
    if (bulk_out + bulk_in && !bulk)
        error = core_fail_memory();
    if (bulk_in && bulk)
        request->in = bulk + aligned(bulk_out);
    if (!error)
        error = handle(header->service, request, incoming->rank);

    if (error == DEFERRED) {
        incoming->work = (struct core_work){.run = continue_request, .argument = incoming};
        if (!(error = core_work_submit(&incoming->work)))
            return;
    }
    respond(incoming, error);
}

bool core_rpc_poll(void)
{
    if (!core_rpc_is_open())
        return false;
    int found = 0, bytes;
    MPI_Message message;
    MPI_Status from;
    PMPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, rpc.channels[REQUESTS], &found, &message, &from);
    if (!found)
        return false;

    PMPI_Get_count(&from, MPI_BYTE, &bytes);
    struct core_incoming *incoming;
    while (!(incoming = malloc(sizeof *incoming + bytes)))
        core_sleep(CORE_MILLISECOND);
    incoming->rank = from.MPI_SOURCE;
    incoming->tag = from.MPI_TAG;
    rpc.flowing = FLOWING;
    PMPI_Mrecv(incoming->message, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    dispatch(incoming);
    return true;
}

void core_rpc_attend(void)
{
    int left = atomic_load_explicit(&rpc.flowing, memory_order_relaxed);
    if (!left || core_rpc_poll())
        return;
    atomic_store_explicit(&rpc.flowing, left - 1, memory_order_relaxed);
    atomic_store_explicit(&rpc.last_polled, core_now(), memory_order_relaxed);
}

int64_t core_rpc_last_polled(void)
{
    return rpc.last_polled;
}

/* ---- Waiting ---- */

/* Returns whether it served a request. */
static bool pause_since(int64_t since)
{
    if (core_rpc_poll())
        return true;
    int64_t now = core_now(), waited = now - since;
    if (waited < CORE_SPIN_TIME)
        atomic_store_explicit(&rpc.last_polled, now, memory_order_relaxed);
    if (waited > 10 * CORE_SPIN_TIME)
        core_sleep(CORE_MIN(waited / 32, CORE_MILLISECOND));
    else if (waited > CORE_GREEDY_TIME)
        sched_yield();
    return false;
}

void core_pause(int64_t since)
{
    pause_since(since);
}

void core_back_off(int round, uint64_t *random)
{
    int64_t since = core_now();
    int64_t time = (int64_t)(core_random(random) % (100 * CORE_MICROSECOND << CORE_MIN(round, 9)));
    while (core_now() - since < time)
        core_pause(since);
}

int core_wait(MPI_Request *request, MPI_Status *status)
{
    int64_t since = 0;
    for (unsigned tests = 1;; tests++) {
        int done, code = PMPI_Test(request, &done, status);
        if (code || done)
            return code;
        /* A pause takes as long as a short message, and would delay the news of one. */
        if (tests % TESTS_TO_A_PAUSE)
            continue;
        if (!since || pause_since(since))
            since = core_now();
    }
}

/* ---- Calling ---- */

static int post_send(struct core_call *call, enum channel channel, const void *data, size_t bytes)
{
    return PMPI_Isend(data, (int)bytes, MPI_BYTE, call->rank, call->tag, rpc.channels[channel],
                      &call->transfers[call->count++]);
}

static int post_receive(struct core_call *call, enum channel channel, void *data, size_t bytes)
{
    return PMPI_Irecv(data, (int)bytes, MPI_BYTE, call->rank, call->tag, rpc.channels[channel],
                      &call->transfers[call->count++]);
}

static atomic_bool tags_taken[TAGS];

/* Calls under way must differ in their tags, or a slow one would get the response to a later one.
 */
static int take_tag(void)
{
    int tag = 0;
    while (tag < TAGS - 1 && (tags_taken[tag] || atomic_exchange(&tags_taken[tag], true)))
        tag++;
    return tag;
}

/* The request goes first, so that the rest is posted while it travels. */
static int post(struct core_call *call)
{
    const struct core_request *request = &call->request;
    size_t out_at = sizeof(struct header) + aligned(request->head_size);
    size_t message_size = out_at + inlined(request->out_size);
    if (!(call->buffer = malloc(sizeof(struct response) + message_size)))
        return core_fail_memory();

    char *message = call->buffer + sizeof(struct response);
    *(struct header *)message =
        (struct header){call->service, request->head_size, request->out_size, request->in_size};
    if (request->head_size)
        memcpy(message + sizeof(struct header), request->head, request->head_size);
    if (inlined(request->out_size))
        memcpy(message + out_at, request->out, request->out_size);

    call->tag = take_tag();
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): MPI leaves call->buffer as it is */
    int code = post_send(call, REQUESTS, message, message_size);
    if (!code && request->out_size > INLINE_MAX)
        code = post_send(call, BULK_OUT, request->out, request->out_size);
    if (!code)
        code = post_receive(call, RESPONSES, call->buffer, sizeof(struct response));
    if (!code && request->in_size > INLINE_MAX)
        code = post_receive(call, RESPONSES, request->in, request->in_size);
    return core_from_mpi(code);
}

void core_call_start(struct core_call *call, int rank, enum core_service service)
{
    call->rank = rank;
    call->service = service;
    call->buffer = NULL;
    call->count = 0;
    if (rank == core_job.rank)
        call->error = 0;
    else
        call->error = core_rpc_is_open() ? post(call) : MPI_ERR_UNSUPPORTED_OPERATION;
}

bool core_call_is_done(struct core_call *call)
{
    int done = 1;
    for (int i = 0; i < call->count && done && !call->error; i++)
        PMPI_Test(&call->transfers[i], &done, MPI_STATUS_IGNORE);
    return done;
}

int core_call_finish(struct core_call *call)
{
    struct core_request *request = &call->request;
    if (call->rank == core_job.rank)
        return handle(call->service, request, call->rank);
    if (call->error) /* A receive may still be posted into the buffer, so that stays. */
        return core_fail(call->error, "cannot reach rank %d%s", call->rank,
                         core_rpc_is_open() ? "" : " without a manager thread (pmem_threads)");

    for (int i = 0; i < call->count; i++) {
        int code = core_wait(&call->transfers[i], MPI_STATUS_IGNORE);
        if (code)
            return core_from_mpi(code);
    }
    atomic_store_explicit(&tags_taken[call->tag], false, memory_order_release);
    const struct response *response = (const struct response *)call->buffer;
    int error = response->error ? core_fail(response->error, "%s", response->data) : 0;
    if (inlined(request->in_size))
        memcpy(request->in, response->data, response->in_size);
    request->in_size = response->in_size;
    memcpy(request->result, response->result, sizeof request->result);
    free(call->buffer);
    return error;
}

int core_call(int rank, enum core_service service, struct core_request *request)
{
    struct core_call call = {.request = *request};
    core_call_start(&call, rank, service);
    int error = core_call_finish(&call);
    *request = call.request;
    return error;
}

void core_rpc_connect(void)
{
    for (int i = 0; i < CHANNELS; i++) {
        PMPI_Comm_dup(MPI_COMM_WORLD, &rpc.channels[i]);
        PMPI_Comm_set_errhandler(rpc.channels[i], MPI_ERRORS_RETURN);
    }
    rpc.open = true;
}

MPI_Comm core_rpc_comm(void)
{
    return rpc.channels[REQUESTS];
}

void core_rpc_disconnect(void)
{
    rpc.open = false;
    for (int i = 0; i < CHANNELS; i++)
        PMPI_Comm_free(&rpc.channels[i]);
    free(atomic_exchange(&spare, NULL));
}
