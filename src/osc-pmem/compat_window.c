/*
 * The research library's windows. An allocated one has a set of checkpoints. Without transactions
 * its memory also lies in the store, as the one fixed object of an image, and a persist flushes it.
 * The other kinds have no checkpoints: a persist flushes the program's own mappings.
 */
#include "osc-pmem/compat.h"

#include "core/base/error.h"
#include "core/base/mpi_next.h"
#include "core/rpc/collective.h"
#include "store/media/foreign.h"
#include "store/set/set.h"

#include <stdlib.h>
#include <string.h>

struct inside {
    MPI_Win_pmem_modifiable values; /* first: the handle points here */
    struct store_set *checkpoints, *image;
    struct store_object *tracked, *fixed;
    void *allocated;
    size_t size;
};

static struct inside *inside_of(const MPI_Win_pmem *win)
{
    return (struct inside *)win->modifiable_values;
}

static bool is_true(MPI_Info info, const char *key)
{
    char value[MPI_MAX_INFO_VAL + 1];
    return core_info_get(info, key, value) && strcmp(value, "true") == 0;
}

static void read_policy(MPI_Info info, MPI_Win_pmem_modifiable *values)
{
    values->transactional = !is_true(info, "pmem_dont_use_transactions");
    if (values->transactional)
        values->keep_all_checkpoints = is_true(info, "pmem_keep_all_checkpoints");
}

static int add_area(const MPI_Win_pmem *win, void *base, MPI_Aint size)
{
    MPI_Win_memory_areas_list *area = malloc(sizeof *area);
    if (!area)
        return core_fail_memory();
    *area = (MPI_Win_memory_areas_list){base, size, store_is_pmem(base, size),
                                        win->modifiable_values->memory_areas};
    win->modifiable_values->memory_areas = area;
    return 0;
}

/* Collective. */
static int begin(MPI_Info info, MPI_Comm comm, MPI_Win_pmem *win)
{
    struct inside *inside = calloc(1, sizeof *inside);
    *win = (MPI_Win_pmem){.win = MPI_WIN_NULL,
                          .comm = comm,
                          .is_pmem = is_true(info, "pmem_is_pmem"),
                          .modifiable_values = (MPI_Win_pmem_modifiable *)inside};
    return core_agree(comm, inside ? 0 : core_fail_memory());
}

static void end(MPI_Win_pmem *win)
{
    struct inside *inside = inside_of(win);
    if (!inside)
        return;
    store_set_close(inside->checkpoints);
    store_set_close(inside->image);
    store_tracker_free(inside->allocated, inside->size);
    for (MPI_Win_memory_areas_list *area = inside->values.memory_areas, *next; area; area = next) {
        next = area->next;
        free(area);
    }
    free(inside);
    win->modifiable_values = NULL;
}

/* Ends a call that makes a window. `error` is ours, and `code` one that MPI has raised. */
static int conclude(MPI_Win_pmem *win, int error, int code)
{
    if (error || code)
        end(win);
    return error ? osc_compat_raise(win->comm, error) : code;
}

/* ---- Allocated windows ---- */

static int read_request(MPI_Info info, MPI_Win_pmem *win, int64_t *version)
{
    char name[MPI_MAX_INFO_VAL + 1], mode[MPI_MAX_INFO_VAL + 1] = "", number[MPI_MAX_INFO_VAL + 1];
    win->created_via_allocate = true;
    win->allocate_in_ram = is_true(info, "pmem_allocate_in_ram");
    win->is_volatile = is_true(info, "pmem_volatile");
    read_policy(info, win->modifiable_values);
    if (!win->is_pmem)
        return core_fail(MPI_ERR_INFO_VALUE, "pmem_is_pmem must be true on all ranks, or on none");
    if (!core_info_get(info, "pmem_name", name) || strlen(name) >= sizeof win->name ||
        strchr(name, '/'))
        return core_fail(OSC_COMPAT(NAME), "pmem_name needs up to 255 bytes, without a slash");
    memcpy(win->name, name, strlen(name) + 1);

    core_info_get(info, "pmem_mode", mode);
    *version = CORE_VERSION_NONE;
    if (strcmp(mode, "expand") == 0)
        return 0;
    if (strcmp(mode, "checkpoint") != 0)
        return core_fail(OSC_COMPAT(MODE), "pmem_mode is expand or checkpoint, not \"%s\"", mode);
    win->mode = MPI_PMEM_MODE_CHECKPOINT;
    win->append_checkpoints = is_true(info, "pmem_append_checkpoints");
    win->global_checkpoint = is_true(info, "pmem_global_checkpoint");
    *version = win->global_checkpoint ? CORE_VERSION_COMMON : CORE_VERSION_LATEST;
    if (!core_info_get(info, "pmem_checkpoint_version", number))
        return 0;
    char *rest;
    long checkpoint = strtol(number, &rest, 10);
    if (*rest || checkpoint < -1 || checkpoint >= INT_MAX)
        return core_fail(OSC_COMPAT(VERSION), "pmem_checkpoint_version cannot be \"%s\"", number);
    *version = checkpoint < 0 ? *version : checkpoint + 1;
    return 0;
}

