/* Telling by its contents whether the real file is still the one that a dead part was changing. */
#include "core/error.h"
#include "mpiio-cache/dirty.h"
#include "mpiio-cache/fetch.h"

#include <stdlib.h>
#include <string.h>

/* Clean blocks are witnesses too, but this many are enough. */
enum { CLEAN_MAX = 256 };

static uint64_t of_zeros;

static void hash_zeros(void)
{
    static char zeros[CACHE_BLOCK];
    of_zeros = core_hash(zeros, CACHE_BLOCK, 0);
}

uint64_t cache_witness(const void *block)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (block)
        return core_hash(block, CACHE_BLOCK, 0);
    pthread_once(&once, hash_zeros);
    return of_zeros;
}

enum progress { NOT_OURS, BEGUN, COMPLETE };

/* How far a write-back of the slot got, going by the file's block. It writes in ascending order. */
static enum progress progress_in(const struct cache_slot *slot, const char *found)
{
    const char *data = cache_slot_data(slot);
    bool filled = cache_slot_state(slot).flags & CACHE_FILLED, begun = false, complete = true;
    uint32_t clean = 0, start, end = 0;
    for (; cache_dirty_next(slot, &start, &end); clean = end) {
        if (filled && memcmp(found + clean, data + clean, start - clean) != 0)
            return NOT_OURS;
        /* A kill cuts a write short only between pages. */
        uint32_t first_page = CORE_MIN(end, (start | (STORE_PAGE - 1)) + 1) - start;
        begun |= clean == 0 && memcmp(found + start, data + start, first_page) == 0;
        complete = complete && memcmp(found + start, data + start, end - start) == 0;
    }
    if (filled && memcmp(found + clean, data + clean, CACHE_BLOCK - clean) != 0)
        return NOT_OURS;
    return complete ? COMPLETE : begun ? BEGUN : NOT_OURS;
}

/* The count that the slot adds to. */
static int64_t *weigh(const struct cache_slot *slot, const char *found,
                      struct cache_evidence *evidence)
{
    struct cache_state state = cache_slot_state(slot);
    if (!cache_state_is_dirty(state))
        return memcmp(found, cache_slot_data(slot), CACHE_BLOCK) == 0 ? &evidence->matching
                                                                      : &evidence->contrary;
    if (state.flags & CACHE_WITNESSED && cache_witness(found) == slot->witness)
        return &evidence->matching;
    enum progress progress = state.flags & CACHE_WRITTEN ? progress_in(slot, found) : NOT_OURS;
    if (progress == COMPLETE)
        return &evidence->matching;
    if (!(state.flags & CACHE_WITNESSED))
        return &evidence->unknown;
    return progress == BEGUN ? &evidence->torn : &evidence->contrary;
}

int cache_part_examine(struct cache_part *part, struct cache_evidence *evidence)
{
    *evidence = (struct cache_evidence){0};
    char *found = malloc(CACHE_BLOCK);
    int error = found ? 0 : core_fail_memory();
    for (uint32_t i = 0, clean = 0; i < cache_slots_count(part) && !error; i++) {
        const struct cache_slot *slot = cache_slot_at(part, i);
        struct cache_state state = cache_slot_state(slot);
        if (!cache_state_is_dirty(state) && (!(state.flags & CACHE_FILLED) || clean++ >= CLEAN_MAX))
            continue;
        int64_t offset = (int64_t)slot->block * CACHE_BLOCK;
        if ((error = cache_fetch_bytes(part, found, CACHE_BLOCK, offset)))
            break;
        int64_t *count = weigh(slot, found, evidence);
        /* That nothing lies beyond the file's end says nothing about its contents. */
        *count += count != &evidence->matching || offset < part->control->disk_size;
    }
    free(found);
    return error;
}
