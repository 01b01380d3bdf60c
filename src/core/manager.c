#include "core/manager.h"

#include "core/error.h"
#include "core/job.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/*
 * A call is a message on ASKS and one on ANSWERS. Data up to INLINE_MAX rides in them; more takes
 * a message of its own, on BULK_OUT or BULK_IN. A held call's release comes last on BULK_OUT.
 * All carry the same tag, which is the call's own.
 */
enum channel { ASKS, ANSWERS, BULK_OUT, BULK_IN, CHANNELS };
enum { INLINE_MAX = 4096, TAGS = 32768, TESTS_TO_A_PAUSE = 4 };

struct ask {
    uint16_t service, held;
    uint32_t head_size, out_size, in_size;
};

struct answer {
    int32_t error; /* if set, the message follows in place of the data */
    uint32_t in_size;
    int64_t result[CORE_RESULTS];
    char data[INLINE_MAX];
};

#define GREEDY_TIME (5 * CORE_MICROSECOND) /* before a waiting thread offers its core to others */
#define SPIN_TIME (200 * CORE_MICROSECOND)
#define RELIEF_TIME (10 * CORE_MICROSECOND)
#define EXPECTANT_SLEEP (2 * CORE_MILLISECOND)
#define IDLE_SLEEP (20 * CORE_MILLISECOND)

static struct {
    MPI_Comm channels[CHANNELS];
    _Atomic(core_handler *) handlers[CORE_SERVICES];
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_bool running, stopping;
    atomic_int expected;
    _Atomic int64_t last_relieved; /* when a waiting thread last looked for requests */
} manager = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

void core_manager_serve(enum core_service service, core_handler *handler)
{
    manager.handlers[service] = handler;
}

bool core_manager_runs(void)
{
    return manager.running && !core_job.forked;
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
    core_handler *handler = service < CORE_SERVICES ? manager.handlers[service] : NULL;
    if (!handler)
        return core_fail(MPI_ERR_INTERN, "rank %d does not serve this request", core_job.rank);
    return handler(request, source);
}

/* ---- Serving ---- */

