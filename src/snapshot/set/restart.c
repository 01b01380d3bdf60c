/*
 * Runs are ordered by the stamps of their opens. If the last run that reached these stores is no
 * older than the one that made the newest snapshot, the stores have the newest version. Otherwise
 * the job has been on other nodes meanwhile, and the snapshot replaces what the stores hold.
 */
#include "snapshot/set/restart.h"

#include "core/rpc/collective.h"
#include "snapshot/set/inventory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct search {
    struct snapshot_restart *restart;
    const struct core_hints *hints;
    int rank, ranks;

    struct snapshot_listing listing; /* rank 0's; those that were tried are taken off */
    struct survey {
        int64_t whole;      /* snapshots that are left to try */
        int64_t opened;     /* of the newest of them all */
        int64_t unfinished; /* a later one was begun */
    } survey;
    struct snapshot_reader *reader;
    struct snapshot_inventory stores;

    int loss; /* why a newer version is out of reach */
    char loss_message[CORE_MESSAGE_MAX];
};

static const char *kind_of(const struct search *search)
{
    return store_dir_kind(&search->restart->owner->set);
}

/* Puts the set's kind and name before the message, as the set's own errors have. */
static int name_error(const struct search *search, int error)
{
    if (!error)
        return 0;
    return core_fail(error, "%s \"%s\": %s", kind_of(search), search->restart->options.name,
                     core_message());
}

static void record_loss(struct search *search, int error)
{
    if (search->loss)
        return;
    search->loss = error;
    snprintf(search->loss_message, sizeof search->loss_message, "%s", core_message());
}

static int advise_on_damage(int error)
{
    if (error != MPI_ERR_IO)
        return error;
    return core_fail(error, "%s; pmem_recover=version goes back to an older version",
                     core_message());
}

/* ---- The stores ---- */

static int open_stored(struct search *search, bool afresh)
{
    struct snapshot_restart *restart = search->restart;
    struct store_set_options options = restart->options;
    struct core_hints hints = *search->hints;
    snapshot_inventory_close(&search->stores);
    hints.version = afresh ? CORE_VERSION_NONE : hints.version;
    options.hints = &hints;
    options.after = search->survey.opened;
    options.has_snapshots = true;
    return store_set_open(restart->comm, &options, &restart->set);
}

static int scan_stores(struct search *search)
{
    struct snapshot_restart *restart = search->restart;
    snapshot_inventory_close(&search->stores);
    snapshot_inventory_open(restart->comm, search->hints, &restart->owner->set, &search->stores);
    return name_error(search, snapshot_inventory_scan_own(&search->stores));
}

static bool stores_are_newer(const struct search *search)
{
    const struct snapshot_inventory *stores = &search->stores;
    if (!stores->opened)
        return stores->unreadable;
    return stores->version > 0 && stores->opened >= search->survey.opened;
}

/* ---- The snapshots ---- */

static int list_snapshots(struct search *search)
{
    const char *directory = search->restart->owner->directory;
    struct survey *survey = &search->survey;
    int error = 0;
    if (search->rank == 0 && *directory) {
        free(search->listing.items);
        *survey = (struct survey){0};
        error = snapshot_series_list(directory, &search->listing);
        /* Without level 3, a directory that this user may not read holds nothing of theirs. */
        if (error == MPI_ERR_ACCESS && !search->restart->owner->keep)
            error = 0;
        for (size_t i = 0; i < search->listing.count; i++) {
            const struct snapshot_listed *item = &search->listing.items[i];
            survey->unfinished = !item->files;
            survey->whole += item->files > 0;
            survey->opened = item->files ? item->id.opened : survey->opened;
        }
    }
    error = name_error(search, core_agree(search->restart->comm, error));
    return error ? error : core_broadcast(survey, sizeof *survey, 0, search->restart->comm);
}

/* Opens the newest snapshot that has not been tried. There must be one. */
static int open_next(struct search *search)
{
    struct snapshot_listing *listing = &search->listing;
    MPI_Comm comm = search->restart->comm;
    int error = 0;
    search->survey.whole--;
    snapshot_reader_close(search->reader);
    if (search->rank == 0) {
        while (!listing->items[--listing->count].files)
            continue;
        error = snapshot_reader_open(search->restart->owner->directory,
                                     &listing->items[listing->count], search->reader);
    }
    error = core_agree(comm, error);
    return name_error(search, error ? error : snapshot_reader_share(comm, search->reader));
}

