#include "pmpi/python.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/init.h"
#include "ft/finalize.h"
#include "mpiio-cache/cache.h"
#include "osc-pmem/calls.h"
#include "osc-pmem/window.h"
#include "state/state.h"

bool mpipmem_python_is_started(void)
{
    return core_job.started;
}

void mpipmem_python_take_state_memory(mpipmem_state *state, const char *key)
{
    struct state_entry *entry = state_find(state, key);
    if (entry)
        entry->memory = NULL;
}

void mpipmem_python_take_window_memory(MPI_Win win)
{
    struct osc_window *window = osc_window_find(win);
    if (window)
        window->allocated = NULL;
}

void mpipmem_python_free(void *memory, size_t bytes)
{
    store_tracker_free(memory, bytes);
}

/* In the order of their making, which is the same on all their ranks. Some may have been freed. */
static struct {
    pthread_mutex_t mutex;
    uint64_t *ids;
    size_t count;
} windows = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void free_windows(void)
{
    for (size_t i = 0; i < windows.count && !ft_ranks_have_died(); i++) {
        const struct osc_window *window = osc_window_with_id(windows.ids[i]);
        if (window && osc_win_free(&(MPI_Win){window->win}))
            core_warn("at MPI_Finalize, of a window that was not freed: %s", core_message());
    }
}

void mpipmem_python_free_window_at_end(MPI_Win win)
{
    const struct osc_window *window = osc_window_find(win);
    pthread_mutex_lock(&windows.mutex);
    uint64_t *more = window ? core_grow(windows.ids, windows.count, sizeof *more) : NULL;
    if (more) {
        windows.ids = more;
        more[windows.count++] = window->id;
    }
    pthread_mutex_unlock(&windows.mutex);
    core_job_at_finish(free_windows);
}

const char *mpipmem_python_before_rename(const char *from, const char *to)
{
    if (!cache_watches_names())
        return NULL;
    return (to ? cache_before_rename(from, to) : cache_before_removal(from)) ? core_message()
                                                                             : NULL;
}
