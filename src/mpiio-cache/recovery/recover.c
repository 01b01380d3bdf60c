/* Acting on wrecks. A kill at any point leaves what the next recovery needs to do it again. */
#include "mpiio-cache/recovery/recover.h"

#include "core/error.h"
#include "mpiio-cache/recovery/inventory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A killed job's ranks do not all end at once. */
#define DYING (2 * CORE_SECOND)

static void name_marker(const struct cache_scene *scene, const struct cache_marker *marker,
                        struct cache_plan *plan)
{
    *plan = (struct cache_plan){.id = marker->id, .job = marker->job};
    snprintf(plan->name, sizeof plan->name, "%s", scene->recovery->file);
}

static int remove_marker(const struct cache_scene *scene, const struct cache_wreck *wreck,
                         bool vouch)
{
    struct cache_plan plan;
    if (!wreck->marker)
        return 0;
    name_marker(scene, wreck->marker, &plan);
    return cache_marker_remove(&plan, vouch);
}

/* ---- Applying ---- */

struct application {
    const struct cache_scene *scene;
    const struct cache_wreck *wreck;
    struct backend_file *file;
};

static int take_stamp(const struct application *application, struct cache_stamp *stamp)
{
    struct backend_stat status = {0};
    int error = backend_fstat(application->file, &status);
    *stamp = (struct cache_stamp){status.ctime_ns, status.size, 0};
    return backend_check(error, "examine", application->scene->recovery->file);
}

/* Parts record their own writes to the file. Those of journals and lanes go in the marker. */
static int record(const struct application *application, int64_t intent)
{
    const struct cache_marker *marker = application->wreck->marker;
    if (!marker || !marker->parts)
        return 0;
    struct cache_plan plan;
    struct backend_file *disk = NULL;
    struct cache_marker_entry entry = {0};
    name_marker(application->scene, marker, &plan);
    int error = take_stamp(application, &entry.stamp);
    entry.stamp.intent = intent;
    if (!error && !(error = cache_marker_open(&plan, &disk)))
        error = cache_marker_write(disk, plan.name, marker->parts, &entry, true);
    backend_close(disk);
    return error;
}

/* Writes the bytes that follow `task`, within one chunk: through their part, if there is one. */
static int put(const struct application *application, struct cache_task *task, size_t bytes)
{
    const struct cache_wreck *wreck = application->wreck;
    for (const struct cache_item *item = wreck->items; item < wreck->items + wreck->count; item++) {
        if (cache_item_is_chosen_part(application->scene, item) &&
            item->finding.label.index == task->offset / CACHE_CHUNK % wreck->parts)
            return cache_scene_ask(application->scene, item, CACHE_PUT, task, bytes,
                                   &(struct core_request){0});
    }
    store_persist_point();
    int error = backend_write(application->file, task + 1, bytes, task->offset);
    return backend_check(error, "write", application->scene->recovery->file);
}

static int apply_lane(const struct application *application, const struct cache_item *item,
                      int lane)
{
    struct cache_task *task = calloc(1, sizeof *task + CACHE_ATOMIC_MAX);
    if (!task)
        return core_fail_memory();
    char *data = (char *)(task + 1);
    struct core_request got = {.in = data, .in_size = CACHE_ATOMIC_MAX};
    task->lane = lane;
    int error = cache_scene_ask(application->scene, item, CACHE_GET_LANE, task, 0, &got);
    int64_t left = (int64_t)got.in_size;
    task->offset = got.result[0];
    /* With no other data, no witness has vouched for the file: a write that is absent stays so. */
    const struct cache_wreck *wreck = application->wreck;
    if (!error && !wreck->bytes && wreck->verdict != CACHE_UNTOUCHED &&
        !cache_witness_finds(application->file, task->offset, data, left, wreck->explained,
                             &(bool){0}))
        left = 0;
    application->scene->recovery->applied += error ? 0 : left;
    while (left && !error) {
        int64_t bytes = CORE_MIN(left, CACHE_CHUNK - task->offset % CACHE_CHUNK);
        error = put(application, task, bytes);
        memmove(data, data + bytes, left -= bytes);
        task->offset += bytes;
    }
    free(task);
    return error;
}

static bool is_chosen_journal(const struct cache_scene *scene, const struct cache_item *item)
{
    (void)scene;
    return item->chosen && item->finding.label.copy;
}

