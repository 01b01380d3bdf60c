#include "core/workers.h"

#include "core/error.h"

#include <sys/prctl.h>

/* Some work may wait for a lock whose holder waits for the next, so one worker would not do. */
enum { WORKERS_MAX = 64 };

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct core_work *first, **end;
    int queued, idle, count;
    bool stopping;
    pthread_t threads[WORKERS_MAX];
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER, .end = &pool.first};

static void *run_worker(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-worker");
    pthread_mutex_lock(&pool.mutex);
    while (pool.first || !pool.stopping) {
        struct core_work *next = pool.first;
        if (!next) {
            pool.idle++;
            pthread_cond_wait(&pool.wake, &pool.mutex);
            pool.idle--;
            continue;
        }
        pool.queued--;
        if (!(pool.first = next->next))
            pool.end = &pool.first;
        pthread_mutex_unlock(&pool.mutex);
        next->run(next->argument);
        pthread_mutex_lock(&pool.mutex);
    }
    pthread_mutex_unlock(&pool.mutex);
    return unused;
}

int core_work_submit(struct core_work *work)
{
    int number = 0;
    pthread_mutex_lock(&pool.mutex);
    if (pool.queued >= pool.idle && pool.count < WORKERS_MAX &&
        !(number = core_thread_start(&pool.threads[pool.count], run_worker, NULL)))
        pool.count++;
    bool accepted = pool.count > 0;
    if (accepted) {
        work->next = NULL;
        *pool.end = work;
        pool.end = &work->next;
        pool.queued++;
        pthread_cond_signal(&pool.wake);
    }
    pthread_mutex_unlock(&pool.mutex);
    return accepted ? 0 : core_fail_errno(number, "cannot start a worker thread");
}

void core_workers_stop(void)
{
    pthread_mutex_lock(&pool.mutex);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.wake);
    while (pool.count > 0) {
        pthread_t thread = pool.threads[--pool.count];
        pthread_mutex_unlock(&pool.mutex);
        pthread_join(thread, NULL);
        pthread_mutex_lock(&pool.mutex);
    }
    pool.stopping = false;
    pthread_mutex_unlock(&pool.mutex);
}
