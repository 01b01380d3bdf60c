/* A thread pool: sleeping threads that share numbered tasks with the thread that asks for them. */
#ifndef STATE_THREAD_POOL_H
#define STATE_THREAD_POOL_H

#include <stddef.h>

struct state_pool;

typedef void state_task(void *context, size_t index);

/* Returns NULL without memory. Threads that the system refuses are done without: the caller of
 * state_pool_finish does their share. */
struct state_pool *state_pool_create(size_t threads);

/* The pool must be idle. Accepts NULL. */
void state_pool_destroy(struct state_pool *pool);

/* Hands out task(context, i) for each i below `count`, and returns at once. */
void state_pool_start(struct state_pool *pool, state_task *task, void *context, size_t count);

/* Runs the tasks that no thread has taken, and waits for the others. */
void state_pool_finish(struct state_pool *pool);

#endif
