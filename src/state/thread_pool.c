#include "state/thread_pool.h"

#include "core/base/util.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct state_pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work, all_done;
    state_task *task;
    void *context;
    size_t count, taken, done;
    bool stopping;
    size_t thread_count;
    pthread_t threads[];
};

/* Called, and returns, with the lock held. */
static void take_tasks(struct state_pool *pool)
{
    while (pool->taken < pool->count) {
        size_t index = pool->taken++;
        pthread_mutex_unlock(&pool->lock);
        pool->task(pool->context, index);
        pthread_mutex_lock(&pool->lock);
        if (++pool->done == pool->count)
            pthread_cond_signal(&pool->all_done);
    }
}

static void *work(void *argument)
{
    struct state_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    for (take_tasks(pool); !pool->stopping; take_tasks(pool))
        pthread_cond_wait(&pool->has_work, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct state_pool *state_pool_create(size_t threads)
{
    struct state_pool *pool = calloc(1, sizeof *pool + threads * sizeof *pool->threads);
    if (!pool)
        return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pthread_cond_init(&pool->all_done, NULL);
    while (pool->thread_count < threads &&
           core_thread_start(&pool->threads[pool->thread_count], work, pool) == 0)
        pool->thread_count++;
    return pool;
}

void state_pool_destroy(struct state_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->all_done);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void state_pool_start(struct state_pool *pool, state_task *task, void *context, size_t count)
{
    pthread_mutex_lock(&pool->lock);
    pool->task = task;
    pool->context = context;
    pool->count = count;
    pool->taken = pool->done = 0;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->has_work);
}

void state_pool_finish(struct state_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    take_tasks(pool);
    while (pool->done < pool->count)
        pthread_cond_wait(&pool->all_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
