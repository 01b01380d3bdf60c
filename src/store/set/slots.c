/* The slots that a set's objects own, and the numbers that they take. */
#include "store/set/internal.h"

#include <stdlib.h>
#include <string.h>

/* With more versions kept than this, an object does not hold on to their slots for reuse. */
enum { MANY_VERSIONS = 64, RECENT_SLOTS = 3 };

/* ---- Slot numbers ---- */

int store_slots_cover(struct store_set *set, size_t number)
{
    if (number < set->use_count)
        return 0;
    if (number >= STORE_INDEX_MAX_SLOTS)
        return core_fail(MPI_ERR_NO_SPACE, "a rank can keep no more than %d copies of objects",
                         STORE_INDEX_MAX_SLOTS);
    size_t count = CORE_MIN(2 * number + 8, (size_t)STORE_INDEX_MAX_SLOTS);
    unsigned char *uses = realloc(set->uses, count);
    if (!uses)
        return core_fail_memory();
    memset(uses + set->use_count, 0, count - set->use_count);
    set->uses = uses;
    set->use_count = count;
    return 0;
}

uint32_t store_slots_unused(const struct store_set *set)
{
    uint32_t number = 0;
    while (number < set->use_count && set->uses[number])
        number++;
    return number;
}

void store_slots_mark(struct store_set *set, const struct store_index *index,
                      enum store_slot_use use)
{
    for (size_t number = 0; number < set->use_count; number++)
        set->uses[number] =
            (set->uses[number] & ~use) | (set->uses[number] & STORE_SLOT_PINNED ? use : 0);
    for (size_t i = 0; i < index->head.entries; i++)
        set->uses[index->entries[i].slot] |= use | STORE_SLOT_EXISTS;
}

/* ---- What a dead job left ----
 *
 * Removing a pair's second buffer and making it again would take most of a restart. */

static bool is_large_pair(const struct store_entry *entry)
{
    return entry->bytes >= CORE_MIB && !entry->flags && store_entry_is_object(entry);
}

static bool keep_for_pair(void *context, uint32_t number)
{
    struct store_set *set = context;
    const struct store_index *index = &set->shard->index;
    uint64_t bytes = store_shard_slot_bytes(set->shard, number);
    size_t i = 0;
    while (i < index->head.entries &&
           !(is_large_pair(&index->entries[i]) && index->entries[i].bytes == bytes))
        i++;
    if (i == index->head.entries || store_slots_cover(set, number))
        return false;
    set->uses[number] = STORE_SLOT_EXISTS | STORE_SLOT_LEFT;
    return set->has_left_slots = true;
}

int store_slots_sweep(struct store_set *set)
{
    /* On a disk, zeroing one would write it. Under `log`, pairs lie in memory. */
    if (set->topo.store->medium == STORE_DISK || set->topo.hints.failsafe & CORE_LEVEL_LOG)
        return store_shard_sweep(set->shard);
    return store_shard_sweep_but(set->shard, keep_for_pair, set);
}

void store_slots_remove_left(struct store_set *set)
{
    if (!set->has_left_slots)
        return;
    set->has_left_slots = false;
    for (size_t number = 0; number < set->use_count; number++)
        set->uses[number] &= ~STORE_SLOT_LEFT;
    store_slots_collect(set);
}

/* The number for a new slot of the object: that of a left one which fits, or an unused one. */
static uint32_t choose_number(const struct store_set *set, const struct store_object *object)
{
    if (set->has_left_slots && object->kind == STORE_OBJECT_PAIR && object->restored)
        for (uint32_t number = 0; number < set->use_count; number++)
            if (set->uses[number] & STORE_SLOT_LEFT &&
                store_shard_slot_bytes(set->shard, number) == object->entry.bytes)
                return number;
    return store_slots_unused(set);
}

/* ---- Slots ---- */

static void free_slot(struct store_set *set, struct store_slot *slot)
{
    set->uses[slot->number] &= ~STORE_SLOT_OWNED;
    store_map_close(&slot->map);
    store_pages_free(&slot->stale);
    store_pages_free(&slot->unsent);
    free(slot);
}

int store_slot_copy(struct store_slot *to, const struct store_slot *from)
{
    if (!to->map.base)
        return 0;
    store_copy(&to->map, to->map.base, from->map.base, to->map.size);
    store_pages_clear(&to->stale);
    /* A later commit counts on these bytes, and may fence on another thread. */
    return store_fence(&to->map);
}

