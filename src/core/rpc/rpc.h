/*
 * Requests between the ranks of a job.
 *
 * They are served by the manager (manager.h), and by any thread that waits in this module, which
 * saves a switch to the manager. So a handler may run on any thread, and on several at once. It
 * never waits for another rank, and nobody waits here while holding a lock that a handler takes.
 * Work that must wait, or that takes long, goes through core_defer.
 */
#ifndef CORE_RPC_H
#define CORE_RPC_H

#include "core/base/util.h"

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum core_service {
    CORE_SERVICE_CACHE,
    CORE_SERVICE_REPLICA,
    CORE_SERVICE_RECOVERY,
    CORE_SERVICE_ENDING,
    CORE_SERVICE_SET,
    CORE_SERVICE_WINDOW,
    CORE_SERVICE_SNAPSHOT,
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
    struct core_incoming *incoming; /* rpc.c's own */
};

/* Its error and message become the caller's. `source` is a rank in MPI_COMM_WORLD. */
typedef int core_handler(struct core_request *request, int source);

/*
 * For a handler, as its last act: `return core_defer(request, continuation)`. The continuation
 * runs on a worker thread, where it may wait for locks and for other ranks, and its result is the
 * response. Other requests are served meanwhile.
 */
int core_defer(struct core_request *request, core_handler *continuation);

/* Sets a service's handler. Do so before any rank can call it. */
void core_rpc_register(enum core_service service, core_handler *handler);

struct core_call {
    struct core_request request;
    /* The rest is rpc.c's own. */
    int rank, error;
    enum core_service service;
    char *buffer;
    int tag, count;
    MPI_Request transfers[4];
};

/*
 * Starts call->request at `rank` of MPI_COMM_WORLD; core_call_finish must follow. A call to the
 * caller's own rank needs neither MPI nor a manager, and runs when it is finished: so start all,
 * and finish one's own first.
 */
void core_call_start(struct core_call *call, int rank, enum core_service service);
int core_call_finish(struct core_call *call);

/* Whether core_call_finish would return without waiting for another rank. */
bool core_call_is_done(struct core_call *call);

/* Starts and finishes a call. */
int core_call(int rank, enum core_service service, struct core_request *request);

/* As MPI_Wait, but it serves requests, and lets go of the core when the wait is long. */
int core_wait(MPI_Request *request, MPI_Status *status);

/* One step of a wait for anything else that began at `since`: serves, yields or sleeps. */
void core_pause(int64_t since);

/* Waits, serving, for a random time that grows with the round of attempts at some lock. */
void core_back_off(int round, uint64_t *random);

/* Serves a request if one has come, but looks only while they are flowing. It is cheap. */
void core_rpc_attend(void);

/* Whether every rank has a manager. If not, calls to other ranks fail. */
bool core_rpc_is_open(void);

/* ---- For manager.c ---- */

#define CORE_GREEDY_TIME (5 * CORE_MICROSECOND) /* before a waiting thread offers its core */
#define CORE_SPIN_TIME (200 * CORE_MICROSECOND)

/* Collective over the job: makes and frees the communicators. */
void core_rpc_connect(void);
void core_rpc_disconnect(void);
MPI_Comm core_rpc_comm(void);

/* Serves one request, if one has come. */
bool core_rpc_poll(void);

/* When a waiting thread last looked for requests. */
int64_t core_rpc_last_polled(void);

#endif
