/* The data of a commit: copying it into slots, and flushing what the program wrote in place. */
#include "store/set/internal.h"

#include "store/set/stable_copy.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* ---- Sharing out pages ---- */

enum { PAGES_WORTH_A_TASK = 128, PAGES_AHEAD = 8 };

struct work {
    struct store_object *object;
    const struct store_slot *slot;
    void (*on_pages)(struct work *work, size_t first, size_t end);
    size_t tasks;
    _Atomic uint64_t sum_change;
    atomic_int error;
};

static void run_task(void *context, size_t task)
{
    struct work *work = context;
    size_t pages = store_page_count(work->object->entry.bytes);
    work->on_pages(work, pages * task / work->tasks, pages * (task + 1) / work->tasks);
    /* The data is durable before an index lists it. Each thread must fence its own flushes. */
    int error = store_fence(&work->slot->map);
    if (error)
        work->error = error;
}

static int run_parallel(struct store_set *set, struct work *work)
{
    size_t pages = store_page_count(work->object->entry.bytes);
    work->tasks = CORE_MAX(CORE_MIN(set->ways, pages / PAGES_WORTH_A_TASK), 1);
    if (work->tasks > 1)
        set->run(set->pool, run_task, work, work->tasks);
    else if (pages > 0)
        run_task(work, 0);
    if (!work->error)
        return 0;
    return set->shard->broken = core_fail(work->error, "cannot flush %s", work->slot->map.path);
}

void store_set_parallelize(struct store_set *set, store_set_runner *run, void *pool, size_t ways)
{
    set->run = run;
    set->pool = pool;
    set->ways = run ? ways : 1;
}

/* ---- The caller's memory ---- */

static void copy_pages(struct work *work, size_t first, size_t end)
{
    struct store_object *object = work->object;
    const struct store_slot *slot = work->slot;
    uint64_t sum_change = 0;
    for (size_t page = first; (page = store_pages_next(&slot->stale, page)) < end; page++) {
        size_t at = page * STORE_PAGE, size = store_page_size(object->entry.bytes, page);
        if (store_pages_has(&object->changed, page)) {
            uint64_t sum = store_stable_copy(&slot->map, page, object->memory + at, size);
            sum_change += sum - object->sums[page];
            object->sums[page] = sum;
        } else {
            store_copy(&slot->map, slot->map.base + at, object->current->map.base + at, size);
        }
    }
    store_stable_copy_end();
    work->sum_change += sum_change;
}

/* Writes a whole empty slot, through a buffer that stays in the CPU's cache. */
static int fill_empty(struct store_object *object, struct store_slot *slot)
{
    enum { BATCH = 64 * STORE_PAGE };
    size_t bytes = object->entry.bytes;
    char *buffer = aligned_alloc(STORE_PAGE, BATCH);
    int error = buffer ? 0 : core_fail_memory();
    for (size_t start = 0, end; start < bytes && !error; start = end) {
        end = CORE_MIN(start + BATCH, bytes);
        for (size_t at = start; at < end; at += STORE_PAGE) {
            size_t page = at / STORE_PAGE, size = store_page_size(bytes, page);
            bool changed = store_pages_has(&object->changed, page);
            char *copy = buffer + (at - start);
            memcpy(copy, (changed ? object->memory : object->current->map.base) + at, size);
            uint64_t sum = changed ? store_page_sum(copy, size, page) : object->sums[page];
            object->entry.checksum += sum - object->sums[page];
            object->sums[page] = sum;
        }
        error = store_map_write(&slot->map, start, buffer, end - start);
    }
    free(buffer);
    slot->empty = error;
    slot->unmapped = true;
    return error;
}

/* Mapping all pages at once costs as much as faults on a quarter of them. */
static void map_if_worth_it(struct store_slot *slot)
{
    if (store_bits_count(slot->stale.words, 0, slot->stale.count) > slot->stale.count / 4) {
        store_map_prefetch(&slot->map);
        slot->unmapped = false;
    }
}

static void point_at(struct store_object *object, struct store_slot *slot)
{
    object->current = slot;
    object->entry.slot = slot->number;
    object->entry.written = 0;
}

void store_object_mark_changes(struct store_object *object)
{
    for (struct store_slot *slot = object->slots; slot; slot = slot->older)
        store_pages_merge(&slot->stale, &object->changed);
}

void store_object_make_current(struct store_object *object, struct store_slot *slot)
{
    store_pages_merge(&slot->unsent, &slot->stale);
    store_pages_clear(&slot->stale);
    store_pages_clear(&object->changed);
    point_at(object, slot);
}

int store_object_write(struct store_set *set, struct store_object *object, struct store_slot *slot)
{
    store_object_mark_changes(object);
    struct work work = {.object = object, .slot = slot, .on_pages = copy_pages};
    if (slot->unmapped && !slot->empty)
        map_if_worth_it(slot);
    int error = slot->empty ? fill_empty(object, slot) : run_parallel(set, &work);
    if (slot->empty) /* the store is full, and the changes wait for another attempt */
        return error;
    store_object_make_current(object, slot);
    object->entry.checksum += work.sum_change;
    object->entry.flags = STORE_ENTRY_SUMMED;
    return error;
}

