#include "snapshot/set/set.h"

#include "core/ending.h"
#include "core/init.h"
#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "core/rpc/stores.h"
#include "snapshot/set/copier.h"
#include "snapshot/set/inventory.h"
#include "snapshot/set/owner.h"
#include "snapshot/set/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct snapshot_set {
    struct store_set *stored;
    struct snapshot_owner owner;
    int rank;
    int64_t opened;
    bool commits_alone;
    struct backend_file *lock;      /* of the series, on rank 0 */
    struct snapshot_copier *copier; /* NULL without level 3 */
    struct report_tally *tally;     /* NULL without a report */

    /* Until the first commit */
    struct snapshot_reader foreign;
    bool is_spilled;
    struct store_contents first; /* the version that was opened, if other ranks may ask for it */
    int *world;

    TAILQ_ENTRY(snapshot_set) link;
    bool is_listed;
};

/* The sets that take requests, or have a version to save, in the order of their opens. */
static TAILQ_HEAD(, snapshot_set) sets = TAILQ_HEAD_INITIALIZER(sets);
static pthread_rwlock_t sets_lock = PTHREAD_RWLOCK_INITIALIZER;

/* ---- Other ranks' requests ---- */

struct read_request {
    struct snapshot_request request;
    uint64_t key[2];
    uint64_t offset;
};

static int read_first(const struct snapshot_set *set, const struct read_request *read, void *data,
                      size_t bytes)
{
    const struct store_entry *entry = set->first.entries, *end = entry + set->first.count;
    while (entry < end && memcmp(entry->key, read->key, sizeof read->key) != 0)
        entry++;
    if (entry == end || read->offset > entry->bytes || bytes > entry->bytes - read->offset)
        return core_fail(MPI_ERR_IO, "rank %d does not hold what its shapes say", set->rank);
    struct store_map map;
    int error = store_shard_map(set->first.shard, entry, &map);
    if (error)
        return error;
    memcpy(data, map.base + read->offset, bytes);
    store_map_close(&map);
    return 0;
}

static int serve(struct core_request *request, int source)
{
    const struct snapshot_request *head = request->head;
    struct snapshot_set *set;
    int error;
    (void)source;
    pthread_rwlock_rdlock(&sets_lock);
    TAILQ_FOREACH(set, &sets, link)
    if (set->opened == head->set)
        break;
    if (set && head->operation == SNAPSHOT_READ)
        error = read_first(set, request->head, request->in, request->in_size);
    else if (set && set->copier)
        error = snapshot_copier_serve(set->copier, head, request->result);
    else
        error = core_fail(MPI_ERR_OTHER, "rank %d has closed it", core_job.rank);
    pthread_rwlock_unlock(&sets_lock);
    return error;
}

int snapshot_set_read(struct snapshot_set *set, int rank, const char *key, uint64_t offset,
                      size_t bytes, void *data)
{
    report_add(set->tally, REPORT_READ, (int64_t)bytes);
    if (snapshot_set_is_foreign(set))
        return snapshot_reader_read_key(&set->foreign, rank, key, offset, bytes, data);
    struct store_entry named = store_entry_named(key);
    struct read_request read = {{set->opened, SNAPSHOT_READ}, {named.key[0], named.key[1]}, offset};
    if (rank == set->rank)
        return read_first(set, &read, data, bytes);
    if (!core_rpc_is_open() || set->world[rank] == MPI_UNDEFINED)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "another division needs the manager thread (pmem_threads), and all ranks "
                         "in one MPI_COMM_WORLD");
    return core_call(set->world[rank], CORE_SERVICE_SNAPSHOT,
                     &(struct core_request){
                         .head = &read, .head_size = sizeof read, .in = data, .in_size = bytes});
}

/* ---- The job's end ---- */

