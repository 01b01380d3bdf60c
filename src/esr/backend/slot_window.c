#include "esr/backend/slot_window.h"

#include "osc-pmem/calls.h"
#include <mpipmem/win.h>

static MPI_Info make_info(const char *name, const struct core_hints *hints)
{
    struct core_hints own = *hints;
    own.kind = CORE_WINDOW;
    (void)snprintf(own.name, sizeof own.name, "%s", name);
    MPI_Info info;
    PMPI_Info_create(&info);
    core_hints_report(&own, info);
    return info;
}

int esr_window_open(struct esr_window *window, MPI_Comm comm, const char *name, size_t bytes,
                    const struct core_hints *hints)
{
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    *window = (struct esr_window){.ram_bytes = rank == 0 ? ESR_WINDOW_SLOTS + bytes : 0};
    char *base = NULL;
    MPI_Info info = make_info(name, hints);
    int code = osc_win_allocate((MPI_Aint)window->ram_bytes, 1, info, comm, &base, &window->win);
    PMPI_Info_free(&info);
    ESR_TRY(esr_class_of(code));
    window->open = true;
    window->header = (struct esr_header *)base;
    window->slots = rank == 0 ? (double *)(base + ESR_WINDOW_SLOTS) : NULL;
    window->persistent_bytes = store_set_footprint(osc_window_set(window->win));
    return core_from_mpi(PMPI_Win_set_errhandler(window->win, MPI_ERRORS_RETURN));
}

int esr_window_persist(struct esr_window *window)
{
    esr_header_seal(window->header);
    return esr_class_of(MPI_Win_Wait_persist(window->win));
}

int esr_window_persist_alone(struct esr_window *window)
{
    ESR_TRY(core_from_mpi(PMPI_Win_post(MPI_GROUP_EMPTY, 0, window->win)));
    return esr_window_persist(window);
}

void esr_window_discard(struct esr_window *window)
{
    if (store_set_discard(osc_window_set(window->win)) != MPI_SUCCESS)
        core_warn("%s", core_message());
}

void esr_window_close(struct esr_window *window, bool drop, bool alone)
{
    if (!window->open)
        return;
    if (drop)
        esr_window_discard(window);
    if (!alone)
        osc_win_free(&window->win);
    window->open = false;
}
