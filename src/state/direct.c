/* Direct memory: in the store, written by the program, and flushed only where it says. */
#include "state/direct.h"

#include "core/rpc/collective.h"

#include <string.h>

enum { FORMAT = 1 };

_Static_assert(sizeof(struct state_direct_head) == STORE_LINE, "the head is one line");

static int add_direct(mpipmem_state *state, const char *key, size_t bytes,
                      struct state_entry **entry)
{
    struct store_object_options options = {.kind = STORE_OBJECT_FIXED, .key = key, .bytes = bytes};
    int error = state_add_object(state, &options, entry);
    /* The simulated cache learns where a file is mapped from its first flush. */
    if (!error && bytes && store_power_loss_has_cache())
        store_object_flush((*entry)->object, 0, 1);
    return error;
}

int mpipmem_state_alloc_direct(mpipmem_state *state, const char *key, size_t bytes, void *dataptr)
{
    struct state_entry *entry;
    int error = dataptr ? add_direct(state, key, bytes, &entry)
                        : core_fail(MPI_ERR_ARG, "direct memory needs a pointer to set");
    if (error)
        return state_raise(state, error);
    state_set_pointer(dataptr, store_object_last(entry->object));
    return MPI_SUCCESS;
}

int state_direct_persist(const struct state_direct *direct, const void *at, size_t bytes)
{
    const char *start = store_object_last(direct->object);
    store_object_flush(direct->object, (size_t)((const char *)at - start), bytes);
    /* The range is durable before anything that the caller writes next. */
    return store_set_fence(direct->state->set);
}

int mpipmem_state_persist(mpipmem_state *state, const void *address, size_t bytes)
{
    int error = state_check(state);
    if (error || bytes == 0)
        return state_raise(state, error);
    for (const struct state_entry *entry = state->entries; entry; entry = entry->next) {
        if (entry->kind != STORE_OBJECT_FIXED && entry->kind != STORE_OBJECT_PAIR)
            continue;
        uintptr_t offset = (uintptr_t)address - (uintptr_t)store_object_last(entry->object);
        if (offset >= entry->bytes || bytes > entry->bytes - offset)
            continue;
        /* Meanwhile the helper thread is flushing the set. */
        if (state->begun)
            return state_raise(state, core_fail(MPI_ERR_PENDING,
                                                "state \"%s\": call mpipmem_state_commit_end "
                                                "before persisting direct memory",
                                                state->name));
        struct state_direct direct = {.state = state, .object = entry->object};
        return state_raise(state, state_direct_persist(&direct, address, bytes));
    }
    return state_raise(state, core_fail(MPI_ERR_ARG,
                                        "state \"%s\": the %zu bytes at %p are not inside one "
                                        "allocation of its direct memory",
                                        state->name, bytes, address));
}

int mpipmem_test_access(const void *address, size_t bytes)
{
    store_power_loss_access(address, bytes);
    return MPI_SUCCESS;
}

static int check_head(const struct state_direct *direct, const char *key, const char *magic,
                      const uint64_t shape[4])
{
    const struct state_direct_head *head = store_object_last(direct->object);
    char what[2 * CORE_NAME_MAX];
    snprintf(what, sizeof what, "\"%s\" of state \"%s\"", key, direct->state->name);
    int error = store_record_error(
        store_record_check(&head->record, magic, FORMAT, sizeof *head, sizeof *head), what);
    if (!error && memcmp(head->shape, shape, sizeof head->shape) != 0)
        return core_fail(MPI_ERR_SIZE,
                         "%s was made for other sizes: use those, or "
                         "pmem_version=none to start afresh",
                         what);
    return error;
}

static int find_or_add(const char *key, const char *magic, const uint64_t shape[4], size_t bytes,
                       struct state_direct *direct, int *is_new)
{
    mpipmem_state *state = direct->state;
    struct state_direct_head *head;
    if (bytes == SIZE_MAX)
        return core_fail(MPI_ERR_SIZE, "state \"%s\": \"%s\" is too large", state->name, key);
    struct state_entry *entry = state_find(state, key);
    if (entry && (entry->kind != STORE_OBJECT_FIXED || entry->bytes != sizeof *head + bytes))
        return core_fail(MPI_ERR_SIZE,
                         "state \"%s\": the key \"%s\" is in use at another size: "
                         "mpipmem_state_remove frees it",
                         state->name, key);
    if (!entry) {
        int error = add_direct(state, key, sizeof *head + bytes, &entry);
        if (error)
            return error;
        *is_new = !store_object_restored(entry->object);
    }
    direct->object = entry->object;
    head = store_object_last(entry->object);
    direct->body = (char *)(head + 1);
    if (!*is_new)
        return check_head(direct, key, magic, shape);
    memcpy(head->shape, shape, sizeof head->shape);
    store_record_seal(&head->record, magic, FORMAT, sizeof *head);
    return state_direct_persist(direct, head, sizeof *head);
}

int state_direct_open(mpipmem_state *state, const char *key, const char *magic,
                      const uint64_t shape[4], size_t bytes, struct state_direct *direct)
{
    int is_new = false;
    MPI_Comm comm = store_set_comm(state->set);
    *direct = (struct state_direct){.state = state};
    int error = state_end_commit(state);
    if (error)
        return error;
    error = core_agree(comm, find_or_add(key, magic, shape, bytes, direct, &is_new));
    int any_new = is_new;
    if (!error)
        error = core_from_mpi(PMPI_Allreduce(MPI_IN_PLACE, &any_new, 1, MPI_INT, MPI_LOR, comm));
    if (!error && any_new)
        error = state_commit(state);
    /* Were it left, the next call would take it for committed. */
    if (error && is_new)
        mpipmem_state_remove(state, key);
    return error;
}

int state_direct_finish(mpipmem_state *state, int error, const mpipmem_progress *found,
                        mpipmem_progress *progress)
{
    error = core_agree(store_set_comm(state->set), error);
    if (progress)
        *progress = *found;
    return state_raise(state, error);
}
