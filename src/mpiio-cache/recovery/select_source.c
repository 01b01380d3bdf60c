/* Assessing what dead caches left: where the data of each part is. */
#include "core/error.h"
#include "core/job.h"
#include "mpiio-cache/recovery/inventory.h"

#include <stdlib.h>
#include <string.h>

static bool is_usable(const struct cache_scene *scene, const struct cache_finding *finding)
{
    return finding->condition == CACHE_DEAD ||
           (finding->condition == CACHE_UNSOUND && scene->recovery->aim == CACHE_FORCE);
}

/* Whether a part that cannot be read may have held unsynced data. `part` is what there is of it. */
static bool was_unsynced(const struct cache_wreck *wreck, uint32_t index,
                         const struct cache_finding *part)
{
    if (wreck->marker && wreck->marker->parts)
        return wreck->marker->entries[index].unsynced;
    if (part && part->planned && part->condition == CACHE_DAMAGED)
        return part->phase == CACHE_UNSYNCED;
    return !wreck->sample || wreck->sample->flags & CACHE_WRITABLE;
}

static void note_loss(struct cache_wreck *wreck, uint32_t index, const char *problem)
{
    if (wreck->missing++)
        return;
    const char *where =
        wreck->marker && wreck->marker->parts ? wreck->marker->entries[index].where : "";
    if (problem)
        snprintf(wreck->loss, sizeof wreck->loss, "%s", problem);
    else if (*where)
        snprintf(wreck->loss, sizeof wreck->loss, "the store %s is lost or out of reach%s", where,
                 wreck->marker->unsure && !wreck->count ? ", or its job is still running" : "");
    else
        snprintf(wreck->loss, sizeof wreck->loss, "store %u of %u is lost or out of reach",
                 index + 1, wreck->parts);
}

/* Chooses among the `count` items of one part: the part itself, else its first whole journal. */
static void choose_source(const struct cache_scene *scene, struct cache_wreck *wreck,
                          uint32_t index, struct cache_item *items, size_t count)
{
    const struct cache_finding *part = count && !items->finding.label.copy ? &items->finding : NULL;
    if (part && is_usable(scene, part)) {
        items->chosen = true;
        wreck->unsynced |= part->phase == CACHE_UNSYNCED;
        wreck->buffered |= part->lanes != 0;
        wreck->bytes += part->unsynced;
        return;
    }
    if (!was_unsynced(wreck, index, part))
        return;
    const char *problem = NULL;
    for (struct cache_item *item = items; item < items + count; item++) {
        if (is_usable(scene, &item->finding)) {
            item->chosen = wreck->unsynced = wreck->journalled = true;
            wreck->bytes += item->finding.unsynced;
            return;
        }
        problem = item->finding.problem;
    }
    note_loss(wreck, index, problem);
}

static void assess(const struct cache_scene *scene, struct cache_wreck *wreck)
{
    const struct cache_marker *marker = wreck->marker;
    for (const struct cache_item *item = wreck->items; item < wreck->items + wreck->count; item++) {
        const struct cache_finding *finding = &item->finding;
        wreck->live |= finding->condition == CACHE_LIVE;
        wreck->stranger |= finding->stranger;
        wreck->aside |= finding->shelf == CACHE_ASIDE;
        wreck->finished |=
            finding->planned && finding->phase == CACHE_IDLE && finding->shelf != CACHE_ASIDE;
        wreck->parts = CORE_MAX(wreck->parts, CORE_MAX(finding->parts, finding->label.index + 1));
        if (finding->planned)
            wreck->sample = finding;
    }
    if (marker) {
        /* Where locks do not reach, this job's own markers are still known to be alive. */
        wreck->live |=
            marker->live || (!wreck->count && core_job.started && marker->job == core_job.id);
        wreck->finished |= marker->blank && !wreck->count;
        wreck->parts = marker->parts ? marker->parts : CORE_MAX(wreck->parts, 1);
    }
    struct cache_item *item = wreck->items, *end = item + wreck->count;
    for (uint32_t index = 0; index < wreck->parts && !wreck->live && !wreck->finished; index++) {
        struct cache_item *first = item;
        while (item < end && item->finding.label.index == index)
            item++;
        choose_source(scene, wreck, index, first, item - first);
    }
}

static int compare_items(const void *left, const void *right)
{
    struct cache_label a = ((const struct cache_item *)left)->finding.label;
    struct cache_label b = ((const struct cache_item *)right)->finding.label;
    if (a.id != b.id)
        return a.id < b.id ? -1 : 1;
    return a.index != b.index ? (int)a.index - (int)b.index : (a.copy > b.copy) - (a.copy < b.copy);
}

static int compare_ages(const void *left, const void *right)
{
    const struct cache_wreck *a = left, *b = right;
    int64_t first = a->sample ? a->sample->created : 0, second = b->sample ? b->sample->created : 0;
    return (first > second) - (first < second);
}

int cache_wrecks_assess(struct cache_scene *scene)
{
    const struct cache_markers *markers = &scene->markers;
    struct cache_wreck *wrecks = calloc(scene->item_count + markers->count + 1, sizeof *wrecks);
    if (!(scene->wrecks = wrecks))
        return core_fail_memory();
    if (scene->item_count)
        qsort(scene->items, scene->item_count, sizeof *scene->items, compare_items);
    size_t count = 0;
    for (size_t i = 0; i < scene->item_count; i++) {
        uint64_t id = scene->items[i].finding.label.id;
        if (!count || wrecks[count - 1].id != id)
            wrecks[count++] = (struct cache_wreck){.id = id, .items = &scene->items[i]};
        wrecks[count - 1].count++;
    }
    for (size_t i = 0, k; i < markers->count; i++) {
        for (k = 0; k < count && wrecks[k].id != markers->list[i].id;)
            k++;
        count += k == count;
        wrecks[k].id = markers->list[i].id;
        wrecks[k].marker = &markers->list[i];
    }
    for (size_t i = 0; i < count; i++)
        assess(scene, &wrecks[i]);
    qsort(wrecks, count, sizeof *wrecks, compare_ages);
    scene->wreck_count = count;
    return 0;
}

bool cache_item_is_chosen_part(const struct cache_scene *scene, const struct cache_item *item)
{
    (void)scene;
    return item->chosen && !item->finding.label.copy;
}