static void save_at_ending(int64_t deadline)
{
    struct snapshot_set *set;
    (void)deadline; /* a copy that gets on moves it */
    pthread_rwlock_rdlock(&sets_lock);
    TAILQ_FOREACH(set, &sets, link)
    if (set->copier)
        snapshot_copier_save(set->copier);
    pthread_rwlock_unlock(&sets_lock);
}

/* Only where ranks commit on their own must they ask each other whether there is work to do. */
static void save_at_finalize(void)
{
    struct snapshot_set *set;
    TAILQ_FOREACH(set, &sets, link)
    {
        if (set->copier && !set->commits_alone)
            snapshot_copier_save(set->copier);
        else if (snapshot_set_save(set) && set->rank == 0)
            core_warn("%s", core_message());
    }
}

/* ---- Opening ---- */

static void enlist(struct snapshot_set *set)
{
    core_rpc_register(CORE_SERVICE_SNAPSHOT, serve);
    core_at_ending(save_at_ending);
    core_job_at_finish(save_at_finalize);
    pthread_rwlock_wrlock(&sets_lock);
    TAILQ_INSERT_TAIL(&sets, set, link);
    set->is_listed = true;
    pthread_rwlock_unlock(&sets_lock);
}

/* On rank 0. With level 3 the series is made now, so that a wrong directory fails the open. */
static int take_series(struct snapshot_set *set, bool *existed)
{
    const struct snapshot_owner *owner = &set->owner;
    struct backend_stat found;
    *existed = *owner->directory && backend_stat(owner->directory, &found) == 0;
    if (!*existed && !owner->keep)
        return 0;
    int error = snapshot_series_lock(owner->directory, &set->lock);
    if (!error && owner->keep && (error = snapshot_series_create(owner)))
        return error;
    if (!error && !set->lock)
        error = snapshot_series_lock(owner->directory, &set->lock);
    if (error)
        core_describe("%s \"%s\": %s", store_dir_kind(&owner->set), owner->set.name,
                      core_message());
    return error;
}

static int start(struct snapshot_set *set, const struct snapshot_set_options *options,
                 bool is_copied)
{
    struct store_placement place = store_set_placement(set->stored);
    int64_t version = store_set_version(set->stored);
    bool is_tagged = place.local_rank == 0 && (set->owner.keep || set->owner.run.inode);
    int error = store_shard_set_tag(place.shard, is_tagged ? &set->owner.record : NULL);
    set->opened = place.opened;
    if (!error && store_shard_find(place.shard, version, SNAPSHOT_SHAPES_KEY))
        error = store_contents_take(place.shard, version, &set->first);
    if (!error && options->redivide)
        error = core_world_ranks(store_set_comm(set->stored), &set->world);
    /* What a killed job left unfinished only takes room. */
    if (!error && set->owner.keep && set->rank == 0)
        error = snapshot_series_prune(set->owner.directory, CORE_KEEP_ALL, true);
    if (!error && set->lock)
        snapshot_series_set_behind(set->owner.directory, true);
    if (!error && set->owner.keep)
        error = snapshot_copier_start(
            &(struct snapshot_copier_options){set->stored, &set->owner, snapshot_set_version(set),
                                              is_copied, options->guard, set->tally},
            &set->copier);
    if (!error && (set->copier || set->first.entries))
        enlist(set);
    /* Every rank takes requests before any makes one. */
    return core_agree(store_set_comm(set->stored), error);
}

/* Lets go of all but the stored set and the series. */
static void stop(struct snapshot_set *set)
{
    pthread_rwlock_wrlock(&sets_lock);
    if (set->is_listed)
        TAILQ_REMOVE(&sets, set, link);
    set->is_listed = false;
    pthread_rwlock_unlock(&sets_lock);
    snapshot_copier_stop(set->copier);
    set->copier = NULL;
    snapshot_reader_close(&set->foreign);
    store_contents_free(&set->first);
}

static void destroy(struct snapshot_set *set)
{
    if (set->rank == 0 && (set->lock || set->is_spilled))
        snapshot_series_remove_if_empty(set->owner.directory);
    backend_close(set->lock);
    free(set->world);
    free(set);
}

