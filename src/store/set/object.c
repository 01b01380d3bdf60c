/* Adding, restoring and removing a set's objects. */
#include "store/set/internal.h"

#include "store/set/contents.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* From this size on, an object in a store with room to spare gets its slots late. */
#define LARGE (4 * CORE_MIB)

/* ---- The list of objects ---- */

struct store_object *store_object_new(struct store_set *set, const struct store_entry *entry)
{
    struct store_object *object = calloc(1, sizeof *object);
    if (object) {
        object->entry = *entry;
        TAILQ_INSERT_TAIL(&set->objects, object, link);
        set->object_count++;
    }
    return object;
}

struct store_object *store_object_find(const struct store_set *set, const uint64_t key[2])
{
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    if (memcmp(object->entry.key, key, sizeof object->entry.key) == 0)
        break;
    return object;
}

void store_object_unclaim(struct store_set *set, struct store_object *object)
{
    store_tracker_close(object->tracker);
    store_pages_free(&object->changed);
    free(object->sums);
    if (object->back) {
        store_tracker_free(object->memory, object->entry.bytes);
        store_tracker_free(object->back, object->entry.bytes);
    }
    store_slots_free(set, object);
    *object = (struct store_object){.link = object->link, .entry = object->entry};
}

void store_set_remove(struct store_set *set, struct store_object *object)
{
    store_object_unclaim(set, object);
    TAILQ_REMOVE(&set->objects, object, link);
    set->object_count--;
    free(object);
}

void store_set_release(struct store_set *set, struct store_object *object)
{
    const struct store_index *index = &set->shard->index;
    for (const struct store_entry *p = index->entries; p < index->entries + index->head.entries;
         p++) {
        if (object->restored && store_entry_in(p, set->version) &&
            memcmp(p->key, object->entry.key, sizeof p->key) == 0) {
            store_object_unclaim(set, object);
            object->entry = *p;
            return;
        }
    }
    store_set_remove(set, object);
}

int store_objects_load(struct store_set *set)
{
    const struct store_index *index = &set->shard->index;
    int error = 0;
    for (size_t i = 0; i < index->head.entries && !error; i++) {
        error = store_slots_cover(set, index->entries[i].slot);
        if (!error && store_entry_in(&index->entries[i], set->version) &&
            store_entry_is_object(&index->entries[i]) && !store_object_new(set, &index->entries[i]))
            error = core_fail_memory();
    }
    if (!error)
        store_slots_mark(set, index, STORE_SLOT_LISTED);
    return error;
}

void store_objects_free(struct store_set *set)
{
    for (struct store_object *object = TAILQ_FIRST(&set->objects), *next; object; object = next) {
        next = TAILQ_NEXT(object, link);
        store_set_remove(set, object);
    }
    free(set->uses);
    set->uses = NULL;
    set->use_count = 0;
}

const char *store_set_unclaimed(const struct store_set *set)
{
    const struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    if (!object->claimed && object->entry.label[0] != STORE_KEY_CARRIED[0])
        return object->entry.label;
    return NULL;
}

/* ---- Adding ---- */

static void restore(const struct store_set *set, struct store_object *object)
{
    size_t bytes = object->entry.bytes;
    const char *kept = object->current->map.base;
    const struct store_loaded *loaded = store_object_loaded(set, object);
    if (loaded)
        memcpy(object->sums, loaded->sums, store_page_count(bytes) * sizeof *object->sums);
    else
        object->entry.checksum = store_pages_checksum(kept, bytes, object->sums);
    if (bytes)
        memcpy(object->memory, kept, bytes);
}

/* Fills both slots now, so that even the first commits copy only what has changed. */
static int fill_slots(struct store_set *set, struct store_object *object, struct store_slot *spare)
{
    int error = object->restored ? 0 : store_object_write(set, object, object->current);
    return error || !spare ? error : store_slot_copy(spare, object->current);
}

/* Reserving room on tmpfs takes longer than writing to it. It is worth that only where the store
 * might fill up: then the program learns of it now, and not at its first commit. */
static bool may_allocate_late(const struct store_set *set, const struct store_object *object)
{
    const struct store_topology *topo = &set->topo;
    /* A commit that starts a copy to level 3 must find its slots ready. */
    if (object->entry.bytes < LARGE || !store_shard_prefers_writes(set->shard) ||
        topo->hints.failsafe & CORE_LEVEL_CHECKPOINT)
        return false;
    uint64_t bytes = 0, ranks = topo->stores.store[topo->stores.of_rank[topo->rank]].members;
    const struct store_object *other;
    TAILQ_FOREACH(other, &set->objects, link)
    bytes += other->entry.bytes;
    return bytes <= (uint64_t)store_medium_free(topo->store->fd) / (8 * ranks);
}

static int start_tracked(struct store_set *set, struct store_object *object,
                         const struct store_object_options *options, struct store_slot *spare)
{
    /* A first commit that fills an empty slot has no use for faults on the program's first writes.
     */
    struct store_track_options track = options->track;
    track.starts_open = object->current->empty;
    if (options->untouched && !object->restored && !track.starts_open)
        store_tracker_touch(object->memory, options->bytes);
    int error = store_tracker_open(object->memory, options->bytes, &track, &object->tracker);
    return error || object->allocates_late ? error : fill_slots(set, object, spare);
}

