/* A file's errors, size, mode and hints. */
#include "mpiio-cache/mpiio/file.h"

#include "core/base/error.h"
#include "core/base/mpi_next.h"
#include "core/hints/table.h"
#include "snapshot/snapshot.h"

/* In the hints of a file that is read at a version: its name. */
#define VERSION_OF "mpipmem_version_of"

struct core_handles cache_files;

int cache_file_permits(const struct cache_file *file, unsigned how)
{
    if (!file->cache)
        return core_fail(MPI_ERR_FILE, "MPI_Finalize has closed %s", file->name);
    if (how & CACHE_READ && file->amode & MPI_MODE_WRONLY)
        return core_fail(MPI_ERR_ACCESS, "%s is open for writing only", file->name);
    if (how & CACHE_WRITE && file->amode & MPI_MODE_RDONLY)
        return core_fail(MPI_ERR_READ_ONLY, "%s is open for reading only", file->name);
    if (how & (CACHE_AT | CACHE_OWN) && file->amode & MPI_MODE_SEQUENTIAL)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION, "%s is open for sequential access only",
                         file->name);
    return 0;
}

/* Such an error is the code, negated. */
int cache_file_raised(int code)
{
    return -code;
}

int cache_file_raise(MPI_File handle, int error)
{
    return error < 0 ? -error : core_raise_file(handle, error);
}

int cache_file_agree(const struct cache_file *file, int error, int64_t *values, int count)
{
    int class = core_context_agree(&file->context, error < 0 ? core_from_mpi(-error) : error,
                                   values, count);
    return error < 0 ? error : class;
}

int cache_file_agree_on(const struct cache_file *file, int error, int64_t value, const char *what)
{
    int64_t range[] = {value, ~value};
    error = cache_file_agree(file, error, range, 2);
    if (!error && range[0] != ~range[1])
        return core_fail(MPI_ERR_NOT_SAME, "%s must be the same on all ranks", what);
    return error;
}

int cache_file_complete(const struct cache_file *file, int (*complete)(struct cache *cache))
{
    bool drains = file->hints.drain == CORE_DRAIN_WAIT && !cache_is_bypassed(file->cache) &&
                  !(file->amode & (MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE));
    report_enter(file->tally);
    int64_t before = file->tally ? file->tally->figures[REPORT_BLOCKED] : 0;
    int error = complete(file->cache);
    report_leave(file->tally);
    if (file->tally && drains)
        report_add_syncing(file->tally, file->tally->figures[REPORT_BLOCKED] - before);
    return error;
}

int cache_file_sync(struct cache_file *file)
{
    int error = cache_file_permits(file, 0);
    if (error)
        return error;
    if (file->view.datarep == CACHE_DATAREP_FOREIGN && !(file->amode & MPI_MODE_RDONLY)) {
        error = cache_file_raised(MPI_NEXT(File_sync)(file->handle));
        error = cache_file_agree(file, error, NULL, 0);
    }
    report_add(file->tally, REPORT_COMMITS, 1);
    return error ? error : cache_file_complete(file, cache_sync);
}

int cache_file_resize(struct cache_file *file, MPI_Offset size, bool only_grow)
{
    int error = size < 0 || size > CACHE_OFFSET_MAX
                    ? core_fail(MPI_ERR_ARG, "a file cannot have %lld bytes", (long long)size)
                    : cache_file_permits(file, CACHE_WRITE | CACHE_AT);
    error = cache_file_agree_on(file, error, size, "the size");
    if (error)
        return error;
    report_enter(file->tally);
    error = cache_resize(file->cache, size, only_grow);
    report_leave(file->tally);
    return error;
}

int cache_file_get_size(struct cache_file *file, MPI_Offset *size)
{
    int64_t bytes;
    int error = size ? cache_file_permits(file, 0) : cache_file_null_result();
    if (!error && !(error = cache_get_size(file->cache, &bytes)))
        *size = bytes;
    return error;
}

int cache_file_set_atomicity(struct cache_file *file, int flag)
{
    int error = cache_file_agree_on(file, 0, flag != 0, "the atomicity");
    if (!error)
        file->atomic = flag;
    return error;
}

int cache_file_give_int(int *result, int value)
{
    if (!result)
        return cache_file_null_result();
    *result = value;
    return 0;
}

/* Our hints are fixed at the open, so they are only checked. The others go to MPI. */
int cache_file_set_info(struct cache_file *file, MPI_Info info)
{
    struct core_hints hints;
    bool first = file->context.rank == 0;
    int error = cache_file_agree(file, core_hints_read(CORE_FILE, file->name, info, first, &hints),
                                 NULL, 0);
    if (error && first)
        core_warn_once("%s", core_message());
    if (error)
        return error;
    MPI_Info none = MPI_INFO_NULL;
    if (info == MPI_INFO_NULL)
        PMPI_Info_create(&none);
    int code = MPI_NEXT(File_set_info)(file->handle, info == MPI_INFO_NULL ? none : info);
    if (none != MPI_INFO_NULL)
        PMPI_Info_free(&none);
    return cache_file_agree(file, cache_file_raised(code), NULL, 0);
}

static bool reads_version(const struct cache_file *file)
{
    return file->amode & MPI_MODE_RDONLY && file->hints.version != CORE_VERSION_AS_IS;
}

int cache_file_load_hints(struct cache_file *file, MPI_Comm comm, const char *name, MPI_Info info)
{
    struct core_hints *hints = &file->hints;
    char value[MPI_MAX_INFO_VAL + 1];
    int error = core_hints_load(comm, CORE_FILE, name, info, hints);
    if (error)
        return error;
    /* A second handle on a version shows that version, as PnetCDF's independent one must. */
    if (file->amode & MPI_MODE_RDONLY && core_info_get(info, VERSION_OF, value) &&
        strcmp(value, file->name) == 0 && core_info_get(info, "pmem_version", value))
        error = core_hint_parse(core_hint_find("pmem_version"), value, hints);
    /* The first release took another file's directory for a choice. Versions there go on. */
    if (core_info_get(info, "pmem_checkpoint_dir", value) && *value &&
        strcmp(value, hints->checkpoint_dir) != 0 && snapshot_exists_in(file->name, value))
        memcpy(hints->checkpoint_dir, value, sizeof value);
    return error;
}

int cache_file_get_info(MPI_File handle, MPI_Info *info)
{
    int code = MPI_NEXT(File_get_info)(handle, info);
    if (code)
        return code;
    const struct cache_file *file = cache_file_find(handle);
    bool managed = file && file->cache;
    if (managed) {
        core_hints_report(&file->hints, *info);
        cache_report(file->cache, *info);
        if (reads_version(file) && strlen(file->name) < MPI_MAX_INFO_VAL)
            PMPI_Info_set(*info, VERSION_OF, file->name);
    }
    bool cached = managed && !cache_is_bypassed(file->cache);
    return PMPI_Info_set(*info, "pmem_cache", cached ? "enable" : "disable");
}