/* A write in a lane had not returned, so it may come after all the others. */
static int apply_in_order(const struct application *application)
{
    const struct cache_scene *scene = application->scene;
    const struct cache_wreck *wreck = application->wreck;
    int error = record(application, core_date());
    if (!error)
        error = cache_scene_tell(
            scene, wreck,
            &(struct cache_bidding){.verb = CACHE_APPLY, .wanted = is_chosen_journal});
    for (const struct cache_item *item = wreck->items; item < wreck->items + wreck->count; item++) {
        for (int lane = 0; lane < CACHE_LANES_MAX && !error; lane++) {
            if (item->chosen && item->finding.lanes >> lane & 1)
                error = apply_lane(application, item, lane);
        }
    }
    if (!error)
        error = cache_scene_tell(
            scene, wreck,
            &(struct cache_bidding){.verb = CACHE_APPLY, .wanted = cache_item_is_chosen_part});
    int failed = error ? 0 : backend_flush(application->file);
    if (failed)
        error = backend_check(failed, "flush", scene->recovery->file);
    /* An intent that outlived a failure would vouch for the next stranger's writes. */
    if (error)
        CORE_KEEPING_MESSAGE(record(application, 0));
    return error ? error : record(application, 0);
}

static int apply(const struct cache_scene *scene, const struct cache_wreck *wreck,
                 struct cache_stamp *stamp)
{
    struct cache_recovery *recovery = scene->recovery;
    struct application application = {scene, wreck, NULL};
    int flags = BACKEND_WRITE | (recovery->aim == CACHE_FORCE ? BACKEND_CREATE : 0);
    /* The deleted file's permissions are not known, so a new one is the user's alone. */
    int failed = backend_open(recovery->file, flags, 0600, &application.file);
    if (!failed && !scene->exists)
        failed = backend_flush_parent(recovery->file);
    int error =
        failed ? backend_check(failed, "write", recovery->file) : apply_in_order(&application);
    if (!error)
        error = take_stamp(&application, stamp);
    backend_close(application.file);
    if (error)
        return core_fail(error, "%s; its unsynced data stays in the cache", core_message());
    recovery->applied += wreck->bytes;
    return 0;
}

/* ---- Clearing away ---- */

/* Whether the open that asked for this recovery will look for a leftover part there. */
static bool is_wanted_by_guest(const struct cache_scene *scene, const struct cache_item *item)
{
    const struct cache_recovery *recovery = scene->recovery;
    bool there = false;
    for (size_t i = 0; i < recovery->guest_count; i++)
        there |= recovery->guests[i].store == scene->places[item->place].site.identity;
    return there && !item->finding.label.copy && item->finding.condition == CACHE_DEAD &&
           item->finding.shelf == CACHE_IN_USE;
}

static bool is_unwanted(const struct cache_scene *scene, const struct cache_item *item)
{
    return !is_wanted_by_guest(scene, item);
}

static bool is_unread(const struct cache_scene *scene, const struct cache_item *item)
{
    (void)scene;
    return !item->chosen && item->finding.condition != CACHE_DEAD;
}

static bool is_read(const struct cache_scene *scene, const struct cache_item *item)
{
    return !is_unread(scene, item);
}

/* Finished pieces may be swept away at any time, so first the marker ceases to count on them. */
static int clear_marker(const struct cache_scene *scene, const struct cache_marker *marker)
{
    struct cache_plan plan;
    struct backend_file *disk = NULL;
    name_marker(scene, marker, &plan);
    int error = cache_marker_open(&plan, &disk);
    for (uint32_t i = 0; i < marker->parts && !error; i++) {
        struct cache_marker_entry entry = marker->entries[i];
        entry.unsynced = false;
        error = cache_marker_write(disk, plan.name, i, &entry, i + 1 == marker->parts);
    }
    backend_close(disk);
    return error;
}

/* With a `stamp`, the clean parts are known to match the file, and may stay. */
static int drop(const struct cache_scene *scene, const struct cache_wreck *wreck,
                struct cache_stamp stamp)
{
    /* What could not be read may still be worth something to the user. */
    bool keep_unread =
        wreck->missing && scene->recovery->aim < CACHE_DROP && wreck->verdict != CACHE_REPLACED;
    struct cache_bidding finish = {
        .verb = CACHE_FINISH, .wanted = keep_unread ? is_read : NULL, .stamp = stamp};
    struct cache_bidding remove = {.verb = CACHE_REMOVE,
                                   .wanted = stamp.ctime ? is_unwanted : finish.wanted};
    bool counted_on = wreck->marker && wreck->unsynced && !wreck->missing;
    int error = counted_on ? clear_marker(scene, wreck->marker) : 0;
    /* All pieces say that the cache is finished before any goes, so none can seem to be lost. */
    if (!error && !wreck->finished)
        error = cache_scene_tell(scene, wreck, &finish);
    if (!error && keep_unread)
        error = cache_scene_tell(
            scene, wreck, &(struct cache_bidding){.verb = CACHE_SET_ASIDE, .wanted = is_unread});
    if (!error)
        error = remove_marker(scene, wreck,
                              scene->exists && wreck->verdict <= CACHE_OURS && !wreck->finished);
    return error ? error : cache_scene_tell(scene, wreck, &remove);
}