/* Waits without serving. The peer has posted its side already, so this needs only its progress. */
static void complete(MPI_Request *transfer)
{
    int done = 0;
    while (PMPI_Test(transfer, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        sched_yield();
}

/* A request from another rank, as its server knows it. */
struct core_visit {
    int rank, tag;
    bool lent;
};

static void reply(const struct core_visit *visit, enum channel channel, const void *data,
                  size_t bytes)
{
    MPI_Request transfer;
    PMPI_Isend(data, (int)bytes, MPI_BYTE, visit->rank, visit->tag, manager.channels[channel],
               &transfer);
    complete(&transfer);
}

static void receive(const struct core_visit *visit, void *data, size_t bytes)
{
    MPI_Request transfer;
    PMPI_Irecv(data, (int)bytes, MPI_BYTE, visit->rank, visit->tag, manager.channels[BULK_OUT],
               &transfer);
    complete(&transfer);
}

bool core_lend(struct core_request *request, const void *data, size_t bytes)
{
    if (!request->visit || request->in_size <= INLINE_MAX)
        return false;
    reply(request->visit, BULK_IN, data, request->in_size = bytes);
    return request->visit->lent = true;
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

static int fail_withdrawn(void)
{
    return core_fail(MPI_ERR_OTHER, "the request was withdrawn");
}

static void answer_ask(const struct ask *ask, const MPI_Status *from)
{
    struct answer answer;
    struct core_visit visit = {.rank = from->MPI_SOURCE, .tag = from->MPI_TAG};
    struct core_request request = {
        .head = ask + 1,
        .head_size = ask->head_size,
        .out = (const char *)(ask + 1) + aligned(ask->head_size),
        .out_size = ask->out_size,
        .in = answer.data,
        .in_size = ask->in_size,
        .visit = &visit,
    };
    size_t bulk_out = ask->out_size - inlined(ask->out_size);
    size_t bulk_in = ask->in_size - inlined(ask->in_size);
    char *bulk = bulk_out + bulk_in ? take_buffer(aligned(bulk_out) + bulk_in) : NULL;
    answer.error = bulk_out + bulk_in && !bulk ? core_fail_memory() : 0;
    if (bulk_out) {
        /* With no memory this is cut short, which still lets the sender go. */
        receive(&visit, bulk, bulk ? bulk_out : 0);
        request.out = bulk;
    }
    if (bulk_in && bulk)
        request.in = bulk + aligned(bulk_out);
    bool proceed = !ask->held;
    if (ask->held)
        receive(&visit, &proceed, sizeof proceed);
    if (!answer.error)
        answer.error = proceed ? handle(ask->service, &request, visit.rank) : fail_withdrawn();

    answer.in_size = answer.error ? 0 : request.in_size;
    memcpy(answer.result, request.result, sizeof answer.result);
    size_t bytes = bulk_in ? 0 : answer.in_size;
    if (answer.error)
        bytes = snprintf(answer.data, sizeof answer.data, "%s", core_message()) + 1;
    reply(&visit, ANSWERS, &answer, offsetof(struct answer, data) + bytes);
    if (bulk_in && !visit.lent)
        reply(&visit, BULK_IN, request.in, answer.in_size);
    return_buffer(bulk);
}

/* Serves one request, if one has come. */
static bool serve(void)
{
    if (!core_manager_runs())
        return false;
    int found = 0, bytes;
    MPI_Message message;
    MPI_Status from;
    PMPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, manager.channels[ASKS], &found, &message, &from);
    if (!found)
        return false;

    PMPI_Get_count(&from, MPI_BYTE, &bytes);
    uint64_t small[(INLINE_MAX + 256) / 8];
    void *ask = small;
    while ((size_t)bytes > sizeof small && !(ask = malloc(bytes)))
        core_sleep(EXPECTANT_SLEEP);
    PMPI_Mrecv(ask, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    answer_ask(ask, &from);
    if (ask != small)
        free(ask);
    return true;
}

/* ---- Waiting ---- */

/* Returns whether it served a request. */
static bool pause_since(int64_t since)
{
    if (serve())
        return true;
    int64_t now = core_now(), waited = now - since;
    if (waited < SPIN_TIME)
        atomic_store_explicit(&manager.last_relieved, now, memory_order_relaxed);
    if (waited > 10 * SPIN_TIME)
        core_sleep(CORE_MIN(waited / 32, CORE_MILLISECOND));
    else if (waited > GREEDY_TIME)
        sched_yield();
    return false;
}

void core_pause(int64_t since)
{
    pause_since(since);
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

int core_broadcast(void *data, size_t bytes, int root, MPI_Comm comm)
{
    MPI_Request request;
    int code = PMPI_Ibcast(data, (int)bytes, MPI_BYTE, root, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

int core_allreduce_max(MPI_Comm comm, int64_t values[], size_t count)
{
    MPI_Request request;
    int code =
        PMPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_INT64_T, MPI_MAX, comm, &request);
    return core_from_mpi(code ? code : core_wait(&request, MPI_STATUS_IGNORE));
}

/* ---- Calling ---- */

static int post_send(struct core_call *call, enum channel channel, const void *data, size_t bytes)
{
    return PMPI_Isend(data, (int)bytes, MPI_BYTE, call->rank, call->tag, manager.channels[channel],
                      &call->transfers[call->count++]);
}

static int post_receive(struct core_call *call, enum channel channel, void *data, size_t bytes)
{
    return PMPI_Irecv(data, (int)bytes, MPI_BYTE, call->rank, call->tag, manager.channels[channel],
                      &call->transfers[call->count++]);
}

static atomic_bool tags_taken[TAGS];

/* Calls under way must differ in their tags, or a slow one would get the answer to a later one. */
static int take_tag(void)
{
    int tag = 0;
    while (tag < TAGS - 1 && (tags_taken[tag] || atomic_exchange(&tags_taken[tag], true)))
        tag++;
    return tag;
}

/* The ask goes first, so that the rest is posted while it travels. */
static int post(struct core_call *call)
{
    const struct core_request *request = &call->request;
    size_t out_at = sizeof(struct ask) + aligned(request->head_size);
    size_t ask_size = out_at + inlined(request->out_size);
    if (!(call->buffer = malloc(sizeof(struct answer) + ask_size)))
        return core_fail_memory();

    char *ask = call->buffer + sizeof(struct answer);
    *(struct ask *)ask = (struct ask){call->service, request->held, request->head_size,
                                      request->out_size, request->in_size};
    if (request->head_size)
        memcpy(ask + sizeof(struct ask), request->head, request->head_size);
    if (inlined(request->out_size))
        memcpy(ask + out_at, request->out, request->out_size);

    call->tag = take_tag();
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): MPI leaves call->buffer as it is */
    int code = post_send(call, ASKS, ask, ask_size);
    if (!code && request->out_size > INLINE_MAX)
        code = post_send(call, BULK_OUT, request->out, request->out_size);
    if (!code && request->in_size > INLINE_MAX)
        code = post_receive(call, BULK_IN, request->in, request->in_size);
    if (!code)
        code = post_receive(call, ANSWERS, call->buffer, sizeof(struct answer));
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
        call->error = core_manager_runs() ? post(call) : MPI_ERR_UNSUPPORTED_OPERATION;
}

void core_call_release(struct core_call *call, bool proceed)
{
    static const bool words[] = {false, true};
    call->request.held = !proceed;
    if (call->rank != core_job.rank && !call->error)
        call->error = core_from_mpi(post_send(call, BULK_OUT, &words[proceed], sizeof *words));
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
        return request->held ? fail_withdrawn() : handle(call->service, request, call->rank);
    if (call->error) /* A receive may still be posted into the buffer, so that stays. */
        return core_fail(call->error, "cannot reach rank %d%s", call->rank,
                         core_manager_runs() ? "" : " without a manager thread (pmem_threads)");

    for (int i = 0; i < call->count; i++) {
        int code = core_wait(&call->transfers[i], MPI_STATUS_IGNORE);
        if (code)
            return core_from_mpi(code);
    }
    atomic_store_explicit(&tags_taken[call->tag], false, memory_order_release);
    const struct answer *answer = (const struct answer *)call->buffer;
    int error = answer->error ? core_fail(answer->error, "%s", answer->data) : 0;
    if (inlined(request->in_size))
        memcpy(request->in, answer->data, answer->in_size);
    request->in_size = answer->in_size;
    memcpy(request->result, answer->result, sizeof request->result);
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

/* ---- The thread ---- */

static void doze(int64_t time)
{
    int64_t end = core_now() + time;
    struct timespec until = {end / CORE_SECOND, end % CORE_SECOND};
    pthread_mutex_lock(&manager.mutex);
    if (!manager.stopping)
        pthread_cond_clockwait(&manager.wake, &manager.mutex, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&manager.mutex);
}

static void *manage(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-manager");
    prctl(PR_SET_TIMERSLACK, 1000UL);
    for (int64_t last_served = 0; !manager.stopping;) {
        /* A probe that finds nothing makes progress, and only the next sees what that brought. */
        bool served = serve() || serve(); /* NOLINT(misc-redundant-expression) */
        int64_t now = core_now();
        last_served = served ? now : last_served;
        int64_t idle = now - last_served;
        int64_t longest = manager.expected > 0 ? EXPECTANT_SLEEP : IDLE_SLEEP;
        if (idle >= SPIN_TIME)
            doze(CORE_MIN(idle / 8, longest));
        else if (now - manager.last_relieved < RELIEF_TIME)
            doze(SPIN_TIME / 2); /* spinning would only take that thread's core */
        else if (idle > GREEDY_TIME)
            sched_yield();
    }
    return unused;
}

static void wake(void)
{
    pthread_mutex_lock(&manager.mutex);
    pthread_cond_signal(&manager.wake);
    pthread_mutex_unlock(&manager.mutex);
}

void core_manager_expect(int change)
{
    if (atomic_fetch_add(&manager.expected, change) == 0)
        wake();
}

static void end_thread(void)
{
    manager.stopping = true;
    wake();
    pthread_join(manager.thread, NULL);
}

int core_manager_start(void)
{
    for (int i = 0; i < CHANNELS; i++) {
        PMPI_Comm_dup(MPI_COMM_WORLD, &manager.channels[i]);
        PMPI_Comm_set_errhandler(manager.channels[i], MPI_ERRORS_RETURN);
    }
    int number = core_thread_start(&manager.thread, manage, NULL);
    int error = number ? core_fail_errno(number, "cannot start the manager thread") : 0;
    error = core_agree(manager.channels[ASKS], error);
    if (error && !number)
        end_thread();
    manager.running = !error;
    return error;
}

void core_manager_retire(void)
{
    if (!core_manager_runs() || manager.stopping)
        return;
    /* No rank loses its manager while another still runs the program. */
    core_agree(manager.channels[ASKS], 0);
    end_thread();
}

void core_manager_stop(void)
{
    if (!manager.running)
        return;
    /* No rank stops serving while another may still ask. */
    core_agree(manager.channels[ASKS], 0);
    if (!manager.stopping)
        end_thread();
    manager.running = false;
    for (int i = 0; i < CHANNELS; i++)
        PMPI_Comm_free(&manager.channels[i]);
    free(atomic_exchange(&spare, NULL));
}
