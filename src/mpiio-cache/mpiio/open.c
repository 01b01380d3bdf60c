/* Opening, closing and deleting files, and closing those that are left open at MPI_Finalize. */
#include "core/base/job.h"
#include "core/base/mpi_next.h"
#include "mpiio-cache/mpiio/file.h"
#include "mpiio-cache/mpiio/prefix.h"

#include <errno.h>
#include <stdlib.h>

/* What the MPI underneath opens in place of a file that it cannot reach. */
#define STAND_IN "/dev/null"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct cache_file *open_files; /* by falling close_order */

/* Raises an error of a call that has no file. */
static int raise_unopened(int error)
{
    MPI_File handle = MPI_FILE_NULL;
#ifdef OPEN_MPI /* which cannot call MPI_FILE_NULL's handler, but a new file inherits that */
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    if (error > 0 && PMPI_File_get_errhandler(MPI_FILE_NULL, &handler) == MPI_SUCCESS) {
        if (handler != MPI_ERRORS_RETURN)
            MPI_NEXT(File_open)(MPI_COMM_SELF, STAND_IN, MPI_MODE_RDONLY, MPI_INFO_NULL, &handle);
        PMPI_Errhandler_free(&handler);
    }
#endif
    int code = cache_file_raise(handle, error);
    if (handle != MPI_FILE_NULL)
        MPI_NEXT(File_close)(&handle);
    return code;
}

/* Not collective. */
static int remove_file(const char *name, bool direct, const struct backend_stat *status,
                       const struct core_hints *hints)
{
    int error = direct && cache_watches_names() ? cache_before_removal(name) : 0;
    if (direct && !error)
        error = backend_check(backend_remove(name), "delete", name);
    return error ? error : cache_forget(name, status, hints);
}

/* ---- Closing ---- */

static void unlist(struct cache_file *file)
{
    pthread_mutex_lock(&mutex);
    if (file->link && (*file->link = file->next))
        file->next->link = file->link;
    file->link = NULL;
    pthread_mutex_unlock(&mutex);
}

/* Collective: completes the real file, and leaves only the handle. */
static int retire(struct cache_file *file)
{
    unlist(file);
    int error = file->cache ? cache_file_complete(file, cache_close) : 0;
    file->cache = NULL;
    cache_view_free(&file->view);
    return error;
}

/* Any one order keeps ranks whose communicators overlap from waiting for each other. */
int cache_files_finish(void)
{
    while (open_files) {
        struct cache_file *file = open_files;
        if (retire(file) && file->context.rank == 0)
            core_warn("%s was left open, and is not complete: %s", file->name, core_message());
    }
    return cache_finish();
}

static void discard(struct cache_file *file)
{
    cache_view_free(&file->view);
    core_context_free(&file->context);
    free(file);
}

int cache_file_close(struct cache_file *file, MPI_File *handle)
{
    bool doomed = file->amode & MPI_MODE_DELETE_ON_CLOSE;
    int error = retire(file);
    /* Data that could not be written back is no loss to a file that is going anyway. */
    int code = cache_file_raise(*handle, doomed ? 0 : error);
    core_handles_remove(&cache_files, (uintptr_t)*handle);
    int closing = MPI_NEXT(File_close)(handle);
    if (doomed && core_job.started && !core_job.finishing) {
        error = file->context.rank == 0
                    ? remove_file(file->name, file->stand_in, NULL, &file->hints)
                    : 0;
        code = raise_unopened(cache_file_agree(file, error, NULL, 0));
    }
    discard(file);
    return code ? code : closing;
}

/* ---- Opening ---- */

/* ROMIO may hand over another rank's code, and MPICH complains on stderr if asked for its text. */
static int class_of_failed_open(int code, const char *name)
{
    int class = MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        PMPI_Error_class(code, &class);
    return core_from_mpi(class) ? core_fail(class, "cannot open %s: %s", name, core_message()) : 0;
}

