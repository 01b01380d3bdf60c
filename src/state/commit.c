/* Commits, whole or in two halves with a helper thread flushing between them. */
#include "state/state.h"

#include "core/collective.h"
#include "core/error.h"

/* A key that the program no longer adds was probably renamed, and its successor starts from zero.
 * Committing that would bury the last good version. */
static int check_own_keys(const mpipmem_state *state)
{
    const char *missing = store_set_unclaimed(state->set);
    if (!missing)
        return 0;
    int rank;
    PMPI_Comm_rank(state->comm, &rank);
    core_describe("state \"%s\": the last commit holds the key \"%s\", which rank %d has not added",
                  state->name, missing, rank);
    const struct state_entry *entry = state->entries;
    while (entry && store_object_restored(entry->object))
        entry = entry->next;
    if (entry)
        core_describe("%s (it added the new key \"%s\")", core_message(), entry->key);
    return core_fail(MPI_ERR_ARG, "%s; pmem_version=none starts afresh", core_message());
}

int state_end_commit(mpipmem_state *state)
{
    if (!state->begun)
        return 0;
    state->begun = false;
    if (state->helper)
        state_pool_finish(state->helper);
    return store_set_commit(state->set, STORE_COMMIT_ALL);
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
    if (state->keys_checked)
        return 0;
    error = core_agree(store_set_comm(state->set), check_own_keys(state));
    state->keys_checked = !error;
    return error;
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
    int error = prepare(state);
    if (error || (error = store_set_commit(state->set, STORE_COMMIT_ALL)))
        return error;
    point_at_pairs(state);
    return 0;
}

int mpipmem_state_commit(mpipmem_state *state)
{
    return state_raise(state, state_commit(state));
}

static void flush_pairs(void *set, size_t index)
{
    (void)index;
    store_set_flush(set);
}

int mpipmem_state_commit_begin(mpipmem_state *state)
{
    int error = prepare(state);
    if (error)
        return state_raise(state, error);
    state->begun = true;
    /* No rank goes on to the next step unless all have room for it. The set keeps the error. */
    if (core_agree(store_set_comm(state->set), store_set_freeze(state->set)))
        return state_raise(state, state_end_commit(state));
    if (!point_at_pairs(state))
        return MPI_SUCCESS;
    if (!state->helper)
        state->helper = state_pool_create(1);
    if (state->helper) /* without one, the second half flushes */
        state_pool_start(state->helper, flush_pairs, state->set, 1);
    return MPI_SUCCESS;
}

int mpipmem_state_commit_end(mpipmem_state *state)
{
    int error = state_check(state);
    return state_raise(state, error ? error : state_end_commit(state));
}
