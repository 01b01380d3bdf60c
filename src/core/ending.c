/*
 * The dying thread only wakes the supervisor, and waits. All that could hang, on a lock of MPI's
 * that the dying thread holds for instance, runs on workers, and the supervisor keeps the time.
 */
#include "core/ending.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/base/signals.h"
#include "core/base/workers.h"
#include "core/rpc/fan_out.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define PATIENCE                                                                                   \
    (3 * CORE_SECOND)            /* for a rank that does not answer, or a write that does not end */
#define STALL (20 * CORE_SECOND) /* for a save that does not get on */
#define POLL (2 * CORE_MILLISECOND)

/* A rank stays frozen for so long after the last request. If it is still alive then, it goes on. */
#define FROZEN_TIME (PATIENCE + 2 * CORE_SECOND)

/* Each request starts its step, and tells in result[0] whether that is over. None takes long. */
enum step { LEAD, FREEZE, SAVE, FINISH };

static struct {
    _Atomic(void (*)(int64_t)) saves[4];
    atomic_int writing;
    _Atomic int64_t frozen_until, deadline;
    atomic_bool save_begun, saved, finished, leading; /* since it was last frozen */

    pthread_t supervisor;
    sem_t wake;
    atomic_bool running, wanted, over;
    atomic_int signal; /* that the supervisor is to pass on */
    _Atomic int64_t supervised;
} ending;

void core_at_ending(void (*save)(int64_t deadline))
{
    for (size_t i = 0; i < CORE_COUNT(ending.saves); i++) {
        void (*there)(int64_t) = NULL;
        if (atomic_compare_exchange_strong(&ending.saves[i], &there, save) || there == save)
            return;
    }
}

/* ---- What every rank does ---- */

bool core_is_ending(void)
{
    return ending.save_begun && !ending.saved;
}

void core_ending_extend(void)
{
    if (core_is_ending())
        ending.deadline = core_now() + STALL;
}

static bool is_frozen(void)
{
    return ending.frozen_until && (core_now() < ending.frozen_until || core_is_ending());
}

void core_ending_enter(void)
{
    for (ending.writing++; is_frozen(); ending.writing++) {
        ending.writing--;
        core_sleep(10 * POLL);
    }
}

void core_ending_leave(void)
{
    ending.writing--;
}

static void freeze(void)
{
    if (!is_frozen())
        ending.save_begun = ending.saved = ending.finished = false;
    ending.frozen_until = core_now() + FROZEN_TIME;
}

static void run_saves(void *unused)
{
    (void)unused;
    for (size_t i = 0; i < CORE_COUNT(ending.saves) && ending.saves[i]; i++) {
        core_ending_extend();
        ending.saves[i](ending.deadline);
    }
    ending.saved = true;
}

/* Starts the saves, once. Returns whether they are over, or out of time. */
static bool save(void)
{
    static struct core_work work = {.run = run_saves};
    if (!ending.save_begun)
        ending.deadline = core_now() + STALL;
    if (!atomic_exchange(&ending.save_begun, true) && core_work_submit(&work))
        ending.saved = true;
    return ending.saved || core_now() > ending.deadline;
}

/* ---- Leading ---- */

struct round {
    enum step step;
    bool *silent;
    bool busy;
};

static int ask(void *context, size_t rank, void *head, struct core_request *request)
{
    struct round *round = context;
    (void)head;
    *request = (struct core_request){.head = &round->step, .head_size = sizeof round->step};
    return round->silent[rank] ? -1 : (int)rank;
}

static int hear(void *context, size_t rank, struct core_request *request, int error)
{
    struct round *round = context;
    round->silent[rank] = error;
    round->busy |= !error && !request->result[0];
    return 0;
}

/* Repeats a step until it is over on all ranks that answer, or for as long as `patience`. */
static void run_step(enum step step, bool silent[], int64_t patience)
{
    /* A rank that hears of the finish may be gone before it has answered. */
    int64_t timeout = step == FINISH ? PATIENCE / 30 : PATIENCE;
    for (int64_t since = core_now(); core_now() - since < patience; core_sleep(POLL)) {
        struct round round = {step, silent, false};
        core_fan_out(
            &(struct core_fan_out){CORE_SERVICE_ENDING, core_job.size, ask, hear, &round, timeout});
        if (!round.busy)
            return;
    }
}

