/* Creating and freeing a persistent window. */
#include "osc-pmem/calls.h"

#include "core/base/error.h"
#include "core/base/mpi_next.h"
#include "core/rpc/collective.h"
#include "core/rpc/stores.h"
#include "osc-pmem/passive.h"

#include <stdlib.h>
#include <string.h>

/* ---- Creating ---- */

struct request {
    int flavor;
    void *base;
    MPI_Aint size, disp_unit;
    MPI_Info info;
    MPI_Comm comm;
};

bool osc_is_wanted(MPI_Info info, MPI_Comm comm)
{
    int length, named = 0, is_inter = 0;
    if (comm == MPI_COMM_NULL || PMPI_Comm_test_inter(comm, &is_inter) || is_inter)
        return false; /* MPI has its own errors for these */
    if (info != MPI_INFO_NULL)
        PMPI_Info_get_valuelen(info, "pmem_name", &length, &named);
    PMPI_Allreduce(MPI_IN_PLACE, &named, 1, MPI_INT, MPI_LOR, comm);
    return named;
}

static int check_request(const struct request *request, bool named)
{
    if (!named)
        return core_fail(MPI_ERR_INFO_VALUE, "pmem_name must be given on all ranks, or on none");
    if (request->size < 0)
        return core_fail(MPI_ERR_SIZE, "a window's size cannot be negative");
    if (request->disp_unit < 1 || request->disp_unit > INT_MAX)
        return core_fail(MPI_ERR_DISP, "a persistent window's disp_unit is from 1 to %d", INT_MAX);
    return 0;
}

static int open_set(const struct request *request, struct osc_window *window)
{
    char name[MPI_MAX_INFO_VAL + 1] = "";
    bool named = core_info_get(request->info, "pmem_name", name);
    struct core_hints hints;
    int error = core_hints_refuse(request->comm, check_request(request, named));
    if (error || (error = core_hints_load(request->comm, CORE_WINDOW, name, request->info, &hints)))
        return error;
    struct store_set_options options = {
        .kind = STORE_SET_WINDOW,
        .name = name,
        .hints = &hints,
        .declared = request->size,
        .empty = request->size == 0 && request->flavor != MPI_WIN_FLAVOR_DYNAMIC,
    };
    error =
        snapshot_set_open(request->comm, &options,
                          &(struct snapshot_set_options){.guard = &window->mutex}, &window->kept);
    window->set = error ? NULL : snapshot_set_stored(window->kept);
    return error;
}

/* MPI_Win_allocate might share its memory with other processes, whose stores no tracker sees. */
static int prepare(struct osc_window *window, struct request *request)
{
    MPI_Comm comm = store_set_comm(window->set);
    PMPI_Comm_rank(comm, &window->rank);
    window->flavor = request->flavor;
    window->size = request->size;
    if (request->flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        bool huge_pages = store_set_hints(window->set)->huge_pages;
        if (!(request->base = window->allocated = store_tracker_alloc(window->size, huge_pages)))
            return core_fail(MPI_ERR_NO_MEM, "no memory for a window of %zu bytes", window->size);
    }
    return core_world_ranks(comm, &window->world);
}

