#include "mpiio-cache/client/emergency_flush.h"

#include "core/error.h"
#include "core/fan_out.h"
#include "core/job.h"
#include "mpiio-cache/client/flusher.h"
#include "mpiio-cache/rpc/shard_table.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* How long to wait for a rank that does not answer, or a write that does not end. */
#define PATIENCE (5 * CORE_SECOND)
#define POLL (2 * CORE_MILLISECOND)

/* Each order starts its step and tells, in result[0], whether that is over. None takes long. */
enum step { LEAD, FREEZE, SAVE, STEPS };

static struct {
    atomic_int writing;
    atomic_bool signalled;
    atomic_bool asked[STEPS], done[STEPS];
} state;

void cache_shutdown_enter(void)
{
    state.writing++;
    if (!state.asked[FREEZE])
        return;
    state.writing--;
    for (;;)
        core_sleep(CORE_SECOND);
}

void cache_shutdown_leave(void)
{
    state.writing--;
}

static int serve(struct core_request *request, int source)
{
    enum step step = *(const enum step *)request->head;
    (void)source;
    if (!atomic_exchange(&state.asked[step], true))
        cache_background_wake();
    request->result[0] = step == FREEZE ? !state.writing : state.done[step];
    return 0;
}

static int save_part(struct cache_held *held, void *unused)
{
    uint64_t epoch;
    (void)unused;
    /* The host may be dead, so every rank of the store tries. All but the first find it synced. */
    if (cache_piece_get(&held->part.piece.status->phase) == CACHE_UNSYNCED &&
        cache_part_write_back(&held->part, CACHE_PASS_FLUSH | CACHE_PASS_SETTLE, &epoch))
        core_warn("%s", core_message());
    return 0;
}

static void save_if_asked(void)
{
    if (state.asked[SAVE] && !state.done[SAVE]) {
        cache_held_each(NULL, save_part, NULL);
        state.done[SAVE] = true;
    }
}

enum answer { BUSY, OVER, SILENT };

struct poll {
    enum step step;
    enum answer *answers;
};

static int ask_if_busy(void *context, size_t rank, void *head, struct core_request *request)
{
    struct poll *poll = context;
    (void)head;
    *request = (struct core_request){.head = &poll->step, .head_size = sizeof poll->step};
    return poll->answers[rank] == BUSY ? (int)rank : -1;
}

static int take_answer(void *context, size_t rank, struct core_request *request, int error)
{
    struct poll *poll = context;
    poll->answers[rank] = error ? SILENT : request->result[0] ? OVER : BUSY;
    return 0;
}

/* Repeats a step until it is over on all ranks that answer, or for as long as `patience`. */
static void run_step(enum step step, enum answer answers[], int count, int64_t patience)
{
    for (int rank = 0; rank < count; rank++)
        answers[rank] = answers[rank] == SILENT ? SILENT : BUSY;
    for (int64_t since = core_now(); core_now() - since < patience; core_sleep(POLL)) {
        core_fan_out(&(struct core_fan_out){CORE_SERVICE_SHUTDOWN, count, ask_if_busy, take_answer,
                                            &(struct poll){step, answers}, PATIENCE});
        save_if_asked();
        bool busy = false;
        for (int rank = 0; rank < count; rank++)
            busy |= answers[rank] == BUSY;
        if (!busy)
            return;
    }
}

static void lead(void)
{
    int ranks = core_job.size;
    enum answer *answers = calloc(ranks, sizeof *answers);
    if (answers) {
        run_step(FREEZE, answers, ranks, PATIENCE);
        run_step(SAVE, answers, ranks, INT64_MAX);
    }
    free(answers);
    state.done[LEAD] = true;
}

static void save_alone(void)
{
    state.asked[FREEZE] = true;
    for (int64_t since = core_now(); state.writing && core_now() - since < PATIENCE;)
        core_sleep(POLL);
    state.asked[SAVE] = true;
    save_if_asked();
}

void cache_save_job(void)
{
    if (core_job.forked || !core_job.started)
        return;
    enum answer answer = BUSY;
    bool together = core_rpc_is_open() && !core_job.finishing;
    if (together && core_job.rank == 0)
        lead();
    else if (together)
        run_step(LEAD, &answer, 1, INT64_MAX);
    save_alone();
}

void cache_shutdown_attend(void)
{
    save_if_asked();
    if (state.asked[LEAD] && !state.done[LEAD])
        lead();
    if (!state.signalled)
        return;
    cache_save_job();
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
}

static void take_signal(int number)
{
    if (core_job.forked) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    /* A handler of the program's that passes the signal on has dealt with it. */
    struct sigaction current;
    if (sigaction(number, NULL, &current) == 0 && current.sa_handler != take_signal)
        return;
    state.signalled = true;
    cache_background_wake();
}

void cache_shutdown_watch(void)
{
    core_rpc_register(CORE_SERVICE_SHUTDOWN, serve);
    struct sigaction current, ours = {.sa_handler = take_signal, .sa_flags = SA_RESTART};
    if (sigaction(SIGTERM, NULL, &current) == 0 && current.sa_handler == SIG_DFL)
        sigaction(SIGTERM, &ours, NULL);
}

void cache_shutdown_unwatch(void)
{
    struct sigaction current;
    if (sigaction(SIGTERM, NULL, &current) == 0 && current.sa_handler == take_signal)
        signal(SIGTERM, SIG_DFL);
    if (state.signalled)
        kill(getpid(), SIGTERM);
}
