/* Opening and closing a state. */
#include "state/state.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/rpc/collective.h"

#include <inttypes.h>
#include <stdlib.h>

static void run_on_pool(void *pool, state_task *task, void *context, size_t count)
{
    state_pool_start(pool, task, context, count);
    state_pool_finish(pool);
}

/* The set must be closed. Raises `error` while the error handler is still there. */
static int destroy(mpipmem_state *state, int error)
{
    int code = state_raise(state, error);
    state_free_entries(state);
    state_shapes_free(state);
    state_pool_destroy(state->helper);
    state_pool_destroy(state->flushers);
    PMPI_Comm_free(&state->comm);
    free(state);
    return code;
}

static int create(const char *name, const struct core_hints *hints, mpipmem_state **made)
{
    mpipmem_state *state = *made = calloc(1, sizeof *state);
    if (!state)
        return core_fail_memory();
    snprintf(state->name, sizeof state->name, "%s", name);
    if (hints->flush_threads == 1)
        return 0;
    state->flushers = state_pool_create((size_t)hints->flush_threads - 1);
    return state->flushers ? 0 : core_fail_memory();
}

static int open_set(MPI_Comm comm, const struct store_set_options *stored, mpipmem_state *state)
{
    struct snapshot_set_options options = {.redivide = state_shapes_redivide, .context = state};
    PMPI_Comm_rank(comm, &state->rank);
    PMPI_Comm_size(comm, &state->ranks);
    int error = snapshot_set_open(comm, stored, &options, &state->kept);
    if (error)
        return error;
    state->set = snapshot_set_stored(state->kept);
    state_files_discard(state);
    if ((error = state_shapes_load(state)) ||
        (error = core_from_mpi(PMPI_Comm_dup(comm, &state->comm))))
        return snapshot_set_abandon(state->kept, error);
    state->timing.committed = core_now();
    return 0;
}

static int open_state(MPI_Comm comm, const char *name, MPI_Info info, mpipmem_state **opened)
{
    struct core_hints hints;
    int error = core_hints_load(comm, CORE_STATE, name, info, &hints);
    if (error)
        return error;

    mpipmem_state *state = NULL;
    error = name && opened ? create(name, &hints, &state)
                           : core_fail(MPI_ERR_ARG, "a state needs a name and a handle");
    struct store_set_options options = {.kind = STORE_SET_STATE, .name = name, .hints = &hints};
    error = core_agree(comm, error);
    if (!error)
        error = open_set(comm, &options, state);
    if (error) {
        if (state) {
            state_shapes_free(state);
            state_pool_destroy(state->flushers);
        }
        free(state);
        return error;
    }
    if (state->flushers)
        store_set_parallelize(state->set, run_on_pool, state->flushers,
                              (size_t)hints.flush_threads);
    *opened = state;
    return 0;
}

int mpipmem_state_open(MPI_Comm comm, const char *name, MPI_Info info, mpipmem_state **state)
{
    if (state)
        *state = NULL;
    if (comm == MPI_COMM_NULL || core_job.forked)
        return state_raise(NULL, core_fail(MPI_ERR_COMM, "a state needs a communicator"));
    int inter;
    PMPI_Comm_test_inter(comm, &inter);
    if (inter)
        return core_raise_comm(comm, core_fail(MPI_ERR_COMM, "a state needs an intracommunicator"));
    return core_raise_comm(comm, open_state(comm, name, info, state));
}

int mpipmem_state_version(const mpipmem_state *state, int64_t *version)
{
    int error = state_check(state);
    if (error || !version)
        return state_raise(state, error ? error : core_fail(MPI_ERR_ARG, "version is NULL"));
    *version = snapshot_set_version(state->kept);
    return MPI_SUCCESS;
}

static void log_counters(const mpipmem_state *state)
{
    static const char *const methods[] = {[CORE_TRACK_UFFD] = "uffd",
                                          [CORE_TRACK_COMPARE] = "compare",
                                          [CORE_TRACK_COPY] = "copy",
                                          [CORE_TRACK_MPROTECT] = "mprotect"};
    core_log("%s: version=%" PRId64 " stored_bytes=%" PRIu64, state->name,
             snapshot_set_version(state->kept), store_set_footprint(state->set));
    for (const struct state_entry *entry = state->entries; entry; entry = entry->next) {
        if (entry->kind != STORE_OBJECT_TRACKED)
            continue;
        const struct store_tracker *tracker = store_object_tracker(entry->object);
        struct store_track_counters pages = store_tracker_counters(tracker);
        core_log("%s: %s: track=%s faults=%" PRIu64 " pages_compared=%" PRIu64
                 " pages_changed=%" PRIu64 " huge_pages_merged=%" PRIu64,
                 state->name, entry->key, methods[store_tracker_method(tracker)], pages.faulted,
                 pages.compared, pages.reported, pages.merged);
    }
}

static int finish(mpipmem_state **handle, bool drop)
{
    mpipmem_state *state = handle ? *handle : NULL;
    int error = state_check(state);
    if (error || !state)
        return state_raise(state, error);
    *handle = NULL;
    error = state_end_commit(state);
    if (core_verbose())
        log_counters(state);
    CORE_KEEPING_MESSAGE(state_files_discard(state));
    if (drop)
        return destroy(state, snapshot_set_drop(state->kept));

    /* No rank closes while another still sends it a ring copy. */
    error = core_agree(store_set_comm(state->set), error);
    if (error)
        CORE_KEEPING_MESSAGE(snapshot_set_save(state->kept));
    else
        error = snapshot_set_save(state->kept);
    CORE_KEEPING_MESSAGE(snapshot_set_close(state->kept));
    /* No rank opens the name again while another still holds it. */
    return destroy(state, core_agree(state->comm, error));
}

int mpipmem_state_close(mpipmem_state **state)
{
    return finish(state, false);
}

int mpipmem_state_drop(mpipmem_state **state)
{
    return finish(state, true);
}
