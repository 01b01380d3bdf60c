/* A file's view, and its individual and shared pointers. */
#include "core/base/mpi_next.h"
#include "mpiio-cache/mpiio/file.h"

#include <string.h>

/* ---- Positions ---- */

int cache_file_position(const struct cache_file *file, MPI_Offset offset, int64_t *position)
{
    if (offset < 0 || __builtin_mul_overflow(offset, file->view.etype_size, position) ||
        *position > CACHE_OFFSET_MAX)
        return core_fail(MPI_ERR_ARG, "there is no offset %lld", (long long)offset);
    return 0;
}

static int file_offset(const struct cache_file *file, int64_t position, MPI_Offset *offset)
{
    const struct cache_view *view = &file->view;
    if (view->capacity > 0 && position >= view->capacity)
        return core_fail(MPI_ERR_ARG, "the offset lies beyond the largest file");
    if (view->datarep == CACHE_DATAREP_FOREIGN)
        return cache_file_raised(
            MPI_NEXT(File_get_byte_offset)(file->handle, position / view->etype_size, offset));
    *offset = cache_view_offset(view, position);
    return 0;
}

int cache_file_get_byte_offset(const struct cache_file *file, MPI_Offset offset, MPI_Offset *disp)
{
    int64_t position;
    int error = disp ? cache_file_permits(file, CACHE_AT) : cache_file_null_result();
    if (error || (error = cache_file_position(file, offset, &position)))
        return error;
    return file_offset(file, position, disp);
}

/* The position of the first etype that starts at or after the end of the file. */
static int find_end(const struct cache_file *file, int64_t *position)
{
    int64_t size, unit = file->view.etype_size;
    int error = cache_get_size(file->cache, &size);
    int64_t low = 0, high = file->view.capacity / unit;
    while (!error && low < high) {
        /* Probes grow from the front, as a foreign view's far offsets might overflow. */
        int64_t probe = low + CORE_MIN(low, (high - low) / 2);
        MPI_Offset offset = 0;
        error = file_offset(file, probe * unit, &offset);
        if (offset < size)
            low = probe + 1;
        else
            high = probe;
    }
    *position = low * unit;
    return error;
}

/* ---- Pointers ---- */

static int read_pointer(struct cache_file *file, unsigned how, int64_t *position)
{
    if (how & CACHE_SHARED)
        return cache_counter_add(file->cache, 0, position);
    *position = file->pointer;
    return 0;
}

int cache_file_get_position(struct cache_file *file, unsigned how, MPI_Offset *offset)
{
    int64_t position;
    int error = offset ? cache_file_permits(file, CACHE_AT) : cache_file_null_result();
    if (!error && !(error = read_pointer(file, how, &position)))
        *offset = position / file->view.etype_size;
    return error;
}

static int move_pointer(struct cache_file *file, unsigned how, MPI_Offset offset, int whence)
{
    int64_t position = 0;
    int error = 0;
    if (whence == MPI_SEEK_CUR)
        error = read_pointer(file, how, &position);
    else if (whence == MPI_SEEK_END)
        error = find_end(file, &position);
    else if (whence != MPI_SEEK_SET)
        error = core_fail(MPI_ERR_ARG, "%d is not MPI_SEEK_SET, _CUR or _END", whence);
    if (offset <= CACHE_OFFSET_MAX)
        offset += position / file->view.etype_size;
    if (error || (error = cache_file_position(file, offset, &position)))
        return error;
    if (how & CACHE_SHARED) {
        file->shared_moved = true;
        return cache_counter_set(file->cache, position);
    }
    file->pointer = position;
    return 0;
}

int cache_file_seek(struct cache_file *file, unsigned how, MPI_Offset offset, int whence)
{
    int error = cache_file_permits(file, CACHE_AT);
    if (how & CACHE_OWN)
        return error ? error : move_pointer(file, how, offset, whence);

    /* The first agreement follows earlier uses of the pointer; the second precedes later ones. */
    const int64_t arguments[] = {offset, whence};
    error = cache_file_agree_on(file, error, (int64_t)core_hash(arguments, sizeof arguments, 0),
                                "the offset and whence");
    if (error)
        return error;
    error = file->context.rank == 0 ? move_pointer(file, how, offset, whence) : 0;
    return cache_file_agree(file, error, NULL, 0);
}

/* ---- Views ---- */

/* In a sequential file a view starts at the shared pointer, and says so. */
static int find_displacement(struct cache_file *file, MPI_Offset *disp)
{
    bool sequential = file->amode & MPI_MODE_SEQUENTIAL;
    int error = cache_file_permits(file, 0);
    if (!error && sequential != (*disp == MPI_DISPLACEMENT_CURRENT))
        error =
            core_fail(MPI_ERR_ARG, "MPI_DISPLACEMENT_CURRENT and MPI_MODE_SEQUENTIAL go together");
    if (!sequential)
        return error;
    /* Waits for every rank's earlier use of the pointer. */
    int64_t position;
    if ((error = cache_file_agree(file, error, NULL, 0)) ||
        (error = read_pointer(file, CACHE_SHARED, &position)))
        return error;
    return file_offset(file, position, disp);
}