static int verify(struct search *search)
{
    int error = snapshot_reader_verify(search->reader, search->rank, search->ranks);
    return name_error(search, core_agree(search->restart->comm, error));
}

static int remove_snapshots(const struct search *search)
{
    const char *directory = search->restart->owner->directory;
    int error = search->listing.count ? snapshot_series_prune(directory, 0, true) : 0;
    return name_error(search, core_agree(search->restart->comm, error));
}

/* Whether the open snapshot is the version that pmem_version asks for. */
static int is_wanted(const struct search *search, bool *wanted)
{
    const struct snapshot_reader *reader = search->reader;
    int64_t version = reader->summary.ranks == search->ranks
                          ? reader->locations[search->rank].version
                          : reader->summary.version;
    int64_t asked = search->hints->version == CORE_VERSION_COMMON ? reader->summary.version
                                                                  : search->hints->version;
    int64_t differs = asked >= 0 && asked != version;
    int error = core_allreduce_max(search->restart->comm, &differs, 1);
    *wanted = !differs;
    return error;
}

/* ---- Starting from a snapshot ---- */

struct import {
    struct snapshot_reader *reader;
    const struct snapshot_object *object;
};

static int read_object(void *context, void *memory)
{
    const struct import *import = context;
    return snapshot_reader_read(import->reader, import->object, 0, import->object->bytes, memory);
}

static int put_objects(struct store_set *set, struct snapshot_reader *reader, int rank)
{
    int error = snapshot_reader_seek(reader, rank);
    for (size_t i = 0; !error && i < reader->segment->count; i++) {
        const struct snapshot_object *object = &reader->segment->objects[i];
        struct store_entry entry = {.key = {object->key[0], object->key[1]},
                                    .bytes = object->bytes,
                                    .written = object->written,
                                    .checksum =
                                        object->flags & STORE_ENTRY_SUMMED ? object->checksum : 0,
                                    .flags = object->flags};
        memcpy(entry.label, object->label, sizeof entry.label);
        error = store_set_put(set, &entry, read_object, &(struct import){reader, object});
    }
    return error;
}

/* Commits the snapshot to a new set, under its own number. Until then, the set is at version 0. */
static int import(struct search *search)
{
    struct store_set *set = search->restart->set;
    int error = put_objects(set, search->reader, search->rank);
    error = advise_on_damage(name_error(search, core_agree(store_set_comm(set), error)));
    store_set_renumber(set, search->reader->locations[search->rank].version);
    if (!error && !(error = store_set_commit(set, STORE_COMMIT_ALL)))
        store_set_end_puts(set);
    return error;
}

static int check_ranks(const struct search *search)
{
    const struct snapshot_restart *restart = search->restart;
    int ranks = search->reader->summary.ranks;
    if (ranks == search->ranks)
        return 0;
    if (restart->redivide)
        return name_error(search,
                          restart->redivide(restart->context, restart->comm, search->reader));
    return name_error(search,
                      core_fail(MPI_ERR_SIZE,
                                "its rank count is %d, not %d: use as many ranks as before, "
                                "or pmem_version=none to start afresh",
                                ranks, search->ranks));
}

static int start_from_snapshot(struct search *search)
{
    struct snapshot_restart *restart = search->restart;
    int error = check_ranks(search);
    if (error && restart->is_spilled && search->rank == 0)
        CORE_KEEPING_MESSAGE(
            snapshot_series_remove(restart->owner->directory, &search->reader->summary.id));
    /* With fewer ranks, some of the old stores belong to none, and no open would clear them. */
    if (!error && search->stores.set_ranks > search->ranks && search->stores.replicas)
        error = snapshot_inventory_delete(&search->stores);
    if (error || (error = open_stored(search, true)))
        return error;
    restart->is_copied = true;
    if (search->reader->summary.ranks != search->ranks) {
        store_set_renumber(restart->set, search->reader->summary.version + 1);
        return 0;
    }
    error = import(search);
    snapshot_reader_close(search->reader);
    return error;
}

