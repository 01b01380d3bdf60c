/* Writing a part's dirty bytes to the real file, and forgetting what may be stale. */
#include "core/error.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/shard/dirty.h"
#include "mpiio-cache/shard/intent.h"

#include <stdlib.h>

/* A value of cache_slot.recent: this pass wrote all of the block, so it cannot be stale. */
enum { JUST_WRITTEN = 2 };

enum { BEHIND_SLOTS = 4 * CACHE_CHUNK_BLOCKS };

struct chunks {
    uint64_t *numbers;
    size_t count;
};

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Takes no lock: a block that was dirty before the pass began stays so, and in its slot. */
static int list_dirty_chunks(struct cache_part *part, struct chunks *chunks)
{
    uint32_t slots = part->control->dirty_slots ? cache_slots_count(part) : 0;
    size_t count = 0;
    *chunks = (struct chunks){.numbers = malloc((slots + 1) * sizeof *chunks->numbers)};
    if (!chunks->numbers)
        return core_fail_memory();
    for (uint32_t i = 0; i < slots; i++) {
        const struct cache_slot *slot = cache_slot_at(part, i);
        if (cache_state_is_dirty(cache_slot_state(slot)))
            chunks->numbers[count++] = slot->block / CACHE_CHUNK_BLOCKS;
    }
    qsort(chunks->numbers, count, sizeof *chunks->numbers, compare_numbers);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || chunks->numbers[i] != chunks->numbers[i - 1])
            chunks->numbers[chunks->count++] = chunks->numbers[i];
    }
    return 0;
}

/* Changes the flags of the chunk's dirty slots, which it lists. The caller holds its stripe. */
static int flag_dirty(struct cache_part *part, uint64_t chunk, uint32_t set, uint32_t clear,
                      struct cache_slot *slots[CACHE_CHUNK_BLOCKS])
{
    int count = 0;
    for (int i = 0; i < CACHE_CHUNK_BLOCKS; i++) {
        struct cache_slot *slot = cache_slot_find(part, chunk * CACHE_CHUNK_BLOCKS + i);
        struct cache_state state = slot ? cache_slot_state(slot) : (struct cache_state){0};
        if (cache_state_is_dirty(state)) {
            state.flags = (state.flags | set) & ~clear;
            cache_slot_set(part, slot, state);
            slots[count++] = slot;
        }
    }
    return count;
}

static void add_block(struct cache_batch *batch, const struct cache_slot *slot)
{
    /* Only when nobody else writes the file may the clean bytes in between go along. */
    bool bridge = batch->part->control->policy.sole && cache_slot_state(slot).flags & CACHE_FILLED;
    int64_t base = (int64_t)slot->block * CACHE_BLOCK;
    for (uint32_t start, end = 0; cache_dirty_next(slot, &start, &end);) {
        for (uint32_t next, next_end = end; bridge && cache_dirty_next(slot, &next, &next_end);)
            end = next_end;
        cache_batch_add(batch, base + start, cache_slot_data(slot) + start, end - start);
    }
}

/* Holds the stripe throughout, so that a block cut short by a crash is as the part has it. */
static int write_chunk(struct cache_part *part, uint64_t chunk, bool will_flush)
{
    struct cache_stripe *stripe = cache_stripe_lock(part, chunk * CACHE_CHUNK_BLOCKS);
    struct cache_slot *slots[CACHE_CHUNK_BLOCKS];
    struct cache_batch batch;
    cache_batch_start(&batch, part);
    int count = 0, error = cache_note_drop(part, stripe);
    if (!error) {
        count = flag_dirty(part, chunk, CACHE_WRITTEN, 0, slots);
        /* Recovery knows that the file may hold these blocks before it does. */
        error = store_fence(&part->piece.map);
    }
    for (int i = 0; i < count && !error; i++)
        add_block(&batch, slots[i]);
    if (!error)
        error = cache_batch_finish(&batch);
    if (error) {
        /* The file may hold any share of them now, for which no witness can vouch. */
        flag_dirty(part, chunk, 0, CACHE_WRITTEN | CACHE_WITNESSED, slots);
        store_fence(&part->piece.map);
    }
    cache_stripe_unlock(stripe);
    if (!error && will_flush)
        backend_start_flush(part->disk, chunk * CACHE_CHUNK, CACHE_CHUNK);
    return error;
}

