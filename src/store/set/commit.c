/*
 * Commits. Data goes to slots that no index lists, here and on the ring; then an index lists them.
 * A collective commit first publishes the new version beside the old ones, and lets go of those
 * only once every rank has done so.
 */
#include "store/set/internal.h"

#include "core/rpc/collective.h"
#include "store/set/parity/parity.h"

#include <stdlib.h>
#include <string.h>

int store_set_publish(struct store_set *set, struct store_index *index)
{
    index->head.generation = ++set->generation;
    int error = store_shard_publish(set->shard, index);
    return error ? error : store_copies_publish(set);
}

/* ---- The steps without MPI ---- */

static int defer_error(struct store_set *set, int error)
{
    if (error && !set->deferred_error) {
        set->deferred_error = error;
        snprintf(set->deferred_message, sizeof set->deferred_message, "%s", core_message());
    }
    return error;
}

static int freeze(struct store_set *set)
{
    set->stage = STORE_SET_FROZEN;
    if (set->discarded)
        return core_fail(MPI_ERR_NO_SUCH_FILE, "it has been deleted");
    store_shard_unload(set->shard);
    store_slots_remove_left(set);
    return store_objects_freeze(set);
}

int store_set_freeze(struct store_set *set)
{
    int error = freeze(set);
    if (!error)
        error = store_objects_reserve(set, STORE_SLOT_LISTED);
    if (error)
        store_objects_thaw(set);
    else
        store_objects_keep_swapped(set);
    return store_topology_error(&set->topo, defer_error(set, error));
}

void store_set_flush(struct store_set *set)
{
    if (!set->deferred_error)
        defer_error(set, store_objects_flush(set));
    set->stage = STORE_SET_FLUSHED;
}

/* ---- The next index ---- */

/* Lets each object's entry reach into version `number`, or adds one. */
static int list_objects(struct store_set *set, struct store_index *index, int64_t number)
{
    /* For each slot, the entry that has it in the newest version. */
    struct store_entry **newest = calloc(set->use_count + 1, sizeof(struct store_entry *));
    if (!newest)
        return core_fail_memory();
    for (size_t i = 0; i < index->head.entries; i++)
        if (index->entries[i].last == store_index_newest(index))
            newest[index->entries[i].slot] = &index->entries[i];

    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (!object->entry.written)
            object->entry.written = set->generation + 1;
        struct store_entry *entry = newest[object->entry.slot];
        if (!entry || !store_entry_same(entry, &object->entry)) {
            entry = &index->entries[index->head.entries++];
            *entry = object->entry;
            entry->first = number;
        }
        entry->last = number;
    }
    free((void *)newest);
    return 0;
}

/* The indexes of one commit: with all that it starts from, and with what pmem_keep leaves. */
struct commit {
    struct store_version version;
    struct store_index staged, final;
};

static int stage(struct store_set *set, struct commit *commit)
{
    struct store_index *staged = &commit->staged;
    int error = store_index_copy(staged, &set->shard->index, set->object_count);
    if (error)
        return error;
    if (!set->append)
        store_index_forget(staged, set->version + 1, INT64_MAX);
    if (staged->head.versions >= STORE_INDEX_MAX_VERSIONS ||
        staged->head.entries + set->object_count > STORE_INDEX_MAX_ENTRIES)
        return core_fail(MPI_ERR_NO_SPACE,
                         "a rank can keep no more than %d versions, or copies of "
                         "objects: lower pmem_keep",
                         STORE_INDEX_MAX_VERSIONS);
    if (set->renumbered)
        store_index_forget(staged, set->next_number, INT64_MAX);
    commit->version.number = set->renumbered ? set->next_number : store_index_newest(staged) + 1;
    if ((error = list_objects(set, staged, commit->version.number)))
        return error;
    staged->versions[staged->head.versions++] = commit->version;
    return 0;
}

static int apply_keep(struct store_set *set, struct commit *commit)
{
    struct store_index *staged = &commit->staged;
    int error = store_index_copy(&commit->final, staged, 0);
    if (error)
        return error;
    staged->versions[staged->head.versions - 1].flags = STORE_VERSION_PENDING;
    store_index_retain(&commit->final, set->topo.hints.keep);
    store_slots_mark(set, &commit->final, STORE_SLOT_STAYS);
    return store_objects_reserve(set, STORE_SLOT_STAYS);
}

