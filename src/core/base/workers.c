#include "core/base/workers.h"

#include "core/base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>

/* Any work may be waiting for work that comes later, so none waits for a worker to come free. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    struct core_work *first, **end;
    int queued, idle, count;
    bool stopping;
    pthread_t *threads;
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

static int add_worker(void)
{
    pthread_t *threads = reallocarray(pool.threads, pool.count + 1, sizeof *threads);
    if (!threads)
        return ENOMEM;
    pool.threads = threads;
    int number = core_thread_start(&threads[pool.count], run_worker, NULL);
    pool.count += !number;
    return number;
}

int core_work_submit(struct core_work *work)
{
    pthread_mutex_lock(&pool.mutex);
    int number = pool.queued >= pool.idle ? add_worker() : 0;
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
