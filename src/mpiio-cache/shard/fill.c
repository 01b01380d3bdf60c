#include "mpiio-cache/shard/fill.h"

#include "core/error.h"
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/shard/dirty.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 16 };

int cache_fetch_bytes(struct cache_part *part, void *data, size_t bytes, int64_t offset)
{
    size_t got = 0;
    if (offset < part->control->disk_size || part->control->bypassed) {
        /* The kernel refuses a read that would end beyond the greatest offset. */
        size_t asked = CORE_MIN(bytes, (size_t)(INT64_MAX - offset));
        int error = backend_read(part->disk, data, asked, offset, &got);
        if (error)
            return backend_check(error, "read", part->piece.plan->name);
        part->control->fetched += (int64_t)got;
    }
    memset((char *)data + got, 0, bytes - got);
    return 0;
}

static bool is_wanted(const struct cache_slot *slot)
{
    return slot && !(cache_slot_state(slot).flags & CACHE_FILLED);
}

/* Copies the file's block into all of the slot that is not dirty. */
static void merge(struct cache_part *part, struct cache_slot *slot, const char *block)
{
    char *data = cache_slot_data(slot);
    uint32_t clean = 0, start, end = 0;
    if (!cache_state_is_dirty(cache_slot_state(slot))) {
        store_copy(&part->piece.map, data, block, CACHE_BLOCK);
        return;
    }
    for (; cache_dirty_next(slot, &start, &end); clean = end)
        memcpy(data + clean, block + clean, start - clean);
    memcpy(data + clean, block + clean, CACHE_BLOCK - clean);
    store_flush(&part->piece.map, data, CACHE_BLOCK);
}

static int fetch_stretch(struct cache_part *part, struct cache_slot *const slots[], int count)
{
    int64_t offset = (int64_t)slots[0]->block * CACHE_BLOCK;
    if (count == 1 && !cache_state_is_dirty(cache_slot_state(slots[0]))) {
        int error = cache_fetch_bytes(part, cache_slot_data(slots[0]), CACHE_BLOCK, offset);
        store_flush(&part->piece.map, cache_slot_data(slots[0]), CACHE_BLOCK);
        return error;
    }
    char *buffer = malloc((size_t)count * CACHE_BLOCK);
    if (!buffer)
        return core_fail_memory();
    int error = cache_fetch_bytes(part, buffer, (size_t)count * CACHE_BLOCK, offset);
    for (int i = 0; i < count && !error; i++)
        merge(part, slots[i], buffer + (size_t)i * CACHE_BLOCK);
    free(buffer);
    return error;
}

int cache_fetch(struct cache_part *part, struct cache_slot *const slots[], int count)
{
    bool fetched = false;
    for (int first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && is_wanted(slots[end]);)
            end++;
        int error = end > first ? fetch_stretch(part, slots + first, end - first) : 0;
        if (error)
            return error;
        fetched |= end > first;
    }
    /* The data is durable before a slot says that it is filled. */
    int error = fetched ? store_fence(&part->piece.map) : 0;
    if (error || !fetched)
        return error;
    for (int i = 0; i < count; i++) {
        if (is_wanted(slots[i])) {
            struct cache_state state = cache_slot_state(slots[i]);
            state.flags |= CACHE_FILLED;
            cache_slot_set(part, slots[i], state);
        }
    }
    return 0;
}

/* Fetches blocks of one chunk into free room. *full tells that there was not enough of it. */
static int fetch_ahead(struct cache_part *part, uint64_t block, int count, bool *full)
{
    struct cache_slot *slots[CACHE_CHUNK_BLOCKS] = {0};
    struct cache_stripe *stripe = cache_stripe_lock(part, block);
    for (int i = 0; i < count && (int64_t)(block + i) * CACHE_BLOCK < part->control->disk_size; i++)
        *full |= !(slots[i] = cache_slot_take(part, block + i, false));
    int error = cache_fetch(part, slots, count);
    cache_stripe_unlock(stripe);
    return error;
}

int cache_part_prefetch(struct cache_part *part)
{
    const struct cache_plan *plan = part->piece.plan;
    uint64_t size = part->control->disk_size, start, end = 0;
    bool full = false;
    int error = 0;
    while (!error && !full && end < size && !backend_next_data(part->disk, end, &start, &end)) {
        uint64_t chunk = start / CACHE_CHUNK;
        chunk += (plan->index + plan->parts - chunk % plan->parts) % plan->parts;
        for (; !error && !full && start < size && chunk * CACHE_CHUNK < CORE_MIN(end, size);
             chunk += plan->parts)
            error = fetch_ahead(part, chunk * CACHE_CHUNK_BLOCKS, CACHE_CHUNK_BLOCKS, &full);
    }
    return error;
}

int cache_fetch_samples(struct cache_part *part)
{
    const struct cache_plan *plan = part->piece.plan;
    uint64_t blocks = core_round_up(part->control->disk_size, CACHE_BLOCK) / CACHE_BLOCK;
    /* Numbers this part's own blocks from 0, and takes the first, the last and some between. */
    uint64_t round = (uint64_t)plan->parts * CACHE_CHUNK_BLOCKS,
             before = plan->index * CACHE_CHUNK_BLOCKS;
    uint64_t rest = blocks % round > before ? blocks % round - before : 0;
    uint64_t own = blocks / round * CACHE_CHUNK_BLOCKS + CORE_MIN(rest, CACHE_CHUNK_BLOCKS);
    bool full = false;
    int error = 0;
    for (uint64_t i = 0; i < CORE_MIN(own, SAMPLES) && !error && !full; i++) {
        uint64_t number = own <= SAMPLES ? i : i * (own - 1) / (SAMPLES - 1);
        uint64_t block = number / CACHE_CHUNK_BLOCKS * round + before + number % CACHE_CHUNK_BLOCKS;
        error = fetch_ahead(part, block, 1, &full);
    }
    return error;
}

size_t cache_runs_in_chunk(const struct cache_run *runs, size_t count, int64_t *bytes)
{
    size_t same = 0;
    for (*bytes = 0; same < count && (runs[same].offset ^ runs[0].offset) < CACHE_CHUNK; same++)
        *bytes += cache_run_bytes(&runs[same]);
    return same;
}