/* ---- Publishing ---- */

/* Starts ring copies for a commit that parity cannot cover. If that fails halfway, a partner may
 * have a copy that would soon be out of date; so every later commit must try again. */
static int copy_instead(struct store_set *set, const struct commit *commit, bool together)
{
    set->needs_copies |= !together || store_index_has_fixed(&commit->staged);
    if (!set->needs_copies || set->partner_count)
        return 0;
    store_parity_warn_of_copies(set);
    int error = 0;
    for (int i = 0; i < set->topo.hints.copies && !error; i++)
        error = store_copies_push(set, set->shard, set->partners[i]);
    if (!error)
        store_copies_enable(set);
    return error;
}

static int send_objects(struct store_set *set)
{
    /* A copy with an older index may list the very slots that are about to be written. */
    int error = set->partners_behind ? store_copies_publish(set) : 0;
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    if (!error && object->claimed)
        error = store_copies_write(set, object->current);
    return error;
}

static int forget(struct store_set *set, int64_t first, int64_t last)
{
    struct store_index index = {0};
    int error = store_index_copy(&index, &set->shard->index, 0);
    store_index_forget(&index, first, last);
    if (!error && index.head.versions < set->shard->index.head.versions)
        error = store_set_publish(set, &index);
    store_index_free(&index);
    store_slots_collect(set);
    return error;
}

int store_set_forget(struct store_set *set, int64_t version)
{
    bool stays =
        version == set->version || version == store_index_newest_with_parity(&set->shard->index);
    return store_topology_error(&set->topo, stays ? 0 : forget(set, version, version));
}

/* Collective. Were a crash to find the new version on one rank and the abandoned ones on another,
 * they might share an abandoned one, or none. So those go first, on all ranks. */
static int finish_rollback(struct store_set *set, int error)
{
    error = core_agree(set->topo.comm, error ? error : forget(set, set->version + 1, INT64_MAX));
    set->rolled_back = error != 0;
    return error;
}

static int publish(struct store_set *set, struct commit *commit, bool together, int error)
{
    struct store_index *first = together ? &commit->staged : &commit->final;
    uint64_t generation = set->shard->index.head.generation;
    if (!error)
        error = store_set_publish(set, first);
    /* Every rank, and every copy, has the new version before any lets go of the old. */
    if (together)
        error = core_agree(set->topo.comm, error);
    defer_error(set, error);

    /* The outcome is settled: should either of these fail, the next commit reports it. */
    if (error && set->shard->index.head.generation != generation)
        store_set_publish(set, first); /* now the old index */
    else if (!error && together)
        store_set_publish(set, &commit->final);
    return error;
}

int store_set_commit(struct store_set *set, enum store_commit_scope scope)
{
    if (set->stage == STORE_SET_IDLE)
        defer_error(set, freeze(set));
    if (set->stage == STORE_SET_FROZEN)
        store_set_flush(set);
    int error =
        set->deferred_error ? core_fail(set->deferred_error, "%s", set->deferred_message) : 0;
    set->deferred_error = 0;

    bool together = scope == STORE_COMMIT_ALL && set->topo.stores.ranks > 1;
    struct commit commit = {.version = {.stamp = together ? ++set->next_stamp : set->stamp,
                                        .time = core_date() / CORE_SECOND}};
    if (together && set->rolled_back)
        error = finish_rollback(set, error);
    if (!error)
        error = stage(set, &commit);
    if (!error && set->parity)
        error = copy_instead(set, &commit, together);
    if (!error)
        error = send_objects(set);
    if (together && set->parity)
        error = store_parity_encode(set, &commit.version, commit.version.stamp, 0, &commit.staged,
                                    error);
    if (!error)
        error = apply_keep(set, &commit);
    error = publish(set, &commit, together, error);
    store_index_free(&commit.staged);
    store_index_free(&commit.final);

    if (error) {
        store_objects_thaw(set);
    } else {
        store_objects_keep_swapped(set);
        set->version = commit.version.number;
        set->stamp = commit.version.stamp;
        store_set_tally_commit(set);
    }
    store_slots_collect(set);
    set->stage = STORE_SET_IDLE;
    set->deferred_error = 0;
    return error ? store_topology_error(&set->topo, core_fail(error, "%s", set->deferred_message))
                 : 0;
}
