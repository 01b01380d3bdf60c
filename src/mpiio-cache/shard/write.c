/*
 * Writing to a part.
 *
 * A crash must never leave a byte that is marked dirty but holds neither old nor new data, nor a
 * changed byte of a filled block that is not marked. So a filled block is marked and then changed,
 * and any other is changed and then marked.
 */
#include "core/error.h"
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/shard/dirty.h"
#include "mpiio-cache/shard/fill.h"
#include "mpiio-cache/shard/intent.h"

/*
 * A witness costs a read of the block. A program that overwrites a large file block by block pays
 * that for its first blocks after each sync, and then for one in so many.
 */
enum { WITNESSES = 1024, WITNESS_EVERY = 251 };

/* One write's business with one block. */
struct target {
    struct cache_slot *slot;  /* NULL if there is no room */
    struct cache_state state; /* what it will be */
    bool touched;
};

/* ---- Getting a block ready to change ---- */

static bool is_changing(struct cache_state state)
{
    return cache_state_is_dirty(state) && !(state.flags & CACHE_WRITTEN);
}

/* Whether to fetch a block that is about to change, for the sake of its witness. */
static bool needs_fetch(struct cache_part *part, const struct target *target)
{
    struct cache_state state = cache_slot_state(target->slot);
    uint64_t block = target->slot->block;
    if (!cache_part_is_kept(part) || is_changing(state) || state.flags & CACHE_FILLED ||
        cache_ledger_is_hole(part, block))
        return false;
    return !cache_dirty_is_whole(target->state) || part->control->witnesses++ < WITNESSES ||
           block % WITNESS_EVERY == 0;
}

/* Flushes, but does not fence: the state that says the block is changing, and its empty bitmap. */
static void begin_change(struct cache_part *part, struct target *target)
{
    struct cache_slot *slot = target->slot;
    struct cache_state state = cache_slot_state(slot);
    if (!is_changing(state)) {
        bool hole = cache_ledger_is_hole(part, slot->block);
        state.flags &= ~(CACHE_WRITTEN | CACHE_WITNESSED);
        if (cache_part_is_kept(part) && (hole || state.flags & CACHE_FILLED)) {
            slot->witness = cache_witness(hole ? NULL : cache_slot_data(slot));
            state.flags |= CACHE_WITNESSED;
        }
        cache_slot_set(part, slot, state);
        int64_t clean = 0;
        atomic_compare_exchange_strong(&part->control->dirty_since, &clean, core_now());
    }
    if (target->state.flags & ~state.flags & CACHE_SCATTERED)
        store_fill(&part->piece.map, cache_slot_bitmap(slot), 0, CACHE_BITMAP);
    target->state.flags = state.flags | (target->state.flags & CACHE_SCATTERED);
    if (cache_dirty_is_whole(target->state))
        target->state.flags |= CACHE_FILLED;
}

/* Readies the targets of consecutive blocks. */
static int prepare(struct cache_part *part, struct target targets[], int count)
{
    struct cache_slot *fetched[CACHE_CHUNK_BLOCKS];
    bool ready = true;
    for (int i = 0; i < count; i++) {
        struct cache_slot *slot = targets[i].slot;
        fetched[i] = slot && needs_fetch(part, &targets[i]) ? slot : NULL;
        if (slot) {
            struct cache_state state = cache_slot_state(slot);
            ready &= is_changing(state) && state.flags == targets[i].state.flags;
        }
    }
    if (ready)
        return 0;
    int error = cache_ledger_set_phase(part, CACHE_UNSYNCED, true);
    if (!error)
        error = cache_fetch(part, fetched, count);
    if (error)
        return error;
    for (int i = 0; i < count; i++) {
        if (targets[i].slot)
            begin_change(part, &targets[i]);
    }
    /* Heads, witnesses and empty bitmaps are durable before any mark or note counts on them. */
    return store_fence(&part->piece.map);
}

static void aim(struct cache_part *part, uint64_t block, struct target *target)
{
    struct cache_slot *slot = cache_slot_find(part, block);
    *target =
        (struct target){.slot = slot ? slot : cache_slot_take(part, block, true), .touched = true};
    if (target->slot)
        target->state = cache_slot_state(target->slot);
}

/* ---- Changing it ---- */

static void mark(struct cache_part *part, const struct target *target, const struct cache_run *run)
{
    if (target->state.flags & CACHE_SCATTERED)
        cache_dirty_mark(part, target->slot, run);
}

static void commit(struct cache_part *part, const struct target *target)
{
    struct cache_state now = cache_slot_state(target->slot), next = target->state;
    if (now.start != next.start || now.end != next.end || now.flags != next.flags)
        cache_slot_set(part, target->slot, next);
}

