/* A program's own files: written as drafts in the store, which a commit takes over. */
#include "state/state.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX STORE_KEY_CARRIED "file "

struct state_draft {
    struct state_draft *next;
    uint64_t number;
    bool taken; /* by a commit that has not succeeded yet */
    char *key;  /* in the set */
};

/* The key of a file in the set, for the caller to free. NULL without memory. */
static char *stored_key(const char *key)
{
    char *stored;
    return asprintf(&stored, PREFIX "%s", key) < 0 ? NULL : stored;
}

static struct state_draft **find_link(mpipmem_state *state, const char *stored)
{
    struct state_draft **link = &state->drafts;
    while (*link && strcmp((*link)->key, stored) != 0)
        link = &(*link)->next;
    return link;
}

static void free_draft(struct state_draft **link)
{
    struct state_draft *draft = *link;
    *link = draft->next;
    free(draft->key);
    free(draft);
}

const struct store_entry *state_file_find(const mpipmem_state *state, const char *key)
{
    char *stored = stored_key(key);
    const struct store_entry *entry = stored
                                          ? store_shard_find(store_set_placement(state->set).shard,
                                                             store_set_version(state->set), stored)
                                          : NULL;
    free(stored);
    return entry;
}

static int give_path(const char *found, const char *key, char *path, size_t room)
{
    if (strlen(found) >= room)
        return core_fail(MPI_ERR_ARG, "the path of \"%s\" needs room for %zu bytes, not %zu", key,
                         strlen(found) + 1, room);
    memcpy(path, found, strlen(found) + 1);
    return 0;
}

/* Until a commit takes it, a key keeps its draft. */
static int start_draft(mpipmem_state *state, const char *key, char *path, size_t room)
{
    char found[PATH_MAX], *stored = stored_key(key);
    if (!stored)
        return core_fail_memory();
    struct state_draft **link = find_link(state, stored), *draft = *link;
    uint64_t number = draft && !draft->taken ? draft->number : ++state->draft_count;
    int error = store_set_draft_path(state->set, number, found);
    if (!error)
        error = give_path(found, key, path, room);
    if (!error && !draft && !(draft = *link = calloc(1, sizeof *draft)))
        error = core_fail_memory();
    if (error) {
        free(stored);
        return error;
    }
    free(draft->key);
    *draft = (struct state_draft){.next = draft->next, .number = number, .key = stored};
    return 0;
}

static int find_file(mpipmem_state *state, const char *key, int mode, char *path, size_t room)
{
    if (!path)
        return core_fail(MPI_ERR_ARG, "the room for the path of \"%s\" is NULL", key);
    if (state_find(state, key))
        return core_fail(MPI_ERR_ARG, "the key \"%s\" was added as memory, and is no file", key);
    if ((mode & ~MPI_MODE_CREATE) == MPI_MODE_WRONLY)
        return start_draft(state, key, path, room);
    if (mode != MPI_MODE_RDONLY)
        return core_fail(MPI_ERR_AMODE, "the mode of \"%s\" is MPI_MODE_WRONLY or MPI_MODE_RDONLY",
                         key);
    char found[PATH_MAX] = "";
    const struct store_entry *entry = state_file_find(state, key);
    int error = entry ? store_set_entry_path(state->set, entry, found) : 0;
    return error ? error : give_path(found, key, path, room);
}

int mpipmem_state_file(mpipmem_state *state, const char *key, int mode, char *path, size_t room)
{
    if (path && room > 0)
        *path = '\0';
    int error = state_check_key(state, key);
    if (!error)
        error = state_name_error(state, find_file(state, key, mode, path, room));
    return state_raise(state, error);
}

bool state_file_remove(mpipmem_state *state, const char *key)
{
    char *stored = stored_key(key);
    if (!stored)
        return false;
    struct state_draft **link = find_link(state, stored);
    bool found = store_set_withdraw(state->set, stored) || *link;
    if (*link) {
        store_set_remove_draft(state->set, (*link)->number);
        free_draft(link);
    }
    free(stored);
    return found;
}

static int take_draft(mpipmem_state *state, struct state_draft *draft)
{
    char path[PATH_MAX];
    int error = store_set_draft_path(state->set, draft->number, path);
    if (error)
        return error;
    /* After a commit that failed, the program may or may not have written it again. */
    if (access(path, F_OK) == 0)
        error = store_set_put_draft(state->set, draft->key, draft->number);
    else if (!draft->taken)
        error = core_fail(MPI_ERR_NO_SUCH_FILE,
                          "rank %d has not written the file \"%s\": make %s, or call "
                          "mpipmem_state_remove",
                          state->rank, draft->key + strlen(PREFIX), path);
    draft->taken |= !error;
    return error;
}

int state_files_prepare(mpipmem_state *state)
{
    int error = 0;
    for (struct state_draft *draft = state->drafts; draft && !error; draft = draft->next)
        error = take_draft(state, draft);
    return state_name_error(state, error);
}

void state_files_committed(mpipmem_state *state)
{
    for (struct state_draft **link = &state->drafts; *link;) {
        if ((*link)->taken)
            free_draft(link);
        else
            link = &(*link)->next;
    }
}

void state_files_discard(mpipmem_state *state)
{
    while (state->drafts)
        free_draft(&state->drafts);
    store_set_remove_drafts(state->set);
}
