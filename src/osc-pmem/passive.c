/*
 * The target's manager persists at once if it can. A handler may not wait for other ranks, so if
 * the window is busy or has ring copies, a thread takes the request over and calls the origin back.
 */
#include "osc-pmem/passive.h"

#include "core/error.h"
#include "core/job.h"
#include "core/manager.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What an origin waits on. */
struct outcome {
    atomic_bool known;
    int error;
    char message[CORE_MESSAGE_MAX];
};

struct note {
    uint64_t window;         /* its id; 0 in a call back */
    struct outcome *outcome; /* in the origin's memory */
    int error;
};

struct errand {
    struct osc_window *window;
    struct outcome *outcome;
    int origin;
};

static atomic_int errands;

static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    struct note note = {.outcome = errand->outcome,
                        .error = osc_window_persist(errand->window, STORE_COMMIT_OWN)};
    char message[CORE_MESSAGE_MAX];
    int length = snprintf(message, sizeof message, "%s", note.error ? core_message() : "");
    core_call(errand->origin, CORE_SERVICE_WINDOW,
              &(struct core_request){
                  .head = &note, .head_size = sizeof note, .out = message, .out_size = length + 1});
    free(errand);
    errands--;
    return NULL;
}

static int start_errand(struct errand wanted)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return core_fail_memory();
    *errand = wanted;
    errands++;
    pthread_t thread;
    int number = core_thread_start(&thread, run_errand, errand);
    if (number) {
        errands--;
        free(errand);
        return core_fail_errno(number, "rank %d cannot start a thread to persist", core_job.rank);
    }
    pthread_detach(thread);
    return 0;
}

/* result[0] says whether a call back will follow. */
static int serve(struct core_request *request, int source)
{
    const struct note *note = request->head;
    if (!note->window) {
        note->outcome->error = note->error;
        memcpy(note->outcome->message, request->out, request->out_size);
        note->outcome->known = true;
        return 0;
    }
    struct osc_window *window = osc_window_with_id(note->window);
    if (!window)
        return core_fail(MPI_ERR_WIN, "rank %d has freed the window", core_job.rank);
    bool has_copies = store_set_hints(window->set)->failsafe & CORE_LEVEL_LOG;
    request->result[0] = has_copies || pthread_mutex_trylock(&window->mutex) != 0;
    if (request->result[0])
        return start_errand((struct errand){window, note->outcome, source});
    int error = store_set_commit(window->set, STORE_COMMIT_OWN);
    pthread_mutex_unlock(&window->mutex);
    return error;
}

int osc_passive_persist(struct osc_window *window, int rank)
{
    if (rank == window->rank)
        return osc_window_persist(window, STORE_COMMIT_OWN);
    if (window->world[rank] == MPI_UNDEFINED)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "a passive-target persist cannot reach another MPI_COMM_WORLD");
    struct outcome outcome = {0};
    struct note note = {.window = window->id, .outcome = &outcome};
    struct core_request request = {.head = &note, .head_size = sizeof note};
    int error = core_call(window->world[rank], CORE_SERVICE_WINDOW, &request);
    if (error || !request.result[0])
        return error;
    for (int64_t since = core_now(); !outcome.known;)
        core_pause(since);
    return outcome.error ? core_fail(outcome.error, "%s", outcome.message) : 0;
}

/* A thread is still in MPI for a moment after its origin has gone on. */
static void await_errands(void)
{
    for (int64_t since = core_now(); errands > 0;)
        core_pause(since);
}

void osc_passive_begin(void)
{
    core_manager_serve(CORE_SERVICE_WINDOW, serve);
    core_job_at_finish(await_errands);
    core_manager_expect(+1);
}

void osc_passive_end(void)
{
    core_manager_expect(-1);
}