static int open_set(MPI_Comm comm, const struct store_set_options *stored,
                    const struct snapshot_set_options *options, struct report_tally *tally,
                    struct snapshot_set **set)
{
    struct snapshot_set *made = calloc(1, sizeof *made);
    int error = core_agree(comm, made ? 0 : core_fail_memory());
    *set = NULL;
    if (error) {
        free(made);
        return error;
    }
    struct core_hints hints = *stored->hints;
    struct snapshot_restart restart = {comm, *stored, &made->owner, .redivide = options->redivide,
                                       .context = options->context};
    restart.options.hints = &hints;
    made->commits_alone = restart.commits_alone = options->guard;
    made->tally = tally;
    PMPI_Comm_rank(comm, &made->rank);
    error = snapshot_owner_find(comm, stored->kind, stored->name, &hints, &made->owner);
    if (!error)
        error =
            core_hints_refuse(comm, made->rank == 0 ? take_series(made, &restart.had_series) : 0);
    if (!error)
        error = snapshot_restart(&restart);
    made->is_spilled = restart.is_spilled;
    /* A restart on other ranks may have made the series just now. */
    if (!error && made->rank == 0 && !made->lock && restart.foreign.locations)
        (void)snapshot_series_lock(made->owner.directory, &made->lock);
    if (error) {
        destroy(made);
        return error;
    }
    made->stored = restart.set;
    made->foreign = restart.foreign;
    if ((error = start(made, options, restart.is_copied)))
        return snapshot_set_abandon(made, error);
    store_set_start_tally(made->stored, tally);
    *set = made;
    return 0;
}

int snapshot_set_open(MPI_Comm comm, const struct store_set_options *stored,
                      const struct snapshot_set_options *options, struct snapshot_set **set)
{
    struct report_tally *tally =
        report_find(stored->kind == STORE_SET_WINDOW ? REPORT_WINDOW : REPORT_STATE, stored->name);
    report_enter(tally);
    int error = open_set(comm, stored, options, tally, set);
    report_leave(tally);
    return error;
}

/* ---- While it is open ---- */

struct store_set *snapshot_set_stored(const struct snapshot_set *set)
{
    return set->stored;
}

struct report_tally *snapshot_set_tally(const struct snapshot_set *set)
{
    return set->tally;
}

bool snapshot_set_is_foreign(const struct snapshot_set *set)
{
    return set->foreign.locations;
}

int64_t snapshot_set_version(const struct snapshot_set *set)
{
    return snapshot_set_is_foreign(set) ? set->foreign.summary.version
                                        : store_set_version(set->stored);
}

int snapshot_set_add(struct snapshot_set *set, const struct store_object_options *options,
                     struct store_object **object)
{
    report_enter(set->tally);
    int error = store_set_add(set->stored, options, object);
    report_leave(set->tally);
    if (!error && store_object_restored(*object))
        report_add(set->tally, REPORT_READ, (int64_t)options->bytes);
    if (error || !set->copier)
        return error;
    /* A full store still gives back what it holds. */
    error = store_object_prepare_pin(set->stored, *object);
    if (!error || store_object_restored(*object))
        return 0;
    store_set_release(set->stored, *object);
    *object = NULL;
    return error;
}

static void forget_first(struct snapshot_set *set)
{
    /* Without level 3, a snapshot that only bridged two rank counts would soon be out of date. */
    if (set->is_spilled && !set->copier && set->rank == 0) {
        snapshot_series_remove(set->owner.directory, &set->foreign.summary.id);
        snapshot_series_remove_if_empty(set->owner.directory);
    }
    snapshot_reader_close(&set->foreign);
    pthread_rwlock_wrlock(&sets_lock);
    store_contents_free(&set->first);
    pthread_rwlock_unlock(&sets_lock);
}