/* A stream leaves a few blocks in the part, ever further apart, to witness what it wrote. */
static bool is_milestone(const struct cache_part *part, uint64_t block)
{
    uint64_t nth = block / CACHE_CHUNK_BLOCKS / part->piece.plan->parts;
    return block % CACHE_CHUNK_BLOCKS == 0 && (nth & (nth - 1)) == 0;
}

/* The caller holds all stripes. A block that has changed since it was written stays dirty. */
static int mark_clean(struct cache_part *part, const struct chunks *chunks, int flags)
{
    for (size_t i = 0; i < chunks->count * CACHE_CHUNK_BLOCKS; i++) {
        uint64_t chunk = chunks->numbers[i / CACHE_CHUNK_BLOCKS];
        struct cache_slot *slot =
            cache_slot_find(part, chunk * CACHE_CHUNK_BLOCKS + i % CACHE_CHUNK_BLOCKS);
        struct cache_state state = slot ? cache_slot_state(slot) : (struct cache_state){0};
        if (!(state.flags & CACHE_WRITTEN))
            continue;
        bool noting = flags & CACHE_PASS_REFRESH ||
                      (flags & CACHE_PASS_SHED && !is_milestone(part, slot->block));
        slot->recent = noting && cache_dirty_is_whole(state) ? JUST_WRITTEN : false;
        cache_slot_set(part, slot,
                       (struct cache_state){0, 0, state.flags & (CACHE_TAKEN | CACHE_FILLED)});
    }
    /* Once a sync returns, no recovery may write these bytes again, over others' newer ones. */
    return chunks->count ? store_fence(&part->piece.map) : 0;
}

static bool was_just_written(const struct cache_slot *slot)
{
    return slot->recent == JUST_WRITTEN;
}

static bool was_not_just_written(const struct cache_slot *slot)
{
    return !was_just_written(slot);
}

/* The caller holds `pass` and all stripes. */
static int refresh(struct cache_part *part, bool resized)
{
    struct cache_control *control = part->control;
    struct cache_stamp stamp;
    int error = cache_ledger_stamp(part, &stamp);
    if (error || (!resized && (control->policy.sole || stamp.ctime == control->fresh_ctime)))
        return error;
    error = cache_slots_free_clean(part, resized ? NULL : was_just_written);

    int64_t size = (int64_t)stamp.size;
    for (uint32_t i = 0; i < cache_slots_count(part); i++) {
        struct cache_slot *slot = cache_slot_at(part, i);
        struct cache_state state = cache_slot_state(slot);
        if (was_just_written(slot))
            slot->recent = true;
        if (!cache_state_is_dirty(state))
            continue;
        for (uint32_t start, end = 0; cache_dirty_next(slot, &start, &end);)
            size = CORE_MAX(size, (int64_t)slot->block * CACHE_BLOCK + end);
        state.flags &= ~CACHE_FILLED;
        cache_slot_set(part, slot, state);
    }
    control->size = size;
    cache_ledger_found_size(part, (int64_t)stamp.size);
    control->fresh_ctime = cache_ledger_settled_ctime(stamp.ctime);
    /* The blocks stop being filled before a fetch changes them. */
    if (!error)
        error = store_fence(&part->piece.map);
    if (!error && !control->dirty_slots && !control->bypassed)
        error = cache_ledger_restamp(part, stamp);
    return error;
}

static int write_chunks(struct cache_part *part, const struct chunks *chunks, bool flush)
{
    if (!chunks->count) {
        /* An earlier pass, or a write that found no slot, may have left data unflushed. */
        bool writable = part->piece.plan->flags & CACHE_WRITABLE;
        int error = flush && writable ? backend_flush(part->disk) : 0;
        return backend_check(error, "flush", part->piece.plan->name);
    }
    int error = cache_ledger_begin(part, false);
    if (error)
        return error;
    for (size_t i = 0; i < chunks->count && !error; i++)
        error = write_chunk(part, chunks->numbers[i], flush);
    int ended = cache_ledger_end(part, flush && !error);
    return error ? error : ended;
}