static int open_checkpoints(const MPI_Win_pmem *win, struct core_hints *hints, int64_t version)
{
    struct inside *inside = inside_of(win);
    hints->version = version;
    struct store_set_options options = {
        .kind = STORE_SET_WINDOW,
        .name = win->name,
        .hints = hints,
        .declared = inside->size,
        .existing = version != CORE_VERSION_NONE,
        .append = win->append_checkpoints && version >= 0,
    };
    int error = store_set_open(win->comm, &options, &inside->checkpoints);
    if (error == MPI_ERR_NO_SUCH_FILE)
        return OSC_COMPAT(NAME);
    if (error == MPI_ERR_INFO_VALUE && version >= 0)
        return OSC_COMPAT(VERSION);
    if (error || version == CORE_VERSION_NONE)
        return error;
    if (store_set_version(inside->checkpoints) == 0)
        error = core_fail(OSC_COMPAT(GENERAL), "window \"%s\" has no checkpoint", win->name);
    return core_agree(win->comm, error);
}

static int try_image(const MPI_Win_pmem *win, const struct core_hints *hints)
{
    struct inside *inside = inside_of(win);
    struct store_set_options options = {.kind = STORE_SET_IMAGE, .name = win->name, .hints = hints};
    struct store_object_options memory = {STORE_OBJECT_FIXED, "memory", .bytes = inside->size};
    int error = store_set_open(win->comm, &options, &inside->image);
    if (error)
        return error;
    error = core_agree(win->comm, store_set_add(inside->image, &memory, &inside->fixed));
    if (!error)
        error = store_set_commit(inside->image, STORE_COMMIT_ALL);
    if (error) {
        error = store_set_abandon(inside->image, error);
        inside->image = NULL;
    }
    return error;
}

/* Like a file that the research library mapped, an image outlives pmem_mode=expand. */
static int open_image(const MPI_Win_pmem *win, struct core_hints *hints)
{
    hints->keep = 1;
    hints->version = CORE_VERSION_LATEST;
    int error = try_image(win, hints);
    hints->version = CORE_VERSION_NONE;
    return error == MPI_ERR_SIZE && win->mode == MPI_PMEM_MODE_EXPAND ? try_image(win, hints)
                                                                      : error;
}

static int start_tracking(struct inside *inside)
{
    struct store_object_options options = {
        .kind = STORE_OBJECT_TRACKED,
        .key = "region 0",
        .bytes = inside->size,
        .memory = inside->values.memory_areas->base,
        .track = store_set_tracking(inside->checkpoints),
    };
    options.track.foreign_stores = inside->image != NULL;
    return inside->tracked ? 0 : store_set_add(inside->checkpoints, &options, &inside->tracked);
}

static void count_checkpoints(struct inside *inside, bool append)
{
    MPI_Win_pmem_modifiable *values = &inside->values;
    values->last_checkpoint_version = osc_compat_checkpoint(store_set_version(inside->checkpoints));
    values->highest_checkpoint_version =
        osc_compat_checkpoint(store_set_newest(inside->checkpoints));
    values->next_checkpoint_version =
        1 + (append ? values->highest_checkpoint_version : values->last_checkpoint_version);
}