/* Gives the view to the MPI underneath. If that takes it, the cache steps aside. */
static int delegate(struct cache_file *file, const struct cache_view *view)
{
    /* A version that is only read is a copy, which MPI's handle does not lead to. */
    bool copy = file->amode & MPI_MODE_RDONLY && file->hints.version != CORE_VERSION_AS_IS;
    if (copy || file->stand_in || file->amode & MPI_MODE_SEQUENTIAL)
        return core_fail(MPI_ERR_UNSUPPORTED_DATAREP, "%s cannot have the representation \"%s\"",
                         file->name, view->datarep_name);
    int code = MPI_NEXT(File_set_view)(file->handle, view->disp, view->etype, view->filetype,
                                       view->datarep_name, MPI_INFO_NULL);
    int error = cache_file_agree(file, cache_file_raised(code), NULL, 0);
    if (error || (error = cache_file_agree(file, cache_bypass(file->cache), NULL, 0)))
        return error;
    report_note(file->tally, "its view has a data representation that only MPI knows");
    return 0;
}

/* Collective. Usually one reduction, since HDF5 sets two views for each collective access. */
static int agree_on_view(struct cache_file *file, int error, const struct cache_view *view,
                         MPI_Info info)
{
    enum { DATAREP, NOT_DATAREP, HINTED, SHARED_MOVED, FACTS };
    int64_t facts[FACTS] = {view->datarep, ~(int64_t)view->datarep, info != MPI_INFO_NULL,
                            file->shared_moved};
    error = cache_file_agree(file, error, facts, FACTS);
    if (!error && facts[DATAREP] != ~facts[NOT_DATAREP])
        error = core_fail(MPI_ERR_NOT_SAME, "the representation must be the same on all ranks");
    if (!error && facts[HINTED])
        error = cache_file_set_info(file, info);
    if (!error && view->datarep == CACHE_DATAREP_FOREIGN)
        error = delegate(file, view);
    if (!error && facts[SHARED_MOVED])
        error = cache_file_agree(
            file, file->context.rank == 0 ? cache_counter_set(file->cache, 0) : 0, NULL, 0);
    return error;
}

int cache_file_set_view(struct cache_file *file, MPI_Offset disp, MPI_Datatype etype,
                        MPI_Datatype filetype, const char *datarep, MPI_Info info)
{
    struct cache_view_request request = {disp, etype, filetype, datarep,
                                         .writable = !(file->amode & MPI_MODE_RDONLY)};
    struct cache_view view = {.etype = MPI_DATATYPE_NULL, .filetype = MPI_DATATYPE_NULL};
    int error = find_displacement(file, &request.disp);
    if (!error)
        error = cache_view_make(&view, &request, file->context.comm);
    if ((error = agree_on_view(file, error, &view, info))) {
        cache_view_free(&view);
        return error;
    }
    cache_view_free(&file->view);
    file->view = view;
    file->pointer = 0;
    file->shared_moved = false;
    return 0;
}

int cache_file_get_view(const struct cache_file *file, MPI_Offset *disp, MPI_Datatype *etype,
                        MPI_Datatype *filetype, char *datarep)
{
    const struct cache_view *view = &file->view;
    int error = disp && etype && filetype && datarep ? cache_file_permits(file, 0)
                                                     : cache_file_null_result();
    if (error || (error = cache_type_copy(view->etype, etype)))
        return error;
    if ((error = cache_type_copy(view->filetype, filetype))) {
        cache_type_release(etype);
        return error;
    }
    *disp = view->disp;
    memcpy(datarep, view->datarep_name, strlen(view->datarep_name) + 1);
    return 0;
}

int cache_file_get_type_extent(const struct cache_file *file, MPI_Datatype type, MPI_Aint *extent,
                               MPI_Count *large_extent)
{
    if (!extent && !large_extent)
        return cache_file_null_result();
    if (type == MPI_DATATYPE_NULL)
        return core_fail(MPI_ERR_TYPE, "the datatype is null");
    MPI_Aint lb, bytes = 0;
    struct cache_layout *layout = NULL;
    int error;
    if (file->view.datarep == CACHE_DATAREP_NATIVE)
        error = core_from_mpi(PMPI_Type_get_extent(type, &lb, &bytes));
    else if (file->view.datarep == CACHE_DATAREP_FOREIGN)
        error = cache_file_raised(MPI_NEXT(File_get_type_extent)(file->handle, type, &bytes));
    else if (!(error = cache_layout_decode(type, CACHE_LAYOUT_EXTERNAL, &layout)))
        bytes = layout->extent;
    cache_layout_free(layout);
    if (extent)
        *extent = bytes;
    else
        *large_extent = bytes;
    return error;
}
