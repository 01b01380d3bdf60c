/* A part's life: made, joined, revived after a crash, and removed. */
#include "core/error.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/shard/dirty.h"
#include "mpiio-cache/shard/intent.h"
#include "mpiio-cache/shard/quota.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>

/* ---- Where things lie. The scratch area holds the control block, routes and buckets. ---- */

static size_t routes_at(void)
{
    return CACHE_SCRATCH_AT + CACHE_CONTROL_ROOM;
}

static size_t routes_size(const struct cache_plan *plan)
{
    return sizeof(int32_t) * plan->parts * (plan->copies + 1);
}

static size_t buckets_at(const struct cache_plan *plan)
{
    return routes_at() + core_round_up((int64_t)routes_size(plan), STORE_PAGE);
}

static size_t groups_at(const struct cache_plan *plan)
{
    return plan->lanes_at + plan->lanes * CACHE_ATOMIC_MAX;
}

static size_t full_size(const struct cache_plan *plan)
{
    return groups_at(plan) + cache_slots_extent(plan->capacity);
}

static bool scratch_fits(const struct cache_plan *plan)
{
    return buckets_at(plan) + cache_buckets_room(plan->capacity) <= plan->lanes_at;
}

static void locate(struct cache_part *part)
{
    const struct cache_plan *plan = part->piece.plan;
    char *base = part->piece.map.base;
    part->control = (struct cache_control *)(base + CACHE_SCRATCH_AT);
    part->routes = (const int32_t *)(base + routes_at());
    part->buckets = (uint32_t *)(base + buckets_at(plan));
    part->groups = base + groups_at(plan);
    part->levels = plan->levels;
    /* What no recovery will read needs no flush. */
    if (!cache_part_is_kept(part))
        part->piece.map.flush = CORE_FLUSH_NONE;
}

/* Maps the part to its greatest size, and builds its scratch area from nothing. */
static int set_up(struct cache_part *part, size_t size)
{
    struct cache_piece *piece = &part->piece;
    int error = size == piece->map.size ? 0 : cache_piece_remap(piece, size);
    if (!error)
        error = store_map_allocate(&piece->map, 0, buckets_at(piece->plan) + cache_buckets_room(0));
    if (error)
        return error;
    locate(part);
    struct cache_control *control = part->control;
    memset(control, 0, sizeof *control);
    for (int i = 0; i < CACHE_STRIPES; i++)
        cache_piece_init_mutex(&control->stripes[i].mutex);
    cache_piece_init_mutex(&control->pass);
    cache_piece_init_mutex(&control->space);
    cache_piece_init_mutex(&control->ledger);
    control->epoch = 1;
    return cache_slots_index(part);
}

static int open_disk(struct cache_part *part, const struct cache_plan *plan, int flags,
                     struct backend_stat *status)
{
    backend_close(part->disk);
    part->disk = NULL;
    int error = backend_open(plan->name, flags, 0666, &part->disk);
    if (!error)
        error = backend_fstat(part->disk, status);
    return backend_check(error, "open", plan->name);
}

static int open_planned_disk(struct cache_part *part, const struct cache_plan *plan,
                             struct backend_stat *status)
{
    int flags = plan->flags & CACHE_WRITABLE ? BACKEND_WRITE : BACKEND_READ;
    int error = open_disk(part, plan, flags, status);
    if (!error && backend_id_differs(&status->id, &plan->file))
        error = core_fail(MPI_ERR_BAD_FILE, "%s is not the same file on all ranks", plan->name);
    return error;
}

