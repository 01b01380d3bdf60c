#include "core/rpc/manager.h"

#include "core/base/workers.h"
#include "core/rpc/collective.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#define RELIEF_TIME (10 * CORE_MICROSECOND)
#define EXPECTANT_SLEEP (2 * CORE_MILLISECOND)
#define IDLE_SLEEP (20 * CORE_MILLISECOND)

static struct {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    atomic_bool stopping;
    atomic_int expected;
} manager = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

/* So that setting the date cannot prolong a doze. */
static void use_monotonic_clock(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_destroy(condition);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static void doze(int64_t time)
{
    int64_t end = core_now() + time;
    struct timespec until = {end / CORE_SECOND, end % CORE_SECOND};
    pthread_mutex_lock(&manager.mutex);
    if (!manager.stopping)
        pthread_cond_timedwait(&manager.wake, &manager.mutex, &until);
    pthread_mutex_unlock(&manager.mutex);
}

static void *manage(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-manager");
    prctl(PR_SET_TIMERSLACK, 1000UL);
    for (int64_t last_served = 0; !manager.stopping;) {
        /* A probe that finds nothing makes progress, and only the next sees what that brought. */
        bool served = core_rpc_poll();
        served = served || core_rpc_poll();
        int64_t now = core_now();
        last_served = served ? now : last_served;
        int64_t idle = now - last_served;
        int64_t longest = manager.expected > 0 ? EXPECTANT_SLEEP : IDLE_SLEEP;
        if (idle >= CORE_SPIN_TIME)
            doze(CORE_MIN(idle / 8, longest));
        else if (now - core_rpc_last_polled() < RELIEF_TIME)
            doze(CORE_SPIN_TIME / 2); /* spinning would only take that thread's core */
        else if (idle > CORE_GREEDY_TIME)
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
    core_workers_stop();
}

int core_manager_start(void)
{
    use_monotonic_clock(&manager.wake);
    core_rpc_connect();
    int number = core_thread_start(&manager.thread, manage, NULL);
    int error = number ? core_fail_errno(number, "cannot start the manager thread") : 0;
    error = core_agree(core_rpc_comm(), error);
    if (error && !number)
        end_thread();
    if (error)
        core_rpc_disconnect();
    return error;
}

void core_manager_retire(void)
{
    if (!core_rpc_is_open() || manager.stopping)
        return;
    /* No rank loses its manager while another still runs the program. */
    core_agree(core_rpc_comm(), 0);
    end_thread();
}

void core_manager_stop(void)
{
    if (!core_rpc_is_open())
        return;
    /* No rank stops serving while another may still ask. */
    core_agree(core_rpc_comm(), 0);
    if (!manager.stopping)
        end_thread();
    core_workers_stop();
    core_rpc_disconnect();
}
