/* The research library's lists of windows and checkpoints, and its deletions. All are local. */
#include "osc-pmem/compat.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "osc-pmem/catalogue.h"
#include "store/set/set.h"

#include <stdlib.h>
#include <string.h>

static int raise_error(int error)
{
    return osc_compat_raise(MPI_COMM_WORLD, error);
}

/* ---- Listing ---- */

/* Ranks may share a root path. Then each sees its own shard of a window, or else the first. */
struct search {
    const char *name; /* of the window whose versions are wanted; NULL for all windows */
    MPI_Win_pmem_windows windows;
    MPI_Win_pmem_versions versions;
    int rank; /* whose shard is being read */
    int error;
};

static void *grow(struct search *search, void *array, int count, size_t each)
{
    void *more = core_grow(array, count, each);
    if (!more)
        search->error = core_fail_memory();
    return more;
}

static void note_window(struct search *search, const mpipmem_win_entry *entry)
{
    MPI_Win_pmem_windows *list = &search->windows;
    if (list->size == 0 || strcmp(list->windows[list->size - 1].name, entry->name) != 0) {
        MPI_Win_pmem_window *more = grow(search, list->windows, list->size, sizeof *more);
        if (!more)
            return;
        list->windows = more;
        snprintf(more[list->size++].name, sizeof more->name, "%s", entry->name);
        search->rank = entry->rank;
    }
    if (entry->rank == core_job.rank && search->rank != entry->rank) {
        search->rank = entry->rank;
        search->versions.size = 0;
    }
    if (entry->rank == search->rank)
        list->windows[list->size - 1].size = entry->bytes;
}

static void note_entry(const mpipmem_win_entry *entry, void *context)
{
    struct search *search = context;
    if (search->error || (search->name && strcmp(search->name, entry->name) != 0))
        return;
    note_window(search, entry);
    if (!search->name || entry->rank != search->rank || entry->version == 0)
        return;
    MPI_Win_pmem_versions *list = &search->versions;
    MPI_Win_pmem_version *more = grow(search, list->versions, list->size, sizeof *more);
    if (!more)
        return;
    list->versions = more;
    more[list->size++] = (MPI_Win_pmem_version){osc_compat_checkpoint(entry->version), entry->time,
                                                MPI_PMEM_FLAG_OBJECT_EXISTS};
}

/* Gives either list, or neither. A list that has not been freed has an array, even if empty. */
static int find(const char *name, MPI_Win_pmem_windows *windows, MPI_Win_pmem_versions *versions)
{
    struct search search = {.name = name,
                            .windows.windows = core_grow(NULL, 0, sizeof(MPI_Win_pmem_window)),
                            .versions.versions = core_grow(NULL, 0, sizeof(MPI_Win_pmem_version))};
    MPI_Info info = osc_compat_info();
    int error = search.windows.windows && search.versions.versions
                    ? osc_catalogue_list(info, note_entry, &search)
                    : core_fail_memory();
    PMPI_Info_free(&info);
    error = error ? error : search.error;
    if (!error && name && search.windows.size == 0)
        error = core_fail(OSC_COMPAT(NAME), "there is no window \"%s\" in the root path", name);
    if (!error && windows)
        *windows = search.windows;
    else
        free(search.windows.windows);
    if (!error && versions)
        *versions = search.versions;
    else
        free(search.versions.versions);
    return error;
}

/* These two take the index of an entry, or WHOLE. */
#define WHOLE NULL

static int check_index(const int *n, int size)
{
    if (n && (*n < 0 || *n >= size))
        return core_fail(OSC_COMPAT(ARGUMENT), "a list of %d has no entry %d", size, *n);
    return 0;
}

static int check_windows(MPI_Win_pmem_windows list, const int *n)
{
    return list.windows ? check_index(n, list.size)
                        : core_fail(OSC_COMPAT(WINDOWS), "the list of windows has been freed");
}

static int check_versions(MPI_Win_pmem_versions list, const int *n)
{
    return list.versions ? check_index(n, list.size)
                         : core_fail(OSC_COMPAT(VERSIONS), "the list of versions has been freed");
}

int mpipmem_compat_list(MPI_Win_pmem_windows *windows)
{
    return raise_error(find(NULL, windows, NULL));
}