static int give_memory(const MPI_Win_pmem *win, bool in_image)
{
    struct inside *inside = inside_of(win);
    void *base = in_image ? store_object_last(inside->fixed)
                          : (inside->allocated = store_tracker_alloc(inside->size, true));
    int error = base ? add_area(win, base, (MPI_Aint)inside->size) : core_fail_memory();
    if (error || !inside->checkpoints)
        return error;
    count_checkpoints(inside, win->append_checkpoints);
    bool restores = win->mode == MPI_PMEM_MODE_CHECKPOINT;
    return restores || inside->values.transactional ? start_tracking(inside) : 0;
}

static bool anywhere(MPI_Comm comm, int here)
{
    PMPI_Allreduce(MPI_IN_PLACE, &here, 1, MPI_INT, MPI_LOR, comm);
    return here;
}

static int set_up(MPI_Aint size, MPI_Info info, MPI_Win_pmem *win)
{
    struct core_hints hints;
    int64_t version = CORE_VERSION_NONE;
    int error = size < 0 ? core_fail(MPI_ERR_SIZE, "a window's size cannot be negative")
                         : read_request(info, win, &version);
    if ((error = core_agree(win->comm, error ? error : osc_compat_hints(win->name, &hints))))
        return error;
    inside_of(win)->size = size;
    bool lasts = anywhere(win->comm, !win->is_volatile);
    bool in_image = anywhere(win->comm, !win->is_volatile && !win->allocate_in_ram &&
                                            !win->modifiable_values->transactional);
    if (lasts)
        error = open_checkpoints(win, &hints, version);
    if (!error && in_image)
        error = open_image(win, &hints);
    return error ? error : core_agree(win->comm, give_memory(win, in_image));
}

int mpipmem_compat_win_allocate(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                void *baseptr, MPI_Win_pmem *win)
{
    int error = begin(info, comm, win);
    if (!error && !anywhere(comm, win->is_pmem))
        return conclude(win, 0,
                        MPI_NEXT(Win_allocate)(size, disp_unit, info, comm, baseptr, &win->win));
    if (error || (error = set_up(size, info, win)))
        return conclude(win, error, 0);
    void *base = *(void **)baseptr = win->modifiable_values->memory_areas->base;
    return conclude(win, 0, MPI_NEXT(Win_create)(base, size, disp_unit, info, comm, &win->win));
}

/* ---- The other kinds ---- */

int mpipmem_compat_win_allocate_shared(MPI_Aint size, int disp_unit, MPI_Info info, MPI_Comm comm,
                                       void *baseptr, MPI_Win_pmem *win)
{
    int error = begin(MPI_INFO_NULL, comm, win);
    return conclude(
        win, error,
        error ? 0 : MPI_NEXT(Win_allocate_shared)(size, disp_unit, info, comm, baseptr, &win->win));
}

int mpipmem_compat_win_create(void *base, MPI_Aint size, int disp_unit, MPI_Info info,
                              MPI_Comm comm, MPI_Win_pmem *win)
{
    int error = begin(info, comm, win);
    if (!error)
        error = core_agree(comm, add_area(win, base, size));
    return conclude(win, error,
                    error ? 0 : MPI_NEXT(Win_create)(base, size, disp_unit, info, comm, &win->win));
}

int mpipmem_compat_win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win_pmem *win)
{
    int error = begin(info, comm, win);
    return conclude(win, error, error ? 0 : MPI_NEXT(Win_create_dynamic)(info, comm, &win->win));
}

int mpipmem_compat_win_attach(MPI_Win_pmem win, void *base, MPI_Aint size)
{
    int code = MPI_NEXT(Win_attach)(win.win, base, size);
    return code ? code : core_raise_win(win.win, add_area(&win, base, size));
}

int mpipmem_compat_win_detach(MPI_Win_pmem win, const void *base)
{
    int code = MPI_NEXT(Win_detach)(win.win, base);
    MPI_Win_memory_areas_list **link = &win.modifiable_values->memory_areas, *area;
    while ((area = *link) && area->base != base)
        link = &area->next;
    if (area && !code) {
        *link = area->next;
        free(area);
    }
    return code;
}

int mpipmem_compat_win_free(MPI_Win_pmem *win)
{
    struct inside *inside = inside_of(win);
    /* No rank still sends to a ring copy once all are here. */
    int error = inside->checkpoints ? core_agree(store_set_comm(inside->checkpoints), 0) : 0;
    int code = error ? core_raise_win(win->win, error) : MPI_NEXT(Win_free)(&win->win);
    if (!code)
        end(win);
    return code;
}

