/* Checking and making file views. */
#include "mpiio-cache/mpiio/view.h"

#include "core/base/error.h"

#include <string.h>
#include <strings.h>

static int name_datarep(struct cache_view *view, const char *name)
{
    if (!name || strlen(name) >= sizeof view->datarep_name)
        return core_fail(MPI_ERR_UNSUPPORTED_DATAREP, "no data representation has such a name");
    memcpy(view->datarep_name, name, strlen(name) + 1);
    if (strcasecmp(name, "external32") == 0)
        view->datarep = CACHE_DATAREP_EXTERNAL32;
    else if (strcasecmp(name, "native") != 0 && strcasecmp(name, "internal") != 0)
        view->datarep = CACHE_DATAREP_FOREIGN;
    return 0;
}

static int decode_types(struct cache_view *view)
{
    enum cache_layout_use use =
        view->datarep == CACHE_DATAREP_EXTERNAL32 ? CACHE_LAYOUT_EXTERNAL : CACHE_LAYOUT_NATIVE;
    struct cache_layout *etype = NULL;
    int error = cache_layout_decode(view->etype, use, &etype);
    if (error)
        return error;
    view->etype_size = CORE_MAX(etype->size, 1);
    cache_layout_free(etype);
    error = cache_layout_decode(view->filetype, use, &view->layout);
    if (!error && view->layout->size % view->etype_size != 0)
        return core_fail(MPI_ERR_ARG, "the filetype is not a whole number of etypes");
    return error;
}

/* The classes of these errors are ROMIO's, which programs have come to expect. */
static int tile(struct cache_view *view, bool writable)
{
    const struct cache_layout *layout = view->layout;
    struct layout_order order = cache_layout_order(&layout->root);
    if (order.first < 0 || order.decreases)
        return core_fail(MPI_ERR_IO, "a filetype's displacements cannot be negative or decrease");
    if (order.overlaps && writable)
        return core_fail(MPI_ERR_IO, "a filetype can overlap itself only in a read-only file");
    if (order.end > CACHE_OFFSET_MAX - view->disp)
        return core_fail(MPI_ERR_ARG, "the view lies beyond the largest file");

    int64_t count = layout->extent < 0 ? 1 : CACHE_OFFSET_MAX / layout->size;
    if (layout->extent > 0)
        count = CORE_MIN(count, (CACHE_OFFSET_MAX - view->disp - order.end) / layout->extent + 1);
    view->tiles = cache_layout_tile(layout, count);
    view->tiles.offset += view->disp;
    view->capacity = layout_piece_size(&view->tiles);
    return 0;
}

int cache_view_make(struct cache_view *view, const struct cache_view_request *request,
                    MPI_Comm comm)
{
    *view = (struct cache_view){
        .disp = request->disp, .etype = MPI_DATATYPE_NULL, .filetype = MPI_DATATYPE_NULL};
    if (request->disp < 0)
        return core_fail(MPI_ERR_ARG, "a view cannot have the displacement %lld",
                         (long long)request->disp);
    int error;
    if ((error = cache_type_check(request->etype, comm)) ||
        (error = cache_type_check(request->filetype, comm)) ||
        (error = name_datarep(view, request->datarep)) ||
        (error = cache_type_copy(request->etype, &view->etype)) ||
        (error = cache_type_copy(request->filetype, &view->filetype)) ||
        (error = decode_types(view)))
        return error;
    return view->layout->size > 0 ? tile(view, request->writable) : 0;
}

void cache_view_free(struct cache_view *view)
{
    cache_layout_free(view->layout);
    view->layout = NULL;
    cache_type_release(&view->etype);
    cache_type_release(&view->filetype);
}

static int note_offset(void *offset, const struct layout_node *run)
{
    *(int64_t *)offset = run->offset;
    return 0;
}

int64_t cache_view_offset(const struct cache_view *view, int64_t position)
{
    int64_t offset = view->disp;
    cache_layout_walk(&view->tiles, position, view->capacity > 0, note_offset, &offset);
    return offset;
}
