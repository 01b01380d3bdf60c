/* Many requests at once: the one way to ask several ranks. */
#ifndef CORE_FAN_OUT_H
#define CORE_FAN_OUT_H

#include "core/rpc/rpc.h"

enum { CORE_FAN_OUT_HEAD = 128 };

struct core_fan_out {
    enum core_service service;
    size_t count;
    /*
     * Fills in request i and returns its rank, or -1 to skip it. `head` has room for
     * CORE_FAN_OUT_HEAD bytes, which stay until the request is over.
     */
    int (*start)(void *context, size_t i, void *head, struct core_request *request);
    /* Takes the outcome of request i, and returns the error that counts. May be NULL. */
    int (*done)(void *context, size_t i, struct core_request *request, int error);
    void *context;
    /*
     * If not 0, a request with no response after this long fails with MPI_ERR_PENDING. MPI may
     * then still use its `in` and `out`.
     */
    int64_t timeout;
};

/* Gives the first error, with its message, once all requests are over. */
int core_fan_out(const struct core_fan_out *fan);

/* The same request to each of `ranks`. They share its `in`, so only one may fill that. */
int core_call_each(const int ranks[], size_t count, enum core_service service,
                   const struct core_request *request);

#endif
