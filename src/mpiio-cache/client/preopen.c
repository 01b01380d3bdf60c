/* What comes before a file is opened: other jobs, recovery, and going back to a version. */
#include "mpiio-cache/client/preopen.h"

#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "core/rpc/stores.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/recovery/recover.h"
#include "mpiio-cache/recovery/scan.h"
#include "snapshot/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* A killed job's ranks outlive its launcher by a moment. A reader, who takes nothing, waits less.
 */
#define DYING (2 * CORE_SECOND)
#define DYING_FOR_READER (CORE_SECOND / 2)

/* For a drain that no longer changes the file. */
#define STALL (30 * CORE_SECOND)

/* ---- What the stores and the markers say ---- */

/* Each is the greatest that any rank has. */
enum sight {
    NAMELESS,
    DEAD,       /* something needs recovery */
    WRITER,     /* another job has the file open for writing in one of these stores */
    DIRTY,      /* and it has records there */
    NOT_OPEN,   /* some store does not have it open for this job */
    DRAINING,   /* a live cache has synced data on its way */
    UNMARKABLE, /* the file can be written, but its directory cannot */
    ID,
    IMPATIENT,
    SIGHTS
};

struct look {
    const char *file;
    const struct backend_stat *status; /* NULL if there is no such file */
    int64_t sights[SIGHTS];
};

static int see_finding(struct cache_source *source, void *context)
{
    struct look *look = context;
    const struct cache_finding *finding = &source->finding;
    bool same = look->status && !backend_id_differs(&finding->file, &look->status->id);
    if (finding->condition != CACHE_LIVE) {
        look->sights[DEAD] |=
            finding->described && (finding->state != CACHE_ASIDE || (finding->orphaned && same));
    } else if (same && !finding->copy && finding->state == CACHE_ACTIVE) {
        bool own = finding->job == core_job.id;
        look->sights[NOT_OPEN] &= !own;
        look->sights[WRITER] |= !own && finding->flags & CACHE_WRITABLE;
    }
    return 0;
}

static void look_in_store(const struct core_hints *hints, struct look *look, bool with_own)
{
    char path[PATH_MAX];
    struct store *store = NULL;
    struct cache_scan scan = {look->file, look->status ? &look->status->id : NULL,
                              .with_own_job = with_own};
    look->sights[NOT_OPEN] = true;
    if (!core_path_expand(hints->path, path) && !store_open(path, hints->flush, false, &store))
        cache_scan(store, &scan, see_finding, look);
    store_close(store);
}

bool cache_store_has_open(const struct core_hints *hints, const char *file,
                          const struct backend_stat *status)
{
    struct look look = {file, status, {0}};
    look_in_store(hints, &look, true);
    return !look.sights[NOT_OPEN];
}

static void look_at_markers(struct look *look, uint64_t own)
{
    struct cache_markers markers = {0};
    /* A sync, which has a cache of its own, has no time to search the directory. */
    look->sights[DEAD] |=
        cache_markers_follow(look->file, own ? NULL : look->status, own, &markers) != 0;
    for (size_t i = 0; i < markers.count; i++) {
        const struct cache_marker *marker = &markers.list[i];
        if (marker->id.kind >= CACHE_MARKER_SPILL)
            continue;
        bool same = look->status && !backend_id_differs(&marker->body.file, &look->status->id);
        bool live = marker->holder == CACHE_HOLDER_LIVE;
        look->sights[DEAD] |= !live;
        look->sights[DIRTY] |= live && same && marker->id.kind == CACHE_MARKER_DIRTY;
        look->sights[DRAINING] |= live && same && marker->id.kind == CACHE_MARKER_DRAINING;
    }
    cache_markers_free(&markers);
}

int cache_await_drains(const char *file, uint64_t own)
{
    struct backend_stat status, before = {0};
    backend_revalidate_parent(file);
    for (int64_t since = core_now(), changed = since; cache_markers_exist(file);
         core_pause(since)) {
        struct look look = {file, backend_stat(file, &status) ? NULL : &status, {0}};
        look_at_markers(&look, own);
        if (!look.sights[DRAINING])
            break;
        if (status.mtime_ns != before.mtime_ns || status.size != before.size)
            changed = core_now();
        before = status;
        if (core_now() - changed > STALL)
            return core_fail(MPI_ERR_FILE_IN_USE,
                             "synced data of %s is missing: another open's drain has not got on "
                             "for %d s. Try again once that job has ended",
                             file, (int)(STALL / CORE_SECOND));
    }
    return 0;
}