static void change(struct cache_part *part, const struct target *target,
                   const struct cache_run *run, const char *data)
{
    const struct store_map *map = &part->piece.map;
    char *to = cache_slot_data(target->slot) + run->offset % CACHE_BLOCK;
    /* If another rank made the slot, a read fault maps 16 pages, and a write fault just one. */
    int64_t span = cache_run_end(run) - run->offset;
    if (span > 4 * STORE_PAGE) {
        (void)*(volatile char *)to;
        (void)*(volatile char *)(to + span - 1);
    }
    if (run->count == 1 || run->stride > 4 * STORE_LINE) {
        for (int64_t i = 0; i < run->count; i++)
            store_copy(map, to + i * run->stride, data + i * run->length, run->length);
    } else {
        cache_copy_pieces(to, run->stride, data, run->length, run->length, run->count);
        store_flush(map, to, span);
    }
}

/* ---- Small writes ---- */

/* The note makes the order of marks and data immaterial, so one fence serves for both. */
static int write_noted(struct cache_part *part, struct cache_stripe *stripe, struct target *target,
                       const struct cache_run *run, const void *data)
{
    cache_dirty_add(&target->state, run);
    __builtin_prefetch(cache_slot_bitmap(target->slot) + run->offset % CACHE_BLOCK / 64, 1);
    __builtin_prefetch(cache_slot_data(target->slot) + run->offset % CACHE_BLOCK, 1);
    int error = prepare(part, target, 1);
    if (!error && stripe)
        error = cache_note_write(part, stripe, run->offset, run->length, data);
    if (error)
        return error;
    change(part, target, run, data);
    mark(part, target, run);
    commit(part, target);
    cache_raise(&part->control->size, run->offset + run->length);
    /* The block is durable before the next note replaces this one. */
    return store_fence(&part->piece.map);
}

/* The first write after a sync takes the samples that witness the rest of the file. */
static int take_samples(struct cache_part *part)
{
    if (cache_piece_get(&part->piece.status->phase) == CACHE_UNSYNCED || !cache_part_is_kept(part))
        return 0;
    return cache_fetch_samples(part);
}

int cache_part_write_small(struct cache_part *part, int64_t offset, size_t length, const void *data,
                           bool *done)
{
    *done = false;
    int error = take_samples(part);
    if (error)
        return error;
    struct cache_stripe *stripe = cache_stripe_lock(part, offset / CACHE_BLOCK);
    struct target target;
    aim(part, offset / CACHE_BLOCK, &target);
    if ((*done = target.slot))
        error = write_noted(part, stripe, &target,
                            &(struct cache_run){offset, (int64_t)length, 0, 1}, data);
    cache_stripe_unlock(stripe);
    return error;
}

int cache_part_apply_note(struct cache_part *part, const struct cache_note *note)
{
    struct cache_run run = {(int64_t)note->head.offset, (int64_t)note->head.length, 0, 1};
    struct target target = {.slot = cache_slot_find(part, run.offset / CACHE_BLOCK)};
    if (!target.slot || run.offset % CACHE_BLOCK + run.length > CACHE_BLOCK)
        return cache_piece_damaged(&part->piece, "its write buffer");
    /* The block was made ready before the note was written, all but the flag of its bitmap. */
    target.state = cache_slot_state(target.slot);
    bool scattered = target.state.flags & CACHE_SCATTERED;
    cache_dirty_add(&target.state, &run);
    if (!scattered && target.state.flags & CACHE_SCATTERED)
        store_fill(&part->piece.map, cache_slot_bitmap(target.slot), 0, CACHE_BITMAP);
    change(part, &target, &run, note->data);
    mark(part, &target, &run);
    /* The bitmap is durable before the state says that it counts. */
    int error = store_fence(&part->piece.map);
    commit(part, &target);
    return error ? error : store_fence(&part->piece.map);
}

/* ---- Other writes ---- */

/* A write to one chunk. */
struct chunk_write {
    struct cache_part *part;
    const struct cache_run *runs;
    size_t count;
    const char *data;
    struct target targets[CACHE_CHUNK_BLOCKS];
};

#define EACH_RUN(write, run, at)                                                                   \
    for (struct cache_cutter cutter_ = cache_cutter((write)->runs, (write)->count);                \
         cache_cut(&cutter_, CACHE_BLOCK_SHIFT, &(run), &(at));)