struct store_loaded *store_object_loaded(const struct store_set *set,
                                         const struct store_object *object)
{
    struct store_loaded *loaded = set->shard->loaded;
    while (loaded && !store_entry_same(&loaded->entry, &object->entry))
        loaded = loaded->next;
    return loaded;
}

static int map_kept(const struct store_set *set, const struct store_object *object,
                    struct store_map *map)
{
    struct store_loaded *loaded = store_object_loaded(set, object);
    if (loaded && loaded->map.base) {
        *map = loaded->map;
        loaded->map = (struct store_map){0};
        return 0;
    }
    int error = store_shard_map(set->shard, &object->entry, map);
    if (!error && set->topo.store->medium == STORE_DAX)
        store_map_populate(map, 0, map->size);
    else if (!error)
        store_map_prefetch(map);
    return error;
}

static int make_slot(struct store_set *set, const struct store_object *object,
                     struct store_slot *slot)
{
    size_t bytes = object->entry.bytes;
    if (set->uses[slot->number] & STORE_SLOT_LEFT) {
        set->uses[slot->number] &= ~STORE_SLOT_LEFT;
        return store_shard_reuse_slot(set->shard, slot->number, &slot->map);
    }
    slot->empty = object->allocates_late;
    return slot->empty ? store_shard_make_empty_slot(set->shard, slot->number, bytes, &slot->map)
                       : store_shard_make_slot(set->shard, slot->number, bytes,
                                               set->topo.hints.huge_pages, &slot->map);
}

int store_object_own_slot(struct store_set *set, struct store_object *object, bool fresh,
                          struct store_slot **owned)
{
    size_t bytes = object->entry.bytes,
           number = fresh ? choose_number(set, object) : object->entry.slot;
    int error = store_slots_cover(set, number);
    struct store_slot *slot = error ? NULL : calloc(1, sizeof *slot);
    if (!slot)
        return error ? error : core_fail_memory();
    slot->number = number;
    error = store_pages_make(&slot->stale, bytes);
    if (!error && (set->partner_count || set->parity))
        error = store_pages_make(&slot->unsent, bytes);
    if (!error && bytes)
        error = fresh ? make_slot(set, object, slot) : map_kept(set, object, &slot->map);
    if (error) {
        free_slot(set, slot);
        return error;
    }
    if (fresh)
        store_pages_add_all(&slot->stale);
    /* With parity, copies may start at any time, and lack a slot that is no longer listed then. */
    if (fresh || set->parity)
        store_pages_add_all(&slot->unsent);
    set->uses[number] |= STORE_SLOT_EXISTS | STORE_SLOT_OWNED;
    slot->older = object->slots;
    *owned = object->slots = slot;
    return 0;
}

void store_slots_free(struct store_set *set, struct store_object *object)
{
    for (struct store_slot *slot = object->slots, *older; slot; slot = older) {
        older = slot->older;
        free_slot(set, slot);
    }
}

int store_object_spare(struct store_set *set, struct store_object *object,
                       enum store_slot_use avoid, struct store_slot **slot)
{
    for (*slot = object->slots; *slot; *slot = (*slot)->older)
        if (*slot != object->current && !(set->uses[(*slot)->number] & avoid))
            return 0;
    return store_object_own_slot(set, object, true, slot);
}

void store_object_unmap_old_slots(struct store_set *set, struct store_object *object)
{
    if (set->topo.hints.keep <= MANY_VERSIONS)
        return;
    int count = 0;
    for (struct store_slot **link = &object->slots, *slot; (slot = *link);) {
        if (++count > RECENT_SLOTS && slot != object->current &&
            set->uses[slot->number] & STORE_SLOT_LISTED) {
            *link = slot->older;
            store_copies_release(set, slot->number, false);
            free_slot(set, slot);
        } else {
            link = &slot->older;
        }
    }
}

void store_slots_collect(struct store_set *set)
{
    struct store_object *object;
    store_slots_mark(set, &set->shard->index, STORE_SLOT_LISTED);
    TAILQ_FOREACH(object, &set->objects, link)
    store_object_unmap_old_slots(set, object);
    if (set->shard->broken || set->partners_behind) /* another index may still list them */
        return;
    for (uint32_t number = 0; number < set->use_count; number++) {
        if ((set->uses[number] & ~STORE_SLOT_STAYS) == STORE_SLOT_EXISTS &&
            !store_shard_remove_slot(set->shard, number)) {
            store_copies_release(set, number, true);
            set->uses[number] = 0;
        }
    }
}
