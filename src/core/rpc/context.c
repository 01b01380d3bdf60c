#include "core/rpc/context.h"

#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"

#include <string.h>

static struct core_context job;
static int last_tag;

/* Returns whether all of this rank's partners are among the ranks of `into`. */
static bool find_partners(MPI_Comm comm, MPI_Comm into, struct core_context *context)
{
    MPI_Group from, to;
    bool found = true;
    PMPI_Comm_rank(comm, &context->rank);
    PMPI_Comm_size(comm, &context->size);
    PMPI_Comm_group(comm, &from);
    PMPI_Comm_group(into, &to);
    for (int64_t round = 0, step = 1, size = context->size; step < size; round++, step *= 2) {
        int ranks[] = {(int)((context->rank + step) % size),
                       (int)((context->rank - step + size) % size)};
        int there[2];
        PMPI_Group_translate_ranks(from, 2, ranks, to, there);
        context->ahead[round] = there[0];
        context->behind[round] = there[1];
        found = found && there[0] != MPI_UNDEFINED;
    }
    PMPI_Group_free(&from);
    PMPI_Group_free(&to);
    return found;
}

static int duplicate(MPI_Comm comm, struct core_context *context)
{
    int error = core_from_mpi(PMPI_Comm_dup(comm, &context->comm));
    if (!error) {
        PMPI_Comm_set_errhandler(context->comm, MPI_ERRORS_RETURN);
        find_partners(comm, comm, context);
    }
    return error;
}

/*
 * Ranks take collective steps in one order, so equal tags could be confused only by two threads
 * that are in steps of two contexts at once. A random one makes that next to impossible.
 */
int core_context_create(MPI_Comm comm, struct core_context *context)
{
    *context = (struct core_context){.comm = job.comm, .of_one_job = true};
    int64_t facts[2] = {!find_partners(comm, job.comm, context)};
    if (context->size == 1)
        return 0;
    facts[1] = context->rank ? 0 : 1 + (int64_t)(core_unique() % last_tag);
    int error = core_allreduce_max(comm, facts, CORE_COUNT(facts));
    context->tag = (int)facts[1];
    if (error || !facts[0])
        return error;
    error = duplicate(comm, context);
    context->of_one_job = error;
    return error;
}

void core_context_free(struct core_context *context)
{
    if (!context->of_one_job)
        PMPI_Comm_free(&context->comm);
}

struct core_context *core_context_of_job(void)
{
    return &job;
}

void core_contexts_start(void)
{
    int *bound, found;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&bound, &found);
    last_tag = found ? *bound : 32767;
    duplicate(MPI_COMM_WORLD, &job);
    job.of_one_job = true;
}

void core_contexts_stop(void)
{
    PMPI_Comm_free(&job.comm);
}

/* ---- Steps ---- */

static int exchange(const struct core_context *context, int round, const int64_t *out, int64_t *in,
                    int count)
{
    MPI_Request sent, received;
    int code = PMPI_Irecv(in, count, MPI_INT64_T, context->behind[round], context->tag,
                          context->comm, &received);
    if (code)
        return code;
    code = PMPI_Isend(out, count, MPI_INT64_T, context->ahead[round], context->tag, context->comm,
                      &sent);
    if (code)
        PMPI_Cancel(&received);
    int waited = core_wait(&received, MPI_STATUS_IGNORE);
    return code ? code : waited ? waited : core_wait(&sent, MPI_STATUS_IGNORE);
}

enum { REPORT_WORDS = 1 + CORE_MESSAGE_MAX / 8 };

/* By dissemination, which may count a rank twice, and so suits a maximum. */
static int greatest(const struct core_context *context, int64_t values[], int count)
{
    int64_t theirs[REPORT_WORDS] = {0};
    int code = 0;
    for (int round = 0; (int64_t)1 << round < context->size && !code; round++) {
        code = exchange(context, round, values, theirs, count);
        for (int i = 0; i < count && !code; i++)
            values[i] = CORE_MAX(values[i], theirs[i]);
    }
    return core_from_mpi(code);
}

int core_context_share(const struct core_context *context, int error, int64_t values[], int count)
{
    if (context->size == 1)
        return error;
    /* Requests that are served during the wait may overwrite the thread's message. */
    int64_t report[REPORT_WORDS] = {0}, all[1 + CORE_CONTEXT_VALUES] = {0};
    if (error) {
        report[0] = error;
        memcpy(report + 1, core_message(), CORE_MESSAGE_MAX);
    }
    all[0] = error ? context->size - context->rank : 0;
    for (int i = 0; i < count; i++)
        all[1 + i] = values[i];
    int failure = greatest(context, all, 1 + count);
    for (int i = 0; i < count; i++)
        values[i] = all[1 + i];
    if (failure || !all[0])
        return failure;
    for (int i = 0; i < REPORT_WORDS && context->size - context->rank != all[0]; i++)
        report[i] = INT64_MIN;
    failure = greatest(context, report, REPORT_WORDS);
    return failure ? failure
                   : core_fail((int)report[0], "%.*s", CORE_MESSAGE_MAX - 1, (char *)(report + 1));
}

int core_context_scan(const struct core_context *context, int64_t *value)
{
    int code = 0;
    for (int round = 0; (int64_t)1 << round < context->size && !code; round++) {
        int64_t theirs = 0;
        code = exchange(context, round, value, &theirs, 1);
        *value += context->rank >= 1 << round ? theirs : 0;
    }
    return core_from_mpi(code);
}
