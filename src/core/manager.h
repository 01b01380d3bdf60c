/*
 * Requests between the ranks of a job, and the manager thread that serves them.
 *
 * Every process has one manager, since any may be asked to stand for its store. It spins only
 * while requests are flowing, and otherwise sleeps for an eighth of the time it has been idle.
 * A thread that waits in this module serves requests too, which saves a switch to the manager.
 *
 * So a handler may run on any thread, and on several at once. It never waits for another rank,
 * and nobody waits here while holding a lock that a handler takes.
 */
#ifndef CORE_MANAGER_H
#define CORE_MANAGER_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum core_service {
    CORE_SERVICE_CACHE,
    CORE_SERVICE_SHUTDOWN,
    CORE_SERVICE_SET,
    CORE_SERVICE_WINDOW,
    CORE_SERVICES
};

enum { CORE_RESULTS = 3 };

/* What a caller fills in and a handler sees. Large `out` and `in` travel without being copied. */
struct core_request {
    const void *head; /* what to do; 8-byte aligned in the handler */
    size_t head_size;
    const void *out; /* data for the handler, under 2 GiB */
    size_t out_size;
    void *in;       /* room for data from the handler, under 2 GiB */
    size_t in_size; /* the handler lowers it if it has less to give */
    int64_t result[CORE_RESULTS];
    struct core_visit *visit; /* the manager's own */
    bool held;                /* it travels at once, but its handler waits for core_call_release */
};

/* Its error and message become the caller's. `source` is a rank in MPI_COMM_WORLD. */
typedef int core_handler(struct core_request *request, int source);

/*
 * For a handler, in place of filling `in`: sends at most as many bytes from where they lie. It
 * returns when the caller has them, so the handler must hold no lock. It declines, and gives false,
 * if the request is small or this rank's own.
 */
bool core_lend(struct core_request *request, const void *data, size_t bytes);

/* Sets a service's handler. Do so before any rank can call it. */
void core_manager_serve(enum core_service service, core_handler *handler);

struct core_call {
    struct core_request request;
    /* The rest is the manager's own. */
    int rank, error;
    enum core_service service;
    char *buffer;
    int tag, count;
    MPI_Request transfers[5];
};

/*
 * Starts call->request at `rank` of MPI_COMM_WORLD; core_call_finish must follow. A call to the
 * caller's own rank needs neither MPI nor a manager, and runs when it is finished: so start all,
 * and finish one's own first.
 */
void core_call_start(struct core_call *call, int rank, enum core_service service);
int core_call_finish(struct core_call *call);

/* Lets a held call go on or, without `proceed`, fail. Until then, call nothing else here. */
void core_call_release(struct core_call *call, bool proceed);

/* Whether core_call_finish would return without waiting for another rank. */
bool core_call_is_done(struct core_call *call);

/* Starts and finishes a call. */
int core_call(int rank, enum core_service service, struct core_request *request);

/* As MPI_Wait, but it serves requests, and lets go of the core when the wait is long. */
int core_wait(MPI_Request *request, MPI_Status *status);

/* MPI_Bcast of bytes, by core_wait. Returns an error class. */
int core_broadcast(void *data, size_t bytes, int root, MPI_Comm comm);

/* Collective, by core_wait: makes each value the greatest that any rank has. */
int core_allreduce_max(MPI_Comm comm, int64_t values[], size_t count);

/* One step of a wait for anything else that began at `since`: serves, yields or sleeps. */
void core_pause(int64_t since);

/* Whether every rank has a manager. If not, calls to other ranks fail. */
bool core_manager_runs(void);

/*
 * Counts the reasons to expect requests, or RMA that needs MPI's progress, by +1 and -1. While
 * there is one, the manager's longest sleep is 2 ms rather than 20.
 */
void core_manager_expect(int change);

/* For core/job.c, and collective. After `retire`, only threads that wait here serve requests. */
int core_manager_start(void);
void core_manager_retire(void);
void core_manager_stop(void);

#endif