static void lead(void *unused)
{
    (void)unused;
    bool *silent = calloc(core_job.size, sizeof *silent);
    if (silent) {
        run_step(FREEZE, silent, PATIENCE);
        run_step(SAVE, silent, INT64_MAX);
        silent[core_job.rank] = true;
        run_step(FINISH, silent, INT64_MAX);
    }
    free(silent);
    ending.finished = true;
    ending.leading = false;
}

static void start_leading(void)
{
    static struct core_work work = {.run = lead};
    if (!ending.finished && !atomic_exchange(&ending.leading, true) && core_work_submit(&work))
        ending.leading = false;
}

static int serve(struct core_request *request, int source)
{
    enum step step = *(const enum step *)request->head;
    (void)source;
    freeze();
    if (step == LEAD)
        start_leading();
    if (step == FINISH)
        ending.finished = true;
    request->result[0] = step == FREEZE ? !ending.writing : step != SAVE || save();
    return 0;
}

/* ---- The rank that is about to die ---- */

/* Rank 0 leads, so that ranks that die together do not each ask all the others. */
static int ask_to_lead(void *context, size_t i, void *head, struct core_request *request)
{
    static const enum step step = LEAD;
    (void)context, (void)i, (void)head;
    *request = (struct core_request){.head = &step, .head_size = sizeof step};
    return 0;
}

static void find_leader(void *unused)
{
    (void)unused;
    if (core_fan_out(
            &(struct core_fan_out){CORE_SERVICE_ENDING, 1, ask_to_lead, .timeout = PATIENCE})) {
        freeze();
        start_leading();
    }
}

static void tick(void)
{
    ending.supervised = core_now();
    core_sleep(POLL);
}

static void save_job(void)
{
    static struct core_work work = {.run = find_leader};
    bool led = is_frozen();
    freeze();
    if (core_job.size > 1 && core_rpc_is_open() && !core_job.finishing &&
        (led || !core_work_submit(&work))) {
        /* The leader's requests keep this rank frozen. Without them, it is on its own. */
        while (!ending.finished && core_now() < ending.frozen_until)
            tick();
    }
    ending.frozen_until = INT64_MAX;
    for (int64_t since = core_now();
         !ending.save_begun && ending.writing && core_now() - since < PATIENCE / 3;)
        tick();
    while (!save())
        tick();
    if (!ending.saved)
        core_warn("gave up on saving after %d s without progress; run `mpipmem recover --all` on "
                  "this job's hosts",
                  (int)(STALL / CORE_SECOND));
}

static void *supervise(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-ending");
    while (sem_wait(&ending.wake) && errno == EINTR)
        continue;
    if (ending.wanted)
        save_job();
    ending.over = true;
    if (ending.signal)
        core_signals_pass_on(ending.signal);
    return unused;
}

static bool begin(void)
{
    if (core_job.forked || !ending.running)
        return false;
    ending.supervised = core_now();
    ending.wanted = true;
    sem_post(&ending.wake);
    return true;
}

void core_ending_run(void)
{
    if (!begin())
        return;
    while (!ending.over && core_now() - ending.supervised < STALL)
        core_sleep(POLL);
}

/* A signal from outside may have caught the thread inside MPI, so that one must go on meanwhile. */
static bool take_signal(int number, bool from_outside)
{
    if (from_outside && !ending.over) {
        ending.signal = number;
        return !begin();
    }
    core_ending_run();
    return true;
}

/* This runs after the program's own exit handlers, which may still call MPI_Finalize. */
__attribute__((destructor)) static void take_exit(void)
{
    core_ending_run();
}

void core_ending_start(void)
{
    sem_init(&ending.wake, 0, 0);
    at_quick_exit(take_exit);
    core_rpc_register(CORE_SERVICE_ENDING, serve);
    ending.running = !core_thread_start(&ending.supervisor, supervise, NULL);
    if (ending.running)
        core_signals_take(take_signal);
    else
        core_warn("cannot start a thread: nothing is written back if this job ends early");
}

void core_ending_stop(void)
{
    if (core_job.forked || !atomic_exchange(&ending.running, false))
        return;
    core_signals_give_back();
    sem_post(&ending.wake);
    pthread_join(ending.supervisor, NULL);
}