static int start_copied(struct store_set *set, struct store_object *object,
                        const struct store_object_options *options)
{
    size_t bytes = options->bytes;
    object->sums = calloc(store_page_count(bytes) + 1, sizeof *object->sums);
    int error = object->sums ? store_pages_make(&object->changed, bytes) : core_fail_memory();
    if (error)
        return error;
    struct store_slot *spare = NULL;
    if (!object->allocates_late)
        error = store_object_spare(set, object, STORE_SLOT_LISTED, &spare);
    if (object->restored && (error == MPI_ERR_NO_SPACE || error == MPI_ERR_QUOTA))
        error = 0; /* a full store still gives back what it holds */
    if (error)
        return error;
    if (object->restored)
        restore(set, object);
    else
        store_pages_add_all(&object->changed);
    return object->kind == STORE_OBJECT_TRACKED ? start_tracked(set, object, options, spare) : 0;
}

/* The program may write ghost cells into a pair's last version. That would spoil a checksum, and
 * the parity that other ranks depend on. So a pair that other stores protect has two buffers in
 * memory, and its slots hold only what was committed. */
static int allocate_buffers(const struct store_set *set, struct store_object *object)
{
    size_t bytes = object->entry.bytes;
    char *front = store_tracker_reserve(bytes, set->topo.hints.huge_pages);
    if (!front || !(object->back = store_tracker_reserve(bytes, set->topo.hints.huge_pages))) {
        store_tracker_free(front, bytes);
        return core_fail(MPI_ERR_NO_MEM, "no memory for the two buffers of \"%s\", of %zu bytes",
                         object->entry.label, bytes);
    }
    object->memory = front;
    return 0;
}

/* Moves the object to a new slot with the same bytes. */
static int relocate(struct store_set *set, struct store_object *object)
{
    const struct store_slot *kept = object->current;
    int error = store_object_own_slot(set, object, true, &object->current);
    object->entry.written = 0;
    return error ? error : store_slot_copy(object->current, kept);
}

static int start_in_place(struct store_set *set, struct store_object *object)
{
    uint32_t flags = object->kind == STORE_OBJECT_FIXED ? STORE_ENTRY_FIXED : 0;
    /* A slot that was committed as another kind must stay as it is. */
    int error = object->restored && object->entry.flags != flags ? relocate(set, object) : 0;
    if (error)
        return error;
    object->entry.flags = flags;
    object->entry.checksum = 0;
    object->entry.slot = object->current->number;
    if (object->kind == STORE_OBJECT_PAIR)
        error = store_object_spare(set, object, STORE_SLOT_LISTED, &object->next);
    return error;
}

static int find_or_make(struct store_set *set, const struct store_object_options *options,
                        struct store_object **found)
{
    struct store_entry entry = store_entry_named(options->key);
    entry.bytes = options->bytes;
    struct store_object *object = store_object_find(set, entry.key);
    if (object && object->claimed)
        return core_fail(MPI_ERR_ARG, "the key \"%s\" was added already", options->key);
    if (object && object->entry.bytes != options->bytes)
        return core_fail(MPI_ERR_SIZE,
                         "the size of \"%s\" on rank %d is %" PRIu64 " bytes in version %" PRId64
                         ", not %zu: use that size, or pmem_version=none to start afresh",
                         options->key, set->topo.rank, object->entry.bytes, set->version,
                         options->bytes);
    if (options->bytes > STORE_INDEX_MAX_BYTES)
        return core_fail(MPI_ERR_SIZE, "the size of \"%s\" is above 256 TiB", options->key);
    if (!(*found = object ? object : store_object_new(set, &entry)))
        return core_fail_memory();
    (*found)->restored = object != NULL;
    return 0;
}

static int start_object(struct store_set *set, struct store_object *object,
                        const struct store_object_options *options)
{
    bool buffered = object->kind == STORE_OBJECT_PAIR && set->topo.hints.failsafe & CORE_LEVEL_LOG;
    bool copied =
        buffered || object->kind == STORE_OBJECT_COPIED || object->kind == STORE_OBJECT_TRACKED;
    if (copied) {
        object->memory = options->memory;
        object->allocates_late = may_allocate_late(set, object);
    }
    int error = buffered ? allocate_buffers(set, object) : 0;
    if (error || (error = store_object_own_slot(set, object, !object->restored, &object->current)))
        return error;
    object->entry.slot = object->current->number;
    return copied ? start_copied(set, object, options) : start_in_place(set, object);
}

int store_set_add(struct store_set *set, const struct store_object_options *options,
                  struct store_object **object)
{
    struct store_object *added = NULL;
    *object = NULL;
    int error = set->stage == STORE_SET_IDLE
                    ? find_or_make(set, options, &added)
                    : core_fail(MPI_ERR_PENDING, "nothing can be added during a commit");
    if (error)
        return store_topology_error(&set->topo, error);

    added->claimed = true;
    added->kind = options->kind;
    error = start_object(set, added, options);
    if (!error) {
        *object = added;
        return 0;
    }
    store_set_release(set, added);
    CORE_KEEPING_MESSAGE(store_slots_collect(set));
    return store_topology_error(&set->topo, error);
}

/* ---- Asking ---- */

/* An object without bytes has no file, but callers still expect an address. */
static void *address_of(const struct store_slot *slot)
{
    static _Alignas(STORE_PAGE) char nothing[1];
    return slot->map.base ? slot->map.base : nothing;
}

bool store_object_restored(const struct store_object *object)
{
    return object->restored;
}

void *store_object_last(const struct store_object *object)
{
    return object->back ? object->memory : address_of(object->current);
}

void *store_object_next(const struct store_object *object)
{
    return object->back ? object->back : address_of(object->next);
}

struct store_tracker *store_object_tracker(const struct store_object *object)
{
    return object->tracker;
}