/* ---- Choosing ---- */

/* The stores' version has other ranks. It goes through a snapshot, which outlasts their clearing.
 */
static int spill(struct search *search)
{
    struct snapshot_restart *restart = search->restart;
    struct snapshot_listed written;
    int error = name_error(search, snapshot_inventory_scan_hosts(&search->stores));
    if (error)
        return error;
    bool is_there = search->survey.whole && !open_next(search) && !search->stores.has_fixed &&
                    snapshot_inventory_is_in(&search->stores, search->reader) && !verify(search);
    if (!is_there && (error = name_error(search, snapshot_inventory_elect(&search->stores))))
        record_loss(search, error);
    if (!is_there && !error) {
        error = snapshot_inventory_write(&search->stores, restart->owner, CORE_KEEP_ALL, &written);
        if (error)
            return name_error(
                search,
                core_fail(error,
                          "on another rank count, it is restored through the file system: %s",
                          core_message()));
        restart->is_spilled = search->hints->version < 0;
    }
    return list_snapshots(search);
}

/* Opens the set from the stores. If it leaves none open and gives no error, the search goes on. */
static int try_stores(struct search *search)
{
    int error = open_stored(search, false);
    bool lacks_number = error == MPI_ERR_INFO_VALUE && search->hints->version >= 0;
    bool other_ranks = error == MPI_ERR_SIZE && search->restart->redivide;
    if (error != MPI_ERR_IO && !lacks_number && !other_ranks)
        return error;
    char message[CORE_MESSAGE_MAX];
    snprintf(message, sizeof message, "%s", core_message());
    int scan_error = scan_stores(search);
    if (scan_error)
        return scan_error;
    if (other_ranks && search->stores.has_shapes)
        return spill(search);
    /* A run that committed nothing binds no later one to its rank count. */
    if (other_ranks && !search->stores.version && !search->stores.unreadable &&
        search->hints->version < 0)
        return open_stored(search, true);
    core_describe("%s", message);
    if (other_ranks && stores_are_newer(search))
        return error;
    record_loss(search, error);
    return 0;
}

/* Leaves the newest sound snapshot open that is wanted, if there is one. */
static int find_snapshot(struct search *search, bool *found)
{
    bool strict = search->hints->recover == CORE_RECOVER_STRICT;
    bool numbered = search->hints->version >= 0;
    /* Otherwise damage shows as the snapshot is read, and there is nothing else to fall back on. */
    bool must_verify = !strict || search->stores.version > 0 || search->stores.unreadable;
    for (*found = false; search->survey.whole && !*found;) {
        int error = open_next(search);
        if (!error)
            error = is_wanted(search, found);
        if (!error && *found && must_verify && !search->restart->is_spilled)
            error = verify(search);
        if (error == MPI_ERR_IO && numbered && !*found)
            continue;
        if (error == MPI_ERR_IO && strict && !numbered)
            return advise_on_damage(error);
        if (error && (error != MPI_ERR_IO || numbered))
            return error;
        if (error) {
            record_loss(search, error);
            search->stores.unreadable = true; /* so that no older snapshot passes for the newest */
            *found = false;
        }
    }
    return 0;
}

static int start_after_loss(struct search *search, bool found)
{
    const char *directory = search->restart->owner->directory;
    int64_t version = found ? search->reader->summary.version : 0;
    if (search->hints->version >= 0)
        return core_fail(search->loss, "%s", search->loss_message);
    if (search->hints->recover == CORE_RECOVER_STRICT && !found)
        return core_fail(search->loss, "%s", search->loss_message);
    if (search->hints->recover == CORE_RECOVER_STRICT)
        return core_fail(search->loss,
                         "%s; pmem_recover=version goes back to version %" PRId64 ", in %s",
                         search->loss_message, version, directory);
    int error = found ? start_from_snapshot(search) : open_stored(search, false);
    if (!found && (error == MPI_ERR_IO || error == MPI_ERR_SIZE))
        error = open_stored(search, true);
    if (!error && search->rank == 0)
        core_warn("%s; going back to version %" PRId64 ", as pmem_recover allows",
                  search->loss_message, found ? version : store_set_version(search->restart->set));
    return error;
}