int mpipmem_compat_free_windows_list(MPI_Win_pmem_windows *windows)
{
    int error = check_windows(*windows, WHOLE);
    free(windows->windows);
    windows->windows = NULL;
    return raise_error(error);
}

int mpipmem_compat_get_nwindows(MPI_Win_pmem_windows windows, int *nwindows)
{
    *nwindows = windows.size;
    return raise_error(check_windows(windows, WHOLE));
}

int mpipmem_compat_get_name(MPI_Win_pmem_windows windows, int n, char *name)
{
    int error = check_windows(windows, &n);
    if (!error)
        memcpy(name, windows.windows[n].name, strlen(windows.windows[n].name) + 1);
    return raise_error(error);
}

int mpipmem_compat_get_size(MPI_Win_pmem_windows windows, int n, MPI_Aint *size)
{
    int error = check_windows(windows, &n);
    if (!error)
        *size = windows.windows[n].size;
    return raise_error(error);
}

int mpipmem_compat_get_versions(MPI_Win_pmem_windows windows, int n,
                                MPI_Win_pmem_versions *versions)
{
    int error = check_windows(windows, &n);
    return raise_error(error ? error : find(windows.windows[n].name, NULL, versions));
}

int mpipmem_compat_free_versions_list(MPI_Win_pmem_versions *versions)
{
    int error = check_versions(*versions, WHOLE);
    free(versions->versions);
    versions->versions = NULL;
    return raise_error(error);
}

int mpipmem_compat_get_nversions(MPI_Win_pmem_versions versions, int *nversions)
{
    *nversions = versions.size;
    return raise_error(check_versions(versions, WHOLE));
}

int mpipmem_compat_get_version(MPI_Win_pmem_versions versions, int n, int *version)
{
    int error = check_versions(versions, &n);
    if (!error)
        *version = versions.versions[n].version;
    return raise_error(error);
}

int mpipmem_compat_get_version_timestamp(MPI_Win_pmem_versions versions, int n, time_t *timestamp)
{
    int error = check_versions(versions, &n);
    if (!error)
        *timestamp = versions.versions[n].timestamp;
    return raise_error(error);
}

/* ---- Deleting ---- */

/* Deleting twice is no error, but deleting what never was is. This tells the two apart. */
static struct deletion {
    struct deletion *next;
    uint64_t name;
    int64_t version;
} * deletions;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool remember(const char *name, int64_t version, bool deleted_now)
{
    struct deletion wanted = {.name = core_hash_text(name, 0), .version = version}, *known;
    pthread_mutex_lock(&mutex);
    for (known = deletions; known && (known->name != wanted.name || known->version != version);)
        known = known->next;
    if (!known && deleted_now && (known = malloc(sizeof *known))) {
        wanted.next = deletions;
        *(deletions = known) = wanted;
    }
    pthread_mutex_unlock(&mutex);
    return known || deleted_now;
}

static int delete_set(enum store_set_kind kind, const char *name, int64_t version)
{
    struct core_hints hints;
    struct store_set_options options = {.kind = kind, .name = name, .hints = &hints};
    int error = osc_compat_hints(name, &hints);
    return error ? error : store_set_delete(MPI_COMM_SELF, &options, version);
}

int mpipmem_compat_delete(const char *name)
{
    int error = delete_set(STORE_SET_IMAGE, name, -1);
    if (!error || error == MPI_ERR_NO_SUCH_FILE)
        error = delete_set(STORE_SET_WINDOW, name, -1);
    if (!error || error == MPI_ERR_NO_SUCH_FILE)
        error = remember(name, -1, !error) ? 0 : OSC_COMPAT(NAME);
    return raise_error(error);
}

int mpipmem_compat_delete_version(const char *name, int version)
{
    MPI_Win_pmem_versions kept;
    int error = find(name, NULL, &kept);
    if (error)
        return raise_error(error);
    bool was_made =
        version >= 0 && kept.size > 0 && version <= kept.versions[kept.size - 1].version;
    free(kept.versions);
    if (version < 0)
        return raise_error(core_fail(OSC_COMPAT(VERSION), "checkpoints count from 0"));
    error = delete_set(STORE_SET_WINDOW, name, version + 1L);
    if (!error || error == MPI_ERR_NO_SUCH_FILE)
        error = remember(name, version, !error) || was_made ? 0 : OSC_COMPAT(VERSION);
    return raise_error(error);
}
