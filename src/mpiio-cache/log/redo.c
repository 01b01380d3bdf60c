#include "mpiio-cache/log/redo.h"

#include "core/error.h"

#include <string.h>

static uint64_t checksum(const struct cache_buffered *head, const void *data)
{
    uint64_t place = head->offset ^ head->length << 40;
    return core_hash(data, head->length, 0) ^ core_random(&place);
}

static bool is_whole(const struct cache_buffered *head, const void *data, size_t room)
{
    return head->length && head->length <= room && head->offset <= INT64_MAX - head->length &&
           head->checksum == checksum(head, data);
}

static int clear(struct cache_part *part, struct cache_buffered *head)
{
    head->length = 0;
    /* It is gone before a later change, over which recovery would apply it. */
    return store_persist(&part->piece.map, head, sizeof *head);
}

/* ---- Notes ---- */

static struct cache_note *note_at(const struct cache_part *part, ptrdiff_t stripe)
{
    return (struct cache_note *)(part->piece.map.base + CACHE_NOTES_AT) + stripe;
}

int cache_note_write(struct cache_part *part, struct cache_stripe *stripe, int64_t offset,
                     size_t length, const void *data)
{
    struct cache_note note;
    note.head = (struct cache_buffered){0, offset, length};
    note.head.checksum = checksum(&note.head, data);
    size_t used = sizeof note.head + length, bytes = core_round_up((int64_t)used, STORE_LINE);
    memcpy(note.data, data, length);
    memset((char *)&note + used, 0, bytes - used);
    stripe->noted = true;
    store_stream(&part->piece.map, note_at(part, stripe - part->control->stripes), &note, bytes);
    /* The note is whole before the block changes. */
    return store_fence(&part->piece.map);
}

int cache_note_drop(struct cache_part *part, struct cache_stripe *stripe)
{
    int error = 0;
    if (stripe->noted)
        error = clear(part, &note_at(part, stripe - part->control->stripes)->head);
    stripe->noted = error;
    return error;
}

const struct cache_note *cache_note_get(const struct cache_part *part, int stripe)
{
    const struct cache_note *note = note_at(part, stripe);
    return is_whole(&note->head, note->data, CACHE_NOTE_MAX) ? note : NULL;
}

/* ---- Lanes ---- */

static struct cache_buffered *lane_head(const struct cache_part *part, int lane)
{
    return &((struct cache_lane *)(part->piece.map.base + CACHE_LANE_HEADS_AT))[lane].head;
}

static size_t lane_start(const struct cache_part *part, int lane)
{
    return part->piece.plan->lanes_at + lane * CACHE_ATOMIC_MAX;
}

int cache_lane_take(struct cache_part *part)
{
    for (uint32_t lane = 0; lane < part->piece.plan->lanes; lane++) {
        if (!(atomic_fetch_or(&part->control->lanes_taken, 1U << lane) & 1U << lane))
            return (int)lane;
    }
    return -1;
}

int cache_lane_write(struct cache_part *part, int lane, int64_t offset, size_t length,
                     const void *data)
{
    const struct store_map *map = &part->piece.map;
    uint32_t *room = &part->control->lane_room[lane];
    if (*room < length) {
        size_t more = CORE_MIN(core_round_up(2 * (int64_t)length, STORE_PAGE), CACHE_ATOMIC_MAX);
        int error = store_map_allocate(map, lane_start(part, lane), more);
        if (error)
            return error;
        *room = more;
    }
    struct cache_buffered head = {0, offset, length};
    head.checksum = checksum(&head, data);
    store_copy(map, map->base + lane_start(part, lane), data, length);
    store_copy(map, lane_head(part, lane), &head, sizeof head);
    /* The lane is whole before any block changes. */
    return store_fence(map);
}

int cache_lane_clear(struct cache_part *part, int lane)
{
    int error = clear(part, lane_head(part, lane));
    part->control->lanes_taken &= ~(1U << lane);
    return error;
}

void cache_lanes_wipe(const struct cache_part *part)
{
    store_fill(&part->piece.map, lane_head(part, 0), 0,
               CACHE_LANES_MAX * sizeof(struct cache_lane));
}

const char *cache_lane_get(const struct cache_part *part, int lane, struct cache_buffered *head)
{
    const struct store_map *map = &part->piece.map;
    *head = *lane_head(part, lane);
    if (!head->length || lane >= (int)part->piece.plan->lanes)
        return NULL;
    size_t start = lane_start(part, lane),
           length = CORE_MIN((size_t)store_map_length(map), map->size);
    size_t room = start < length ? CORE_MIN(length - start, (size_t)CACHE_ATOMIC_MAX) : 0;
    return room && is_whole(head, map->base + start, room) ? map->base + start : NULL;
}