/* Other file systems may refuse a write, for a quota say, only when it is flushed. */
static bool is_on_local_disk(const char *file)
{
    struct statfs status;
    if (statfs(file, &status))
        return false;
    return status.f_type == EXT4_SUPER_MAGIC || status.f_type == XFS_SUPER_MAGIC ||
           status.f_type == TMPFS_MAGIC || status.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* ---- Making ---- */

struct adoption {
    struct cache_part *part;
    struct cache_plan *plan;
    const struct backend_stat *file;
};

/* Whether a leftover's blocks are the file's as it is now, and fall to the same owner. */
static bool fits(const struct cache_piece *piece, const struct adoption *adoption)
{
    const struct cache_plan *old = piece->plan;
    struct cache_plan plan = *adoption->plan;
    struct cache_stamp stamp = cache_piece_stamp(piece);
    plan.capacity = old->capacity;
    plan.lanes_at = old->lanes_at;
    return old->parts == plan.parts && old->index == plan.index && scratch_fits(&plan) &&
           cache_piece_get(&piece->status->extent) <= adoption->plan->capacity &&
           old->capacity >= adoption->plan->capacity / 2 &&
           !backend_id_differs(&old->file, &plan.file) && stamp.ctime == adoption->file->ctime_ns &&
           stamp.size == adoption->file->size && !stamp.intent &&
           !cache_piece_get(&piece->status->stranger) && cache_piece_is_sound(piece);
}

/* Takes over the first leftover that fits, and removes the other clean ones. */
static int consider(const struct store *folder, const char *name, void *context)
{
    struct adoption *adoption = context;
    struct cache_part old = {0};
    int64_t dirty;
    bool idle = !store_lock_is_held(folder, name) && !cache_piece_open(folder, name, &old.piece) &&
                !old.piece.label.copy && old.piece.shelf == CACHE_IN_USE &&
                cache_piece_get(&old.piece.status->phase) == CACHE_IDLE;
    if (idle && !adoption->part->piece.folder && fits(&old.piece, adoption) &&
        !cache_part_check(&old, &dirty) && !dirty && !cache_part_settle(&old)) {
        adoption->part->piece = old.piece;
        return 0;
    }
    if (idle) {
        old.usage = adoption->part->usage;
        cache_part_remove(&old);
    }
    cache_piece_close(&old.piece);
    return 0;
}

static int adopt(struct cache_piece *piece, struct cache_plan *plan)
{
    plan->capacity = piece->plan->capacity;
    plan->lanes = piece->plan->lanes;
    plan->lanes_at = piece->plan->lanes_at;
    int error = cache_piece_lock(piece);
    if (!error)
        error = cache_piece_shelve(piece, CACHE_NEW);
    return error ? error : cache_piece_replan(piece, plan);
}

static void choose_geometry(struct cache_plan *plan, int64_t limit, int ranks)
{
    plan->capacity = CORE_MIN(limit / CACHE_BLOCK, CACHE_SLOTS_MAX);
    plan->lanes = CORE_MIN(ranks + 1, CACHE_LANES_MAX);
    /* The page to spare lets a later open that has more routes take this part over. */
    plan->lanes_at = buckets_at(plan) + cache_buckets_room(plan->capacity) + STORE_PAGE;
}

int cache_part_create(const struct cache_gate *gate, const struct cache_plan *wanted,
                      const int32_t *routes, const struct cache_policy *policy, int ranks,
                      struct cache_part *part)
{
    memset(part, 0, sizeof *part);
    struct cache_plan plan = *wanted;
    struct backend_stat file;
    int error = open_planned_disk(part, &plan, &file);
    if (!error)
        error = cache_usage_open(gate->store, &part->usage);
    if (error)
        return error;
    int64_t limit = policy->limit ? policy->limit : cache_usage_share(part->usage);
    choose_geometry(&plan, CORE_MIN(limit, store_medium_size(gate->store->fd)), ranks);

    struct cache_piece *piece = &part->piece;
    store_list(gate->folder, consider, &(struct adoption){part, &plan, &file});
    error = piece->folder ? adopt(piece, &plan)
                          : cache_piece_create(gate->folder, &plan, full_size(&plan),
                                               CACHE_SCRATCH_AT, piece);
    if (error || (error = set_up(part, full_size(&plan))))
        return error;

    memcpy(piece->map.base + routes_at(), routes, routes_size(&plan));
    struct cache_control *control = part->control;
    control->policy = *policy;
    control->policy.limit = limit;
    control->careful = plan.levels & CORE_LEVEL_LOG || !is_on_local_disk(plan.name) ||
                       (cache_part_is_kept(part) && piece->plan->flags & CACHE_DURABLE);
    control->size = (int64_t)file.size;
    cache_ledger_found_size(part, control->size);
    control->fresh_ctime = cache_ledger_settled_ctime(file.ctime_ns);
    error = cache_ledger_restamp(part, (struct cache_stamp){file.ctime_ns, file.size, 0});
    return error ? error : cache_piece_shelve(piece, CACHE_IN_USE);
}

int cache_part_attach(const struct store *store, const struct store *folder,
                      struct cache_label label, struct cache_part *part)
{
    memset(part, 0, sizeof *part);
    char name[CACHE_PIECE_NAME_MAX];
    cache_piece_name(label, CACHE_IN_USE, name);
    struct backend_stat file;
    int error = cache_piece_open(folder, name, &part->piece);
    if (!error)
        error = cache_piece_lock(&part->piece);
    if (!error)
        error = cache_piece_remap(&part->piece, full_size(part->piece.plan));
    if (error)
        return error;
    locate(part);
    error = cache_usage_open(store, &part->usage);
    return error ? error : open_planned_disk(part, part->piece.plan, &file);
}

/* ---- After a crash ---- */

static bool slot_is_sound(const struct cache_slot *slot, const struct cache_plan *plan)
{
    uint64_t word = slot->state, block = slot->block;
    struct cache_state state = cache_slot_state(slot);
    if (!(word & CACHE_WORD_MAX))
        return cache_word_is_good(word, 0);
    return cache_word_is_good(word, block) && state.flags & CACHE_TAKEN &&
           state.start <= state.end && state.end <= CACHE_BLOCK &&
           block <= INT64_MAX / CACHE_BLOCK &&
           block / CACHE_CHUNK_BLOCKS % plan->parts == plan->index;
}

int cache_part_check(struct cache_part *part, int64_t *dirty)
{
    const struct cache_piece *piece = &part->piece;
    uint32_t count = cache_slots_count(part);
    *dirty = 0;
    if (!scratch_fits(piece->plan) || piece->map.size < CACHE_SCRATCH_AT ||
        (count && groups_at(piece->plan) + cache_slots_extent(count) > piece->map.size))
        return cache_piece_damaged(piece, "its length");
    part->groups = piece->map.base + groups_at(piece->plan);
    for (uint32_t i = 0; i < count; i++) {
        const struct cache_slot *slot = cache_slot_at(part, i);
        if (!slot_is_sound(slot, piece->plan))
            return cache_piece_damaged(piece, "the head of a slot");
        for (uint32_t start, end = 0; cache_dirty_next(slot, &start, &end);)
            *dirty += end - start;
    }
    return 0;
}

int cache_part_settle(const struct cache_part *part)
{
    const struct store_map *map = &part->piece.map;
    store_flush(map, map->base + CACHE_STATUS_AT, CACHE_SCRATCH_AT - CACHE_STATUS_AT);
    for (int lane = 0; lane < CACHE_LANES_MAX; lane++) {
        struct cache_buffered head;
        const char *data = cache_lane_get(part, lane, &head);
        store_flush(map, data, data ? head.length : 0);
    }
    for (uint32_t i = 0; i < cache_slots_count(part); i++) {
        const struct cache_slot *slot = cache_slot_at(part, i);
        struct cache_state state = cache_slot_state(slot);
        store_flush(map, slot, sizeof *slot);
        if (state.flags & CACHE_SCATTERED)
            store_flush(map, cache_slot_bitmap(slot), CACHE_BITMAP);
        if (cache_state_is_dirty(state))
            store_flush(map, cache_slot_data(slot), CACHE_BLOCK);
    }
    /* A power cut from here on finds the part as it was read. */
    return store_fence(map);
}

int cache_part_revive(struct cache_part *part)
{
    struct cache_piece *piece = &part->piece;
    int error = set_up(part, CORE_MAX(piece->map.size, piece->plan->lanes_at));
    if (!error)
        part->control->careful = true;
    for (int i = 0; i < CACHE_STRIPES && !error; i++) {
        const struct cache_note *note = cache_note_get(part, i);
        part->control->stripes[i].noted = note;
        if (note)
            error = cache_part_apply_note(part, note);
    }
    return error;
}

int cache_part_reach(struct cache_part *part, int flags)
{
    struct backend_stat file = {0};
    int error = open_disk(part, part->piece.plan, flags, &file);
    if (!error)
        cache_ledger_found_size(part, (int64_t)file.size);
    return error;
}

/* ---- The end ---- */

int cache_part_remove(struct cache_part *part)
{
    int error = cache_piece_remove(&part->piece);
    if (!error && part->usage && part->piece.status)
        cache_usage_give(part->usage, cache_slots_count(part));
    return error;
}

void cache_part_close(struct cache_part *part)
{
    cache_piece_close(&part->piece);
    backend_close(part->disk);
    backend_close(part->marker);
    cache_usage_close(part->usage);
    memset(part, 0, sizeof *part);
}