static void add_change(void *changed, size_t offset, size_t bytes)
{
    store_pages_add(changed, offset, bytes);
}

static void count_changes(const struct store_set *set, const struct store_object *object)
{
    size_t bytes = store_bits_count(object->changed.words, 0, object->changed.count) * STORE_PAGE;
    report_add(set->tally, REPORT_WRITTEN, (int64_t)CORE_MIN(bytes, object->entry.bytes));
}

static int copy_object(struct store_set *set, struct store_object *object)
{
    const char *last = object->current->empty ? NULL : object->current->map.base;
    if (object->tracker)
        store_tracker_collect(object->tracker, last, add_change, &object->changed);
    else if (object->kind == STORE_OBJECT_COPIED)
        store_pages_add_all(&object->changed);
    /* Versions share the slot of an object that has not changed. */
    if (store_pages_next(&object->changed, 0) == object->changed.count)
        return 0;
    if (set->tally)
        count_changes(set, object);
    struct store_slot *slot = object->current;
    int error = set->uses[slot->number] & STORE_SLOT_LISTED
                    ? store_object_spare(set, object, STORE_SLOT_LISTED, &slot)
                    : 0;
    return error ? error : store_object_write(set, object, slot);
}

/* ---- Pairs ---- */

void store_object_hold(struct store_object *object)
{
    object->held = true;
}

static void swap_pair(const struct store_set *set, struct store_object *object)
{
    /* What the program wrote before the first commit has never been flushed. */
    object->unflushed = !object->held || !object->entry.written;
    if (object->held) {
        object->held = false;
        return;
    }
    report_add(set->tally, REPORT_WRITTEN, (int64_t)object->entry.bytes);
    object->before = object->current;
    object->entry_before = object->entry;
    point_at(object, object->next);
    store_pages_add_all(&object->current->unsent);
    object->next = NULL;
}

static void swap_buffers(struct store_object *object)
{
    char *last = object->memory;
    object->memory = object->back;
    object->back = last;
    object->swapped = !object->swapped;
    store_pages_add_all(&object->changed);
}

static int copy_pair(struct store_set *set, struct store_object *object)
{
    if (!object->held)
        swap_buffers(object);
    object->held = false;
    return copy_object(set, object);
}

void store_objects_thaw(struct store_set *set)
{
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (object->swapped)
            swap_buffers(object);
        if (object->before) {
            object->next = object->current;
            object->current = object->before;
            object->entry = object->entry_before;
            object->before = NULL;
        }
    }
}

int store_objects_reserve(struct store_set *set, enum store_slot_use avoid)
{
    struct store_object *object;
    int error = 0;
    TAILQ_FOREACH(object, &set->objects, link)
    if (!error && object->before)
        error = store_object_spare(set, object, avoid, &object->next);
    return error;
}

void store_objects_keep_swapped(struct store_set *set)
{
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        object->before = NULL;
        object->swapped = false;
    }
}

int store_objects_freeze(struct store_set *set)
{
    struct store_object *object;
    int error = store_set_fence(set);
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (error || !object->claimed || object->kind == STORE_OBJECT_FIXED)
            continue;
        if (object->back)
            error = copy_pair(set, object);
        else if (object->kind == STORE_OBJECT_PAIR)
            swap_pair(set, object);
        else
            error = copy_object(set, object);
    }
    return error;
}

static void flush_pages(struct work *work, size_t first, size_t end)
{
    const struct store_map *map = &work->slot->map;
    for (size_t page = first; page < end && map->flush != CORE_FLUSH_NONE; page++) {
        /* Flushes would wait for each page's address to be translated: a fifth of their time. */
        if (map->flush == CORE_FLUSH_CPU && page + PAGES_AHEAD < end)
            __builtin_prefetch(map->base + (page + PAGES_AHEAD) * STORE_PAGE);
        store_flush(map, map->base + page * STORE_PAGE, store_page_size(map->size, page));
    }
}

int store_objects_flush(struct store_set *set)
{
    struct store_object *object;
    int error = 0;
    TAILQ_FOREACH(object, &set->objects, link)
    if (!error && object->unflushed)
        error = run_parallel(
            set,
            &(struct work){.object = object, .slot = object->current, .on_pages = flush_pages});
    return error;
}

/* ---- Fixed objects ---- */

void store_object_flush(struct store_object *object, size_t offset, size_t bytes)
{
    if (object->back) {
        store_pages_add(&object->changed, offset, bytes);
        return;
    }
    if (!bytes)
        return;
    store_flush(&object->current->map, object->current->map.base + offset, bytes);
    store_pages_add(&object->current->unsent, offset, bytes);
    object->unfenced = true;
}

int store_set_fence(struct store_set *set)
{
    struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        /* What the caller flushed is durable before it goes on, or an index follows. */
        int error = object->unfenced ? store_fence(&object->current->map) : 0;
        object->unfenced = false;
        if (error)
            return set->shard->broken = error;
    }
    return 0;
}
