/*
 * File views, and the movement of typed memory through them.
 *
 * A position in a view counts the view's data bytes as the file represents them. Functions return
 * 0 or an MPI error class.
 */
#ifndef CACHE_MPIIO_VIEW_H
#define CACHE_MPIIO_VIEW_H

#include "mpiio-cache/cache.h"
#include "mpiio-cache/datatype/flat.h"

/* No view reaches beyond this offset, so that sums of offsets cannot overflow. */
#define CACHE_OFFSET_MAX ((int64_t)1 << 61)

enum cache_datarep {
    CACHE_DATAREP_NATIVE, /* also "internal" */
    CACHE_DATAREP_EXTERNAL32,
    CACHE_DATAREP_FOREIGN /* known only to the MPI underneath; positions count native bytes */
};

struct cache_view {
    struct layout_node tiles; /* the filetype, repeated up to CACHE_OFFSET_MAX */
    int64_t capacity;         /* its size; 0 in an empty view */
    int64_t etype_size;       /* at least 1 */
    enum cache_datarep datarep;
    struct cache_layout *layout;

    /* For MPI_File_get_view. */
    MPI_Offset disp;
    MPI_Datatype etype, filetype;
    char datarep_name[MPI_MAX_DATAREP_STRING];
};

/* The memory of one read or write. */
struct cache_buffer {
    uintptr_t base;             /* 0 for MPI_BOTTOM */
    struct layout_node data;    /* relative to it */
    int64_t file_bytes;         /* how far the data reaches in the view */
    struct cache_layout *typed; /* the buffer's own layout, if its data needs converting */
};

/* ---- view.c ---- */

/* The arguments of MPI_File_set_view. */
struct cache_view_request {
    MPI_Offset disp;
    MPI_Datatype etype, filetype;
    const char *datarep;
    bool writable; /* then the filetype must not overlap itself */
};

/* Checks a view and makes it. Free it whatever the result. `comm` must return its errors. */
int cache_view_make(struct cache_view *view, const struct cache_view_request *request,
                    MPI_Comm comm);
void cache_view_free(struct cache_view *view);

/* The file offset of a position. That of an empty view is its displacement. */
int64_t cache_view_offset(const struct cache_view *view, int64_t position);

/* ---- pack.c ---- */

/* Checks and describes `count` instances of `type` at `address`. Free it whatever the result. */
int cache_buffer_make(struct cache_buffer *buffer, const struct cache_view *view,
                      const void *address, MPI_Count count, MPI_Datatype type, MPI_Comm comm);

static inline void cache_buffer_free(struct cache_buffer *buffer)
{
    if (buffer->typed)
        cache_layout_free(buffer->typed);
}

/*
 * Writes the buffer at `position`, or reads it from there as far as the file goes. The range must
 * lie within the view. *moved is the number of bytes of memory that were written or filled.
 */
int cache_view_transfer(const struct cache_view *view, struct cache *cache, bool writes,
                        int64_t position, const struct cache_buffer *buffer, int64_t *moved);

#endif
