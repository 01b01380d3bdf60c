/* Opening a handle on a file's cache. */
#include "core/collective.h"
#include "core/error.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/log/replica.h"
#include "mpiio-cache/recovery/scan.h"
#include "mpiio-cache/rpc/protocol.h"
#include "snapshot/snapshot.h"

#include <stdlib.h>
#include <string.h>

/* ---- Whether the cache can serve the file at all ---- */

/* Collective. Ranks that open one directory form one store, by whatever path they name it. */
static int find_stores(struct cache_opening *opening)
{
    int error = core_agree(opening->comm, store_open_hinted(opening->hints, &opening->store));
    if ((opening->store_failed = error))
        return error;
    struct core_place here = {core_job_host(), store_identity(opening->store)};
    error = core_stores_of_places(opening->comm, here, &opening->stores);
    if (error)
        return error;
    const struct core_stores *stores = &opening->stores;
    opening->leads = stores->store[stores->of_rank[opening->rank]].leader == opening->rank;
    return 0;
}

/* Collective. An error here is one that plain MPI-IO may well not have. */
static int check_servable(struct cache_opening *opening, const char *name)
{
    int ranks = opening->stores.ranks;
    int error = core_world_ranks(opening->comm, &opening->world);
    for (int i = 0; i < ranks && !error; i++) {
        if (opening->world[i] == MPI_UNDEFINED)
            error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION, "its ranks belong to several jobs");
    }
    if (!error && !core_job.started)
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_Init did not pass through mpipmem");
    if (!error && opening->stores.count > 1 && !core_rpc_is_open())
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                          "several stores need the manager threads, which pmem_threads or the "
                          "MPI's thread level rules out");
    struct backend_file *disk = NULL;
    if (!error) {
        int flags = opening->amode & MPI_MODE_RDONLY ? BACKEND_READ : BACKEND_WRITE;
        int failed = backend_canonical(name, opening->name);
        if (failed || (failed = backend_open(opening->name, flags, 0, &disk)) ||
            (failed = backend_fstat(disk, &opening->file)))
            error = backend_check(failed, "open", name);
    }
    backend_close(disk);
    return core_agree(opening->comm, error);
}

/* Collective: gives up the cache with a warning, unless the user named a store or a level. */
static int fall_back(const struct cache_opening *opening, const char *name, int error)
{
    char message[CORE_MESSAGE_MAX];
    snprintf(message, sizeof message, "%s", core_message());
    const struct core_hints *hints = opening->hints;
    int64_t insists = (opening->store_failed && hints->path_given) ||
                      (hints->failsafe & ~CORE_LEVEL_NODE && !(opening->amode & MPI_MODE_RDONLY));
    core_allreduce_max(opening->comm, &insists, 1);
    if (insists && opening->store_failed && !strstr(message, "pmem_path"))
        return core_hints_refuse(opening->comm, core_fail(error, "pmem_path cannot be \"%s\": %s",
                                                          hints->path, message));
    if (insists)
        return core_hints_refuse(opening->comm,
                                 core_fail(error, "cannot cache %s: %s", name, message));
    if (opening->rank == 0 && opening->store_failed)
        core_warn_once("files go through plain MPI-IO, as the default store cannot be used: %s",
                       message);
    else if (opening->rank == 0)
        core_warn_once("%s goes through plain MPI-IO: %s", name, message);
    opening->hints->cache = false;
    return 0;
}

/* ---- Setting up the handle ---- */

struct attaching {
    const struct cache_opening *opening;
    struct cache *cache;
    uint64_t id;
};

static int attach_piece(const struct store *folder, const char *name, void *context)
{
    const struct attaching *attaching = context;
    const struct cache_opening *opening = attaching->opening;
    struct cache *cache = attaching->cache;
    struct cache_label label;
    enum cache_shelf shelf;
    (void)folder;
    if (!cache_piece_parse(name, &label, &shelf) || label.id != attaching->id)
        return 0;
    if (!label.copy)
        return cache->held ? 0
                           : cache_held_attach(opening->store, opening->name, label, &cache->held);

    struct cache_held **journals =
        core_grow(cache->journals, cache->journal_count, sizeof(struct cache_held *));
    if (!journals)
        return core_fail_memory();
    cache->journals = journals;
    int error =
        cache_held_attach(opening->store, opening->name, label, &journals[cache->journal_count]);
    cache->journal_count += !error;
    return error;
}

/* Maps the cache's pieces in this rank's store. */
static int attach(const struct cache_opening *opening, uint64_t id, struct cache *cache)
{
    char name[CACHE_PIECE_NAME_MAX];
    struct store *folder;
    cache_folder_name(opening->name, name);
    int error = store_open_child(opening->store, name, false, &folder);
    if (!error)
        error = store_list(folder, attach_piece, &(struct attaching){opening, cache, id});
    store_close(folder);
    if (!cache->held)
        return error ? error
                     : core_fail(MPI_ERR_BAD_FILE, "%s is not the same file on all ranks",
                                 opening->name);
    cache->part = &cache->held->part;
    cache->parts = cache->part->piece.plan->parts;
    cache->index = cache->part->piece.plan->index;
    cache->copies = cache->part->piece.plan->copies;
    return error;
}

