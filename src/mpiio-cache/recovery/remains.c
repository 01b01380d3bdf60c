#include "mpiio-cache/recovery/remains.h"

#include <stdlib.h>

/* The marker that says that a shard of the cache is dirty, or NULL. */
static const struct cache_marker *dirty_marker(const struct cache_inventory *inventory,
                                               uint64_t cache, uint32_t index)
{
    const struct cache_markers *markers = &inventory->markers;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache == cache && at->id.kind == CACHE_MARKER_DIRTY && !at->blank &&
            (at->id.index == index || (at->format == 1 && !at->whole)))
            return at;
    }
    return NULL;
}

/*
 * On a local disk markers are not flushed, so a power cut may leave only their names. Those of a
 * drain in the background still tell that the file is not what the program had closed.
 */
static bool was_draining(const struct cache_inventory *inventory,
                         const struct cache_remains *remains, uint32_t index)
{
    const struct cache_markers *markers = &inventory->markers;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache == remains->cache && at->id.kind == CACHE_MARKER_DIRTY &&
            at->id.index == index)
            return remains->draining;
    }
    return false;
}

/* What is wrong with a pool of the cache's job that cannot be read, or NULL. */
static const char *pool_problem(const struct cache_inventory *inventory, uint64_t job)
{
    for (size_t i = 0; i < inventory->count && !inventory->found[i].finding.cache; i++) {
        if (inventory->found[i].finding.job == job)
            return inventory->found[i].finding.problem;
    }
    return NULL;
}

static void count_loss(const struct cache_inventory *inventory, struct cache_remains *remains,
                       uint32_t index, const struct cache_marker *marker, const char *problem)
{
    char *loss = remains->loss;
    if (remains->missing++)
        return;
    problem = problem ? problem : pool_problem(inventory, remains->job);
    if (problem)
        snprintf(loss, sizeof remains->loss, "%s", problem);
    else if (marker && *marker->body.store)
        snprintf(loss, sizeof remains->loss, "the store %s is lost or out of reach%s",
                 marker->body.store,
                 !remains->count &&
                         (marker->holder == CACHE_HOLDER_UNKNOWN || !cache_marker_is_near(marker))
                     ? ", or its job is still running"
                     : "");
    else
        snprintf(loss, sizeof remains->loss, "its store number %u is lost or out of reach",
                 index + 1);
}

static void choose(struct cache_remains *remains, struct cache_found *found, bool marked)
{
    const struct cache_finding *finding = &found->finding;
    bool holds = finding->has_records || finding->has_intents;
    found->chosen = true;
    remains->has_records |= finding->has_records;
    remains->has_intents |= finding->has_intents;
    remains->from_replica |= holds && finding->copy;
    remains->unmarked |= holds && !marked && !(finding->flags & CACHE_UNMARKED);
    remains->bytes += finding->unsynced;
    remains->last_write = CORE_MAX(remains->last_write, finding->last_write);
    remains->scope.resized |= finding->has_resizes;
    /* A shard that is lost with nothing unsynced has no say: it had no part in what is open (I9).
     */
    if (finding->flags & CACHE_TRANSACTIONAL)
        remains->scope.committed = CORE_MIN(remains->scope.committed, finding->prepared);
}

/* Among the `count` copies of one shard: the shard itself if it is sound, else a replica that is.
 */
static void choose_source(const struct cache_inventory *inventory, struct cache_remains *remains,
                          uint32_t index, struct cache_found *copies, size_t count)
{
    const struct cache_marker *marker = dirty_marker(inventory, remains->cache, index);
    bool forced = inventory->recovery->aim == CACHE_FORCE, held = false;
    /* Format 1 could leave a write in flight before it marked, and its journals lag. */
    bool v1 = count && copies->finding.format == 1;
    bool marked = marker || (v1 && remains->marker);
    for (struct cache_found *copy = copies; copy < copies + count; copy++) {
        enum cache_condition condition = copy->finding.condition;
        /* The shard was clean, and only its replica had not heard of the last drain. */
        if (copy->finding.copy && copy->finding.state != CACHE_ASIDE && remains->marker &&
            !marker && !(copy->finding.flags & CACHE_UNMARKED))
            return;
        if (condition == CACHE_DEAD || (condition == CACHE_UNSOUND && forced)) {
            choose(remains, copy, marked);
            return;
        }
        held |= copy->finding.has_records ||
                (copy->finding.flags & CACHE_UNMARKED && copy->finding.levels);
    }
    bool unknown = !remains->sample
                       ? !remains->marker && count
                       : remains->sample->flags & CACHE_UNMARKED && remains->sample->levels;
    /* The markers went when it was set aside, and nothing was missing then. */
    unknown |= remains->sample && remains->sample->orphaned;
    unknown |= !remains->count && was_draining(inventory, remains, index);
    if (!marker && !held && !unknown)
        return;
    count_loss(inventory, remains, index, marker, count ? copies[count - 1].finding.problem : NULL);
    /* What is sound of a damaged one is there for pmem_recover=partial. */
    if (count && copies->finding.condition == CACHE_DAMAGED && copies->finding.described)
        choose(remains, copies, marked);
}