/* ---- Info ---- */

int mpipmem_compat_win_set_info(MPI_Win_pmem win, MPI_Info info)
{
    int code = PMPI_Win_set_info(win.win, info);
    if (!code && win.created_via_allocate)
        read_policy(info, win.modifiable_values);
    return code;
}

static void set_flag(MPI_Info info, const char *key, bool value)
{
    PMPI_Info_set(info, key, value ? "true" : "false");
}

int mpipmem_compat_win_get_info(MPI_Win_pmem win, MPI_Info *info)
{
    const MPI_Win_pmem_modifiable *values = win.modifiable_values;
    int code = MPI_NEXT(Win_get_info)(win.win, info);
    if (!code)
        set_flag(*info, "pmem_is_pmem", win.is_pmem);
    if (code || !win.created_via_allocate)
        return code;
    bool restored = win.mode == MPI_PMEM_MODE_CHECKPOINT;
    PMPI_Info_set(*info, "pmem_name", win.name);
    PMPI_Info_set(*info, "pmem_mode", restored ? "checkpoint" : "expand");
    set_flag(*info, "pmem_allocate_in_ram", win.allocate_in_ram);
    set_flag(*info, "pmem_volatile", win.is_volatile);
    set_flag(*info, "pmem_dont_use_transactions", !values->transactional);
    if (values->transactional)
        set_flag(*info, "pmem_keep_all_checkpoints", values->keep_all_checkpoints);
    if (restored) {
        char number[16];
        snprintf(number, sizeof number, "%d", values->last_checkpoint_version);
        PMPI_Info_set(*info, "pmem_checkpoint_version", number);
        set_flag(*info, "pmem_append_checkpoints", win.append_checkpoints);
        set_flag(*info, "pmem_global_checkpoint", win.global_checkpoint);
    }
    return MPI_SUCCESS;
}

/* ---- Persisting ---- */

static int flush(const MPI_Win_pmem *win)
{
    struct inside *inside = inside_of(win);
    if (inside->image) {
        store_object_flush(inside->fixed, 0, inside->size);
        return store_set_commit(inside->image, STORE_COMMIT_OWN);
    }
    int error = 0;
    if (win->is_pmem && !win->created_via_allocate)
        for (MPI_Win_memory_areas_list *area = inside->values.memory_areas; area && !error;
             area = area->next)
            error = store_persist_foreign(area->base, area->size);
    return error;
}

static int checkpoint(struct inside *inside, enum store_commit_scope scope, int error)
{
    int64_t last = store_set_version(inside->checkpoints);
    if (!error)
        error = start_tracking(inside);
    if (scope == STORE_COMMIT_ALL)
        error = core_agree(store_set_comm(inside->checkpoints), error);
    if (error || (error = store_set_commit(inside->checkpoints, scope)))
        return error;
    /* Should this fail, there is one checkpoint too many, which harms nothing. */
    if (!inside->values.keep_all_checkpoints && last > 0)
        store_set_forget(inside->checkpoints, last);
    count_checkpoints(inside, false);
    return 0;
}

static int persist(const MPI_Win_pmem *win, enum store_commit_scope scope)
{
    struct inside *inside = inside_of(win);
    int error = flush(win);
    if (inside->checkpoints && inside->values.transactional)
        error = checkpoint(inside, scope, error);
    return core_raise_win(win->win, error);
}

int mpipmem_compat_win_fence_persist(int assertion, MPI_Win_pmem win)
{
    int code = PMPI_Win_fence(assertion, win.win);
    return code ? code : persist(&win, STORE_COMMIT_ALL);
}

int mpipmem_compat_win_post_persist(MPI_Group group, int assertion, MPI_Win_pmem win)
{
    int code = persist(&win, STORE_COMMIT_OWN);
    return code ? code : PMPI_Win_post(group, assertion, win.win);
}

int mpipmem_compat_win_wait_persist(MPI_Win_pmem win)
{
    int code = PMPI_Win_wait(win.win);
    return code ? code : persist(&win, STORE_COMMIT_OWN);
}

int mpipmem_compat_win_test_persist(MPI_Win_pmem win, int *flag)
{
    int code = PMPI_Win_test(win.win, flag);
    return code || !*flag ? code : persist(&win, STORE_COMMIT_OWN);
}
