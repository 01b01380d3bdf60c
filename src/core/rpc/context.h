/*
 * A context: collective steps among a communicator's ranks that cost no communicator.
 *
 * MPICH has room for 2,048 of those, and takes one for each open file itself. So a context is only
 * a tag, on the one duplicate of MPI_COMM_WORLD that all of them share. Its steps serve other
 * ranks' requests while they wait.
 */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "core/base/error.h"

struct core_context {
    MPI_Comm comm; /* it returns its errors */
    int rank, size, tag;
    bool of_one_job;           /* if not, `comm` is a duplicate of its own */
    int ahead[31], behind[31]; /* the ranks in `comm` of those 1, 2, 4, ... places away */
};

/* Collective. */
int core_context_create(MPI_Comm comm, struct core_context *context);
void core_context_free(struct core_context *context);

/* That of the whole job, between core_contexts_start and core_contexts_stop. */
struct core_context *core_context_of_job(void);

/* As core_agree, and each of `count` values becomes the greatest that any rank has. */
enum { CORE_CONTEXT_VALUES = 15 };
int core_context_share(const struct core_context *context, int error, int64_t values[], int count);
static inline int core_context_agree(const struct core_context *context, int error,
                                     int64_t values[], int count)
{
    int shared = core_context_share(context, error, values, count);
    return shared ? shared : error;
}

/* Makes *value the sum of those of the ranks up to this one. */
int core_context_scan(const struct core_context *context, int64_t *value);

/* For init.c, and collective. */
void core_contexts_start(void);
void core_contexts_stop(void);

#endif
