#include "state/thread_pool.h"

#include "core/util.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

struct state_crew {
    pthread_mutex_t lock;
    pthread_cond_t has_work, all_done;
    state_task *task;
    void *context;
    size_t count, taken, done;
    bool dismissed;
    size_t thread_count;
    pthread_t threads[];
};

/* Called, and returns, with the lock held. */
static void take_tasks(struct state_crew *crew)
{
    while (crew->taken < crew->count) {
        size_t index = crew->taken++;
        pthread_mutex_unlock(&crew->lock);
        crew->task(crew->context, index);
        pthread_mutex_lock(&crew->lock);
        if (++crew->done == crew->count)
            pthread_cond_signal(&crew->all_done);
    }
}

static void *work(void *argument)
{
    struct state_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    for (take_tasks(crew); !crew->dismissed; take_tasks(crew))
        pthread_cond_wait(&crew->has_work, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

struct state_crew *state_crew_create(size_t threads)
{
    struct state_crew *crew = calloc(1, sizeof *crew + threads * sizeof *crew->threads);
    if (!crew)
        return NULL;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->has_work, NULL);
    pthread_cond_init(&crew->all_done, NULL);
    while (crew->thread_count < threads &&
           core_thread_start(&crew->threads[crew->thread_count], work, crew) == 0)
        crew->thread_count++;
    return crew;
}

void state_crew_destroy(struct state_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->dismissed = true;
    pthread_cond_broadcast(&crew->has_work);
    pthread_mutex_unlock(&crew->lock);
    for (size_t i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->all_done);
    pthread_cond_destroy(&crew->has_work);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

void state_crew_start(struct state_crew *crew, state_task *task, void *context, size_t count)
{
    pthread_mutex_lock(&crew->lock);
    crew->task = task;
    crew->context = context;
    crew->count = count;
    crew->taken = crew->done = 0;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->has_work);
}

void state_crew_finish(struct state_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    take_tasks(crew);
    while (crew->done < crew->count)
        pthread_cond_wait(&crew->all_done, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}
