#include "mpiio-cache/shard/versions.h"

#include "core/rpc/collective.h"
#include "snapshot/snapshot.h"

#include <stdlib.h>

struct cache_versions {
    MPI_Comm comm;
    struct snapshot_series *series;
    struct core_hints hints;
    struct backend_id id;
    char name[BACKEND_NAME_MAX];
};

int cache_versions_open(MPI_Comm comm, const char *name, const struct backend_id *id,
                        const struct core_hints *hints, struct cache_versions **opened)
{
    struct cache_versions *versions = *opened = malloc(sizeof *versions);
    if (!versions)
        return core_fail_memory();
    *versions = (struct cache_versions){.comm = comm, .hints = *hints, .id = *id};
    snprintf(versions->name, sizeof versions->name, "%s", name);
    return snapshot_open(comm, name, hints, &versions->series);
}

void cache_versions_close(struct cache_versions *versions)
{
    if (!versions)
        return;
    snapshot_close(versions->series);
    if (versions->comm != MPI_COMM_NULL)
        PMPI_Comm_free(&versions->comm);
    free(versions);
}

void cache_versions_watch(struct cache_shard *shard, struct cache_versions *versions)
{
    pthread_mutex_lock(&shard->mutex);
    shard->versions = versions;
    pthread_mutex_unlock(&shard->mutex);
}

/* Takes the shard's mutex, and gives the series that is to hear of a change, or NULL. */
static struct snapshot_series *lock_series(struct cache_shard *shard)
{
    pthread_mutex_lock(&shard->mutex);
    if (!shard->versions && !shard->control->unreported)
        shard->control->unreported = true;
    return shard->versions ? shard->versions->series : NULL;
}

void cache_versions_wrote(struct cache_shard *shard, const struct backend_iovec *runs, size_t count)
{
    struct snapshot_series *series = lock_series(shard);
    for (size_t i = 0; i < count && series; i++)
        snapshot_wrote(series, runs[i].offset, runs[i].length);
    pthread_mutex_unlock(&shard->mutex);
}

void cache_versions_resized(struct cache_shard *shard, int64_t size)
{
    struct snapshot_series *series = lock_series(shard);
    if (series)
        snapshot_resized(series, size);
    pthread_mutex_unlock(&shard->mutex);
}

void cache_versions_changed(struct cache_versions *versions)
{
    snapshot_changed(versions->series);
}

int cache_versions_sync(struct cache_versions *versions, char name[BACKEND_NAME_MAX], bool closing)
{
    int error = versions->comm == MPI_COMM_NULL
                    ? 0
                    : core_broadcast(name, BACKEND_NAME_MAX, 0, versions->comm);
    if (error || !*name)
        return error;
    int64_t renamed = strcmp(name, versions->name) != 0;
    if (versions->comm != MPI_COMM_NULL)
        error = core_allreduce_max(versions->comm, &renamed, 1);
    if (!error && renamed && !(error = snapshot_follow(versions->series, name, &versions->hints)))
        snprintf(versions->name, sizeof versions->name, "%s", name);
    return error ? error : snapshot_sync(versions->series, &versions->id, closing);
}