/* ---- Recovery ---- */

static int recover_for(const int *ranks, const char *patterns, int count,
                       struct cache_recovery *recovery)
{
    struct cache_other_path *others = calloc(count, sizeof *others);
    if (!others)
        return core_fail_memory();
    for (int i = 1; i < count && patterns; i++) {
        const char *pattern = patterns + (size_t)i * PATH_MAX;
        if (strcmp(pattern, patterns) != 0 && ranks[i] != MPI_UNDEFINED)
            others[recovery->other_count++] = (struct cache_other_path){ranks[i], pattern};
    }
    recovery->others = others;
    int error = cache_recover(recovery);
    recovery->others = NULL;
    recovery->other_count = 0;
    free(others);
    return error;
}

/* Collective: rank 0 leads a recovery, and the others serve it while they wait. */
static int recover_together(const struct cache_opening *opening, struct cache_recovery *recovery)
{
    struct core_context *context = opening->context;
    int64_t hash = (int64_t)(core_hash_text(opening->hints->path, 0) >> 1),
            bounds[] = {hash, -hash};
    int error = core_context_agree(context, 0, bounds, 2);
    bool varied = bounds[0] != -bounds[1];
    char *patterns = varied ? calloc(context->rank ? 1 : context->size, PATH_MAX) : NULL;
    int *ranks = NULL;
    if (!error && varied)
        error = patterns ? core_world_ranks(opening->comm, &ranks) : core_fail_memory();
    if (!(error = core_context_agree(context, error, NULL, 0))) {
        if (varied)
            PMPI_Gather(opening->hints->path, PATH_MAX, MPI_BYTE, patterns, PATH_MAX, MPI_BYTE, 0,
                        opening->comm);
        error = context->rank ? 0 : recover_for(ranks, patterns, context->size, recovery);
        int64_t lacking = recovery->lacking;
        error = core_context_agree(context, error, &lacking, 1);
        recovery->lacking = lacking;
    }
    free(ranks);
    free(patterns);
    return error;
}

/* Collective. */
static int recover(struct cache_opening *opening, bool *lacking)
{
    struct cache_recovery recovery = {
        .file = opening->file,
        .hints = opening->hints,
        .aim = CACHE_RECOVER,
        .announces = true,
        .keeps_frames = opening->hints->cache,
        .near_first = opening->context->size == 1 && !opening->unmarkable,
    };
    int error = recover_together(opening, &recovery);
    opening->recovered |= recovery.changed;
    *lacking |= recovery.lacking;
    /* Programs often pass over the code that MPI_File_open returns. */
    if (error && opening->context->rank == 0)
        core_warn_once("%s", core_message());
    return error;
}

int cache_forget(const char *name, const struct backend_stat *deleted,
                 const struct core_hints *hints)
{
    char file[BACKEND_NAME_MAX];
    if (backend_canonical(name, file))
        return 0;
    struct look look = {.file = file};
    look_at_markers(&look, 0);
    look_in_store(hints, &look, false);
    return look.sights[DEAD]
               ? cache_recover(&(struct cache_recovery){
                     .file = file, .hints = hints, .aim = CACHE_DROP, .replaced = deleted})
               : 0;
}

/* ---- Versions ---- */

enum { WANTED, PRESENT, FACTS };

/*
 * Collective. `latest` asks for no version if there is none, so that one command line serves for a
 * first run and for its restarts.
 */
static int find_version(const struct cache_opening *opening, int64_t version, int64_t facts[FACTS])
{
    bool first = opening->context->rank == 0;
    int error = 0;
    facts[WANTED] = first && version != CORE_VERSION_LATEST;
    facts[PRESENT] = first && !backend_stat(opening->file, &(struct backend_stat){0});
    if (first && !facts[WANTED]) {
        struct snapshot_series *series = NULL;
        int64_t *versions = NULL;
        size_t count = 0;
        if (!(error = snapshot_open(MPI_COMM_NULL, opening->file, opening->hints, &series)))
            error = snapshot_list(series, &versions, &count);
        facts[WANTED] = count > 0;
        free(versions);
        snapshot_close(series);
    }
    return core_context_agree(opening->context, error, facts, FACTS);
}

