/*
 * MPICH spins while it waits, so that with more ranks than cores a collective costs whole time
 * slices. Preloaded, this gives the core away whenever UCX has had nothing to do for a while.
 */
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>

typedef unsigned progress_function(void *worker);
progress_function ucp_worker_progress;

unsigned ucp_worker_progress(void *worker)
{
    static _Atomic(progress_function *) next;
    static _Thread_local unsigned idle;
    if (!next) {
        /* Python loads MPI into a scope of its own, where RTLD_NEXT does not look. */
        void *ucx = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
        next = (progress_function *)dlsym(ucx, "ucp_worker_progress");
    }
    unsigned events = next(worker);
    if (events)
        idle = 0;
    else if (++idle % 8 == 0)
        sched_yield();
    return events;
}
