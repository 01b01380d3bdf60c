/* Telling by its contents whether the real file is still the one that a dead part was changing. */
#include "core/error.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/shard/dirty.h"
#include "mpiio-cache/shard/fill.h"

#include <stdlib.h>
#include <string.h>

/* Clean blocks are witnesses too, but this many are enough. */
enum { CLEAN_MAX = 256 };

static const char blank[STORE_PAGE];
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

bool cache_witness_finds(struct backend_file *file, int64_t offset, const char *data,
                         int64_t length, bool zeros, bool *exists)
{
    char page[STORE_PAGE];
    *exists = false;
    for (int64_t at = 0, bytes; at < length; at += bytes) {
        size_t got = 0;
        bytes = CORE_MIN(length - at, STORE_PAGE - (offset + at) % STORE_PAGE);
        *exists |= backend_read(file, page, bytes, offset + at, &got) || got;
        if (got < (size_t)bytes)
            break;
        if (memcmp(page, data + at, bytes) == 0 && (zeros || memcmp(page, blank, bytes) != 0))
            return true;
    }
    return false;
}

struct cache_probe cache_probe_of(const struct backend_iovec *write)
{
    size_t length = CORE_MIN(write->length, STORE_PAGE - write->offset % STORE_PAGE);
    if (memcmp(write->data, blank, length) == 0)
        return (struct cache_probe){0};
    return (struct cache_probe){write->offset, length, core_hash(write->data, length, 0)};
}

bool cache_probe_is_in(struct backend_file *file, const struct cache_probe *probe)
{
    char page[STORE_PAGE];
    size_t got = 0;
    return probe->length && probe->length <= sizeof page &&
           !backend_read(file, page, probe->length, probe->offset, &got) && got == probe->length &&
           core_hash(page, got, 0) == probe->checksum;
}

/* Whether a write-back of the slot has reached the file. A kill cuts one only between pages. */
static bool has_landed(const struct cache_slot *slot, const char *found)
{
    uint32_t start, end = 0;
    if (!(cache_slot_state(slot).flags & CACHE_WRITTEN) || !cache_dirty_next(slot, &start, &end))
        return false;
    end = CORE_MIN(end, (start | (STORE_PAGE - 1)) + 1);
    return memcmp(found + start, cache_slot_data(slot) + start, end - start) == 0;
}

enum progress { NOT_OURS, BEGUN, COMPLETE };

/* How far a write-back of the slot got, going by the file's block. It writes in ascending order. */
static enum progress progress_in(const struct cache_slot *slot, const char *found)
{
    const char *data = cache_slot_data(slot);
    bool filled = cache_slot_state(slot).flags & CACHE_FILLED, complete = true;
    uint32_t clean = 0, start, end = 0;
    for (; cache_dirty_next(slot, &start, &end); clean = end) {
        if (filled && memcmp(found + clean, data + clean, start - clean) != 0)
            return NOT_OURS;
        complete = complete && memcmp(found + start, data + start, end - start) == 0;
    }
    if (filled && memcmp(found + clean, data + clean, CACHE_BLOCK - clean) != 0)
        return NOT_OURS;
    return complete ? COMPLETE : BEGUN;
}

static void weigh(const struct cache_slot *slot, const char *found, bool exists,
                  struct cache_evidence *evidence)
{
    struct cache_state state = cache_slot_state(slot);
    if (!cache_state_is_dirty(state)) {
        evidence->contrary += memcmp(found, cache_slot_data(slot), CACHE_BLOCK) != 0;
        return;
    }
    if (state.flags & CACHE_WITNESSED && cache_witness(found) == slot->witness)
        return;
    bool landed = has_landed(slot, found);
    enum progress progress = landed ? progress_in(slot, found) : NOT_OURS;
    evidence->landed += landed && exists;
    if (progress == COMPLETE)
        return;
    if (!(state.flags & CACHE_WITNESSED))
        evidence->unknown += exists;
    else if (progress == BEGUN)
        evidence->torn++;
    else
        evidence->contrary++;
}

int cache_part_examine(struct cache_part *part, struct cache_evidence *evidence)
{
    *evidence = (struct cache_evidence){0};
    char *found = malloc(CACHE_BLOCK);
    int error = found ? 0 : core_fail_memory();
    uint32_t clean = cache_piece_get(&part->piece.status->stranger) ? CLEAN_MAX : 0;
    for (uint32_t i = 0; i < cache_slots_count(part) && !error; i++) {
        const struct cache_slot *slot = cache_slot_at(part, i);
        struct cache_state state = cache_slot_state(slot);
        if (!cache_state_is_dirty(state) && (!(state.flags & CACHE_FILLED) || clean++ >= CLEAN_MAX))
            continue;
        int64_t offset = (int64_t)slot->block * CACHE_BLOCK;
        if (!(error = cache_fetch_bytes(part, found, CACHE_BLOCK, offset)))
            weigh(slot, found, offset < part->control->disk_size, evidence);
    }
    free(found);
    /* An earlier recovery may have put a lane over all else that it had written. */
    for (int lane = 0; lane < CACHE_LANES_MAX && !evidence->landed; lane++) {
        struct cache_buffered head;
        const char *data = cache_lane_get(part, lane, &head);
        evidence->landed = data && cache_witness_finds(part->disk, (int64_t)head.offset, data,
                                                       (int64_t)head.length, false, &(bool){0});
    }
    return error;
}
