/*
 * Commits. Data goes to slots that no index lists, here and on the ring; then an index lists them.
 * A collective commit first publishes the new version beside the old ones, and lets go of those
 * only once every rank has done so.
 */
#include "store/set/internal.h"

#include "core/collective.h"

#include <stdlib.h>
#include <string.h>

int store_set_publish(struct store_set *set, struct store_index *index)
{
    index->head.generation = ++set->generation;
    int error = store_part_publish(set->part, index);
    return error ? error : store_copies_publish(set);
}

/* ---- The steps without MPI ---- */

static int keep_error(struct store_set *set, int error)
{
    if (error && !set->kept_error) {
        set->kept_error = error;
        snprintf(set->kept_message, sizeof set->kept_message, "%s", core_message());
    }
    return error;
}

static int seal(struct store_set *set)
{
    set->stage = STORE_SET_SEALED;
    if (set->discarded)
        return core_fail(MPI_ERR_NO_SUCH_FILE, "it has been deleted");
    return store_objects_seal(set);
}

int store_set_seal(struct store_set *set)
{
    int error = seal(set);
    if (!error)
        error = store_objects_reserve(set, STORE_SLOT_LISTED);
    if (error)
        store_objects_unseal(set);
    else
        store_objects_move_on(set);
    return store_site_blame(&set->site, keep_error(set, error));
}

void store_set_flush(struct store_set *set)
{
    if (!set->kept_error)
        keep_error(set, store_objects_flush(set));
    set->stage = STORE_SET_FLUSHED;
}

/* ---- The next index ---- */

/* Lets each object's piece reach into version `number`, or adds one. */
static int list_objects(struct store_set *set, struct store_index *index, int64_t number)
{
    /* For each slot, the piece that has it in the newest version. */
    struct store_piece **newest = calloc(set->use_count + 1, sizeof(struct store_piece *));
    if (!newest)
        return core_fail_memory();
    for (size_t i = 0; i < index->head.pieces; i++)
        if (index->pieces[i].last == store_index_newest(index))
            newest[index->pieces[i].slot] = &index->pieces[i];

    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (!object->piece.written)
            object->piece.written = set->generation + 1;
        struct store_piece *piece = newest[object->piece.slot];
        if (!piece || !store_piece_same(piece, &object->piece)) {
            piece = &index->pieces[index->head.pieces++];
            *piece = object->piece;
            piece->first = number;
        }
        piece->last = number;
    }
    free((void *)newest);
    return 0;
}

/* The indexes of one commit: with all that it starts from, and with what pmem_keep leaves. */
struct plan {
    struct store_version version;
    struct store_index staged, final;
};

static int make_plan(struct store_set *set, struct plan *plan)
{
    struct store_index *staged = &plan->staged;
    int error = store_index_copy(staged, &set->part->index, set->object_count);
    if (error)
        return error;
    if (!set->append)
        store_index_forget(staged, set->version + 1, INT64_MAX);
    if (staged->head.versions >= STORE_INDEX_MAX_VERSIONS ||
        staged->head.pieces + set->object_count > STORE_INDEX_MAX_PIECES)
        return core_fail(MPI_ERR_NO_SPACE,
                         "a rank can keep no more than %d versions, or copies of "
                         "objects: lower pmem_keep",
                         STORE_INDEX_MAX_VERSIONS);
    plan->version.number = store_index_newest(staged) + 1;
    if ((error = list_objects(set, staged, plan->version.number)))
        return error;
    staged->versions[staged->head.versions++] = plan->version;
    if ((error = store_index_copy(&plan->final, staged, 0)))
        return error;
    staged->versions[staged->head.versions - 1].flags = STORE_VERSION_PENDING;
    store_index_retain(&plan->final, set->site.hints.keep);
    store_slots_mark(set, &plan->final, STORE_SLOT_STAYS);
    return store_objects_reserve(set, STORE_SLOT_STAYS);
}

/* ---- Publishing ---- */

static int send_objects(struct store_set *set)
{
    /* A copy with an older index may list the very slots that are about to be written. */
    int error = set->keepers_behind ? store_copies_publish(set) : 0;
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    if (!error && object->claimed)
        error = store_copies_write(set, object->current);
    return error;
}

static int forget(struct store_set *set, int64_t first, int64_t last)
{
    struct store_index index = {0};
    int error = store_index_copy(&index, &set->part->index, 0);
    store_index_forget(&index, first, last);
    if (!error && index.head.versions < set->part->index.head.versions)
        error = store_set_publish(set, &index);
    store_index_free(&index);
    store_slots_tidy(set);
    return error;
}

int store_set_forget(struct store_set *set, int64_t version)
{
    return store_site_blame(&set->site,
                            version == set->version ? 0 : forget(set, version, version));
}

/* Collective. Were a crash to find the new version on one rank and the abandoned ones on another,
 * they might share an abandoned one, or none. So those go first, on all ranks. */
static int finish_rollback(struct store_set *set, int error)
{
    error = core_agree(set->site.comm, error ? error : forget(set, set->version + 1, INT64_MAX));
    set->rolled_back = error != 0;
    return error;
}

static int publish(struct store_set *set, struct plan *plan, bool together, int error)
{
    struct store_index *first = together ? &plan->staged : &plan->final;
    uint64_t generation = set->part->index.head.generation;
    if (!error)
        error = store_set_publish(set, first);
    /* Every rank, and every copy, has the new version before any lets go of the old. */
    if (together)
        error = core_agree(set->site.comm, error);
    keep_error(set, error);

    /* The outcome is settled: should either of these fail, the next commit reports it. */
    if (error && set->part->index.head.generation != generation)
        store_set_publish(set, first); /* now the old index */
    else if (!error && together)
        store_set_publish(set, &plan->final);
    return error;
}

int store_set_commit(struct store_set *set, enum store_commit_scope scope)
{
    if (set->stage == STORE_SET_IDLE)
        keep_error(set, seal(set));
    if (set->stage == STORE_SET_SEALED)
        store_set_flush(set);
    int error = set->kept_error ? core_fail(set->kept_error, "%s", set->kept_message) : 0;
    set->kept_error = 0;

    bool together = scope == STORE_COMMIT_ALL && set->site.stores.ranks > 1;
    struct plan plan = {.version = {.stamp = together ? ++set->next_stamp : set->stamp,
                                    .time = core_date() / CORE_SECOND}};
    if (together && set->rolled_back)
        error = finish_rollback(set, error);
    if (!error)
        error = make_plan(set, &plan);
    if (!error)
        error = send_objects(set);
    error = publish(set, &plan, together, error);
    store_index_free(&plan.staged);
    store_index_free(&plan.final);

    if (error) {
        store_objects_unseal(set);
    } else {
        store_objects_move_on(set);
        set->version = plan.version.number;
        set->stamp = plan.version.stamp;
    }
    store_slots_tidy(set);
    set->stage = STORE_SET_IDLE;
    set->kept_error = 0;
    return error ? store_site_blame(&set->site, core_fail(error, "%s", set->kept_message)) : 0;
}
