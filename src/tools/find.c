#include "tools/find.h"

#include "core/base/job.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/recovery/scan.h"
#include "tools/progress.h"
#include "tools/set_series.h"
#include "tools/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct search {
    tool_filter *wanted;
    char path[BACKEND_NAME_MAX]; /* of the directory, with a slash at its end; "" for all */
    struct tool_text found;      /* of each file: a rank, a space, its name and a zero */
    size_t entries;
    enum tool_exit status;
};

static void add(struct search *search, int rank, const char *name)
{
    fprintf(search->found.out, "%d %s%c", rank, name, '\0');
}

/* ---- In the stores ---- */

static int add_source(struct cache_source *source, void *context)
{
    struct search *search = context;
    const struct cache_finding *finding = &source->finding;
    if (finding->described && search->wanted(finding) &&
        strncmp(finding->name, search->path, strlen(search->path)) == 0)
        add(search, core_job.rank, finding->name);
    /* Within a directory, the markers tell whether it is missed. */
    if (!finding->described && finding->condition >= CACHE_DAMAGED && !*search->path)
        search->status = tool_report(
            core_fail(MPI_ERR_IO, "%s, and may hold unsynced data. `mpipmem rm %s` removes it",
                      finding->problem, finding->name));
    return 0;
}

static int search_store(const struct store *store, struct tool_walk *walk)
{
    return cache_scan(store, &(struct cache_scan){0}, add_source, walk->context);
}

/* ---- In the directory ---- */

static void search_directory(struct search *search);

static bool is_link(const char *path)
{
    char canonical[BACKEND_NAME_MAX];
    return backend_canonical(path, canonical) || strcmp(canonical, path) != 0;
}

static int search_entry(const char *entry, void *context)
{
    struct search *search = context;
    struct backend_stat found;
    char *path = search->path, title[48];
    size_t length = strlen(path), more = strlen(entry);
    if (length + more + 2 > sizeof search->path)
        return 0;
    snprintf(title, sizeof title, "searching entry %zu", ++search->entries);
    tool_progress_title(title);
    memcpy(path + length, entry, more + 1);
    if (cache_markers_exist(path)) {
        add(search, core_job.size, path); /* after every rank that has some of its data */
    } else if (!backend_stat(path, &found) && S_ISDIR(found.mode) && !is_link(path)) {
        memcpy(path + length + more, "/", 2);
        search_directory(search);
    }
    path[length] = '\0';
    return 0;
}

/* A directory that is closed to the user, such as lost+found, is named but is no failure. */
static void search_directory(struct search *search)
{
    int result = backend_list(search->path, search_entry, search);
    if (result != -ENOENT && result != -ENOTDIR &&
        tool_report(backend_check(result, "search", search->path)) &&
        (result != -EACCES || !search->entries))
        search->status = TOOL_FAILED;
}

/* ---- The list ---- */

static int by_name_and_rank(const void *left, const void *right)
{
    const struct tool_file *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : a->rank - b->rank;
}

static int make_list(struct tool_files *files, size_t bytes)
{
    size_t count = 0;
    for (char *at = files->text; at < files->text + bytes; at += strlen(at) + 1) {
        struct tool_file *more = core_grow(files->list, count, sizeof *more);
        if (!more)
            return core_fail_memory();
        files->list = more;
        int rank = (int)strtol(at, &at, 10);
        more[count++] = (struct tool_file){.name = at + 1, .rank = rank};
    }
    if (count > 0)
        qsort(files->list, count, sizeof *files->list, by_name_and_rank);
    for (size_t i = 0; i < count; i++) {
        files->list[i].rank %= core_job.size;
        if (i == 0 || strcmp(files->list[i].name, files->list[files->count - 1].name) != 0)
            files->list[files->count++] = files->list[i];
    }
    return 0;
}

static int name_directory(const char *target, char path[BACKEND_NAME_MAX])
{
    char canonical[BACKEND_NAME_MAX];
    int result = backend_canonical(target, canonical);
    if (!result && canonical[strlen(canonical) - 1] == '/')
        canonical[strlen(canonical) - 1] = '\0';
    return backend_check(result ? result : backend_join(canonical, "", path), "find", target);
}

enum tool_exit tool_find_files(const struct tool_options *options, tool_filter *wanted,
                               struct tool_files *files)
{
    struct search search = {.wanted = wanted};
    *files = (struct tool_files){0};
    int error = tool_agree(options->target ? name_directory(options->target, search.path) : 0);
    if (error || (error = tool_text_open(&search.found)))
        return tool_report_once(error);
    enum tool_exit status =
        tool_walk_stores(&(struct tool_walk){options, search_store, .context = &search});
    if (options->target && core_job.rank == 0)
        search_directory(&search);
    error = tool_text_join(&search.found);
    files->text = search.found.data;
    if (!error)
        error = make_list(files, search.found.bytes);
    return error ? tool_report(error) : CORE_MAX(status, search.status);
}

void tool_files_free(struct tool_files *files)
{
    free(files->list);
    free(files->text);
}