/* Collective. */
static int restore(const struct cache_opening *opening, int64_t version, const char *target)
{
    struct snapshot_series *series = NULL;
    int error = core_agree(opening->comm,
                           snapshot_open(opening->comm, opening->file, opening->hints, &series));
    if (!error)
        error = snapshot_restore(series, version, target);
    snapshot_close(series);
    return error;
}

/* Collective. If cut short, the next open finds the file replaced and sets the old data aside. */
static int roll_back(const struct cache_opening *opening, int64_t version, bool drops)
{
    struct cache_recovery recovery = {opening->file, opening->hints, .aim = CACHE_PROBE};
    int error = recover_together(opening, &recovery);
    if (!error && recovery.live)
        error = core_fail(MPI_ERR_FILE_IN_USE, "%s cannot go back to a version while it is open",
                          opening->file);
    struct backend_stat replaced;
    if (opening->context->rank > 0 || backend_stat(opening->file, &replaced))
        replaced = (struct backend_stat){0};
    if ((error = core_context_agree(opening->context, error, NULL, 0)) ||
        (error = restore(opening, version, NULL)))
        return error;
    recovery.aim = CACHE_DROP;
    recovery.replaced = &replaced;
    return drops ? recover_together(opening, &recovery) : 0;
}

/* Collective, under pmem_recover=version, once recovery has found that data is missing. */
static int fall_back_on_version(struct cache_opening *opening)
{
    int64_t facts[FACTS];
    int error = find_version(opening, CORE_VERSION_LATEST, facts);
    if (error || !facts[WANTED] || (error = roll_back(opening, CORE_VERSION_LATEST, false)))
        return error;
    if (opening->context->rank == 0)
        core_warn("%s has gone back to its newest version", opening->file);
    struct cache_recovery recovery = {opening->file, opening->hints, .aim = CACHE_SET_ASIDE};
    return recover_together(opening, &recovery);
}

int cache_copy_version(const struct cache_opening *opening, char copy[BACKEND_NAME_MAX])
{
    const char *file = opening->file;
    copy[0] = '\0';
    if (!(opening->amode & MPI_MODE_RDONLY) || opening->hints->version == CORE_VERSION_AS_IS ||
        !strchr(file, '/'))
        return 0;
    snprintf(copy, BACKEND_NAME_MAX, "%.*s/.mpipmem-version-%016" PRIx64,
             (int)(strrchr(file, '/') - file), file, opening->id);
    return restore(opening, opening->hints->version, copy);
}

/* ---- Preparing ---- */

/* Collective. */
static int look_around(struct cache_opening *opening, int64_t since, struct look *look)
{
    struct backend_stat status;
    bool first = opening->context->rank == 0, reading = opening->amode & MPI_MODE_RDONLY;
    *look = (struct look){opening->file, NULL, {[NAMELESS] = !*opening->file}};
    if (*opening->file) {
        look->status = backend_stat(opening->file, &status) ? NULL : &status;
        look_in_store(opening->hints, look, false);
    }
    if (first && *opening->file) {
        look_at_markers(look, 0);
        look->sights[UNMARKABLE] = look->status && backend_is_in_closed_directory(opening->file);
        look->sights[ID] = (int64_t)(core_unique() >> 1 | 1);
        look->sights[IMPATIENT] = core_now() - since > (reading ? DYING_FOR_READER : DYING);
    }
    look->status = NULL;
    return core_context_agree(opening->context, 0, look->sights, SIGHTS);
}