static int make_window(struct request *r, MPI_Comm comm, MPI_Win *win)
{
    int unit = (int)r->disp_unit;
    if (r->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return MPI_NEXT(Win_create_dynamic)(r->info, comm, win);
    if (r->flavor != MPI_WIN_FLAVOR_SHARED)
        return MPI_NEXT(Win_create)(r->base, r->size, unit, r->info, comm, win);
    int code = MPI_NEXT(Win_allocate_shared)(r->size, unit, r->info, comm, &r->base, win);
    if (!code && r->size > 0)
        memset(r->base, 0, r->size);
    return code;
}

static int restore(struct osc_window *window, void *base)
{
    if (window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return 0;
    int error = osc_window_add_region(window, base, window->size);
    if (error)
        return error;
    bool lacking = store_set_version(window->set) > 0 && window->size > 0 &&
                   !store_object_restored(window->regions[0].object);
    if (lacking || store_set_unclaimed(window->set))
        return core_fail(MPI_ERR_SIZE,
                         "window \"%s\" had another size on rank %d, or was dynamic: make it as "
                         "before, or use pmem_version=none to start afresh",
                         store_set_hints(window->set)->name, window->rank);
    return 0;
}

static int start(struct osc_window *window, struct request *request)
{
    MPI_Comm comm = store_set_comm(window->set);
    window->id = core_unique();
    int error = core_broadcast(&window->id, sizeof window->id, 0, comm);
    if (error || (error = core_agree(comm, prepare(window, request))))
        return error;
    MPI_Win win = MPI_WIN_NULL;
    error = core_agree(comm, core_from_mpi(make_window(request, comm, &win)));
    if (error)
        return error;
    window->win = win;
    error = restore(window, request->base);
    /* Every rank's memory is restored, and takes requests, before any rank can reach it. */
    error = core_agree(comm, error ? error : osc_window_register(window));
    if (error) {
        osc_window_unregister(window);
        if (window->region_count && window->regions[0].object)
            store_set_release(window->set, window->regions[0].object);
        MPI_NEXT(Win_free)(&win);
    }
    return error;
}

static void destroy(struct osc_window *window)
{
    osc_passive_end();
    store_tracker_free(window->allocated, window->size);
    pthread_mutex_destroy(&window->mutex);
    free(window->regions);
    free(window->world);
    free(window);
}

static int create(struct request request, void **base, MPI_Win *win)
{
    *win = MPI_WIN_NULL;
    struct osc_window *window = calloc(1, sizeof *window);
    int error = core_agree(request.comm, window ? 0 : core_fail_memory());
    if (error) {
        free(window);
        return core_raise_comm(request.comm, error);
    }
    pthread_mutex_init(&window->mutex, NULL);
    osc_passive_begin();
    error = open_set(&request, window);
    if (!error && (error = start(window, &request)))
        error = snapshot_set_abandon(window->kept, error);
    if (error) {
        destroy(window);
        return core_raise_comm(request.comm, error);
    }
    if (base)
        *base = request.base;
    *win = window->win;
    return MPI_SUCCESS;
}

int osc_win_allocate(MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm, void *baseptr,
                     MPI_Win *win)
{
    struct request request = {MPI_WIN_FLAVOR_ALLOCATE, NULL, size, disp_unit, info, comm};
    return create(request, baseptr, win);
}

int osc_win_allocate_shared(MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm,
                            void *baseptr, MPI_Win *win)
{
    struct request request = {MPI_WIN_FLAVOR_SHARED, NULL, size, disp_unit, info, comm};
    return create(request, baseptr, win);
}

int osc_win_create(void *base, MPI_Aint size, MPI_Aint disp_unit, MPI_Info info, MPI_Comm comm,
                   MPI_Win *win)
{
    struct request request = {MPI_WIN_FLAVOR_CREATE, base, size, disp_unit, info, comm};
    return create(request, NULL, win);
}

int osc_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return create((struct request){MPI_WIN_FLAVOR_DYNAMIC, NULL, 0, 1, info, comm}, NULL, win);
}

/* ---- Asking and freeing ---- */

int osc_win_get_flavor(struct osc_window *window, void *value, int *flag)
{
    int code = MPI_NEXT(Win_get_attr)(window->win, MPI_WIN_CREATE_FLAVOR, value, flag);
    if (!code)
        *(int **)value = &window->flavor;
    return code;
}

int osc_win_get_info(struct osc_window *window, MPI_Info *info)
{
    int code = MPI_NEXT(Win_get_info)(window->win, info);
    if (!code)
        core_hints_report(store_set_hints(window->set), *info);
    return code;
}

int osc_win_free(MPI_Win *win)
{
    struct osc_window *window = osc_window_find(*win);
    /* No rank will ask for a persist, or send to a ring copy, once all are here. */
    int error = core_agree(store_set_comm(window->set), 0);
    if (error)
        return core_raise_win(*win, error);
    /* The window is freed even if its last version cannot be copied: the stores keep that. */
    int unsaved = core_raise_win(*win, snapshot_set_save(window->kept));
    osc_window_unregister(window);
    int code = MPI_NEXT(Win_free)(win);
    if (code) {
        osc_window_register(window);
        return code;
    }
    snapshot_set_close(window->kept);
    destroy(window);
    return unsaved;
}