static void report_start(const struct search *search, int64_t version)
{
    const struct snapshot_restart *restart = search->restart;
    if (search->rank != 0 || restart->is_spilled || search->hints->version >= 0)
        return;
    bool in_doubt =
        search->survey.unfinished || snapshot_series_is_behind(restart->owner->directory);
    /* Stores that hold just this version show that there was no later collective commit. They say
     * nothing of what a lost store's ranks did on their own. */
    if (stores_are_newer(search) && !restart->commits_alone)
        in_doubt = false;
    if (in_doubt || core_verbose())
        core_warn("%s \"%s\" starts at version %" PRId64 ", from %s%s", kind_of(search),
                  restart->options.name, version, restart->owner->directory,
                  in_doubt ? ": the last run may have left later commits in the stores of its nodes"
                           : "");
}

/* After the stores have given the set: whether the newest snapshot is its version. */
static int compare_with_newest(struct search *search)
{
    struct snapshot_restart *restart = search->restart;
    struct store_contents contents = {0};
    if (!search->survey.whole || !restart->owner->keep || open_next(search))
        return 0;
    int64_t differs = search->reader->summary.ranks != search->ranks ||
                      store_contents_take(store_set_placement(restart->set).shard,
                                          store_set_version(restart->set), &contents) ||
                      store_contents_fingerprint(&contents) !=
                          search->reader->locations[search->rank].fingerprint;
    store_contents_free(&contents);
    snapshot_reader_close(search->reader);
    int error = core_allreduce_max(restart->comm, &differs, 1);
    restart->is_copied = !differs;
    return error;
}

static int choose(struct search *search)
{
    struct snapshot_restart *restart = search->restart;
    int error = list_snapshots(search);
    if (!error && search->hints->version == CORE_VERSION_NONE)
        return (error = open_stored(search, true)) ? error : remove_snapshots(search);
    if (!error && search->survey.whole)
        error = scan_stores(search);
    bool numbered = search->hints->version >= 0;
    if (!error && (!search->survey.whole || numbered || stores_are_newer(search)))
        error = try_stores(search);
    if (error)
        return error;
    if (restart->set) {
        if (restart->had_series && !search->survey.whole && !numbered &&
            store_set_newest(restart->set) == 0 && !restart->options.empty)
            core_warn("%s \"%s\" starts at version 0: an earlier run ended before any version was "
                      "whole in %s",
                      kind_of(search), restart->options.name, restart->owner->directory);
        return compare_with_newest(search);
    }

    bool found;
    if ((error = find_snapshot(search, &found)))
        return error;
    if (!found && !numbered)
        record_loss(
            search,
            name_error(
                search,
                core_fail(
                    MPI_ERR_INFO_VALUE,
                    "its ranks keep no version in common in %s: use pmem_version=latest, or none",
                    restart->owner->directory)));
    if (!found && !search->loss)
        return name_error(search, core_fail(MPI_ERR_INFO_VALUE,
                                            "pmem_version is %" PRId64 ", which %s does not keep",
                                            search->hints->version, restart->owner->directory));
    /* Nothing is lost with a store if the snapshot has what the others have. */
    if (found && (numbered || (!search->stores.unreadable &&
                               snapshot_inventory_is_in(&search->stores, search->reader))))
        search->loss = 0;
    if (search->loss)
        return start_after_loss(search, found);
    int64_t version = search->reader->summary.version;
    if (!(error = start_from_snapshot(search)))
        report_start(search, version);
    return error;
}

int snapshot_restart(struct snapshot_restart *restart)
{
    struct search search = {
        .restart = restart, .hints = restart->options.hints, .reader = &restart->foreign};
    PMPI_Comm_rank(restart->comm, &search.rank);
    PMPI_Comm_size(restart->comm, &search.ranks);
    int error = choose(&search);
    snapshot_inventory_close(&search.stores);
    free(search.listing.items);
    if (error || !restart->is_copied)
        snapshot_reader_close(&restart->foreign);
    if (error && restart->set)
        store_set_abandon(restart->set, error);
    if (error)
        restart->set = NULL;
    return error;
}