static struct target *target_of(struct chunk_write *write, const struct cache_run *run)
{
    return &write->targets[run->offset / CACHE_BLOCK % CACHE_CHUNK_BLOCKS];
}

/* Returns whether every block has a slot. */
static bool aim_all(struct chunk_write *write)
{
    struct cache_run run;
    int64_t at;
    bool housed = true;
    for (int i = 0; i < CACHE_CHUNK_BLOCKS; i++)
        write->targets[i] = (struct target){0};
    EACH_RUN(write, run, at)
    {
        struct target *target = target_of(write, &run);
        if (!target->touched)
            aim(write->part, run.offset / CACHE_BLOCK, target);
        cache_dirty_add(&target->state, &run);
        housed &= target->slot != NULL;
    }
    return housed;
}

/* Marks the blocks in `marked`, a set of bits, and changes the others. */
static int write_half(struct chunk_write *write, unsigned marked)
{
    struct cache_run run;
    int64_t at;
    EACH_RUN(write, run, at)
    {
        const struct target *target = target_of(write, &run);
        if (target->slot && marked >> (target - write->targets) & 1)
            mark(write->part, target, &run);
        else if (target->slot)
            change(write->part, target, &run, write->data + at);
    }
    for (int i = 0; i < CACHE_CHUNK_BLOCKS; i++) {
        if (write->targets[i].slot && marked >> i & 1)
            commit(write->part, &write->targets[i]);
    }
    /* The first half is durable before the second begins, and that before the write returns. */
    return store_fence(&write->part->piece.map);
}

/* What has no slot goes straight to the real file. */
static int write_through(struct chunk_write *write)
{
    struct cache_batch batch;
    cache_batch_start(&batch, write->part);
    int error = cache_ledger_begin(write->part, false);
    if (error)
        return error;
    struct cache_run run;
    int64_t at;
    EACH_RUN(write, run, at)
    {
        for (int64_t i = 0; i < run.count && !target_of(write, &run)->slot; i++)
            cache_batch_add(&batch, run.offset + i * run.stride, write->data + at + i * run.length,
                            run.length);
    }
    error = cache_batch_finish(&batch);
    int ended = cache_ledger_end(write->part, write->part->control->careful && !error);
    return error ? error : ended;
}

static int write_cached(struct chunk_write *write, struct cache_stripe *stripe)
{
    int error = cache_note_drop(write->part, stripe);
    if (!error)
        error = prepare(write->part, write->targets, CACHE_CHUNK_BLOCKS);
    unsigned filled = 0;
    for (int i = 0; i < CACHE_CHUNK_BLOCKS; i++) {
        const struct cache_slot *slot = write->targets[i].slot;
        filled |= (slot && cache_slot_state(slot).flags & CACHE_FILLED ? 1U : 0) << i;
    }
    if (!error)
        error = write_half(write, filled);
    return error ? error : write_half(write, ~filled);
}

static int write_chunk(struct chunk_write *write)
{
    struct cache_part *part = write->part;
    uint64_t block = write->runs->offset / CACHE_BLOCK, epoch;
    struct cache_stripe *stripe = cache_stripe_lock(part, block);
    bool housed = aim_all(write);
    if (!housed && part->control->dirty_slots) {
        /* Only clean blocks can be evicted. */
        cache_stripe_unlock(stripe);
        int error = cache_part_write_back(part, 0, &epoch);
        if (error)
            return error;
        stripe = cache_stripe_lock(part, block);
        housed = aim_all(write);
    }
    int error = write_cached(write, stripe);
    /* The lane's fate after a crash depends on the phase, unless the part is bypassed. */
    if (!error && !housed && !part->control->bypassed)
        error = cache_ledger_set_phase(part, CACHE_UNSYNCED, true);
    if (!error && !housed)
        error = write_through(write);
    for (size_t i = 0; i < write->count && !error; i++)
        cache_raise(&part->control->size, cache_run_end(&write->runs[i]));
    cache_stripe_unlock(stripe);
    return error;
}

int cache_part_write(struct cache_part *part, const struct cache_run *runs, size_t count,
                     const void *data)
{
    int error = take_samples(part);
    for (int64_t at = 0, bytes; count && !error; at += bytes) {
        struct chunk_write write = {.part = part, .runs = runs, .data = (const char *)data + at};
        write.count = cache_runs_in_chunk(runs, count, &bytes);
        bool streaming =
            bytes == CACHE_CHUNK && cache_ledger_is_hole(part, runs->offset / CACHE_BLOCK);
        error = write_chunk(&write);
        if (!error && streaming)
            cache_part_write_behind(part);
        runs += write.count;
        count -= write.count;
    }
    return error;
}
