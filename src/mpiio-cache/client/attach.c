/*
 * Meeting the caches that a file has already.
 *
 * All handles on a file must agree, so a new open joins a live cache of its job if that has a part
 * in each of its stores and gives all that it asks for. Where no one cache will do, and anybody
 * writes, all of them are bypassed and agree through the real file.
 */
#include "core/collective.h"
#include "core/error.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/recovery/scan.h"
#include "mpiio-cache/rpc/protocol.h"

#include <string.h>

/* A killed job's ranks outlive its launcher by a moment. */
#define DYING (2 * CORE_SECOND)

/* What the ranks see: each takes the greatest value that any has. */
enum sight {
    BUSY,        /* a gate is taken, or a cache is starting or ending */
    DEAD,        /* something needs recovery */
    FOREIGN,     /* another job writes the file */
    GREATEST_ID, /* of this job's caches, halved */
    LEAST_ID,    /* the same, counted down from the greatest possible */
    WRITTEN,     /* one of them is writable */
    UNFIT,       /* one does not give what this open asks for, or is missing in one of its stores */
    SIGHTS
};

struct meeting {
    struct cache_opening *opening;
    int64_t sights[SIGHTS];
    struct cache_label own; /* a part in this rank's store */
};

static void see_cache(struct meeting *meeting, const struct cache_plan *plan)
{
    const struct cache_opening *opening = meeting->opening;
    int64_t *sights = meeting->sights, half = (int64_t)(plan->id >> 1 | 1);
    sights[GREATEST_ID] = CORE_MAX(sights[GREATEST_ID], half);
    sights[LEAST_ID] = CORE_MAX(sights[LEAST_ID], INT64_MAX - half);
    sights[WRITTEN] |= plan->flags & CACHE_WRITABLE;
    int64_t levels = opening->hints->failsafe & (CORE_LEVEL_NODE | CORE_LEVEL_LOG);
    if (!(opening->amode & MPI_MODE_RDONLY))
        sights[UNFIT] |= !(plan->flags & CACHE_WRITABLE) || levels & ~plan->levels ||
                         (levels & CORE_LEVEL_LOG && opening->hints->copies > plan->copies);
}

/* A cache of a file that had this name before is nobody's concern here. */
static bool is_of_file(const struct cache_opening *opening, const struct cache_plan *plan)
{
    return !backend_id_differs(&plan->file, &opening->file.id);
}

static int see_piece(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    struct meeting *meeting = context;
    int64_t *sights = meeting->sights;
    if (finding->shelf != CACHE_IN_USE)
        return 0;
    if (finding->condition != CACHE_LIVE) {
        sights[DEAD] |= !finding->planned || finding->phase != CACHE_IDLE;
    } else if (!finding->planned || finding->label.copy ||
               !is_of_file(meeting->opening, part->piece.plan)) {
        return 0;
    } else if (finding->job != core_job.id) {
        /* A reader misses nothing of what is synced. */
        bool reading = meeting->opening->amode & MPI_MODE_RDONLY;
        sights[FOREIGN] |=
            reading ? finding->phase == CACHE_UNSYNCED : finding->flags & CACHE_WRITABLE;
    } else {
        sights[BUSY] |= finding->phase == CACHE_IDLE;
        see_cache(meeting, part->piece.plan);
        meeting->own = finding->label;
    }
    return 0;
}

/* A rank may hold the file in another store, by another pmem_path. */
static bool is_elsewhere(const struct cache_opening *opening, const struct cache_held *held)
{
    return held->store != store_identity(opening->store) && !held->part.control->closed &&
           is_of_file(opening, held->part.piece.plan);
}

static int see_held(struct cache_held *held, void *context)
{
    struct meeting *meeting = context;
    if (is_elsewhere(meeting->opening, held)) {
        see_cache(meeting, held->part.piece.plan);
        meeting->sights[UNFIT] = true;
    }
    return 0;
}

/* Collective. The leaders take their gates, and all look around. */
static int look(struct meeting *meeting)
{
    struct cache_opening *opening = meeting->opening;
    char folder[CACHE_PIECE_NAME_MAX];
    cache_folder_name(opening->name, folder);
    int error = opening->leads ? cache_gate_enter(opening->store, folder, &opening->gate) : 0;
    if (error == MPI_ERR_FILE_IN_USE) {
        meeting->sights[BUSY] = true;
        error = 0;
    } else if (!error && opening->leads) {
        error = cache_survey_folder(opening->gate.folder, false, see_piece, meeting);
        meeting->sights[UNFIT] |= !meeting->own.id;
    }
    if (!error)
        error = cache_held_each(opening->name, see_held, meeting);
    error = core_agree(opening->comm, error);
    opening->store_failed = error;
    return error ? error : core_allreduce_max(opening->comm, meeting->sights, SIGHTS);
}