/* Collective. */
static int open_history(const struct cache_opening *opening, struct cache *cache)
{
    int error = core_from_mpi(
        PMPI_Comm_split(opening->comm, opening->leads ? 0 : MPI_UNDEFINED, 0, &cache->leaders));
    cache->versioned = true;
    if (error || !opening->leads ||
        (error = snapshot_open(cache->leaders, opening->name, opening->hints, &cache->history)))
        return error;
    if (cache_recovery_changed(opening->name))
        snapshot_changed(cache->history);
    if (!cache->joined) {
        pthread_mutex_lock(&cache->part->control->ledger);
        cache->part->history = cache->history;
        pthread_mutex_unlock(&cache->part->control->ledger);
    }
    return 0;
}

static void report_in_hints(const struct cache_opening *opening, const struct cache *cache)
{
    struct core_hints *hints = opening->hints;
    hints->cache_size = cache->part->control->policy.limit;
    if (!hints->log_size)
        hints->log_size = cache->journal_count
                              ? (int64_t)cache->journals[0]->part.piece.plan->capacity
                              : cache_journal_share(opening->store);
    if (!*hints->checkpoint_dir)
        snprintf(hints->checkpoint_dir, sizeof hints->checkpoint_dir, "%.4080s.versions",
                 opening->name);
    if (opening->rank == 0)
        core_hints_log(hints, opening->name);
}

/* Collective. */
static int set_up(struct cache_opening *opening, uint64_t id, struct cache *cache)
{
    const struct core_hints *hints = opening->hints;
    int error = core_agree(opening->comm, attach(opening, id, cache));
    if (error)
        return error;
    if (hints->failsafe & CORE_LEVEL_CHECKPOINT && cache->writable)
        error = open_history(opening, cache);
    /* A new open sees what others have synced since the cache was made. */
    if (!error && cache->joined && opening->rank == 0)
        error = cache_tell(cache->part, CACHE_TO_PARTS, (struct cache_order){.verb = CACHE_REFRESH},
                           NULL);
    if (!error && hints->prefetch == CORE_PREFETCH_EAGER && opening->leads)
        error = cache_part_prefetch(cache->part);
    return core_agree(opening->comm, error);
}

static int open_handle(struct cache_opening *opening, struct cache **opened)
{
    struct cache *cache = calloc(1, sizeof *cache);
    int error = core_agree(opening->comm, cache ? 0 : core_fail_memory());
    if (error) {
        free(cache);
        return error;
    }
    cache->comm = opening->comm;
    cache->rank = opening->rank;
    cache->leaders = MPI_COMM_NULL;
    cache->writable = !(opening->amode & MPI_MODE_RDONLY);
    uint64_t id;
    if (!(error = cache_meet(opening, cache, &id)) && (error = set_up(opening, id, cache))) {
        if (opening->rank == 0 && cache->part)
            CORE_KEEPING_MESSAGE(cache_leave(cache));
        error = core_agree(opening->comm, error);
    }
    if (error) {
        CORE_KEEPING_MESSAGE(cache_free(cache));
        return error;
    }
    report_in_hints(opening, cache);
    *opened = cache;
    return 0;
}

static int open_named(MPI_Comm comm, const char *name, int amode, struct core_hints *hints,
                      struct cache **cache)
{
    struct cache_opening opening = {
        .comm = comm, .amode = amode, .hints = hints, .flush = hints->flush};
    PMPI_Comm_rank(comm, &opening.rank);
    int error = find_stores(&opening);
    if (error || (error = check_servable(&opening, name)) ||
        ((error = open_handle(&opening, cache)) && opening.store_failed))
        error = fall_back(&opening, name, error);
    store_close(opening.store);
    core_stores_free(&opening.stores);
    free(opening.world);
    return error;
}

int cache_open(MPI_Comm comm, const char *name, int amode, struct core_hints *hints,
               struct cache **cache)
{
    char copy[BACKEND_NAME_MAX];
    int rank;
    *cache = NULL;
    int error = cache_copy_version(comm, name, amode, hints, copy);
    if (error || !*copy)
        return error ? error : open_named(comm, name, amode, hints, cache);

    error = open_named(comm, copy, amode, hints, cache);
    /* Every rank has the copy open by now, and it goes with the last of them. */
    PMPI_Comm_rank(comm, &rank);
    if (rank == 0)
        backend_remove(copy);
    if (!error && !*cache)
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                          "pmem_version on a read-only open needs the cache");
    return error;
}

static int note_held(struct cache_held *held, void *live)
{
    *(bool *)live |= !held->part.control->closed;
    return 0;
}

static int note_piece(const struct cache_finding *finding, struct cache_part *part, void *live)
{
    (void)part;
    *(bool *)live |=
        finding->condition == CACHE_LIVE && finding->job == core_job.id && !finding->label.copy;
    return 0;
}

bool cache_is_live(const char *name, const struct core_hints *hints)
{
    char file[BACKEND_NAME_MAX];
    bool live = false;
    if (!backend_canonical(name, file)) {
        cache_held_each(file, note_held, &live);
        cache_survey_own_store(file, hints, note_piece, &live);
    }
    return live;
}
