/*
 * The target's manager persists at once if it can. A handler may not wait for other ranks, so if
 * the window is busy or has copies at level 2 or 3, the request is deferred.
 */
#include "osc-pmem/passive.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/rpc/manager.h"

static int find_window(const struct core_request *request, struct osc_window **window)
{
    *window = osc_window_with_id(*(const uint64_t *)request->head);
    return *window ? 0 : core_fail(MPI_ERR_WIN, "rank %d has freed the window", core_job.rank);
}

static int persist_waiting(struct core_request *request, int source)
{
    struct osc_window *window;
    (void)source;
    int error = find_window(request, &window);
    return error ? error : osc_window_persist(window, STORE_COMMIT_OWN);
}

static int serve(struct core_request *request, int source)
{
    struct osc_window *window;
    (void)source;
    int error = find_window(request, &window);
    if (error)
        return error;
    bool has_copies = store_set_hints(window->set)->failsafe & ~CORE_LEVEL_NODE;
    if (has_copies || pthread_mutex_trylock(&window->mutex) != 0)
        return core_defer(request, persist_waiting);
    error = snapshot_set_commit(window->kept, STORE_COMMIT_OWN);
    pthread_mutex_unlock(&window->mutex);
    return error;
}

int osc_passive_persist(struct osc_window *window, int rank)
{
    if (rank == window->rank)
        return osc_window_persist(window, STORE_COMMIT_OWN);
    if (window->world[rank] == MPI_UNDEFINED)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "a passive-target persist cannot reach another MPI_COMM_WORLD");
    return core_call(window->world[rank], CORE_SERVICE_WINDOW,
                     &(struct core_request){.head = &window->id, .head_size = sizeof window->id});
}

void osc_passive_begin(void)
{
    core_rpc_register(CORE_SERVICE_WINDOW, serve);
    core_manager_expect(+1);
}

void osc_passive_end(void)
{
    core_manager_expect(-1);
}
