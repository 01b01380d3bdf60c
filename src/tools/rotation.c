/* `mpipmem prune DIR`: the versions of files that a program has deleted, as rotation does. */
#include "backend/vfs.h"
#include "tools/tool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SUFFIX ".versions"
enum { KEPT_BY_DEFAULT = 2, HASH_LENGTH = 17 };

struct deleted {
    const struct tool_options *options;
    char directory[BACKEND_NAME_MAX];
    struct deleted_file {
        char *path;
        int64_t time; /* of its newest version */
    } * files;
    size_t count;
};

/* 0 unless the file has versions, and they lie in `entry`. */
static int64_t newest_time(const struct tool_options *options, const char *path, const char *entry)
{
    struct snapshot_series *series;
    struct snapshot_version newest = {0};
    int64_t *versions = NULL;
    size_t count = 0;
    if (snapshot_open(MPI_COMM_NULL, path, &options->hints, &series))
        return 0;
    if (strcmp(strrchr(snapshot_directory(series), '/') + 1, entry) == 0 &&
        !snapshot_list(series, &versions, &count) && count > 0)
        (void)tool_report(snapshot_describe(series, versions[count - 1], &newest));
    free(versions);
    snapshot_close(series);
    return newest.time_ns;
}

/* Whether the first `length` bytes of a name end in a dot and a hash. */
static bool has_hash(const char *name, int length)
{
    const char *dot = name + length - HASH_LENGTH;
    return length > HASH_LENGTH && *dot == '.' &&
           strspn(dot + 1, "0123456789abcdef") == HASH_LENGTH - 1;
}

static int add_if_deleted(const char *entry, void *context)
{
    struct deleted *deleted = context;
    int length = (int)strlen(entry) - (int)strlen(SUFFIX);
    /* Beside the files, a name with a hash stands for one that is too long, or lies elsewhere. */
    bool is_apart = *deleted->options->hints.checkpoint_dir;
    if (length < 1 || strcmp(entry + length, SUFFIX) != 0 || has_hash(entry, length) != is_apart)
        return 0;
    struct deleted_file file = {0};
    struct backend_stat found;
    if (asprintf(&file.path, "%s/%.*s", deleted->directory, length - is_apart * HASH_LENGTH,
                 entry) < 0)
        return -ENOMEM;
    if (backend_stat(file.path, &found) == -ENOENT)
        file.time = newest_time(deleted->options, file.path, entry);
    struct deleted_file *more =
        file.time ? core_grow(deleted->files, deleted->count, sizeof *more) : NULL;
    if (!more) {
        free(file.path);
        return file.time ? -ENOMEM : 0;
    }
    deleted->files = more;
    more[deleted->count++] = file;
    return 0;
}

static int newest_first(const void *left, const void *right)
{
    const struct deleted_file *a = left, *b = right;
    return (a->time < b->time) - (a->time > b->time);
}

static int remove_versions(const struct tool_options *options, const char *path)
{
    struct snapshot_series *series;
    int error = snapshot_open(MPI_COMM_NULL, path, &options->hints, &series);
    if (!error && !(error = snapshot_remove(series))) {
        core_print_name(stdout, snapshot_directory(series));
        puts(": removed, since its file is deleted");
    }
    snapshot_close(series);
    return error;
}

bool tool_is_directory(const char *name)
{
    struct backend_stat found;
    return backend_stat(name, &found) == 0 && S_ISDIR(found.mode);
}

enum tool_exit tool_prune_directory(const struct tool_options *options)
{
    struct deleted deleted = {.options = options};
    const char *apart = options->hints.checkpoint_dir;
    int result = backend_canonical(options->target, deleted.directory);
    if (!result)
        result = backend_list(*apart ? apart : deleted.directory, add_if_deleted, &deleted);
    enum tool_exit status = tool_report(
        backend_check(result == -ENOENT ? 0 : result, "list", *apart ? apart : options->target));
    if (deleted.count > 0)
        qsort(deleted.files, deleted.count, sizeof *deleted.files, newest_first);
    int64_t keep = options->keep ? options->keep : KEPT_BY_DEFAULT;
    for (size_t i = 0; i < deleted.count; i++) {
        const struct deleted_file *file = &deleted.files[i];
        if (!result && (int64_t)i >= keep && tool_is_old(options, file->time) &&
            tool_report(remove_versions(options, file->path)) != TOOL_DONE)
            status = TOOL_FAILED;
        free(file->path);
    }
    free(deleted.files);
    return status;
}
