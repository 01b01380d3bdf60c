/* A file's series of versions: the handle, when a version is due, and what its ranks do together.
 */
#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "snapshot/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY_MAX 32 /* room for "/N.manifest" */

int snapshot_damaged(const char *name, const char *problem)
{
    return core_fail(MPI_ERR_IO, "%s is damaged: it %s", name, problem);
}

int snapshot_agree(const struct snapshot_series *series, int error)
{
    return series->ranks > 1 ? core_agree(series->comm, error) : error;
}

void snapshot_broadcast(const struct snapshot_series *series, void *data, size_t bytes)
{
    if (series->ranks > 1)
        core_broadcast(data, bytes, 0, series->comm);
}

static void reduce(const struct snapshot_series *series, void *values, int count, MPI_Datatype type,
                   MPI_Op operation)
{
    MPI_Request request;
    if (series->ranks > 1 && PMPI_Iallreduce(MPI_IN_PLACE, values, count, type, operation,
                                             series->comm, &request) == MPI_SUCCESS)
        core_wait(&request, MPI_STATUS_IGNORE);
}

uint64_t snapshot_sum(const struct snapshot_series *series, uint64_t value, uint64_t *before)
{
    MPI_Request request;
    if (before && series->ranks > 1 &&
        PMPI_Iexscan(&value, before, 1, MPI_UINT64_T, MPI_SUM, series->comm, &request) ==
            MPI_SUCCESS)
        core_wait(&request, MPI_STATUS_IGNORE);
    if (before && series->rank == 0)
        *before = 0;
    reduce(series, &value, 1, MPI_UINT64_T, MPI_SUM);
    return value;
}

uint64_t snapshot_share_start(const struct snapshot_series *series, uint64_t count, int rank)
{
    uint64_t ranks = (uint64_t)series->ranks;
    return count / ranks * (uint64_t)rank + count % ranks * (uint64_t)rank / ranks;
}

static void report(const struct snapshot_series *series, uint64_t done)
{
    if (series->rank == 0 && series->progress)
        series->progress(series->progress_context, done, series->total);
}

void snapshot_watch(struct snapshot_series *series, snapshot_progress *progress, void *context)
{
    series->progress = progress;
    series->progress_context = context;
}

void snapshot_start_progress(struct snapshot_series *series, uint64_t total)
{
    series->done = 0;
    series->total = total;
}

void snapshot_advance(struct snapshot_series *series, uint64_t bytes)
{
    series->done += bytes * (uint64_t)series->ranks;
    if (series->done < series->total)
        report(series, series->done);
}

void snapshot_end_progress(struct snapshot_series *series)
{
    report(series, series->total);
}

void snapshot_name_apart(const char *file, char entry[SNAPSHOT_ENTRY_SIZE])
{
    snprintf(entry, SNAPSHOT_ENTRY_SIZE, "%.200s.%016" PRIx64 ".versions", strrchr(file, '/') + 1,
             core_hash_text(strchr(file, '/'), 0));
}

/*
 * One pmem_checkpoint_dir may serve all of a job's files, so each gets a directory of its own in
 * there, named after it and the hash of its path. Naming that very directory works too.
 */
int snapshot_locate(const char *file, const char *given, char directory[BACKEND_NAME_MAX])
{
    const size_t room = BACKEND_NAME_MAX - ENTRY_MAX;
    const char *base = strrchr(file, '/') + 1;
    char own[SNAPSHOT_ENTRY_SIZE];
    snapshot_name_versions(base, own);
    size_t length = (size_t)snprintf(directory, room, "%.*s%s", (int)(base - file), file, own);
    if (!given[0])
        return length < room ? 0 : -ENAMETOOLONG;

    char usual[BACKEND_NAME_MAX];
    char parent[BACKEND_NAME_MAX];
    int result = backend_canonical(given, parent);
    if (result)
        return result;
    if (length < room && backend_canonical(directory, usual) == 0 && strcmp(parent, usual) == 0)
        return 0;

    snapshot_name_apart(file, own);
    if (strcmp(strrchr(parent, '/') + 1, own) == 0)
        length = (size_t)snprintf(directory, room, "%s", parent);
    else
        length = (size_t)snprintf(directory, room, "%s/%s", parent, own);
    return length < room ? 0 : -ENAMETOOLONG;
}

bool snapshot_exists_in(const char *file, const char *given)
{
    char canonical[BACKEND_NAME_MAX], directory[BACKEND_NAME_MAX];
    return !backend_canonical(file, canonical) && !snapshot_locate(canonical, given, directory) &&
           !backend_stat(directory, &(struct backend_stat){0});
}

