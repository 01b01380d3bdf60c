/*
 * Every read and write: check the buffer, claim a range of the view, move the data.
 *
 * The engine lets any rank reach any byte, so a collective call exchanges no data, and a
 * nonblocking one can do all its work at once without waiting for another rank's call.
 */
#include "core/base/mpi_next.h"
#include "mpiio-cache/mpiio/file.h"

struct access {
    unsigned how;
    MPI_Offset offset;
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
};

/* ---- Where ---- */

static int claim_shared(struct cache_file *file, int64_t bytes, int64_t *position)
{
    file->shared_moved = true;
    return cache_counter_add(file->cache, bytes, position);
}

/* Collective: the last rank claims all ranks' bytes, once all have ended their earlier accesses. */
static int claim_ordered(struct cache_file *file, int64_t bytes, int64_t *position)
{
    int64_t through_mine = bytes, start = 0;
    int error = core_context_scan(&file->context, &through_mine);
    if (!error && file->context.rank == file->context.size - 1)
        error = claim_shared(file, through_mine, &start);
    error = cache_file_agree(file, error, &start, 1);
    *position = start + through_mine - bytes;
    return error;
}

/* Pointers move by what was asked for, as the standard says, even if a read then ends early. */
static int claim(struct cache_file *file, const struct access *access, int64_t bytes,
                 int64_t *position)
{
    if (access->how & CACHE_AT)
        return cache_file_position(file, access->offset, position);
    if (access->how & CACHE_SHARED)
        return claim_shared(file, bytes, position);
    if (access->how & CACHE_ORDERED)
        return claim_ordered(file, bytes, position);
    *position = atomic_fetch_add_explicit(&file->pointer, bytes, memory_order_relaxed);
    return 0;
}

/* ---- Moving ---- */

#if MPI_VERSION >= 4
#define UNDERNEATH(call, ...) MPI_NEXT(call##_c)(__VA_ARGS__)
#else
#define UNDERNEATH(call, ...) MPI_NEXT(call)(__VA_ARGS__)
#endif

static int move_underneath(const struct cache_file *file, const struct access *access,
                           int64_t position, int64_t *moved)
{
    MPI_Offset offset = position / file->view.etype_size;
    MPI_Status status;
    MPI_Count bytes = 0;
    int code = access->how & CACHE_WRITE
                   ? UNDERNEATH(File_write_at, file->handle, offset, access->address, access->count,
                                access->type, &status)
                   : UNDERNEATH(File_read_at, file->handle, offset, (void *)access->address,
                                access->count, access->type, &status);
    if (!code)
        PMPI_Get_elements_x(&status, MPI_BYTE, &bytes);
    *moved = bytes;
    return cache_file_raised(code);
}

static int move(struct cache_file *file, const struct access *access, int64_t position,
                const struct cache_buffer *buffer, int64_t *moved)
{
    if (buffer->file_bytes > file->view.capacity - position)
        return core_fail(MPI_ERR_ARG, "the access lies beyond the largest file");
    bool atomic = file->atomic;
    int error = atomic ? cache_lock(file->cache) : 0;
    if (error)
        return error;
    if (file->view.datarep == CACHE_DATAREP_FOREIGN)
        error = move_underneath(file, access, position, moved);
    else
        error = cache_view_transfer(&file->view, file->cache, access->how & CACHE_WRITE, position,
                                    buffer, moved);
    int unlocking = atomic ? cache_unlock(file->cache) : 0;
    return error ? error : unlocking;
}

/* `error` is what the caller has found wrong so far. *moved counts bytes of memory. */
static int perform(struct cache_file *file, const struct access *access, int error, int64_t *moved)
{
    struct cache_buffer buffer = {0};
    *moved = 0;
    report_enter(file->tally);
    if (!error && !(error = cache_file_permits(file, access->how)))
        error = cache_buffer_make(&buffer, &file->view, access->address, access->count,
                                  access->type, file->context.comm);
    /* One rank's mistake must not leave a gap among the others' data. */
    if (access->how & CACHE_ORDERED)
        error = cache_file_agree(file, error, NULL, 0);
    if (!error) {
        int64_t position, bytes = file->view.capacity > 0 ? buffer.file_bytes : 0;
        error = claim(file, access, bytes, &position);
        if (!error && bytes > 0)
            error = move(file, access, position, &buffer, moved);
        if (error && access->how & CACHE_OWN)
            file->pointer -= bytes;
    }
    cache_buffer_free(&buffer);
    if (access->how & CACHE_ALL)
        error = cache_file_agree(file, error, NULL, 0);
    report_leave(file->tally);
    report_add(file->tally, access->how & CACHE_WRITE ? REPORT_WRITTEN : REPORT_READ, *moved);
    return error;
}

/* ---- Completing ---- */

/* MPI keeps a status in bytes, from which it counts any type or its elements. */
static void report(MPI_Status *status, int64_t moved)
{
    if (status && status != MPI_STATUS_IGNORE) {
        PMPI_Status_set_elements_x(status, MPI_BYTE, moved);
        PMPI_Status_set_cancelled(status, 0);
    }
}

int cache_file_access(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                      MPI_Count count, MPI_Datatype type, MPI_Status *status)
{
    int64_t moved;
    int error = perform(file, &(struct access){how, offset, address, count, type}, 0, &moved);
    report(status, error ? 0 : moved);
    return error;
}

/* A request's whole state is the number of bytes moved, kept in place of a pointer. */
static int query_request(void *moved, MPI_Status *status)
{
    report(status, (intptr_t)moved);
    status->MPI_SOURCE = MPI_UNDEFINED;
    status->MPI_TAG = MPI_UNDEFINED;
    return MPI_SUCCESS;
}

static int free_request(void *moved)
{
    (void)moved;
    return MPI_SUCCESS;
}

static int cancel_request(void *moved, int complete)
{
    (void)moved, (void)complete;
    return MPI_SUCCESS;
}

int cache_file_start(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                     MPI_Count count, MPI_Datatype type, MPI_Request *request)
{
    if (!request)
        return cache_file_null_result();
    *request = MPI_REQUEST_NULL;
    int64_t moved;
    int error = perform(file, &(struct access){how, offset, address, count, type}, 0, &moved);
    if (error)
        return error;
    int code = PMPI_Grequest_start(query_request, free_request, cancel_request,
                                   (void *)(intptr_t)moved, request);
    return core_from_mpi(code ? code : PMPI_Grequest_complete(*request));
}

int cache_file_begin(struct cache_file *file, unsigned how, MPI_Offset offset, const void *address,
                     MPI_Count count, MPI_Datatype type)
{
    int64_t moved;
    int error = file->split_active ? core_fail(MPI_ERR_IO, "a split collective has not ended") : 0;
    error = perform(file, &(struct access){how, offset, address, count, type}, error, &moved);
    if (!error) {
        file->split_active = true;
        file->split_moved = moved;
    }
    return error;
}

int cache_file_end(struct cache_file *file, MPI_Status *status)
{
    if (!file->split_active)
        return core_fail(MPI_ERR_IO, "no split collective has begun");
    file->split_active = false;
    report(status, file->split_moved);
    return 0;
}
