/* The table of persistent windows, and their regions. */
#include "osc-pmem/calls.h"

#include "core/base/error.h"
#include "core/base/handles.h"
#include "core/base/mpi_next.h"

static struct core_handles by_handle, by_id;

struct osc_window *osc_window_find(MPI_Win win)
{
    return core_handles_find(&by_handle, (uintptr_t)win);
}

struct osc_window *osc_window_with_id(uint64_t id)
{
    return core_handles_find(&by_id, id);
}

int osc_window_register(struct osc_window *window)
{
    int error = core_handles_add(&by_handle, (uintptr_t)window->win, window);
    return error ? error : core_handles_add(&by_id, window->id, window);
}

void osc_window_unregister(const struct osc_window *window)
{
    core_handles_remove(&by_handle, (uintptr_t)window->win);
    core_handles_remove(&by_id, window->id);
}

struct store_set *osc_window_set(MPI_Win win)
{
    return osc_window_find(win)->set;
}

int osc_window_persist(struct osc_window *window, enum store_commit_scope scope)
{
    pthread_mutex_lock(&window->mutex);
    int error = snapshot_set_commit(window->kept, scope);
    pthread_mutex_unlock(&window->mutex);
    return error;
}

/* ---- Regions ---- */

/* Takes the first free position, so that a program that repeats its calls finds its data. */
int osc_window_add_region(struct osc_window *window, void *base, size_t size)
{
    size_t position = 0;
    while (position < window->region_count && window->regions[position].object)
        position++;
    if (position == window->region_count) {
        struct osc_region *more = core_grow(window->regions, position, sizeof *more);
        if (!more)
            return core_fail_memory();
        window->regions = more;
        window->region_count++;
    }
    char key[32];
    snprintf(key, sizeof key, "region %zu", position);
    struct store_object_options options = {
        .kind = STORE_OBJECT_TRACKED,
        .key = key,
        .bytes = size,
        .memory = base,
        .track = store_set_tracking(window->set),
    };
    options.track.foreign_stores = window->flavor == MPI_WIN_FLAVOR_SHARED;
    window->regions[position] = (struct osc_region){.base = base};
    return snapshot_set_add(window->kept, &options, &window->regions[position].object);
}

int osc_win_attach(struct osc_window *window, void *base, MPI_Aint size)
{
    int code = MPI_NEXT(Win_attach)(window->win, base, size);
    if (code)
        return code;
    pthread_mutex_lock(&window->mutex);
    int error = osc_window_add_region(window, base, size);
    pthread_mutex_unlock(&window->mutex);
    if (error)
        MPI_NEXT(Win_detach)(window->win, base);
    return core_raise_win(window->win, error);
}

int osc_win_detach(struct osc_window *window, const void *base)
{
    int code = MPI_NEXT(Win_detach)(window->win, base);
    pthread_mutex_lock(&window->mutex);
    for (size_t i = 0; i < window->region_count && !code; i++) {
        struct osc_region *region = &window->regions[i];
        if (region->object && region->base == base) {
            store_set_remove(window->set, region->object);
            region->object = NULL;
            break;
        }
    }
    pthread_mutex_unlock(&window->mutex);
    return code;
}