/* Collective: waits for another job that may be dying, or that has the file for good. */
static int look_patiently(struct cache_opening *opening, struct look *look)
{
    bool reading = opening->amode & MPI_MODE_RDONLY;
    uint64_t random = core_unique();
    for (int64_t since = core_now(), round = 0;; core_back_off((int)round++, &random)) {
        int error = look_around(opening, since, look);
        bool in_use = look->sights[WRITER] && (!reading || look->sights[DIRTY]);
        if (error || !in_use || (look->sights[IMPATIENT] && (reading || !opening->hints->cache)))
            return error;
        if (look->sights[IMPATIENT])
            return core_fail(MPI_ERR_FILE_IN_USE,
                             "another job has %s open for writing through the same store: wait for "
                             "it, or give this job a pmem_path of its own",
                             opening->file);
    }
}

/* Collective. An open that will join the cache finds the data there, and need not wait. */
static int await_drains(struct cache_opening *opening)
{
    struct backend_stat status;
    int64_t apart = backend_stat(opening->file, &status) ||
                    !cache_store_has_open(opening->hints, opening->file, &status);
    int error = core_context_agree(opening->context, 0, &apart, 1);
    if (error || !apart)
        return error;
    error = opening->context->rank ? 0 : cache_await_drains(opening->file, 0);
    return core_context_agree(opening->context, error, NULL, 0);
}

/* Collective: brings the file up to what was promised. */
static int bring_up_to_date(struct cache_opening *opening, struct look *look)
{
    bool lacking = false;
    int error = 0;
    /* A drain may end in its job's death. */
    if (look->sights[DRAINING] && !(error = await_drains(opening)))
        error = look_around(opening, core_now(), look);
    if (!error && (look->sights[DEAD] || opening->unmarkable))
        error = recover(opening, &lacking);
    return error || !lacking ? error : fall_back_on_version(opening);
}

static struct cache_marker_id creating_id(const struct cache_opening *opening)
{
    return (struct cache_marker_id){core_job.id, opening->id, 0, CACHE_MARKER_CREATING};
}

/* It comes before the file does, so that no crash leaves an empty one that nobody committed. */
static void mark_creating(struct cache_opening *opening)
{
    const struct core_hints *hints = opening->hints;
    if (!(opening->amode & MPI_MODE_CREATE) || !hints->cache ||
        hints->commit == CORE_COMMIT_WRITE ||
        backend_stat(opening->file, &(struct backend_stat){0}) != -ENOENT)
        return;
    struct cache_marking marking = {creating_id(opening), opening->file,        opening->file,
                                    .mode = 0666,         .store = hints->path, .flush = true};
    opening->creating = !cache_marker_create(&marking);
    opening->creating_lock = marking.lock;
}

void cache_opening_end(struct cache_opening *opening)
{
    if (opening->creating)
        cache_marker_remove(opening->file, creating_id(opening), &opening->creating_lock);
    opening->creating = false;
}

static int prepare_named(struct cache_opening *opening, struct look *look)
{
    struct core_hints *hints = opening->hints;
    int64_t facts[FACTS] = {0};
    int error =
        hints->version == CORE_VERSION_AS_IS ? 0 : find_version(opening, hints->version, facts);
    if (error)
        return error;
    if (!facts[WANTED]) {
        hints->version = CORE_VERSION_AS_IS;
        return bring_up_to_date(opening, look);
    }
    if (!(opening->amode & MPI_MODE_RDONLY) || !facts[PRESENT])
        return roll_back(opening, hints->version, true);
    if (!hints->cache)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "pmem_version on a read-only open needs the cache");
    return 0;
}

int cache_prepare(struct cache_opening *opening)
{
    struct look look;
    if (backend_canonical(opening->name, opening->file))
        *opening->file = '\0';
    int error = look_patiently(opening, &look);
    opening->id = look.sights[ID];
    opening->unmarkable = look.sights[UNMARKABLE];
    /* The open itself will say what is wrong with a name that makes no sense. */
    if (error || look.sights[NAMELESS] || (error = prepare_named(opening, &look)))
        return error;
    if (opening->context->rank > 0)
        return 0;
    if (opening->unmarkable && opening->hints->cache && !(opening->amode & MPI_MODE_RDONLY))
        core_warn_once("cannot create a marker beside %s: after a crash, only a job that reaches "
                       "this one's stores will know of unsynced data",
                       opening->file);
    mark_creating(opening);
    return 0;
}
