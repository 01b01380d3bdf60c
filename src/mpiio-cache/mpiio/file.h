/*
 * MPI files that the cache serves: all that lies between MPI_File_* (src/pmpi/file.calls) and the
 * engine.
 *
 * The program's MPI_File is a real one, so that error handlers, groups and Fortran handles work.
 * The MPI underneath sees none of its views or data, unless a view names a representation that
 * only it knows.
 *
 * Functions return 0 or an error for cache_file_raise, unless they say otherwise. Those named
 * after an MPI call take its arguments.
 */
#ifndef CACHE_MPIIO_FILE_H
#define CACHE_MPIIO_FILE_H

#include "backend/vfs.h"
#include "core/base/handles.h"
#include "core/rpc/context.h"
#include "mpiio-cache/mpiio/view.h"

struct cache_file {
    MPI_File handle;
    struct cache *cache;        /* NULL once MPI_Finalize has closed it */
    struct report_tally *tally; /* NULL without a report */
    struct core_context context;
    int amode;
    bool atomic;
    bool stand_in; /* `handle` is not of this file, which the MPI underneath cannot reach */

    struct cache_view view;
    _Atomic int64_t pointer;  /* a position in the view, as is the engine's counter */
    atomic_bool shared_moved; /* this rank has changed that counter since the view was set */

    bool split_active;
    int64_t split_moved;

    int64_t close_order; /* the same on all ranks, so that they close files in one order */
    struct cache_file *next, **link;
    struct core_hints hints;
    char name[BACKEND_NAME_MAX]; /* as the engine knows it */
};

extern struct core_handles cache_files;

/* NULL for a file that goes straight to the MPI underneath. */
static inline struct cache_file *cache_file_find(MPI_File handle)
{
    return core_handles_find(&cache_files, (uintptr_t)handle);
}

/* What a call does, as a set. */
enum cache_how {
    CACHE_READ = 1 << 0,
    CACHE_WRITE = 1 << 1,
    CACHE_AT = 1 << 2,      /* at an explicit offset */
    CACHE_OWN = 1 << 3,     /* at the individual pointer */
    CACHE_SHARED = 1 << 4,  /* at the shared pointer */
    CACHE_ORDERED = 1 << 5, /* there, in the order of the ranks */
    CACHE_ALL = 1 << 6,     /* ends on all ranks together, and fails on all or none */
};

/* ---- file.c: what the others share ---- */

/* Whether the file's access mode allows that. */
int cache_file_permits(const struct cache_file *file, unsigned how);

#define cache_file_null_result() core_fail(MPI_ERR_ARG, "the place for a result is a null pointer")

/* The error for a code that the MPI underneath has already handed to the error handler. */
int cache_file_raised(int code);

/* Hands an error to the handler, unless that has happened, and gives the code for the program. */
int cache_file_raise(MPI_File handle, int error);

/* Collective: core_agree, and each of `count` values becomes the largest that any rank has. */
int cache_file_agree(const struct cache_file *file, int error, int64_t *values, int count);

/* Collective: core_agree, and MPI_ERR_NOT_SAME unless all ranks have the same `value`. */
int cache_file_agree_on(const struct cache_file *file, int error, int64_t value, const char *what);

/* cache_sync or cache_close, with the time that it takes in the report. */
int cache_file_complete(const struct cache_file *file, int (*complete)(struct cache *cache));

int cache_file_sync(struct cache_file *file);
int cache_file_resize(struct cache_file *file, MPI_Offset size, bool only_grow);
int cache_file_get_size(struct cache_file *file, MPI_Offset *size);
int cache_file_set_atomicity(struct cache_file *file, int flag);
int cache_file_give_int(int *result, int value);
/* Collective, once the file has its name and mode. `info` may come from another's get_info. */
int cache_file_load_hints(struct cache_file *file, MPI_Comm comm, const char *name, MPI_Info info);

int cache_file_set_info(struct cache_file *file, MPI_Info info);

/* Takes any handle, and returns the code for the program. */
int cache_file_get_info(MPI_File handle, MPI_Info *info);

/* ---- open.c. These return the code for the program. ---- */

int cache_file_open(MPI_Comm comm, const char *name, int amode, MPI_Info info, MPI_File *handle);
int cache_file_close(struct cache_file *file, MPI_File *handle);
int cache_file_delete(const char *name, MPI_Info info);

/* For MPI_Finalize, and gives an error class: completes the files that are open or being drained.
 */
int cache_files_finish(void);

/* ---- pointer.c: views and pointers ---- */

int cache_file_set_view(struct cache_file *file, MPI_Offset disp, MPI_Datatype etype,
                        MPI_Datatype filetype, const char *datarep, MPI_Info info);
int cache_file_get_view(const struct cache_file *file, MPI_Offset *disp, MPI_Datatype *etype,
                        MPI_Datatype *filetype, char *datarep);
int cache_file_get_byte_offset(const struct cache_file *file, MPI_Offset offset, MPI_Offset *disp);

/* Sets whichever of the two results is not NULL. */
int cache_file_get_type_extent(const struct cache_file *file, MPI_Datatype type, MPI_Aint *extent,
                               MPI_Count *large_extent);

/* `how` is CACHE_OWN or CACHE_SHARED. */
int cache_file_seek(struct cache_file *file, unsigned how, MPI_Offset offset, int whence);
int cache_file_get_position(struct cache_file *file, unsigned how, MPI_Offset *offset);

/* The position of the view's etype number `offset`. */
int cache_file_position(const struct cache_file *file, MPI_Offset offset, int64_t *position);

/* ---- rw.c: every read and write. `offset` counts only with CACHE_AT. ---- */

int cache_file_access(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                      MPI_Count count, MPI_Datatype type, MPI_Status *status);
int cache_file_start(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                     MPI_Count count, MPI_Datatype type, MPI_Request *request);
int cache_file_begin(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                     MPI_Count count, MPI_Datatype type);
int cache_file_end(struct cache_file *file, MPI_Status *status);

#endif