static int set_aside(const struct cache_scene *scene, const struct cache_wreck *wreck)
{
    int error = cache_scene_tell(scene, wreck, &(struct cache_bidding){.verb = CACHE_SET_ASIDE});
    return error ? error : remove_marker(scene, wreck, false);
}

/* Moves the file's ctime on, so that a store that comes back finds that its data is not wanted. */
static void disown(const struct cache_scene *scene)
{
    struct backend_file *file;
    struct backend_stat status;
    if (!backend_open(scene->recovery->file, BACKEND_WRITE, 0, &file)) {
        if (!backend_fstat(file, &status))
            backend_truncate(file, status.size);
        backend_close(file);
    }
}

/* ---- Deciding ---- */

#define ASIDE "they are set aside: `mpipmem recover --force` applies them, `mpipmem rm` drops them"

static bool has_data(const struct cache_wreck *wreck)
{
    return wreck->bytes || wreck->missing;
}

static bool is_unprotected(const struct cache_wreck *wreck)
{
    return wreck->sample && !wreck->sample->levels;
}

/* With pmem_recover=strict, nothing is touched unless all of it can be recovered. */
static int check(const struct cache_scene *scene, const struct cache_wreck *wreck)
{
    const struct cache_recovery *recovery = scene->recovery;
    for (size_t i = 0; i < wreck->count; i++) {
        if (wreck->items[i].finding.condition == CACHE_NEWER)
            return core_fail(MPI_ERR_IO, "%s", wreck->items[i].finding.problem);
    }
    const struct cache_marker *marker = wreck->marker;
    if (marker && *marker->old_name && wreck->missing &&
        !backend_id_differs(&marker->file, &scene->file.id))
        return core_fail(
            MPI_ERR_IO, "%s has unsynced data under its former name %s: move it back to recover it",
            recovery->file, marker->old_name);
    if (recovery->aim == CACHE_FORCE && wreck->missing && !wreck->count)
        return core_fail(MPI_ERR_IO, "there is no data to force into %s: %s", recovery->file,
                         wreck->loss);
    if (recovery->aim != CACHE_RECOVER || recovery->hints->recover != CORE_RECOVER_STRICT ||
        wreck->aside || !has_data(wreck) || is_unprotected(wreck) ||
        wreck->verdict > CACHE_IN_DOUBT)
        return 0;
    /* A store that comes back after the others gave up on it is no news. */
    if (wreck->missing &&
        (wreck->marker || !wreck->sample || !(wreck->sample->flags & CACHE_MARKED)))
        return core_fail(
            MPI_ERR_IO,
            "unsynced data of %s is missing: %s%s. Recover where it can be reached, or "
            "go on without it by pmem_recover=partial or discard",
            recovery->file, wreck->loss, wreck->missing > 1 ? ", and more" : "");
    if (wreck->verdict == CACHE_IN_DOUBT)
        return core_fail(
            MPI_ERR_IO,
            "%s may have been changed since a crash left %" PRId64 " unsynced bytes. "
            "`mpipmem recover --force` applies them; pmem_recover=discard sets them aside",
            recovery->file, wreck->bytes);
    return 0;
}

/* Why the wreck's data must stay out of the file, or NULL. */
static const char *objection(const struct cache_scene *scene, const struct cache_wreck *wreck)
{
    if (scene->recovery->aim == CACHE_FORCE)
        return NULL;
    if (wreck->verdict == CACHE_REPLACED)
        return scene->exists ? "it has been replaced since" : "it has been deleted since";
    if (wreck->verdict != CACHE_UNTOUCHED && wreck->verdict != CACHE_OURS)
        return wreck->verdict == CACHE_REWRITTEN ? "it has been rewritten since"
                                                 : "it may have been changed since";
    if (wreck->missing && scene->recovery->hints->recover != CORE_RECOVER_PARTIAL)
        return wreck->loss;
    return NULL;
}