/* Collective: opens the file, or its stand-in, in the MPI underneath. */
static int open_underneath(struct cache_file *file, MPI_Comm comm, const char *name, MPI_Info info)
{
    const int creating = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE;
    int code = MPI_NEXT(File_open)(comm, file->stand_in ? STAND_IN : name,
                                   file->stand_in ? file->amode & ~creating : file->amode, info,
                                   &file->handle);
    /* MPICH 5 knows the class of some failures only on the first rank. */
    int mine = class_of_failed_open(code, name), error = cache_file_agree(file, mine, NULL, 0);
    if (error)
        file->handle = MPI_FILE_NULL; /* closing one would wait for the ranks that have none */
    bool advised = code && cache_name_kind(name) == CACHE_NAME_FOREIGN;
    if (advised)
        core_describe("MPI cannot open %s, and %s", name, backend_strerror(-EPROTONOSUPPORT));
    if (code)
        return cache_file_raised(mine == error && !advised ? code : core_error_code(error));
    if (error || !file->stand_in)
        return error;
    return cache_file_agree(
        file, file->context.rank == 0 ? cache_name_create(name, file->amode) : 0, NULL, 0);
}

/* Collective: starts the engine, unless the file is to go straight to the MPI underneath. */
static int open_cache(struct cache_file *file, const char *name, struct cache_opening *opening)
{
    bool wanted = file->hints.cache;
    bool reachable = cache_name_resolve(name, file->name) && cache_name_is_file(file->name);
    enum { UNREACHABLE, LIVE, CLOSE_ORDER, FACTS };
    int64_t facts[FACTS] = {!reachable,
                            reachable && !wanted && cache_is_live(file->name, &file->hints),
                            (int64_t)(core_unique() >> 1)};
    int error = cache_file_agree(file, 0, facts, FACTS);
    if (!error && (facts[UNREACHABLE] || !wanted))
        report_note(file->tally, wanted ? "it is no regular file that every rank can reach"
                                        : "pmem_cache=disable");
    if (error || facts[UNREACHABLE] || !(wanted || facts[LIVE] || file->stand_in))
        return error;
    file->close_order = facts[CLOSE_ORDER];
    file->hints.cache = true;
    error = cache_open(opening, &file->cache);
    /* Nothing may reach the real file behind the back of another handle's cache. */
    if (!error && file->cache && !wanted)
        error = cache_file_agree(file, cache_bypass(file->cache), NULL, 0);
    return error;
}

/* Collective: no rank has written yet, so all see one size. */
static int point_to_end(struct cache_file *file)
{
    int64_t size = 0;
    int error = cache_get_size(file->cache, &size);
    file->pointer = size;
    file->shared_moved = true;
    return error || file->context.rank > 0 ? error : cache_counter_set(file->cache, size);
}

static void enlist(struct cache_file *file)
{
    pthread_mutex_lock(&mutex);
    struct cache_file **link = &open_files;
    while (*link && (*link)->close_order > file->close_order)
        link = &(*link)->next;
    if ((file->next = *link))
        file->next->link = &file->next;
    file->link = link;
    *link = file;
    pthread_mutex_unlock(&mutex);
}

/* Collective: from here on, calls on the handle come to us. */
static int adopt(struct cache_file *file)
{
    const struct cache_view_request bytes = {0, MPI_BYTE, MPI_BYTE, "native", true};
    int error = cache_view_make(&file->view, &bytes, file->context.comm);
    if (!error && file->amode & MPI_MODE_APPEND)
        error = point_to_end(file);
    if (!error)
        error = core_handles_add(&cache_files, (uintptr_t)file->handle, file);
    if (!(error = cache_file_agree(file, error, NULL, 0)))
        enlist(file);
    return error;
}

