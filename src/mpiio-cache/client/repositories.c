/* A program that renames c.tmp over c expects the versions of c.tmp to be those of c. */
#include "mpiio-cache/client/repositories.h"

#include "mpiio-cache/cache.h"
#include "mpiio-cache/shard/shard.h"
#include "snapshot/snapshot.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A pmem_checkpoint_dir that this process has used, with the greatest pmem_keep given for it. */
struct repository {
    struct repository *next;
    _Atomic int64_t keep;
    char directory[PATH_MAX];
};

static _Atomic(struct repository *) repositories;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void cache_repositories_add(const struct core_hints *hints)
{
    char directory[BACKEND_NAME_MAX] = "";
    if (*hints->checkpoint_dir && backend_canonical(hints->checkpoint_dir, directory))
        return;
    pthread_mutex_lock(&mutex);
    struct repository *repository = repositories;
    while (repository && strcmp(repository->directory, directory) != 0)
        repository = repository->next;
    if (!repository && (repository = calloc(1, sizeof *repository))) {
        memcpy(repository->directory, directory, sizeof repository->directory);
        repository->next = repositories;
        repositories = repository;
    }
    if (repository)
        cache_raise(&repository->keep, hints->keep);
    pthread_mutex_unlock(&mutex);
}

struct move {
    const struct core_hints *hints;
    const char *from, *to;
};

static void move_versions(const struct move *move);

static int move_entry(const char *entry, void *context)
{
    const struct move *move = context;
    char from[BACKEND_NAME_MAX], to[BACKEND_NAME_MAX];
    if (!backend_join(move->from, entry, from) && !backend_join(move->to, entry, to))
        move_versions(&(struct move){move->hints, from, to});
    return 0;
}

static void move_versions(const struct move *move)
{
    struct snapshot_series *former = NULL, *series = NULL;
    struct stat link;
    if (lstat(move->to, &link))
        return;
    /* Versions that lie beside their files have moved with the directory. */
    if (S_ISDIR(link.st_mode) && *move->hints->checkpoint_dir)
        backend_list(move->to, move_entry, (void *)move);
    if (!S_ISREG(link.st_mode) || !snapshot_exists_in(move->from, move->hints->checkpoint_dir))
        return;
    if (snapshot_open(MPI_COMM_NULL, move->from, move->hints, &former) ||
        snapshot_open(MPI_COMM_NULL, move->to, move->hints, &series) ||
        snapshot_adopt(series, former))
        core_warn_once("the versions of %s stay under its former name %s: %s", move->to, move->from,
                       core_message());
    snapshot_close(series);
    snapshot_close(former);
}

void cache_after_rename(const char *from, const char *to)
{
    for (const struct repository *at = repositories; at; at = at->next) {
        struct core_hints hints = {.keep = at->keep};
        memcpy(hints.checkpoint_dir, at->directory, sizeof hints.checkpoint_dir);
        move_versions(&(struct move){&hints, from, to});
    }
}