int snapshot_set_commit(struct snapshot_set *set, enum store_commit_scope scope)
{
    report_enter(set->tally);
    int error = set->copier ? snapshot_copier_commit(set->copier, scope)
                            : store_set_commit(set->stored, scope);
    report_leave(set->tally);
    if (error)
        return error;
    store_set_end_puts(set->stored);
    if (snapshot_set_is_foreign(set) || set->first.entries)
        forget_first(set);
    return 0;
}

int64_t snapshot_set_time_needed(const struct snapshot_set *set, uint64_t bytes)
{
    return set->copier ? snapshot_copier_time_needed(set->copier, bytes) : 0;
}

/* ---- Closing ---- */

int snapshot_set_save(struct snapshot_set *set)
{
    if (!set->copier)
        return 0;
    report_enter(set->tally);
    int error = snapshot_copier_finish(set->copier, true);
    report_leave(set->tally);
    if (!error && set->rank == 0)
        snapshot_series_set_behind(set->owner.directory, false);
    return error;
}

void snapshot_set_close(struct snapshot_set *set)
{
    stop(set);
    store_set_close(set->stored);
    destroy(set);
}

int snapshot_set_drop(struct snapshot_set *set)
{
    MPI_Comm comm = store_set_comm(set->stored);
    /* No rank still reads a snapshot, or writes one. */
    report_enter(set->tally);
    int error = set->copier ? snapshot_copier_finish(set->copier, false) : core_agree(comm, 0);
    report_leave(set->tally);
    stop(set);
    /* The snapshots go first: after a crash, they must not be all that is left. */
    if (!error && set->rank == 0 && (set->lock || set->is_spilled)) {
        error = snapshot_series_prune(set->owner.directory, 0, true);
        snapshot_series_remove_if_empty(set->owner.directory);
    }
    backend_close(set->lock);
    set->lock = NULL;
    set->is_spilled = false;
    if ((error = core_agree(comm, error)))
        store_set_close(set->stored);
    else
        error = store_set_drop(set->stored);
    destroy(set);
    return error;
}

int snapshot_set_abandon(struct snapshot_set *set, int error)
{
    stop(set);
    store_set_abandon(set->stored, error);
    destroy(set);
    return error;
}

/* Removes all snapshots, or if `version` is not negative those of that version, and counts them. */
static int remove_snapshots(const char *directory, int64_t version, int64_t *count)
{
    struct backend_file *lock = NULL;
    struct snapshot_listing listing = {0};
    struct snapshot_reader reader = {0};
    int error = snapshot_series_lock(directory, &lock);
    if (!error)
        error = snapshot_series_list(directory, &listing);
    for (size_t i = 0; i < listing.count && !error; i++) {
        const struct snapshot_listed *item = &listing.items[i];
        if (version < 0 || (item->files && !snapshot_reader_open(directory, item, &reader) &&
                            reader.summary.version == version)) {
            error = snapshot_series_remove(directory, &item->id);
            ++*count;
        }
    }
    if (!error)
        snapshot_series_remove_if_empty(directory);
    snapshot_reader_close(&reader);
    free(listing.items);
    backend_close(lock);
    return error;
}

int snapshot_set_delete(MPI_Comm comm, const struct store_set_options *stored, int64_t version)
{
    struct core_hints hints = *stored->hints;
    struct store_set_options options = *stored;
    struct snapshot_owner owner;
    int64_t count = 0;
    int rank;
    PMPI_Comm_rank(comm, &rank);
    options.hints = &hints;
    int error = snapshot_owner_find(comm, stored->kind, stored->name, &hints, &owner);
    if (!error && rank == 0 && *owner.directory)
        error = remove_snapshots(owner.directory, version, &count);
    if ((error = core_agree(comm, error)) || (error = core_allreduce_max(comm, &count, 1)))
        return error;
    error = store_set_delete(comm, &options, version);
    return error == MPI_ERR_NO_SUCH_FILE && count > 0 ? 0 : error;
}