static int settle(struct cache_scene *scene, const struct cache_wreck *wreck)
{
    struct cache_recovery *recovery = scene->recovery;
    struct cache_stamp stamp = {scene->file.ctime_ns, scene->file.size, 0}, none = {0};
    if (wreck->aside && recovery->aim != CACHE_FORCE)
        return wreck->finished ? drop(scene, wreck, none) : set_aside(scene, wreck);
    if (wreck->finished)
        return drop(scene, wreck, wreck->stranger ? none : stamp);
    /* It may be a live job's on other hosts, and is in nobody's way. */
    if (!wreck->count && wreck->marker->unsure && !wreck->missing)
        return 0;
    if (is_unprotected(wreck) && recovery->aim != CACHE_FORCE) {
        for (size_t i = 0; i < wreck->count && !recovery->incomplete; i++)
            recovery->incomplete = wreck->items[i].finding.unsynced;
        if (recovery->incomplete)
            core_warn("%s lacks writes of a job that crashed with no fail-safe level",
                      recovery->file);
        struct cache_wreck whole = *wreck;
        whole.missing = 0;
        return drop(scene, &whole, none);
    }

    const char *reason = objection(scene, wreck);
    if (wreck->missing && wreck->verdict <= CACHE_IN_DOUBT)
        disown(scene);
    if (reason && has_data(wreck)) {
        core_warn("%s does not get the unsynced writes of a crashed job, as %s; %s", recovery->file,
                  reason, wreck->count ? ASIDE : "none of them is within reach");
        recovery->incomplete = true;
        return set_aside(scene, wreck);
    }
    int error = !reason && (wreck->unsynced || wreck->buffered) ? apply(scene, wreck, &stamp) : 0;
    if (!error && wreck->missing) {
        core_warn("%s lacks unsynced writes of a crashed job: %s%s", recovery->file, wreck->loss,
                  wreck->missing > 1 ? ", and more" : "");
        recovery->incomplete = true;
    }
    bool alone = scene->wreck_count == 1 && !scene->markers.left_ctime && !wreck->stranger;
    bool reusable =
        alone && wreck->verdict == CACHE_UNTOUCHED && !wreck->missing && !wreck->journalled;
    return error ? error : drop(scene, wreck, reusable ? stamp : none);
}

static int act(struct cache_scene *scene)
{
    struct cache_recovery *recovery = scene->recovery;
    struct cache_wreck *wrecks = scene->wrecks, *end = wrecks + scene->wreck_count;
    int error = 0;
    /* Applying one wreck changes the file, so all are judged first. */
    for (struct cache_wreck *wreck = wrecks; wreck < end && !error; wreck++) {
        recovery->live += wreck->live;
        recovery->aside += !wreck->live && wreck->aside;
        recovery->dead += !wreck->live && !wreck->aside;
        if (!wreck->live && recovery->aim == CACHE_RECOVER && !wreck->aside && !wreck->finished)
            error = cache_wreck_judge(scene, wreck);
        else
            wreck->verdict = CACHE_IN_DOUBT;
        if (!error && !wreck->live && recovery->aim <= CACHE_FORCE)
            error = check(scene, wreck);
    }
    for (struct cache_wreck *wreck = wrecks; wreck < end && !error; wreck++) {
        if (!wreck->live && recovery->aim <= CACHE_FORCE)
            error = settle(scene, wreck);
        else if (!wreck->live && recovery->aim >= (wreck->aside ? CACHE_DROP_ALL : CACHE_DROP))
            error = drop(scene, wreck, (struct cache_stamp){0});
    }
    return error;
}

/* Whether some cache has lost holders but not all of them. */
static bool any_is_dying(const struct cache_scene *scene)
{
    for (const struct cache_wreck *wreck = scene->wrecks;
         wreck < scene->wrecks + scene->wreck_count; wreck++) {
        for (size_t i = 0; i < wreck->count && wreck->live; i++) {
            if (wreck->items[i].finding.condition != CACHE_LIVE)
                return true;
        }
    }
    return false;
}

int cache_recover(struct cache_recovery *recovery)
{
    uint64_t random = core_unique();
    int64_t since = core_now();
    for (int round = 0;; round++) {
        struct cache_scene scene;
        int error = cache_scene_enter(&scene, recovery);
        if (!error)
            error = cache_wrecks_assess(&scene);
        bool dying = !error && any_is_dying(&scene);
        if (dying && core_now() - since > DYING)
            error = core_fail(MPI_ERR_FILE_IN_USE,
                              "some ranks of a job that has %s open are dead, and some are not",
                              recovery->file);
        else if (!error && !dying)
            error = act(&scene);
        CORE_KEEPING_MESSAGE(cache_scene_leave(&scene));
        if (error || !dying)
            return error;
        cache_back_off(round, &random);
    }
}