/* ---- Bypassing ---- */

static int bypass(const struct cache_held *held)
{
    int error = cache_tell_write_back(&held->part, 0, held->part.piece.plan->parts,
                                      (struct cache_order){.verb = CACHE_BYPASS});
    return error == MPI_ERR_NO_SUCH_FILE ? 0 : error; /* It has been closed since. */
}

static int bypass_piece(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    const struct cache_opening *opening = context;
    if (finding->condition != CACHE_LIVE || finding->job != core_job.id || finding->label.copy ||
        !is_of_file(opening, part->piece.plan))
        return 0;
    struct cache_held *held;
    int error = cache_held_attach(opening->store, opening->name, finding->label, &held);
    if (error)
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    error = bypass(held);
    cache_held_release(held);
    return error;
}

static int bypass_held(struct cache_held *held, void *opening)
{
    return is_elsewhere(opening, held) ? bypass(held) : 0;
}

static int bypass_all(struct cache_opening *opening)
{
    int error = cache_held_each(opening->name, bypass_held, opening);
    if (!error && opening->leads)
        error = cache_survey_folder(opening->gate.folder, false, bypass_piece, opening);
    opening->bypassed = true;
    return core_agree(opening->comm, error);
}

/* ---- Joining ---- */

/* Collective. Sets cache->number to this open's, or to a cache_refusal. */
static int join(struct meeting *meeting, struct cache *cache, uint64_t *id)
{
    struct cache_opening *opening = meeting->opening;
    int64_t answer[CORE_RESULTS] = {CACHE_NOT_NOW};
    int error = 0;
    if (opening->rank == 0) {
        error = cache_held_attach(opening->store, opening->name, meeting->own, &cache->held);
        if (!error)
            error =
                cache_ask(&cache->held->part, 0, (struct cache_order){.verb = CACHE_JOIN}, answer);
        if (error == MPI_ERR_NO_SUCH_FILE) { /* It has been closed since. */
            answer[0] = CACHE_NOT_NOW;
            error = 0;
        }
        if (error || answer[0] < 0) {
            cache_held_release(cache->held);
            cache->held = NULL;
        }
        answer[1] = (int64_t)meeting->own.id;
    }
    if ((error = core_agree(opening->comm, error)))
        return error;
    error = core_broadcast(answer, sizeof answer, 0, opening->comm);
    cache->number = (int)answer[0];
    cache->joined = cache->number >= 0;
    *id = answer[1];
    return error;
}

/* Collective. Sets *again if it is too early to tell. */
static int try_to_meet(struct cache_opening *opening, struct cache *cache, uint64_t *id,
                       bool patient, bool *again)
{
    struct meeting meeting = {.opening = opening};
    const int64_t *sights = meeting.sights;
    int error = look(&meeting);
    *again = !error && (sights[BUSY] || sights[DEAD] || (sights[FOREIGN] && patient));
    if (*again && sights[DEAD] && !sights[BUSY]) {
        cache_gate_leave(&opening->gate);
        return cache_recover_if_needed(opening->comm, opening->name, opening->hints);
    }
    if (error || *again)
        return error;
    if (sights[FOREIGN])
        return core_fail(MPI_ERR_FILE_IN_USE,
                         "another job has %s open for writing through the same store: wait for "
                         "it, or give this job a pmem_path of its own",
                         opening->name);

    if (sights[GREATEST_ID] && sights[GREATEST_ID] == INT64_MAX - sights[LEAST_ID] &&
        !sights[UNFIT]) {
        error = join(&meeting, cache, id);
        *again = cache->number == CACHE_NOT_NOW;
        if (error || cache->number != CACHE_TOO_MANY)
            return error;
    }
    if (sights[GREATEST_ID] && (sights[WRITTEN] || !(opening->amode & MPI_MODE_RDONLY)))
        error = bypass_all(opening);
    cache->number = 0;
    return error ? error : cache_create(opening, id, &cache->held);
}

int cache_meet(struct cache_opening *opening, struct cache *cache, uint64_t *id)
{
    uint64_t random = core_unique();
    int64_t since = core_now();
    for (int round = 0;; round++) {
        bool again;
        int64_t impatient = core_now() - since > DYING;
        int error = round ? core_allreduce_max(opening->comm, &impatient, 1) : 0;
        if (!error)
            error = try_to_meet(opening, cache, id, !round || !impatient, &again);
        cache_gate_leave(&opening->gate);
        if (error || !again)
            return error;
        cache_back_off(round, &random);
    }
}