static int run_pass(struct cache_part *part, int flags, uint64_t *epoch)
{
    struct cache_control *control = part->control;
    int64_t began = core_now();
    /* A writer reads the epoch after its write, so the list below has all of earlier epochs. */
    *epoch = ++control->epoch;
    struct chunks chunks;
    int error = list_dirty_chunks(part, &chunks);
    bool flush = flags & CACHE_PASS_FLUSH || (control->careful && chunks.count);
    if (!error)
        error = write_chunks(part, &chunks, flush);
    /* The kernel reports a lost write once, perhaps to the background thread, so we remember it. */
    control->spoilt |= error == MPI_ERR_IO && control->unflushed;
    if (!error)
        control->unflushed = !flush && (control->unflushed || chunks.count);

    cache_stripes_lock_all(part);
    if (!error)
        error = mark_clean(part, &chunks, flags);
    if (!error && flags & CACHE_PASS_SHED)
        error = cache_slots_free_clean(part, was_not_just_written);
    control->dirty_since = control->dirty_slots ? began : 0;
    if (!error && flags & CACHE_PASS_SETTLE && !control->dirty_slots) {
        control->witnesses = 0;
        error = cache_ledger_set_phase(part, CACHE_SYNCED, flush || control->careful);
    }
    if (!error && flags & CACHE_PASS_REFRESH)
        error = refresh(part, false);
    cache_stripes_unlock_all(part);
    free(chunks.numbers);
    return error;
}

int cache_part_write_back(struct cache_part *part, int flags, uint64_t *epoch)
{
    pthread_mutex_lock(&part->control->pass);
    int error = run_pass(part, flags, epoch);
    if (!error && part->control->spoilt && flags & CACHE_PASS_SETTLE)
        error = core_fail(MPI_ERR_IO,
                          "earlier writes to %s may be lost: its disk has reported an error since",
                          part->piece.plan->name);
    pthread_mutex_unlock(&part->control->pass);
    return error;
}

/*
 * A stream of new data would claim new pages of the store, which cost more than the copy into them,
 * and then wait there for the close. Where a write-back is only a copy into the kernel's page
 * cache, one writer makes it at once, while the others refill the slots that it has freed.
 */
void cache_part_write_behind(struct cache_part *part)
{
    struct cache_control *control = part->control;
    uint64_t epoch;
    if (control->careful || !control->policy.background || core_now() < control->next_behind ||
        control->dirty_slots < BEHIND_SLOTS)
        return;
    if (control->dirty_slots >= 2 * BEHIND_SLOTS ? pthread_mutex_lock(&control->pass)
                                                 : pthread_mutex_trylock(&control->pass))
        return;
    if (control->dirty_slots >= BEHIND_SLOTS && run_pass(part, CACHE_PASS_SHED, &epoch))
        control->next_behind = core_now() + 10 * CORE_SECOND;
    pthread_mutex_unlock(&control->pass);
}

int cache_part_refresh(struct cache_part *part, bool resized)
{
    pthread_mutex_lock(&part->control->pass);
    cache_stripes_lock_all(part);
    int error = refresh(part, resized);
    cache_stripes_unlock_all(part);
    pthread_mutex_unlock(&part->control->pass);
    return error;
}

int cache_part_bypass(struct cache_part *part, uint64_t *epoch)
{
    struct cache_control *control = part->control;
    int error = 0;
    pthread_mutex_lock(&control->pass);
    control->bypassed = true;
    /* No block gets a slot any more, and each round takes away those that are clean. */
    for (bool empty = false; !empty && !error;) {
        error = run_pass(part, CACHE_PASS_SETTLE, epoch);
        cache_stripes_lock_all(part);
        empty =
            !control->dirty_slots && cache_piece_get(&part->piece.status->phase) != CACHE_UNSYNCED;
        if (!error)
            error = cache_slots_free_clean(part, NULL);
        cache_stripes_unlock_all(part);
    }
    pthread_mutex_unlock(&control->pass);
    return error;
}
