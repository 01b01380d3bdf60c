/* A state's objects: copied, tracked, and versioned in place. */
#include "state/state.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

static int check_change(const mpipmem_state *state, const char *key)
{
    int error = state_check_key(state, key);
    if (error)
        return error;
    if (state->begun)
        return core_fail(MPI_ERR_PENDING,
                         "state \"%s\": call mpipmem_state_commit_end before adding or removing "
                         "\"%s\"",
                         state->name, key);
    return 0;
}

static int add_to_set(mpipmem_state *state, const struct store_object_options *options,
                      struct store_object **object)
{
    int error = state_find(state, options->key) ? 0 : state_shapes_admit(state, options);
    if (error)
        return state_name_error(state, error);
    if ((error = snapshot_set_add(state->kept, options, object)))
        return error;
    report_enter(snapshot_set_tally(state->kept));
    error = state_shapes_restore(state, options, *object);
    report_leave(snapshot_set_tally(state->kept));
    if (error)
        store_set_remove(state->set, *object);
    return state_name_error(state, error);
}

int state_add_object(mpipmem_state *state, const struct store_object_options *options,
                     struct state_entry **entry)
{
    int error = check_change(state, options->key);
    if (error)
        return error;
    size_t key_bytes = strlen(options->key) + 1;
    struct state_entry *made = malloc(sizeof *made + key_bytes);
    if (!made)
        return core_fail_memory();
    *made = (struct state_entry){.kind = options->kind, .bytes = options->bytes};
    memcpy(made->key, options->key, key_bytes);
    error = add_to_set(state, options, &made->object);
    if (error) {
        free(made);
        return error;
    }
    made->next = state->entries;
    *entry = state->entries = made;
    return 0;
}

static void free_entry(struct state_entry **link)
{
    struct state_entry *entry = *link;
    *link = entry->next;
    store_tracker_free(entry->memory, entry->bytes);
    free(entry);
}

void state_free_entries(mpipmem_state *state)
{
    while (state->entries)
        free_entry(&state->entries);
}

void state_set_pointer(void *pointer, void *value)
{
    memcpy(pointer, (const void *)&value, sizeof value);
}

void state_point(struct state_entry *entry)
{
    entry->given = store_object_last(entry->object);
    state_set_pointer(entry->oldptr, entry->given);
    state_set_pointer(entry->newptr, store_object_next(entry->object));
}

static int check_addition(const mpipmem_state *state, const char *key, bool pointers_given)
{
    int error = check_change(state, key);
    if (!error && !pointers_given)
        return core_fail(MPI_ERR_ARG, "state \"%s\": a pointer for \"%s\" is NULL, or given twice",
                         state->name, key);
    return error;
}

int mpipmem_state_add(mpipmem_state *state, const char *key, void *data, size_t bytes)
{
    struct store_object_options options = {
        .kind = STORE_OBJECT_COPIED, .key = key, .bytes = bytes, .memory = data};
    struct state_entry *entry;
    int error = check_addition(state, key, data || bytes == 0);
    return state_raise(state, error ? error : state_add_object(state, &options, &entry));
}

static int add_tracked(mpipmem_state *state, const char *key, size_t bytes, void *dataptr)
{
    struct store_track_options track = store_set_tracking(state->set);
    void *memory = store_tracker_reserve(bytes, track.huge_pages);
    if (!memory)
        return core_fail(MPI_ERR_NO_MEM, "state \"%s\": no memory for the %zu bytes of \"%s\"",
                         state->name, bytes, key);
    struct store_object_options options = {.kind = STORE_OBJECT_TRACKED,
                                           .key = key,
                                           .bytes = bytes,
                                           .memory = memory,
                                           .track = track,
                                           .untouched = true};
    struct state_entry *entry;
    int error = state_add_object(state, &options, &entry);
    if (error) {
        store_tracker_free(memory, bytes);
        return error;
    }
    entry->memory = memory;
    state_set_pointer(dataptr, memory);
    return 0;
}

int mpipmem_state_alloc(mpipmem_state *state, const char *key, size_t bytes, void *dataptr)
{
    int error = check_addition(state, key, dataptr != NULL);
    return state_raise(state, error ? error : add_tracked(state, key, bytes, dataptr));
}

int mpipmem_state_alloc_pair(mpipmem_state *state, const char *key, size_t bytes, void *oldptr,
                             void *newptr)
{
    struct store_object_options options = {.kind = STORE_OBJECT_PAIR, .key = key, .bytes = bytes};
    struct state_entry *entry;
    int error = check_addition(state, key, oldptr && newptr && oldptr != newptr);
    if (error || (error = state_add_object(state, &options, &entry)))
        return state_raise(state, error);
    entry->oldptr = oldptr;
    entry->newptr = newptr;
    state_point(entry);
    return MPI_SUCCESS;
}

int mpipmem_state_hold_pair(mpipmem_state *state, const char *key)
{
    int error = state_check(state);
    if (error)
        return state_raise(state, error);
    struct state_entry *entry = key ? state_find(state, key) : NULL;
    if (!entry || entry->kind != STORE_OBJECT_PAIR)
        return state_raise(state, core_fail(MPI_ERR_ARG, "state \"%s\": \"%s\" is not a pair",
                                            state->name, key ? key : ""));
    store_object_hold(entry->object);
    return MPI_SUCCESS;
}

int mpipmem_state_remove(mpipmem_state *state, const char *key)
{
    int error = check_change(state, key);
    if (error)
        return state_raise(state, error);
    struct state_entry *entry = state_find(state, key);
    if (!entry && state_file_remove(state, key))
        return MPI_SUCCESS;
    if (!entry)
        return state_raise(state, core_fail(MPI_ERR_ARG, "state \"%s\": \"%s\" has not been added",
                                            state->name, key));
    struct state_entry **link = &state->entries;
    while (*link != entry)
        link = &(*link)->next;
    store_set_remove(state->set, entry->object);
    state_shapes_forget(state, key);
    free_entry(link);
    return MPI_SUCCESS;
}

static int64_t committed_size(const mpipmem_state *state, const char *key)
{
    if (snapshot_set_is_foreign(state->kept))
        return state_shapes_foreign_size(state, key);
    const struct store_entry *entry =
        store_shard_find(store_set_placement(state->set).shard, store_set_version(state->set), key);
    entry = entry ? entry : state_file_find(state, key);
    return entry ? (int64_t)entry->bytes : -1;
}

int mpipmem_state_size(const mpipmem_state *state, const char *key, int64_t *bytes)
{
    int error = state_check_key(state, key);
    if (error || !bytes)
        return state_raise(state, error ? error : core_fail(MPI_ERR_ARG, "bytes is NULL"));
    *bytes = committed_size(state, key);
    return MPI_SUCCESS;
}
