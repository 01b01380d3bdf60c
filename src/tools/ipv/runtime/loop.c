/* Keeps a loop's arrays and cells in an mpipmem_state: opens, resumes, commits and drops it. */
#include "loop.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE = 64,
    /* Describing a kernel costs about as much as copying this many bytes. */
    BYTES_PER_KERNEL = 2048,
    MIN_KERNELS = 1024,
    MAX_PERSISTS = 8, /* more ranges than this are persisted as one */
    NAME_SIZE = 160
};

/* Whether some thread, and whether this one, is in a loop that commits. */
static atomic_bool is_running;
static _Thread_local bool is_running_here;

static int world_rank(void)
{
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

static void warn(struct ipv_loop *loop, const char *problem)
{
    if (!loop->has_warned)
        fprintf(stderr, "mpipmem-ipv: %s: rank %d: %s\n", loop->place, world_rank(), problem);
    loop->has_warned = true;
}

static void check(const struct ipv_loop *loop, int error)
{
    if (error == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    MPI_Error_string(error, text, &length);
    ipv_fail("%s: cannot persist the loop: %s", loop->place, text);
}

static void finalize(void)
{
    if (!is_running)
        MPI_Finalize();
}

/* Copies on neighbours need the neighbours in the state, even if the loop never talks to them. */
static bool wants_copies(void)
{
    const char *levels = getenv("MPIPMEM_FAILSAFE");
    return levels &&
           (strcasestr(levels, "log") || strcasestr(levels, "all") || strchr(levels, '2'));
}

struct ipv_loop *mpipmem_ipv_open(const char *place, int64_t code_hash, const MPI_Comm *comm,
                                  int64_t alone)
{
    size_t capacity = 0;
    struct ipv_loop *loop = ipv_reserve(NULL, &capacity, 1, sizeof *loop);
    *loop = (struct ipv_loop){.place = place, .code_hash = (uint64_t)code_hash};
    loop->comm = alone && !wants_copies() ? MPI_COMM_SELF : MPI_COMM_WORLD;
    if (comm)
        loop->comm = *comm;
    return loop;
}

/* How often this loop has started before: each execution has a state of its own. */
static int64_t count_execution(const struct ipv_loop *loop)
{
    static struct execution {
        const char *place;
        int64_t count;
    } * known;
    static size_t count;
    static size_t capacity;
    for (size_t i = 0; i < count; i++)
        if (known[i].place == loop->place)
            return ++known[i].count;
    known = ipv_reserve(known, &capacity, count + 1, sizeof *known);
    known[count++] = (struct execution){loop->place, 0};
    return 0;
}

/* PLACE-EXECUTION-LEADER-RANKS, which keeps apart the groups that run one loop side by side. */
static void name_state(const struct ipv_loop *loop, char name[NAME_SIZE])
{
    int64_t leader[2] = {count_execution(loop), world_rank()};
    int ranks = 0;
    MPI_Comm_size(loop->comm, &ranks);
    MPI_Bcast(leader, 2, MPI_INT64_T, 0, loop->comm);
    snprintf(name, NAME_SIZE, "%.80s-%" PRId64 "-%" PRId64 "-%d", loop->place, leader[0], leader[1],
             ranks);
    for (char *colon; (colon = strchr(name, ':'));)
        *colon = '-';
}

static void open_at(struct ipv_loop *loop, const char *name, const char *version)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_version", version);
    check(loop, mpipmem_state_open(loop->comm, name, info, &loop->state));
    MPI_Info_free(&info);
    check(loop, mpipmem_state_version(loop->state, &loop->resumed_at));
    check(loop, mpipmem_state_add(loop->state, "loop", &loop->header, sizeof loop->header));
}

/* Opens the last commit if, on every rank, it belongs to this problem; else a new state. */
static void open_state(struct ipv_loop *loop)
{
    char name[NAME_SIZE];
    uint64_t identity = ipv_identity(loop);
    name_state(loop, name);
    open_at(loop, name, "latest");
    int is_ours = loop->header.identity == identity && loop->header.is_resumable;
    MPI_Allreduce(MPI_IN_PLACE, &is_ours, 1, MPI_INT, MPI_LAND, loop->comm);
    if (loop->resumed_at > 0 && !is_ours) {
        check(loop, mpipmem_state_drop(&loop->state));
        open_at(loop, name, "none");
    }
    loop->header.identity = identity;
}

/* The versions keep the array's alignment within its object, which compiled code may rely on. */
static size_t skew(const struct ipv_array *array)
{
    return (size_t)(array->home - array->object.start) % LINE;
}

static void begin_iteration(struct ipv_array *array, bool is_fresh_start)
{
    if (array->pair_old)
        ipv_array_begin(array, is_fresh_start ? array->home : (char *)array->pair_old + skew(array),
                        (char *)array->pair_new + skew(array));
}

static void add_array(struct ipv_loop *loop, struct ipv_array *array)
{
    char *key = array->key;
    size_t bytes = (size_t)array->bytes;
    snprintf(key, sizeof array->key, "array%td", array - loop->arrays);
    if (array->is_copied) {
        check(loop, mpipmem_state_add(loop->state, key, array->home, bytes));
        return;
    }
    check(loop, mpipmem_state_alloc_pair(loop->state, key, bytes + skew(array), &array->pair_old,
                                         &array->pair_new));
    begin_iteration(array, loop->resumed_at == 0);
    loop->kernel_limit += array->bytes / BYTES_PER_KERNEL;
}

/* Starts MPI for a program that does not use it. False if the program has already ended it. */
static bool have_mpi(void)
{
    int is_started = 0;
    int is_ended = 0;
    MPI_Initialized(&is_started);
    MPI_Finalized(&is_ended);
    if (!is_started) {
        MPI_Init(NULL, NULL);
        atexit(finalize);
    }
    return !is_ended;
}

void mpipmem_ipv_start(struct ipv_loop *loop)
{
    if (is_running_here)
        return; /* an iteration of the outer loop is replayed whole */
    if (atomic_exchange(&is_running, true))
        ipv_fail("%s: two threads cannot run persisted loops at once", loop->place);
    if (!have_mpi()) {
        fprintf(stderr, "mpipmem-ipv: %s: not persisted, since MPI has ended\n", loop->place);
        is_running = false;
        return;
    }
    is_running_here = true;
    size_t packed_bytes = ipv_layout(loop);
    open_state(loop);
    check(loop, mpipmem_state_add(loop->state, "cells", loop->packed_cells, packed_bytes));
    loop->kernel_limit = MIN_KERNELS;
    for (size_t i = 0; i < loop->array_count; i++)
        add_array(loop, &loop->arrays[i]);
    if (loop->resumed_at > 0)
        ipv_cells_unpack(loop);
    ipv_kernels_serve(loop);
}

static void persist(const struct ipv_loop *loop, const char *version, struct ipv_range range)
{
    check(loop, mpipmem_state_persist(loop->state, version + range.from,
                                      (size_t)(range.to - range.from)));
}

/* The consistent version serves again. Only its ghost cells are not yet durable. */
static void hold(const struct ipv_loop *loop, const struct ipv_array *array)
{
    if (ipv_ranges_runs(&array->ghosts) > MAX_PERSISTS)
        persist(loop, array->consistent, ipv_ranges_hull(&array->ghosts));
    else
        for (struct ipv_runs runs = {.set = &array->ghosts}; ipv_runs_next(&runs);)
            persist(loop, array->consistent, runs.run);
    check(loop, mpipmem_state_hold_pair(loop->state, array->key));
}

void mpipmem_ipv_commit(struct ipv_loop *loop)
{
    if (!loop->state)
        return;
    bool is_settled = ipv_kernels_settle();
    loop->header.is_resumable = ipv_cells_pack(loop) && is_settled;
    if (!loop->header.is_resumable)
        warn(loop, is_settled ? "a crash would restart the loop, which carries a pointer to "
                                "memory that is not persisted"
                              : "a crash would restart the loop, which leaves a receive pending");
    for (size_t i = 0; i < loop->array_count; i++)
        if (!ipv_array_complete(&loop->arrays[i]))
            hold(loop, &loop->arrays[i]);
    fflush(stdout); /* what a committed iteration printed will not be printed again */
    check(loop, mpipmem_state_commit(loop->state));
    for (size_t i = 0; i < loop->array_count; i++)
        begin_iteration(&loop->arrays[i], false);
    loop->commits++;
    loop->kernels = 0;
}

static void report(const struct ipv_loop *loop)
{
    const char *verbose = getenv("MPIPMEM_VERBOSE");
    if (!verbose || !*verbose || strcmp(verbose, "0") == 0)
        return;
    fprintf(stderr, "mpipmem-ipv: %s: rank %d: resumed at %" PRId64 ", %" PRId64 " commits\n",
            loop->place, world_rank(), loop->resumed_at, loop->commits);
    for (size_t i = 0; i < loop->array_count; i++) {
        const struct ipv_array *array = &loop->arrays[i];
        fprintf(stderr,
                "mpipmem-ipv: %s: rank %d: %s: %s, %" PRId64 " bytes, %" PRId64
                " bytes copied%s%s\n",
                loop->place, world_rank(), array->name, array->is_copied ? "copied" : "in place",
                array->bytes, array->copied, array->is_copied ? ": " : "", array->reason);
    }
}

void mpipmem_ipv_end(struct ipv_loop *loop)
{
    if (loop->state) {
        ipv_kernels_settle();
        for (size_t i = 0; i < loop->array_count; i++)
            if (!loop->arrays[i].is_copied)
                ipv_array_gather(&loop->arrays[i]);
        ipv_kernels_serve(NULL);
        report(loop);
        check(loop, mpipmem_state_drop(&loop->state));
        is_running = is_running_here = false;
    }
    for (size_t i = 0; i < loop->array_count; i++)
        ipv_array_free(&loop->arrays[i]);
    free(loop->arrays);
    free(loop->cells);
    free(loop->inputs);
    free(loop->packed_cells);
    free(loop);
}
