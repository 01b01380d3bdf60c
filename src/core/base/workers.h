/* Threads for work that may wait or take long. They are started as needed, and reused. */
#ifndef CORE_WORKERS_H
#define CORE_WORKERS_H

/* It must stay in place until `run` begins. */
struct core_work {
    void (*run)(void *argument);
    void *argument;
    struct core_work *next; /* the queue's own */
};

/* Fails only if there is no worker, and none can be started. */
int core_work_submit(struct core_work *work);

/* Waits for all work, and ends the threads. Later work starts new ones. */
void core_workers_stop(void);

#endif