static uint32_t read_markers(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    const struct cache_markers *markers = &inventory->markers;
    uint32_t shards = 0;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache != remains->cache || at->id.kind >= CACHE_MARKER_SPILL)
            continue;
        remains->job = at->id.job;
        remains->live |= at->holder == CACHE_HOLDER_LIVE;
        remains->creating |= at->id.kind == CACHE_MARKER_CREATING;
        remains->draining |= at->id.kind == CACHE_MARKER_DRAINING;
        if (at->whole && at->id.kind != CACHE_MARKER_LEFT &&
            (!remains->marker || remains->marker->id.kind == CACHE_MARKER_CREATING))
            remains->marker = at;
        if (at->id.kind == CACHE_MARKER_DIRTY)
            shards = CORE_MAX(shards, at->id.index + 1);
    }
    return shards;
}

static void assess(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    struct cache_found *found = remains->found, *end = found + remains->count;
    uint32_t shards = read_markers(inventory, remains);
    bool any_dead = false, orphaned = false;
    remains->scope.committed = UINT32_MAX;
    for (const struct cache_found *at = found; at < end; at++) {
        const struct cache_finding *finding = &at->finding;
        remains->job = finding->described ? finding->job : remains->job;
        remains->live |= finding->condition == CACHE_LIVE;
        any_dead |= finding->condition != CACHE_LIVE && finding->state == CACHE_ACTIVE &&
                    finding->flags & CACHE_WRITABLE;
        remains->aside |= finding->state == CACHE_ASIDE;
        orphaned |= finding->orphaned;
        remains->finished |= finding->state == CACHE_FINISHED || finding->state == CACHE_RETAINED;
        remains->scope.truncated = CORE_MAX(remains->scope.truncated, finding->truncated);
        shards = CORE_MAX(shards, CORE_MAX(finding->shards, finding->index + 1));
        if (finding->described)
            remains->sample = finding;
    }
    const struct cache_finding *sample = remains->sample;
    remains->dying = remains->live && any_dead;
    remains->finished |= sample && !(sample->flags & CACHE_WRITABLE);
    remains->complete = sample && remains->count >= (size_t)shards * (sample->copies + 1);
    for (uint32_t index = 0; index < shards && !remains->live && !remains->finished; index++) {
        struct cache_found *first = found;
        while (found < end && found->finding.index == index)
            found++;
        choose_source(inventory, remains, index, first, found - first);
    }
    /* An earlier recovery may have reached other shards, and its word stands (I9). */
    for (const struct cache_found *at = remains->found; at < end; at++) {
        if (at->finding.flags & CACHE_DECIDED)
            remains->scope.committed = at->finding.prepared;
    }
    /* The file was only away under another name, and its markers went when it was set aside. */
    if (orphaned && sample && inventory->exists &&
        backend_id_matches(&sample->file, &inventory->file.id))
        remains->aside = remains->unmarked = false;
}

static int compare_ages(const void *left, const void *right)
{
    const struct cache_remains *a = left, *b = right;
    int64_t first = a->sample ? a->sample->created : 0, second = b->sample ? b->sample->created : 0;
    return (first > second) - (first < second);
}

/*
 * The writer of a new, blank marker may be between creating and locking it. So by itself it is
 * left alone, and tells no more than its absence did a moment before.
 */
static bool tells_of_a_cache(const struct cache_marker *marker)
{
    return marker->id.kind < CACHE_MARKER_SPILL &&
           (!marker->is_new || marker->holder == CACHE_HOLDER_LIVE);
}

int cache_remains_list(struct cache_inventory *inventory, struct cache_remains **listed,
                       size_t *counted)
{
    const struct cache_markers *markers = &inventory->markers;
    struct cache_remains *list = *listed =
        calloc(inventory->count + markers->count + 1, sizeof *list);
    size_t count = *counted = 0;
    if (!list)
        return core_fail_memory();
    for (struct cache_found *at = inventory->found; at < inventory->found + inventory->count;
         at++) {
        if (!at->finding.cache)
            continue;
        if (!count || list[count - 1].cache != at->finding.cache)
            list[count++] = (struct cache_remains){.cache = at->finding.cache, .found = at};
        list[count - 1].count++;
    }
    for (size_t i = 0, k; i < markers->count; i++) {
        for (k = 0; k < count && list[k].cache != markers->list[i].id.cache;)
            k++;
        if (k == count && tells_of_a_cache(&markers->list[i]))
            list[count++].cache = markers->list[i].id.cache;
    }
    for (size_t i = 0; i < count; i++)
        assess(inventory, &list[i]);
    qsort(list, count, sizeof *list, compare_ages);
    *counted = count;
    return 0;
}

void cache_remains_free(struct cache_remains *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(list[i].other_name);
    free(list);
}
