/* Reading from a part. */
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/shard/fill.h"

#include "core/error.h"

#include <stdlib.h>

/* Each stretch of a loan takes a request, and more than these would cost more than a copy. */
enum { STRETCHES_MAX = 3 };

static void gather(char *to, const char *block, const struct cache_run *run)
{
    cache_copy_pieces(to, run->length, block + run->offset % CACHE_BLOCK, run->stride, run->length,
                      run->count);
}

static bool holds(const struct cache_slot *slot, const struct cache_run *run)
{
    struct cache_state state = cache_slot_state(slot);
    int64_t start = run->offset % CACHE_BLOCK;
    return state.flags & CACHE_FILLED ||
           (start >= state.start && start + (cache_run_end(run) - run->offset) <= state.end);
}

static int read_uncached(struct cache_part *part, const struct cache_run *run, char *data)
{
    if (run->count == 1)
        return cache_fetch_bytes(part, data, run->length, run->offset);
    char *block = malloc(CACHE_BLOCK);
    if (!block)
        return core_fail_memory();
    int error = cache_fetch_bytes(part, block + run->offset % CACHE_BLOCK,
                                  cache_run_end(run) - run->offset, run->offset);
    if (!error)
        gather(data, block, run);
    free(block);
    return error;
}

/* Fetches `block`, and those up to `last`; after a miss on the block before, the chunk's rest. */
static int miss(struct cache_part *part, uint64_t block, uint64_t last)
{
    struct cache_control *control = part->control;
    if (block && (int64_t)block == control->next_miss)
        last = block | (CACHE_CHUNK_BLOCKS - 1);
    bool ends_chunk = (last + 1) % CACHE_CHUNK_BLOCKS == 0;
    control->next_miss =
        (int64_t)last + 1 + (ends_chunk ? (part->piece.plan->parts - 1) * CACHE_CHUNK_BLOCKS : 0);

    struct cache_slot *slots[CACHE_CHUNK_BLOCKS];
    int count = (int)(last - block + 1);
    for (int i = 0; i < count; i++) {
        /* A block of zeros beyond the file's end is not worth a slot. */
        bool exists = (int64_t)(block + i) * CACHE_BLOCK < control->disk_size;
        slots[i] =
            exists ? cache_slot_take(part, block + i, true) : cache_slot_find(part, block + i);
    }
    return cache_fetch(part, slots, count);
}

/* A stream that was written behind is in the kernel's page cache, and is read back from there. */
static bool is_streamed_back(const struct cache_part *part, const struct cache_run *run)
{
    const struct cache_control *control = part->control;
    return run->length == CACHE_CHUNK && !control->careful && run->offset >= control->found_size;
}

static int read_chunk(struct cache_part *part, const struct cache_run *runs, size_t count,
                      char *data)
{
    struct cache_stripe *stripe = cache_stripe_lock(part, runs->offset / CACHE_BLOCK);
    struct cache_cutter cutter = cache_cutter(runs, count);
    const struct cache_run *whole = runs;
    struct cache_run run;
    int64_t at;
    int error = 0;
    for (; !error && cache_cut(&cutter, CACHE_BLOCK_SHIFT, &run, &at); whole = cutter.run) {
        uint64_t block = run.offset / CACHE_BLOCK;
        struct cache_slot *slot = cache_slot_find(part, block);
        if (slot ? !holds(slot, &run) : !is_streamed_back(part, whole)) {
            bool dense = whole->count == 1 || whole->stride <= CACHE_BLOCK;
            error = miss(part, block,
                         dense ? (uint64_t)(cache_run_end(whole) - 1) / CACHE_BLOCK : block);
            slot = cache_slot_find(part, block);
        }
        if (!error && slot)
            gather(data + at, cache_slot_data(slot), &run);
        else if (!error)
            error = read_uncached(part, &run, data + at);
    }
    cache_stripe_unlock(stripe);
    return error;
}

int cache_part_read(struct cache_part *part, const struct cache_run *runs, size_t count, void *data)
{
    int error = 0;
    for (int64_t at = 0, bytes; count && !error; at += bytes) {
        size_t same = cache_runs_in_chunk(runs, count, &bytes);
        error = read_chunk(part, runs, same, (char *)data + at);
        runs += same;
        count -= same;
    }
    return error;
}

bool cache_part_lend(struct cache_part *part, const struct cache_run *run, struct cache_loan *loan)
{
    *loan = (struct cache_loan){.block = run->offset / CACHE_BLOCK};
    struct cache_stripe *stripe = cache_stripe_lock(part, loan->block);
    struct cache_cutter cutter = cache_cutter(run, 1);
    struct cache_run piece;
    const char *end = NULL;
    int stretches = 0;
    for (int64_t at; cache_cut(&cutter, CACHE_BLOCK_SHIFT, &piece, &at);) {
        const struct cache_slot *slot = cache_slot_find(part, piece.offset / CACHE_BLOCK);
        if (!slot || !holds(slot, &piece)) {
            stretches = STRETCHES_MAX + 1;
            break;
        }
        const char *data = cache_slot_data(slot) + piece.offset % CACHE_BLOCK;
        stretches += data != end;
        end = data + piece.length;
        loan->data = at ? loan->data : data;
        loan->bytes += stretches == 1 ? piece.length : 0;
    }
    loan->evictions = stripe->evictions;
    cache_stripe_unlock(stripe);
    return stretches <= STRETCHES_MAX;
}

bool cache_loan_has_held(struct cache_part *part, const struct cache_loan *loan)
{
    struct cache_stripe *stripe = cache_stripe_lock(part, loan->block);
    bool held = stripe->evictions == loan->evictions;
    cache_stripe_unlock(stripe);
    return held;
}
