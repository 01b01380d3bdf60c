/*
 * Reads versions: a restore applies a full version and then each delta to a new file, and renames
 * that into place; a verify reads the same and writes nothing. The ranks share each one's extents.
 */
#include "snapshot/internal.h"
#include "store/media/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WRONG_BYTES 1 /* a visitor's result, beside those of the backend */

struct restore {
    struct snapshot_series *series;
    struct snapshot_chain chain;
    char target[BACKEND_NAME_MAX];
    char temporary[BACKEND_NAME_MAX]; /* what is written; empty for a verify */
    struct snapshot_writer writer;
    bool write_failed;
    uint64_t wrong_offset; /* in the file, after WRONG_BYTES */
};

/* Sees that *version is listed, and turns CORE_VERSION_LATEST into a number. */
static int find_version(const struct snapshot_series *series, int64_t *version)
{
    int64_t *versions;
    size_t count;
    int error = snapshot_list(series, &versions, &count);
    if (error)
        return error;
    if (count > 0 && *version == CORE_VERSION_LATEST)
        *version = versions[count - 1];
    size_t i = 0;
    while (i < count && versions[i] != *version)
        i++;
    if (count == 0)
        error = core_nonzero(snapshot_fail_empty(series));
    else if (i == count)
        error = core_fail(MPI_ERR_NO_SUCH_FILE,
                          "%s has no version %" PRId64 ": the oldest kept is %" PRId64
                          " and the newest %" PRId64,
                          series->file, *version, versions[0], versions[count - 1]);
    free(versions);
    return error;
}

/* Puts the version before a message, which may be about an older one that it stands on. */
static int blame(const struct snapshot_series *series, int64_t version, int error)
{
    if (!error)
        return error;
    return core_fail(error, "version %" PRId64 " of %s: %s", version, series->file, core_message());
}

int snapshot_describe(const struct snapshot_series *series, int64_t version,
                      struct snapshot_version *description)
{
    struct snapshot_head head;
    int error = snapshot_read_head(series, version, &head);
    if (!error)
        *description = (struct snapshot_version){.bytes = head.size,
                                                 .stored = head.stored,
                                                 .time_ns = head.time_ns,
                                                 .delta = !snapshot_is_full(&head)};
    return blame(series, version, error);
}

static int apply_extents(struct snapshot_extent *extents, size_t count, const char *data,
                         void *context)
{
    struct restore *restore = context;
    const char *bytes = data;
    for (size_t i = 0; i < count; bytes += extents[i++].length)
        if (snapshot_checksum(&extents[i], bytes) != extents[i].checksum) {
            restore->wrong_offset = extents[i].offset;
            return WRONG_BYTES;
        }
    int result = 0;
    if (restore->writer.file)
        result = snapshot_write_extents(&restore->writer, extents, count, data);
    restore->write_failed = result != 0;
    snapshot_advance(restore->series, (uint64_t)(bytes - data));
    return result;
}

static int reject_extents(struct snapshot_extent *extents, size_t count, const char *data,
                          void *context)
{
    struct restore *restore = context;
    (void)count;
    (void)data;
    restore->wrong_offset = extents[0].offset;
    return WRONG_BYTES;
}

static int open_data(const struct snapshot_head *head, const char *name, struct backend_file **data)
{
    struct backend_stat found;
    int result = backend_open(name, BACKEND_READ, 0, data);
    if (result == -ENOENT)
        return snapshot_damaged(name, "is missing");
    if (!result)
        result = backend_fstat(*data, &found);
    if (result || found.size == snapshot_data_size(head))
        return backend_check(result, "read", name);
    return snapshot_damaged(name,
                            found.size < snapshot_data_size(head) ? "is cut short" : "is too long");
}

