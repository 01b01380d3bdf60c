/* The pool's locks, none of which dies with its holder. */
#include "core/ending.h"
#include "core/rpc/rpc.h"
#include "mpiio-cache/pool/pool.h"

#include <errno.h>

/* While the job is ending, a lock's holder may be the thread that took the signal. */
#define STUCK CORE_SECOND
#define SPINS 100

void cache_mutex_init(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static int fail_broken(const struct cache_pool *pool)
{
    return core_fail(MPI_ERR_IO,
                     "a rank has died or hung while it changed the cache in %s; what was written "
                     "stays there for `mpipmem recover`",
                     pool->store->path);
}

/* Whether the lock's holder, if it never goes on, leaves nothing half done. */
static bool is_harmless(const struct cache_pool *pool, const pthread_mutex_t *mutex)
{
    const struct cache_writer *writers = pool->control->writers;
    size_t i = ((uintptr_t)mutex - (uintptr_t)writers) / sizeof *writers;
    return i < CACHE_WRITERS && mutex == &writers[i].mutex && !writers[i].indexing;
}

/* Gives ETIMEDOUT only for a holder that is stuck. */
static int wait_for(const struct cache_pool *pool, pthread_mutex_t *mutex)
{
    int result = EBUSY;
    for (int i = 0; i < SPINS && result == EBUSY; i++)
        result = pthread_mutex_trylock(mutex);
    for (int64_t stuck = 0; result == EBUSY || result == ETIMEDOUT;) {
        if (stuck >= STUCK || pool->control->broken)
            return ETIMEDOUT;
        int64_t end = core_date() + STUCK / 8;
        result = pthread_mutex_timedlock(mutex,
                                         &(struct timespec){end / CORE_SECOND, end % CORE_SECOND});
        stuck += core_is_ending() ? STUCK / 8 : 0;
    }
    return result;
}

/* Takes the result of an attempt that did not find the lock busy. */
static int conclude(struct cache_pool *pool, pthread_mutex_t *mutex, int result)
{
    if (result == EOWNERDEAD)
        pthread_mutex_consistent(mutex);
    if (result == EOWNERDEAD && !is_harmless(pool, mutex))
        pool->control->broken = true;
    if (result && result != EOWNERDEAD)
        return fail_broken(pool);
    int error =
        pool->control->broken ? fail_broken(pool) : cache_pool_map(pool, pool->control->views);
    if (error)
        pthread_mutex_unlock(mutex);
    return error;
}

int cache_lock_slowly(struct cache_pool *pool, pthread_mutex_t *mutex, int tried)
{
    return conclude(pool, mutex, tried == EBUSY ? wait_for(pool, mutex) : tried);
}

int cache_mutex_try(struct cache_pool *pool, pthread_mutex_t *mutex)
{
    int result = pthread_mutex_trylock(mutex);
    return result == EBUSY && !pool->control->broken ? MPI_ERR_PENDING
                                                     : conclude(pool, mutex, result);
}

int cache_mutex_await(struct cache_pool *pool, pthread_mutex_t *mutex)
{
    int error;
    for (int64_t since = 0; (error = cache_mutex_try(pool, mutex)) == MPI_ERR_PENDING;)
        core_pause(since = since ? since : core_now());
    return error;
}

int cache_writers_pause(struct cache_pool *pool, struct cache_pause *pause)
{
    int error = 0;
    for (pause->count = 0; pause->count < cache_writers(pool) && !error; pause->count++) {
        pthread_mutex_t *mutex = &pool->control->writers[pause->count].mutex;
        int result = wait_for(pool, mutex);
        /* A writer that is stuck in its copy is passed over. If it goes on, it finds that out. */
        bool passed = result == ETIMEDOUT && is_harmless(pool, mutex) && !pool->control->broken;
        if (passed)
            pool->control->overtaken = true;
        if (!passed || !is_harmless(pool, mutex))
            error = conclude(pool, mutex, result);
        pause->held[pause->count] = !passed && !error;
    }
    if (error)
        cache_writers_resume(pool, pause);
    return error;
}

void cache_writers_resume(struct cache_pool *pool, const struct cache_pause *pause)
{
    for (uint32_t i = 0; i < pause->count; i++) {
        if (pause->held[i])
            pthread_mutex_unlock(&pool->control->writers[i].mutex);
    }
}
