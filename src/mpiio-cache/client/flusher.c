#include "mpiio-cache/client/flusher.h"

#include "core/ending.h"
#include "core/error.h"
#include "core/job.h"
#include "mpiio-cache/rpc/protocol.h"
#include "mpiio-cache/shard/block_table.h"

#include <semaphore.h>
#include <sys/prctl.h>

/* Waiting lets scattered writes merge, and leaves 20 of the promised 30 s to write them. */
#define RIPE (10 * CORE_SECOND)
#define TICK (CORE_SECOND / 4)

static struct {
    pthread_t thread;
    sem_t wake;
    bool running;
    atomic_bool stopping;
} background;

void cache_background_wake(void)
{
    sem_post(&background.wake);
}

static bool is_due(const struct cache_part *part)
{
    const struct cache_control *control = part->control;
    int64_t since = control->dirty_since;
    return control->policy.background && since && core_now() >= part->next_attempt &&
           (core_now() - since > RIPE ||
            control->dirty_slots * CACHE_BLOCK > control->policy.limit / 2);
}

static int tend(struct cache_held *held, void *unused)
{
    struct cache_part *part = &held->part;
    uint64_t epoch;
    (void)unused;
    if (part->control->closed)
        cache_held_dismiss(held);
    /* After a failure the data stays dirty, and the next sync reports the error if it lasts. */
    else if (held->hosted && is_due(part) &&
             cache_part_write_back(part, CACHE_PASS_FLUSH | CACHE_PASS_SETTLE, &epoch))
        part->next_attempt = core_now() + RIPE;
    return 0;
}

static void *work(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-writer");
    while (!background.stopping) {
        int64_t end = core_now() + TICK;
        sem_clockwait(&background.wake, CLOCK_MONOTONIC,
                      &(struct timespec){end / CORE_SECOND, end % CORE_SECOND});
        cache_held_each(NULL, tend, NULL);
    }
    return unused;
}

static int save_part(struct cache_held *held, void *unused)
{
    uint64_t epoch;
    (void)unused;
    if (cache_piece_get(&held->part.piece.status->phase) == CACHE_UNSYNCED &&
        cache_part_write_back(&held->part, CACHE_PASS_FLUSH | CACHE_PASS_SETTLE, &epoch))
        core_warn("%s", core_message());
    return 0;
}

static void save_job(int64_t deadline)
{
    (void)deadline;
    cache_held_each(NULL, save_part, NULL);
}

void cache_start(void)
{
    sem_init(&background.wake, 0, 0);
    core_rpc_register(CORE_SERVICE_CACHE, cache_serve);
    int number = core_thread_start(&background.thread, work, NULL);
    if ((background.running = !number))
        core_at_ending(save_job);
    else
        core_warn("cannot start a thread: nothing is written back in the background or on SIGTERM");
}

void cache_stop(void)
{
    if (!background.running || core_job.forked)
        return;
    background.stopping = true;
    cache_background_wake();
    pthread_join(background.thread, NULL);
    background.running = false;
    cache_held_each(NULL, tend, NULL);
}