static int read_data(struct restore *restore, const struct snapshot_head *head,
                     const struct snapshot_share *share)
{
    char name[BACKEND_NAME_MAX];
    struct snapshot_series *series = restore->series;
    struct backend_file *data;
    int error = open_data(head, snapshot_data_name(series, head, name), &data);
    int result = 0;
    if (!error)
        result = snapshot_read_extents(series, data, &share->extents, SNAPSHOT_BY_POSITION,
                                       apply_extents, restore);
    /* A restore never reads the holes of a full version, but whoever copies it does. */
    if (!error && !result && snapshot_is_full(head) && !restore->temporary[0])
        result = snapshot_scan_gaps(series, data, share, reject_extents, restore);
    backend_close(data);

    if (result == WRONG_BYTES) {
        char problem[96];
        snprintf(problem, sizeof problem,
                 "fails its checksum in the extent at byte %" PRIu64 " of the file",
                 restore->wrong_offset);
        return snapshot_damaged(name, problem);
    }
    if (restore->write_failed)
        return backend_check(result, "write", restore->temporary);
    return result ? backend_check(result, "read", name) : error;
}

/* Collective. Sizes the new file for a version, and opens it. */
static int open_temporary(struct restore *restore, const struct snapshot_head *head)
{
    const struct snapshot_series *series = restore->series;
    const char *name = restore->temporary;
    struct backend_file **file = &restore->writer.file;
    int result = 0;
    if (series->rank == 0) {
        result = backend_open(name, snapshot_is_full(head) ? SNAPSHOT_CREATE_NEW : BACKEND_WRITE,
                              0600, file);
        if (!result && head->floor < head->size && !snapshot_is_full(head))
            result = backend_truncate(*file, head->floor);
        if (!result)
            result = backend_truncate(*file, head->size);
    }
    int error = snapshot_agree(series, backend_check(result, "create", name));
    if (error || series->rank == 0)
        return error;
    return backend_check(backend_open(name, BACKEND_WRITE, 0, file), "open", name);
}

static int close_temporary(struct restore *restore, bool flush)
{
    struct backend_file *file = restore->writer.file;
    restore->writer.file = NULL;
    int result = file && flush ? backend_flush(file) : 0;
    int closed = backend_close(file);
    return result ? result : closed;
}

/* Collective. Reads one link of the chain and, in a restore, writes it over those before it. */
static int apply_version(struct restore *restore, const struct snapshot_head *head)
{
    const struct snapshot_series *series = restore->series;
    struct snapshot_share share;
    int error = snapshot_read_share(series, head, &share);
    if (!error && restore->temporary[0])
        error = open_temporary(restore, head);
    if (!error)
        error = read_data(restore, head, &share);
    free(share.extents.items);
    /* All is durable before the rename; and one host's writes land before another's cover them. */
    bool flush = !error && (head == restore->chain.heads || series->ranks > 1);
    int result = close_temporary(restore, flush);
    if (!error)
        error = backend_check(result, "write", restore->temporary);
    return snapshot_agree(series, error);
}

/* Collective. Finds *version, and reads all that it is made of, short of the version `stop`. */
static int apply_chain(struct restore *restore, int64_t *version, uint64_t stop)
{
    struct snapshot_series *series = restore->series;
    struct snapshot_chain *chain = &restore->chain;
    int error = series->rank == 0 ? find_version(series, version) : 0;
    if (!error && series->rank == 0)
        error = blame(series, *version, snapshot_read_chain(series, *version, stop, chain));
    snapshot_broadcast(series, version, sizeof *version);
    error = snapshot_agree(series, error);
    if (error)
        return error;
    snapshot_broadcast(series, &chain->count, sizeof chain->count);
    snapshot_broadcast(series, chain->heads, chain->count * sizeof *chain->heads);

    uint64_t total = 0;
    for (size_t i = 0; i < chain->count; i++)
        total += chain->heads[i].stored;
    snapshot_start_progress(series, total);
    for (size_t i = chain->count; !error && i-- > 0;) {
        error = apply_version(restore, &chain->heads[i]);
        if (restore->temporary[0])
            store_persist_point();
    }
    snapshot_end_progress(series);
    return blame(series, *version, error);
}

