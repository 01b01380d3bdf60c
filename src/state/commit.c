/* Commits, whole or in two halves with a helper thread flushing between them. */
#include "state/state.h"

#include "core/base/error.h"
#include "core/rpc/collective.h"

/* A key that the program no longer adds was probably renamed, and its successor starts from zero.
 * Committing that would bury the last good version. */
static int check_own_keys(const mpipmem_state *state)
{
    const char *missing = store_set_unclaimed(state->set);
    if (!missing)
        return 0;
    core_describe("state \"%s\": the last commit holds the key \"%s\", which rank %d has not added",
                  state->name, missing, state->rank);
    const struct state_entry *entry = state->entries;
    while (entry && store_object_restored(entry->object))
        entry = entry->next;
    if (entry)
        core_describe("%s (it added the new key \"%s\")", core_message(), entry->key);
    return core_fail(MPI_ERR_ARG, "%s; pmem_version=none starts afresh", core_message());
}

/* The commit's cost runs from `start`, and includes what its first half has taken. */
static int commit_set(mpipmem_state *state, int64_t start, int64_t first_half)
{
    int error = snapshot_set_commit(state->kept, STORE_COMMIT_ALL);
    if (error)
        return error;
    state_shapes_committed(state);
    state_files_committed(state);
    state->timing.committed = core_now();
    state->timing.cost = CORE_MAX(first_half + state->timing.committed - start, 1);
    return 0;
}

int state_end_commit(mpipmem_state *state)
{
    if (!state->begun)
        return 0;
    int64_t start = core_now();
    state->begun = false;
    if (state->helper)
        state_pool_finish(state->helper);
    return commit_set(state, start, state->timing.first_half);
}

/* A first half that failed on another rank leaves this one's pairs a step ahead of the program's
 * pointers. What the program knows as *newptr is then the set's last version already. */
static void hold_pairs_that_ran_ahead(const mpipmem_state *state)
{
    for (const struct state_entry *entry = state->entries; entry; entry = entry->next) {
        if (entry->oldptr && entry->given != store_object_last(entry->object)) {
            store_object_hold(entry->object);
            /* It may have been written again, and must be durable before the commit lists it. */
            store_object_flush(entry->object, 0, entry->bytes);
        }
    }
}

static int prepare(mpipmem_state *state)
{
    int error = state_check(state);
    if (error || (error = state_end_commit(state)))
        return error;
    hold_pairs_that_ran_ahead(state);
    error = state->keys_checked ? 0 : check_own_keys(state);
    if (!error)
        error = state_files_prepare(state);

    /* One reduction finds that, as is usual, there is nothing more to agree on. */
    MPI_Comm comm = store_set_comm(state->set);
    enum { FAILED, RESHAPED };
    int64_t any[] = {error != 0, state->shapes.changed || state->shapes.opened.count};
    if (state->ranks > 1 && error)
        CORE_KEEPING_MESSAGE(core_allreduce_max(comm, any, CORE_COUNT(any)));
    else if (state->ranks > 1)
        error = core_allreduce_max(comm, any, CORE_COUNT(any));
    if (error || any[FAILED])
        return core_agree(comm, error);
    state->keys_checked = true;
    return any[RESHAPED] ? state_shapes_prepare(state) : 0;
}

/* Returns whether there are any. */
static bool point_at_pairs(const mpipmem_state *state)
{
    bool any = false;
    for (struct state_entry *entry = state->entries; entry; entry = entry->next) {
        if (entry->oldptr) {
            state_point(entry);
            any = true;
        }
    }
    return any;
}

int state_commit(mpipmem_state *state)
{
    int64_t start = core_now();
    int error = prepare(state);
    if (error || (error = commit_set(state, start, 0)))
        return error;
    point_at_pairs(state);
    return 0;
}

static void flush_pairs(void *set, size_t index)
{
    (void)index;
    store_set_flush(set);
}

static int begin_commit(mpipmem_state *state)
{
    int error = prepare(state);
    if (error)
        return error;
    int64_t start = core_now();
    state->begun = true;
    /* No rank goes on to the next step unless all have room for it. The set keeps the error. */
    if (core_agree(store_set_comm(state->set), store_set_freeze(state->set)))
        return state_end_commit(state);
    state->timing.committed = core_now();
    state->timing.first_half = state->timing.committed - start;
    if (!point_at_pairs(state))
        return 0;
    if (!state->helper)
        state->helper = state_pool_create(1);
    if (state->helper) /* without one, the second half flushes */
        state_pool_start(state->helper, flush_pairs, state->set, 1);
    return 0;
}

static int take_step(mpipmem_state *state, int (*step)(mpipmem_state *state))
{
    int error = state_check(state);
    if (error || !state)
        return state_raise(state, error);
    struct report_tally *tally = snapshot_set_tally(state->kept);
    report_enter(tally);
    error = step(state);
    report_leave(tally);
    return state_raise(state, error);
}

int mpipmem_state_commit(mpipmem_state *state)
{
    return take_step(state, state_commit);
}

int mpipmem_state_commit_begin(mpipmem_state *state)
{
    return take_step(state, begin_commit);
}

int mpipmem_state_commit_end(mpipmem_state *state)
{
    return take_step(state, state_end_commit);
}
