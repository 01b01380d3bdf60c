/* What every call does with a state's handle: checks, errors and finding a key. */
#include "state/state.h"

#include "core/base/job.h"

#include <string.h>

int state_raise(const mpipmem_state *state, int error)
{
    if (core_job.forked)
        return error;
    return core_raise_comm(state ? state->comm : MPI_COMM_WORLD, error);
}

int state_check(const mpipmem_state *state)
{
    if (core_job.forked)
        return core_fail(MPI_ERR_OTHER, "a forked child cannot use a state");
    return state ? 0 : core_fail(MPI_ERR_ARG, "the state is not open");
}

int state_check_key(const mpipmem_state *state, const char *key)
{
    int error = state_check(state);
    if (!error && (!key || !*key))
        return core_fail(MPI_ERR_ARG, "state \"%s\": an object needs a key", state->name);
    if (!error && *key == STORE_KEY_CARRIED[0])
        return core_fail(MPI_ERR_ARG, "state \"%s\": a key cannot start with the byte 1",
                         state->name);
    return error;
}

int state_name_error(const mpipmem_state *state, int error)
{
    return error ? core_fail(error, "state \"%s\": %s", state->name, core_message()) : 0;
}

struct state_entry *state_find(const mpipmem_state *state, const char *key)
{
    struct state_entry *entry = state->entries;
    while (entry && strcmp(entry->key, key) != 0)
        entry = entry->next;
    return entry;
}