/* Collective. The caller frees the result. */
static int begin(struct snapshot_series *series, struct restore **restore)
{
    *restore = calloc(1, sizeof **restore);
    if (*restore) {
        (*restore)->series = series;
        (*restore)->writer.address = SNAPSHOT_BY_OFFSET;
    }
    int result = *restore ? 0 : -ENOMEM;
    return snapshot_agree(series, backend_check(result, "read", series->directory));
}

int snapshot_verify(struct snapshot_series *series, int64_t version)
{
    struct restore *restore;
    int error = begin(series, &restore);
    if (!error)
        error = apply_chain(restore, &version, series->verified_token);
    if (!error)
        series->verified_token = restore->chain.heads[0].token;
    free(restore);
    if (error != MPI_ERR_IO)
        return error;
    /* A verify holds up no running job, which may have dropped the version meanwhile. */
    char cause[CORE_MESSAGE_MAX];
    snprintf(cause, sizeof cause, "%s", core_message());
    int listed = series->rank == 0 ? find_version(series, &version) : 0;
    listed = snapshot_agree(series, listed);
    return listed ? listed : core_fail(error, "%s", cause);
}

/* The new file has one name for each target, so a killed restore leaves no lasting litter. */
static int name_files(struct restore *restore, const char *target)
{
    int result = backend_canonical(target, restore->target);
    if (result)
        return result;
    const char *entry = strrchr(restore->target, '/') + 1;
    int length =
        snprintf(restore->temporary, sizeof restore->temporary, "%.*s.mpipmem-restore-%016" PRIx64,
                 (int)(entry - restore->target), restore->target, core_hash_text(entry, 0));
    return length < (int)sizeof restore->temporary ? 0 : -ENAMETOOLONG;
}

/* Replaces only what could be overwritten: a regular file that the caller may write. */
static int clear_the_way(const struct restore *restore)
{
    struct backend_file *target;
    int result = backend_open(restore->target, BACKEND_WRITE, 0, &target);
    backend_close(target);
    if (result == 0 || result == -ENOENT)
        result = backend_remove(restore->temporary);
    return result == -ENOENT ? 0 : result;
}

/* The file itself keeps its permissions. Any other target gets those it had in the version. */
static int move_into_place(const struct restore *restore)
{
    const struct snapshot_head *head = restore->chain.heads;
    struct backend_stat like = {.mode = head->mode, .owner = head->owner, .group = head->group};
    struct backend_stat present;
    if (strcmp(restore->target, restore->series->file) == 0 &&
        backend_stat(restore->target, &present) == 0)
        like = present;
    /* Where permissions can't be set, the file stays as it was made: for its owner alone. */
    (void)backend_protect(restore->temporary, like.mode & 0777, like.owner, like.group);
    int result = backend_rename(restore->temporary, restore->target);
    store_persist_point();
    /* The new file is the durable one before anybody writes to it. */
    return result ? result : backend_flush_parent(restore->target);
}

static int restore_to(struct restore *restore, int64_t version, const char *target)
{
    const struct snapshot_series *series = restore->series;
    int result = name_files(restore, target);
    if (!result && series->rank == 0)
        result = clear_the_way(restore);
    int error = snapshot_agree(series, backend_check(result, "restore to", target));
    if (error)
        return error;
    error = apply_chain(restore, &version, 0);
    if (!error && series->rank == 0)
        error = backend_check(move_into_place(restore), "restore to", target);
    if (error && series->rank == 0)
        (void)backend_remove(restore->temporary);
    return snapshot_agree(series, error);
}

int snapshot_restore(struct snapshot_series *series, int64_t version, const char *target)
{
    struct restore *restore;
    int error = begin(series, &restore);
    if (error) {
        free(restore);
        return error;
    }
    /* Keeps the version from being dropped, and a second restore from using the same new file. */
    struct backend_file *lock = series->rank == 0 ? snapshot_lock(series) : NULL;
    error = restore_to(restore, version, target ? target : series->file);
    backend_close(lock);
    if (!error && strcmp(restore->target, series->file) == 0) {
        series->current = restore->chain.heads[0].version;
        series->current_token = restore->chain.heads[0].token;
    }
    free(restore);
    return error;
}