/* Collective. On success, file->cache is NULL if the cache does not serve the file. */
static int open_file(struct cache_file *file, MPI_Comm comm, const char *name, MPI_Info info)
{
    enum cache_name_kind kind = cache_name_kind(name);
    bool fits = cache_name_resolve(name, file->name);
    int error = cache_file_load_hints(file, comm, name, info);
    struct cache_opening opening = {comm,        &file->context,        file->name,
                                    file->amode, .hints = &file->hints, .tally = file->tally};
    file->stand_in = kind == CACHE_NAME_DIRECT;
    if (!error && fits && kind != CACHE_NAME_FOREIGN)
        error = cache_prepare(&opening);
    if (!error && !(error = open_underneath(file, comm, name, info)))
        error = open_cache(file, name, &opening);
    CORE_KEEPING_MESSAGE(cache_opening_end(&opening));
    if (error)
        return error;
    if (file->cache)
        return adopt(file);
    if (!file->stand_in)
        return 0;
    /* Perhaps the MPI underneath has a driver of its own. */
    MPI_NEXT(File_close)(&file->handle);
    file->stand_in = false;
    return open_underneath(file, comm, name, info);
}

/* Collective. */
static int create(MPI_Comm comm, int amode, struct cache_file **made)
{
    struct core_context context;
    int error = core_context_create(comm, &context);
    if (error)
        return error;
    struct cache_file *file = calloc(1, sizeof *file);
    if ((error = core_context_agree(&context, file ? 0 : core_fail_memory(), NULL, 0))) {
        core_context_free(&context);
        free(file);
        return error;
    }
    file->handle = MPI_FILE_NULL;
    file->context = context;
    file->amode = amode;
    file->view.etype = file->view.filetype = MPI_DATATYPE_NULL;
    *made = file;
    return 0;
}

/* All names of a file, and all its opens, have one tally. */
static struct report_tally *find_tally(const char *name)
{
    char resolved[BACKEND_NAME_MAX], canonical[BACKEND_NAME_MAX];
    bool known = cache_name_resolve(name, resolved) && !backend_canonical(resolved, canonical);
    return report_find(REPORT_FILE, known ? canonical : name);
}

static bool is_intracommunicator(MPI_Comm comm)
{
    int inter = 1;
    return comm != MPI_COMM_NULL && PMPI_Comm_test_inter(comm, &inter) == MPI_SUCCESS && !inter;
}

int cache_file_open(MPI_Comm comm, const char *name, int amode, MPI_Info info, MPI_File *handle)
{
    if (!name || !handle || !is_intracommunicator(comm)) /* MPI has its own words for these */
        return MPI_NEXT(File_open)(comm, name, amode, info, handle);
    *handle = MPI_FILE_NULL;
    struct cache_file *file;
    int error = create(comm, amode, &file);
    if (error)
        return raise_unopened(error);

    file->tally = report_is_wanted ? find_tally(name) : NULL;
    report_enter(file->tally);
    error = open_file(file, comm, name, info);
    report_leave(file->tally);
    report_add(file->tally, REPORT_OPENS, !error);
    int code = error ? raise_unopened(error) : MPI_SUCCESS;
    if (!error) {
        *handle = file->handle;
    } else if (file->handle != MPI_FILE_NULL) {
        retire(file);
        core_handles_remove(&cache_files, (uintptr_t)file->handle);
        MPI_NEXT(File_close)(&file->handle);
    }
    if (!file->cache)
        discard(file);
    return code;
}

int cache_file_delete(const char *name, MPI_Info info)
{
    char resolved[BACKEND_NAME_MAX];
    enum cache_name_kind kind = name ? cache_name_kind(name) : CACHE_NAME_FOREIGN;
    if (kind == CACHE_NAME_FOREIGN || !cache_name_resolve(name, resolved))
        return MPI_NEXT(File_delete)(name, info);
    struct core_hints hints;
    struct backend_stat status;
    bool known = !backend_peek(resolved, &status);
    int error = core_hints_read(CORE_FILE, name, info, true, &hints);
    if (error)
        core_warn_once("%s", core_message());
    else if (kind == CACHE_NAME_POSIX)
        error = cache_file_raised(MPI_NEXT(File_delete)(name, info));
    if (!error)
        error = remove_file(resolved, kind == CACHE_NAME_DIRECT, known ? &status : NULL, &hints);
    return error ? raise_unopened(error) : MPI_SUCCESS;
}
