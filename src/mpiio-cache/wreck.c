/* Assessing what dead caches left: where each part's data is, and whether the file still wants it.
 */
#include "core/error.h"
#include "core/job.h"
#include "mpiio-cache/scene.h"

#include <stdlib.h>
#include <string.h>

/* For how long after an intent a change to the file may be that write. It allows for skewed clocks.
 */
#define INTENT_LASTS (60 * CORE_SECOND)

/* ---- Sources ---- */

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
        snprintf(wreck->loss, sizeof wreck->loss, "the store %s is lost or out of reach", where);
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

/* ---- The verdict ---- */

/* The file as the wreck and its friends last knew it, and whether there are any friends. */
struct memory {
    struct cache_stamp stamp;
    bool friends, rebooted;
};

static void remember(struct memory *memory, struct cache_stamp stamp)
{
    struct cache_stamp *known = &memory->stamp;
    if (stamp.ctime > known->ctime || (stamp.ctime == known->ctime && stamp.size > known->size)) {
        known->ctime = stamp.ctime;
        known->size = stamp.size;
    }
    known->intent = CORE_MAX(known->intent, stamp.intent);
}

static struct memory recall(const struct cache_scene *scene, const struct cache_wreck *wreck)
{
    const struct cache_markers *markers = &scene->markers;
    struct memory memory = {.friends = markers->left_ctime};
    for (size_t i = 0; i < wreck->count; i++) {
        remember(&memory, wreck->items[i].finding.stamp);
        memory.rebooted |= wreck->items[i].finding.rebooted && wreck->items[i].finding.stamp.intent;
    }
    for (const struct cache_marker *marker = markers->list; marker < markers->list + markers->count;
         marker++) {
        memory.friends |= marker != wreck->marker;
        for (uint32_t i = 0; marker->parts && i <= marker->parts; i++)
            remember(&memory, marker->entries[i].stamp);
    }
    if (markers->left_ctime == scene->file.ctime_ns)
        remember(&memory, (struct cache_stamp){scene->file.ctime_ns, scene->file.size, 0});
    return memory;
}

bool cache_item_is_chosen_part(const struct cache_scene *scene, const struct cache_item *item)
{
    (void)scene;
    return item->chosen && !item->finding.label.copy;
}

static enum cache_verdict weigh(const struct cache_scene *scene, const struct cache_wreck *wreck,
                                const struct memory *memory, const struct cache_evidence *evidence)
{
    const struct cache_disk_stat *file = &scene->file;
    struct cache_stamp known = memory->stamp;
    bool explained = file->ctime_ns == known.ctime ||
                     (known.intent && file->ctime_ns <= known.intent + INTENT_LASTS);
    /* A power cut during a write-back leaves any mixture of old and new, and any size. */
    if (explained && memory->rebooted)
        return CACHE_OURS;
    bool may_grow = known.intent || memory->friends;
    bool resized = known.ctime && (may_grow ? file->size < known.size : file->size != known.size);
    if (resized || evidence->contrary || evidence->torn > (known.intent ? wreck->parts : 0))
        return memory->friends ? CACHE_IN_DOUBT : CACHE_REWRITTEN;
    /* A journal has no witnesses, and relies on those of the parts that are left. */
    bool unwitnessed =
        evidence->unknown || (wreck->journalled && !evidence->matching && file->size);
    return unwitnessed && !explained ? CACHE_IN_DOUBT : CACHE_OURS;
}

int cache_wreck_judge(const struct cache_scene *scene, struct cache_wreck *wreck)
{
    static const struct cache_disk_id unknown;
    const struct cache_disk_stat *file = &scene->file;
    const struct cache_disk_id *id = wreck->sample   ? &wreck->sample->file
                                     : wreck->marker ? &wreck->marker->file
                                                     : &unknown;
    wreck->verdict = CACHE_REPLACED;
    if (!scene->exists || cache_disk_id_differs(id, &file->id))
        return 0;

    /* A clock that counts whole seconds cannot show that nothing has happened. */
    struct memory memory = recall(scene, wreck);
    bool still = file->ctime_ns == memory.stamp.ctime && file->size == memory.stamp.size;
    wreck->verdict =
        still && file->ctime_ns % CORE_SECOND && !memory.rebooted ? CACHE_UNTOUCHED : CACHE_OURS;
    if (wreck->verdict == CACHE_UNTOUCHED ||
        !(wreck->unsynced || wreck->buffered || wreck->missing))
        return 0;

    /* Its marker went when a recovery gave this cache up, and the file has moved on since. */
    if (wreck->sample && wreck->sample->flags & CACHE_MARKED && !wreck->marker && !still) {
        wreck->verdict = CACHE_REWRITTEN;
        return 0;
    }
    struct cache_bidding examine = {.verb = CACHE_EXAMINE, .wanted = cache_item_is_chosen_part};
    int error = cache_scene_tell(scene, wreck, &examine);
    wreck->verdict = weigh(scene, wreck, &memory, &examine.evidence);
    return error;
}
