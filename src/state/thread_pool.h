/* A crew: sleeping threads that share numbered tasks with the thread that asks for them. */
#ifndef STATE_THREAD_POOL_H
#define STATE_THREAD_POOL_H

#include <stddef.h>

struct state_crew;

typedef void state_task(void *context, size_t index);

/* Returns NULL without memory. Threads that the system refuses are done without: the caller of
 * state_crew_finish does their share. */
struct state_crew *state_crew_create(size_t threads);

/* The crew must be idle. Accepts NULL. */
void state_crew_destroy(struct state_crew *crew);

/* Hands out task(context, i) for each i below `count`, and returns at once. */
void state_crew_start(struct state_crew *crew, state_task *task, void *context, size_t count);

/* Runs the tasks that no thread has taken, and waits for the others. */
void state_crew_finish(struct state_crew *crew);

#endif