int snapshot_open(MPI_Comm comm, const char *file, const struct core_hints *hints,
                  struct snapshot_series **series)
{
    struct snapshot_series *self = malloc(sizeof *self + SNAPSHOT_BUFFER_SIZE);
    *series = NULL;
    if (!self)
        return backend_check(-ENOMEM, "keep versions of", file);
    *self = (struct snapshot_series){.comm = comm,
                                     .ranks = 1,
                                     .every = hints->checkpoint_every,
                                     .saved_at = core_now(),
                                     .keep = hints->keep,
                                     .delta = hints->checkpoint_format == CORE_FORMAT_DELTA,
                                     .buffer = (char *)(self + 1),
                                     .changes = SNAPSHOT_NO_CHANGES};
    int result = backend_canonical(file, self->file);
    if (!result)
        result = snapshot_locate(self->file, hints->checkpoint_dir, self->directory);
    if (result) {
        free(self);
        return backend_check(result, "keep versions of", file);
    }
    if (comm != MPI_COMM_NULL) {
        PMPI_Comm_rank(comm, &self->rank);
        PMPI_Comm_size(comm, &self->ranks);
    }
    if (self->rank == 0 && self->delta && backend_stat(self->file, &self->at_open) != 0)
        self->at_open = (struct backend_stat){0};
    pthread_mutex_init(&self->mutex, NULL);
    *series = self;
    return 0;
}

void snapshot_close(struct snapshot_series *series)
{
    if (!series)
        return;
    snapshot_await_reaper(series);
    pthread_mutex_destroy(&series->mutex);
    free(series->changes.ranges);
    free(series);
}

const char *snapshot_directory(const struct snapshot_series *series)
{
    return series->directory;
}

int64_t snapshot_current(const struct snapshot_series *series)
{
    return series->current;
}

/* Locks the changes, for the caller to add to them and unlock. */
static struct snapshot_changes *begin_change(struct snapshot_series *series)
{
    pthread_mutex_lock(&series->mutex);
    series->fresh = series->changes.any = true;
    return &series->changes;
}

void snapshot_wrote(struct snapshot_series *series, uint64_t offset, uint64_t length)
{
    if (length == 0)
        return;
    struct snapshot_changes *changes = begin_change(series);
    if (series->delta)
        snapshot_changes_add(changes, offset, offset + length);
    pthread_mutex_unlock(&series->mutex);
}

void snapshot_resized(struct snapshot_series *series, uint64_t size)
{
    struct snapshot_changes *changes = begin_change(series);
    if (size < changes->floor)
        changes->floor = size;
    pthread_mutex_unlock(&series->mutex);
}

void snapshot_changed(struct snapshot_series *series)
{
    begin_change(series)->unknown = true;
    pthread_mutex_unlock(&series->mutex);
}

static bool version_is_due(struct snapshot_series *series, bool closing)
{
    pthread_mutex_lock(&series->mutex);
    int64_t changed[] = {series->fresh, series->changes.any, core_now() - series->saved_at};
    series->fresh = false;
    pthread_mutex_unlock(&series->mutex);
    reduce(series, changed, 3, MPI_INT64_T, MPI_MAX);
    series->syncs += changed[0];
    bool due = series->every < 0 ? changed[2] >= -series->every : series->syncs >= series->every;
    return changed[1] && (closing || due);
}

/* Takes this rank's ranges, with everybody's view of what is unknown and what was cut off. */
static struct snapshot_changes take_changes(struct snapshot_series *series)
{
    pthread_mutex_lock(&series->mutex);
    struct snapshot_changes changes = series->changes;
    series->changes = SNAPSHOT_NO_CHANGES;
    pthread_mutex_unlock(&series->mutex);

    int64_t floor = changes.floor < INT64_MAX ? (int64_t)changes.floor : INT64_MAX;
    int64_t worst[] = {changes.unknown, -floor};
    reduce(series, worst, 2, MPI_INT64_T, MPI_MAX);
    changes.unknown = worst[0];
    changes.floor = (uint64_t)-worst[1];
    return changes;
}

int snapshot_sync(struct snapshot_series *series, const struct backend_id *id, bool closing)
{
    if (!version_is_due(series, closing))
        return 0;
    struct snapshot_changes changes = take_changes(series);
    int error = snapshot_save(series, id, &changes);
    free(changes.ranges);
    if (error) {
        snapshot_changed(series);
        return error;
    }
    series->syncs = 0;
    series->saved_at = core_now();
    return 0;
}
