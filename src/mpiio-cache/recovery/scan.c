#include "mpiio-cache/recovery/scan.h"

#include "core/error.h"
#include "core/stores.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/log/replica.h"

static void describe(const struct cache_part *part, struct cache_finding *finding)
{
    const struct cache_plan *plan = part->piece.plan;
    const struct cache_status *status = part->piece.status;
    finding->planned = true;
    finding->rebooted = plan->boot != core_boot_id();
    finding->job = plan->job;
    finding->created = plan->created;
    finding->file = plan->file;
    finding->parts = plan->parts;
    finding->copies = plan->copies;
    finding->levels = plan->levels;
    finding->flags = plan->flags;
    finding->phase = CORE_MIN(cache_piece_get(&status->phase), CACHE_UNSYNCED);
    finding->stamp = cache_piece_stamp(&part->piece);
    if (plan->copy)
        return;
    finding->stranger = cache_piece_get(&status->stranger);
    finding->slots = cache_slots_count(part);
    struct cache_buffered head;
    for (int lane = 0; lane < CACHE_LANES_MAX && finding->condition != CACHE_LIVE; lane++)
        finding->lanes |= (cache_lane_get(part, lane, &head) ? 1U : 0) << lane;
}

static int count_unsynced(struct cache_part *part, struct cache_finding *finding)
{
    if (finding->label.copy)
        return cache_journal_check(&part->piece, &finding->unsynced);
    int error = cache_part_check(part, &finding->unsynced);
    /* A note stands for bytes that a crash may have kept from being marked. */
    for (int i = 0; i < CACHE_STRIPES && !error && !finding->unsynced; i++) {
        const struct cache_note *note = cache_note_get(part, i);
        finding->unsynced = note ? (int64_t)note->head.length : 0;
    }
    return error;
}

static enum cache_condition judge(struct cache_part *part, struct cache_finding *finding, int error,
                                  bool thorough)
{
    if (error == MPI_ERR_UNSUPPORTED_DATAREP)
        return CACHE_NEWER;
    if (error || (thorough && count_unsynced(part, finding)))
        return CACHE_DAMAGED;
    if (cache_piece_is_sound(&part->piece))
        return CACHE_DEAD;
    core_describe("%s %s", part->piece.map.path,
                  finding->levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG)
                      ? "was not flushed in a way that outlasts the reboot since"
                      : "was kept with no fail-safe level");
    return CACHE_UNSOUND;
}

int cache_survey_piece(const struct store *folder, const char *name, bool thorough,
                       cache_surveyor *visit, void *context)
{
    struct cache_finding finding = {0};
    struct cache_part part = {0};
    if (!cache_piece_parse(name, &finding.label, &finding.shelf))
        return 0;
    bool live = store_lock_is_held(folder, name);
    int error = cache_piece_open(folder, name, &part.piece);
    if (part.piece.map.base) {
        finding.condition = live ? CACHE_LIVE : CACHE_DEAD;
        if (!error)
            describe(&part, &finding);
        /* A live piece may change under our eyes, which is no damage. */
        enum cache_condition condition = judge(&part, &finding, error, thorough);
        if (!live)
            finding.condition = condition;
        if (finding.condition > CACHE_DEAD)
            snprintf(finding.problem, sizeof finding.problem, "%.255s", core_message());
        error = visit(&finding, &part, context);
    } else if (error == MPI_ERR_NO_SUCH_FILE) {
        error = 0;
    }
    cache_part_close(&part);
    return error;
}

struct walk {
    bool thorough;
    cache_surveyor *visit;
    void *context;
};

static int walk_piece(const struct store *folder, const char *name, void *context)
{
    const struct walk *walk = context;
    return cache_survey_piece(folder, name, walk->thorough, walk->visit, walk->context);
}

int cache_survey_folder(const struct store *folder, bool thorough, cache_surveyor *visit,
                        void *context)
{
    return store_list(folder, walk_piece, &(struct walk){thorough, visit, context});
}

static int walk_folder(const struct store *store, const char *name, void *context)
{
    struct store *folder;
    if (!cache_folder_is(name) || !store_has(store, name))
        return 0;
    int error = store_open_child(store, name, false, &folder);
    if (error)
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    error = store_list(folder, walk_piece, context);
    store_close(folder);
    return error;
}

int cache_survey(const struct store *store, const char *folder, bool thorough,
                 cache_surveyor *visit, void *context)
{
    struct walk walk = {thorough, visit, context};
    return folder ? walk_folder(store, folder, &walk) : store_list(store, walk_folder, &walk);
}

void cache_survey_own_store(const char *file, const struct core_hints *hints, cache_surveyor *visit,
                            void *context)
{
    char path[PATH_MAX], folder[CACHE_PIECE_NAME_MAX];
    struct store *store = NULL;
    cache_folder_name(file, folder);
    if (!core_path_expand(hints->path, path) && !store_open(path, hints->flush, false, &store))
        cache_survey(store, folder, false, visit, context);
    store_close(store);
}

/* ---- Sweeping ---- */

struct sweep {
    int64_t age, held, freed;
    int pieces, needless; /* in the folder at hand */
};

static bool is_needless(const struct cache_finding *finding, int64_t age)
{
    if (finding->condition == CACHE_LIVE || finding->shelf != CACHE_IN_USE)
        return finding->condition != CACHE_LIVE && finding->shelf == CACHE_NEW;
    if (!finding->planned || core_date() - finding->created < age)
        return false;
    if (finding->phase == CACHE_IDLE || !(finding->levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG)))
        return true;
    /* Without a marker, only its presence tells that a part of several had nothing unsynced. */
    bool missed =
        finding->flags & CACHE_WRITABLE && !(finding->flags & CACHE_MARKED) && finding->parts > 1;
    return !finding->label.copy && finding->phase == CACHE_SYNCED && !finding->lanes && !missed;
}

static int count_piece(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    struct sweep *sweep = context;
    (void)part;
    sweep->held += finding->slots;
    sweep->pieces++;
    sweep->needless += is_needless(finding, sweep->age);
    return 0;
}

static int sweep_piece(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    struct sweep *sweep = context;
    if (is_needless(finding, sweep->age) && !cache_piece_remove(&part->piece))
        sweep->freed += finding->slots;
    return 0;
}

static int sweep_folder(const struct store *store, const char *name, void *context)
{
    struct sweep *sweep = context;
    struct cache_gate gate;
    sweep->pieces = sweep->needless = 0;
    if (!cache_folder_is(name) || cache_survey(store, name, false, count_piece, sweep) ||
        (sweep->pieces && !sweep->needless) || cache_gate_enter(store, name, &gate))
        return 0;
    cache_survey_folder(gate.folder, false, sweep_piece, sweep);
    cache_gate_leave(&gate);
    return 0;
}

int64_t cache_survey_sweep(const struct store *store, int64_t age, int64_t *freed)
{
    struct sweep sweep = {.age = age};
    store_list(store, sweep_folder, &sweep);
    *freed = sweep.freed;
    return sweep.held - sweep.freed;
}
