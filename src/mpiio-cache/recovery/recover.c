/* Deciding what becomes of each dead cache of a file, and telling the user. */
#include "core/base/job.h"
#include "mpiio-cache/recovery/apply.h"
#include "mpiio-cache/recovery/scan.h"

#include <inttypes.h>
#include <stdlib.h>

/* A killed job's ranks do not all end at once. */
#define DYING (2 * CORE_SECOND)

#define ASIDE "they are set aside: `mpipmem recover --force` applies them, `mpipmem rm` drops them"

/* Files to recover. */
struct names {
    char **list;
    size_t count;
};

/* Caches to drop, each with the name under which the stores know it. */
struct superseded {
    struct superseded *next;
    uint64_t cache;
    char name[];
};

/* What one file's recovery leaves to be done under other names. */
struct sequel {
    struct names renamed;
    struct superseded *superseded;
};

/* One look at the file's remains, under the stores' locks. */
struct pass {
    struct cache_inventory inventory;
    struct cache_remains *list;
    size_t count;
    struct sequel *sequel;
};

static int add_name(struct names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (strcmp(names->list[i], name) == 0)
            return 0;
    }
    char **list = (char **)core_grow((void *)names->list, names->count, sizeof *list);
    if (list)
        names->list = list;
    if (!list || !(list[names->count] = strdup(name)))
        return core_fail_memory();
    names->count++;
    return 0;
}

static void free_names(struct names *names)
{
    for (size_t i = 0; i < names->count; i++)
        free(names->list[i]);
    free((void *)names->list);
}

static int add_superseded(struct sequel *sequel, uint64_t cache, const char *name)
{
    struct superseded *added = malloc(sizeof *added + strlen(name) + 1);
    if (!added)
        return core_fail_memory();
    *added = (struct superseded){sequel->superseded, cache};
    memcpy(added->name, name, strlen(name) + 1);
    sequel->superseded = added;
    return 0;
}

/* ---- What the remains call for ---- */

static bool has_data(const struct cache_remains *remains)
{
    return remains->evidence.committed || remains->missing;
}

static bool is_unprotected(const struct cache_remains *remains)
{
    return remains->sample && !remains->sample->levels;
}

/* Whether setting them aside was cut short, or some store was out of reach then. */
static bool is_partly_aside(const struct cache_remains *remains)
{
    for (const struct cache_found *at = remains->found; at < remains->found + remains->count;
         at++) {
        if (at->finding.state == CACHE_ACTIVE)
            return true;
    }
    return remains->marker;
}

/* Whether the open made the file, and has left it with nothing committed. */
static bool is_stillborn(const struct cache_inventory *inventory,
                         const struct cache_remains *remains)
{
    bool dead = remains->count || remains->missing ||
                (remains->marker && cache_marker_is_near(remains->marker));
    return remains->creating && dead && inventory->exists && !inventory->file.size &&
           (!remains->sample || !remains->scope.committed);
}

/* Whether the job itself put another file in this one's place, and all of that one is at hand. */
static bool has_successor(const struct pass *pass, const struct cache_remains *remains)
{
    const char *reason;
    if (remains->live || remains->verdict != CACHE_REPLACED || !remains->marker)
        return false;
    for (const struct cache_remains *at = pass->list; at < pass->list + pass->count; at++) {
        if (at->job == remains->job && !at->live && !at->aside && !at->missing &&
            !is_unprotected(at) && cache_consequence_of(at->verdict, &reason) == CACHE_APPLY)
            return true;
    }
    return false;
}

/* Whether the file has no names left but the links that were kept when the job replaced it. */
static bool is_only_kept(const struct cache_inventory *inventory, const struct backend_id *file)
{
    const struct cache_markers *markers = &inventory->markers;
    char path[BACKEND_NAME_MAX];
    uint32_t kept = 0, links = 0;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        struct backend_stat status;
        if (at->id.kind == CACHE_MARKER_KEPT && !cache_marker_path(at->beside, at->id, path) &&
            !backend_stat(path, &status) && backend_id_matches(&status.id, file)) {
            kept++;
            links = status.links;
        }
    }
    return kept && kept == links;
}

/* A successor alone proves nothing: the job may have moved the older file to another directory. */
static bool is_superseded(const struct pass *pass, const struct cache_remains *remains)
{
    return has_successor(pass, remains) &&
           is_only_kept(&pass->inventory, &remains->marker->body.file);
}

/* The marker by which the cache's file once took this name, or NULL. */
static const struct cache_marker *find_forwarding(const struct cache_inventory *inventory,
                                                  const struct cache_remains *remains)
{
    const struct cache_markers *markers = &inventory->markers;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache == remains->cache && at->id.kind == CACHE_MARKER_MOVED && at->whole &&
            strcmp(at->beside, inventory->recovery->file) == 0 &&
            strcmp(at->body.name, at->beside) != 0)
            return at;
    }
    return NULL;
}

/* Names the files that the program had replaced or deleted, and that are kept for it. */
static const char *describe_kept(const struct cache_inventory *inventory,
                                 const struct cache_remains *remains)
{
    static _Thread_local char text[BACKEND_NAME_MAX + 100];
    char directory[BACKEND_NAME_MAX];
    const struct cache_markers *markers = &inventory->markers;
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache == remains->cache && at->id.kind == CACHE_MARKER_KEPT &&
            !cache_marker_directory(at->beside, directory)) {
            snprintf(text, sizeof text,
                     ". What the program replaced or deleted meanwhile is whole, as %s/*.kept",
                     directory);
            return text;
        }
    }
    return "";
}

/* With pmem_recover=strict, nothing is touched unless all of it can be recovered. */
static int check(const struct cache_inventory *inventory, const struct cache_remains *remains)
{
    const struct cache_recovery *recovery = inventory->recovery;
    const char *reason;
    enum cache_consequence consequence = cache_consequence_of(remains->verdict, &reason);
    if (recovery->aim == CACHE_FORCE && remains->missing && !remains->count &&
        consequence != CACHE_NOT_ITS_OWN)
        return core_fail(MPI_ERR_IO, "there is no data to force into %s: %s", recovery->file,
                         remains->loss);
    if (recovery->aim != CACHE_RECOVER || recovery->hints->recover != CORE_RECOVER_STRICT ||
        remains->aside || !has_data(remains) || is_unprotected(remains) || consequence > CACHE_ASK)
        return 0;
    if (remains->missing && remains->marker && !remains->count &&
        !backend_are_siblings(remains->marker->body.name, recovery->file) &&
        !backend_id_matches(&remains->marker->body.file, &inventory->file.id))
        return core_fail(
            MPI_ERR_IO,
            "%s has unsynced data under its former name %s: move it back to recover it, "
            "or go on without that by pmem_recover=discard",
            recovery->file, remains->marker->body.name);
    if (remains->missing)
        return core_fail(
            MPI_ERR_IO,
            "unsynced data of %s is missing: %s%s. Recover where it can be reached, or go "
            "on without it by pmem_recover=partial, discard or version%s",
            recovery->file, remains->loss, remains->missing > 1 ? ", and more" : "",
            describe_kept(inventory, remains));
    if (consequence == CACHE_ASK)
        return core_fail(
            MPI_ERR_IO,
            "%s may have been changed since a crash left %" PRId64 " unsynced bytes. "
            "`mpipmem recover --force` applies them; pmem_recover=discard sets them aside",
            recovery->file, remains->bytes);
    return 0;
}

/* ---- Acting ---- */

static int leave_to_other_name(struct pass *pass, struct cache_remains *remains)
{
    const struct cache_recovery *recovery = pass->inventory.recovery;
    if (remains->verdict == CACHE_RENAMED)
        return add_name(&pass->sequel->renamed, remains->other_name);
    if (recovery->aim == CACHE_RECOVER_IF_PLAIN && remains->missing)
        return 0;
    if (remains->missing)
        core_warn("%s is opened as it is, but it is a copy of %s, which had unsynced writes of a "
                  "crashed job. To have those, run `mpipmem recover %s` and copy it again",
                  recovery->file, remains->other_name, remains->other_name);
    return cache_remains_remove(&pass->inventory, remains, false, NULL);
}

static int set_aside(struct pass *pass, struct cache_remains *remains, const char *reason,
                     bool lacking)
{
    struct cache_recovery *recovery = pass->inventory.recovery;
    core_warn("%s does not get the unsynced writes of a crashed job, as %s; %s%s", recovery->file,
              reason, remains->count ? ASIDE : "none of them is within reach",
              describe_kept(&pass->inventory, remains));
    recovery->incomplete = true;
    recovery->lacking |= lacking && recovery->hints->recover == CORE_RECOVER_VERSION;
    return cache_remains_set_aside(&pass->inventory, remains);
}

static void announce(const struct cache_inventory *inventory, const struct cache_remains *remains,
                     int64_t bytes)
{
    const char *file = inventory->recovery->file;
    bool touched = remains->verdict == CACHE_CONSISTENT && !remains->evidence.landed &&
                   inventory->file.mtime_ns > remains->last_write + CORE_SECOND / 10;
    if (!inventory->recovery->announces || (!bytes && remains->evidence.cut == INT64_MAX))
        return;
    core_warn("%s: recovered %" PRId64 " bytes that a crashed job had %s%s", file, bytes,
              cache_remains_has_flag(remains, CACHE_TRANSACTIONAL) ? "committed" : "written",
              touched
                  ? "; the file has a later time stamp, but a sample of those bytes shows no change"
                  : "");
}

static int remove_stillborn(struct pass *pass)
{
    struct cache_inventory *inventory = &pass->inventory;
    const char *file = inventory->recovery->file;
    store_persist_point();
    int error = backend_check(backend_remove(file), "remove", file);
    if (error)
        return error;
    core_warn("%s is removed: a crashed job had created it, and committed nothing", file);
    inventory->recovery->changed = true;
    inventory->exists = false;
    return backend_check(backend_flush_parent(file), "remove", file);
}

static int apply(struct pass *pass, struct cache_remains *remains)
{
    struct cache_inventory *inventory = &pass->inventory;
    struct cache_recovery *recovery = inventory->recovery;
    struct cache_stamp stamp = {inventory->file.ctime_ns, (int64_t)inventory->file.size};
    int64_t before = recovery->applied;
    bool stillborn = !remains->evidence.committed && is_stillborn(inventory, remains);
    /* Frames are right afterwards if all that changes the file is their own shard's records. */
    bool reusable = recovery->keeps_frames && inventory->exists && !recovery->changed &&
                    !remains->missing && !remains->has_intents && !remains->from_replica &&
                    !remains->scope.resized && remains->verdict >= CACHE_UNTOUCHED;
    int error = remains->evidence.committed ? cache_remains_apply(inventory, remains)
                : stillborn                 ? remove_stillborn(pass)
                                            : 0;
    if (error)
        return error;
    if (remains->missing) {
        core_warn("%s lacks unsynced writes of a crashed job: %s%s%s", recovery->file,
                  remains->loss, remains->missing > 1 ? ", and more" : "",
                  describe_kept(inventory, remains));
        recovery->incomplete = true;
    } else {
        announce(inventory, remains, recovery->applied - before);
    }
    /* Kept files that have outlasted all the rest are those of a drain that was given up. */
    bool whole = !remains->missing && (remains->count || remains->draining);
    return cache_remains_remove(inventory, remains, whole, reusable ? &stamp : NULL);
}

static int drop_unprotected(struct pass *pass, struct cache_remains *remains)
{
    struct cache_recovery *recovery = pass->inventory.recovery;
    core_warn("%s lacks writes of a job that crashed with no fail-safe level", recovery->file);
    recovery->incomplete = true;
    remains->missing = 0;
    return cache_remains_remove(&pass->inventory, remains, false, NULL);
}

static int resolve(struct pass *pass, struct cache_remains *remains)
{
    struct cache_inventory *inventory = &pass->inventory;
    const struct cache_recovery *recovery = inventory->recovery;
    const char *reason;
    enum cache_consequence consequence = cache_consequence_of(remains->verdict, &reason);
    bool forced = recovery->aim == CACHE_FORCE;
    if (remains->aside && !forced && !remains->finished)
        return is_partly_aside(remains) ? cache_remains_set_aside(inventory, remains) : 0;
    if (consequence == CACHE_NOT_ITS_OWN && (!remains->finished || !remains->count))
        return leave_to_other_name(pass, remains);
    /* Its file only passed through this name, and its data stays under the first. */
    const struct cache_marker *forwarding = find_forwarding(inventory, remains);
    if (forwarding && !remains->count && has_successor(pass, remains)) {
        (void)cache_marker_discard(forwarding); /* a reader may not be allowed to */
        return 0;
    }
    /* All that is known of it may be a live job's marker on a host whose locks do not reach here.
     */
    if (!remains->count && !remains->missing && remains->creating && inventory->exists &&
        !inventory->file.size && !is_stillborn(inventory, remains))
        return 0;
    if (!has_data(remains) || remains->finished)
        return apply(pass, remains);
    if (recovery->aim == CACHE_RECOVER_IF_PLAIN &&
        (remains->missing || consequence != CACHE_APPLY || is_unprotected(remains)))
        return 0;
    if (is_unprotected(remains) && !forced)
        return drop_unprotected(pass, remains);
    if (remains->missing && consequence <= CACHE_ASK)
        cache_file_disown(recovery->file);
    if (!forced && consequence != CACHE_APPLY)
        return set_aside(pass, remains, reason, consequence == CACHE_ASK);
    if (!forced && remains->missing && recovery->hints->recover != CORE_RECOVER_PARTIAL &&
        !is_stillborn(inventory, remains))
        return set_aside(pass, remains, remains->loss, true);
    return apply(pass, remains);
}

static bool is_unreadable_pool(const struct cache_inventory *inventory,
                               const struct cache_found *found)
{
    bool wanted = strcmp(found->finding.name, inventory->recovery->file) == 0;
    for (size_t i = 0; i < inventory->markers.count; i++)
        wanted |= inventory->markers.list[i].id.job == found->finding.job;
    return wanted && !found->finding.cache;
}

/* Whether its file had left the name before the one there was replaced. It may have been moved. */
static bool was_displaced(const struct cache_recovery *recovery,
                          const struct cache_remains *remains)
{
    const struct backend_stat *replaced = recovery->replaced;
    return replaced && remains->sample && remains->evidence.committed &&
           (!replaced->mode || cache_is_replaced(&remains->sample->file, &replaced->id));
}

static int drop(struct pass *pass)
{
    struct cache_inventory *inventory = &pass->inventory;
    struct cache_recovery *recovery = inventory->recovery;
    int error = 0;
    for (struct cache_remains *at = pass->list; at < pass->list + pass->count && !error; at++) {
        if (at->live || (at->aside && recovery->aim != CACHE_DROP_ALL) ||
            at->verdict == CACHE_RENAMED || (recovery->only && at->cache != recovery->only))
            continue;
        if (was_displaced(recovery, at)) {
            error = set_aside(pass, at, "they are for a file that was moved or deleted", false);
            continue;
        }
        if (at->verdict != CACHE_COPIED)
            at->verdict = CACHE_REWRITTEN;
        recovery->dropped += at->bytes;
        error = recovery->aim == CACHE_SET_ASIDE && has_data(at)
                    ? cache_remains_set_aside(inventory, at)
                    : cache_remains_remove(inventory, at, false, NULL);
    }
    if (error || recovery->aim != CACHE_DROP_ALL)
        return error;
    for (size_t i = 0; i < inventory->count; i++)
        recovery->dead += is_unreadable_pool(inventory, &inventory->found[i]);
    return cache_inventory_ask(inventory, &(struct cache_round){{.operation = CACHE_AGENT_REMOVE},
                                                                inventory->found,
                                                                inventory->count,
                                                                is_unreadable_pool,
                                                                NULL,
                                                                0});
}

static int act(struct pass *pass)
{
    struct cache_inventory *inventory = &pass->inventory;
    struct cache_recovery *recovery = inventory->recovery;
    struct cache_remains *end = pass->list + pass->count;
    int error = 0;
    /* Applying one cache's records changes the file, so all are judged first. */
    for (struct cache_remains *at = pass->list; at < end && !error; at++) {
        recovery->live += at->live;
        recovery->aside += !at->live && at->aside;
        recovery->dead += !at->live && !at->aside;
        if (!at->live && recovery->aim != CACHE_PROBE &&
            !(error = cache_remains_judge(inventory, at)))
            error = check(inventory, at);
    }
    if (error || recovery->aim >= CACHE_PROBE)
        return error || recovery->aim == CACHE_PROBE ? error : drop(pass);
    for (struct cache_remains *at = pass->list; at < end; at++)
        at->superseded = is_superseded(pass, at);
    for (struct cache_remains *at = pass->list; at < end && !error; at++)
        error = at->live || at->superseded ? 0 : resolve(pass, at);
    /* These go last, with the older checkpoints that were kept for them. */
    for (struct cache_remains *at = pass->list; at < end && !error; at++) {
        if (at->superseded && !(error = cache_remains_remove(inventory, at, true, NULL)))
            error = add_superseded(pass->sequel, at->cache, at->marker->body.name);
    }
    return error;
}

/* ---- The whole ---- */

enum next { DONE, LOOK_FURTHER, WAIT };

static enum next plan_next(const struct pass *pass, bool near)
{
    enum next next = DONE;
    for (const struct cache_remains *at = pass->list; at < pass->list + pass->count; at++) {
        if (near && !at->live && !at->complete && !(at->sample && at->finished))
            return LOOK_FURTHER;
        next = at->dying ? WAIT : next;
    }
    return next;
}

static int recover_one(struct cache_recovery *recovery, struct sequel *sequel)
{
    uint64_t random = core_unique();
    bool near = recovery->near_first;
    for (int64_t since = core_now(), round = 0;; round++) {
        struct pass pass = {.sequel = sequel};
        int error = cache_inventory_take(&pass.inventory, recovery, near);
        if (!error)
            error = cache_remains_list(&pass.inventory, &pass.list, &pass.count);
        enum next next = error ? DONE : plan_next(&pass, near);
        if (next == WAIT && (core_now() - since > DYING || recovery->aim == CACHE_RECOVER_IF_PLAIN))
            error = core_fail(MPI_ERR_FILE_IN_USE,
                              "some ranks of a job that has %s open are dead, and some are not",
                              recovery->file);
        if (!error && next == DONE)
            error = act(&pass);
        cache_remains_free(pass.list, pass.count);
        CORE_KEEPING_MESSAGE(cache_inventory_leave(&pass.inventory));
        if (error || next == DONE)
            return error;
        near = near && next != LOOK_FURTHER;
        if (next == WAIT)
            core_back_off((int)round, &random);
    }
}

int cache_recover(struct cache_recovery *recovery)
{
    struct sequel sequel = {0};
    char directory[BACKEND_NAME_MAX];
    int error = recover_one(recovery, &sequel);
    /* A kill or a power cut may have left the markers' directory empty. */
    if (recovery->aim != CACHE_PROBE && !cache_marker_directory(recovery->file, directory))
        backend_rmdir(directory);
    /* A file that has only passed through this name leaves a marker here, which goes last. */
    if (!error && sequel.renamed.count)
        error = add_name(&sequel.renamed, recovery->file);
    /* Its own open will deal with whatever is not plain. */
    for (size_t i = 0, count = sequel.renamed.count; i < count && !error; i++)
        recover_one(&(struct cache_recovery){sequel.renamed.list[i], recovery->hints,
                                             CACHE_RECOVER_IF_PLAIN, .announces = true,
                                             .near_first = recovery->near_first},
                    &sequel);
    free_names(&sequel.renamed);
    for (struct superseded *at; (at = sequel.superseded); free(at)) {
        sequel.superseded = at->next;
        if (!error)
            recover_one(&(struct cache_recovery){at->name, recovery->hints, CACHE_DROP,
                                                 .only = at->cache,
                                                 .near_first = recovery->near_first},
                        &sequel);
    }
    return error;
}

/* ---- Without a name ---- */

struct listing {
    const char *directory;
    struct names *names;
    bool first_shards; /* only files of which this host has that one, so that one host leads */
    bool passed_over;  /* some other shard */
};

static const char *below(const char *name, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(name, directory, length) == 0 && name[length] == '/' ? name + length + 1 : NULL;
}

/* The name of the source's file if its job started in `directory`, perhaps under a former name. */
static const char *name_for(const struct cache_source *source, const char *directory,
                            char moved[BACKEND_NAME_MAX])
{
    const char *name = source->finding.name;
    if (!source->directory)
        return below(name, directory) ? name : NULL;
    if (strcmp(source->directory, directory) == 0)
        return name;
    struct backend_stat status;
    const char *rest = below(name, source->directory);
    return rest && !backend_join(directory, rest, moved) && !backend_peek(moved, &status) &&
                   backend_id_matches(&status.id, &source->finding.file)
               ? moved
               : NULL;
}

static int list_source(struct cache_source *source, void *context)
{
    struct listing *listing = context;
    const struct cache_finding *finding = &source->finding;
    char moved[BACKEND_NAME_MAX];
    if (finding->condition == CACHE_LIVE || !finding->described ||
        !(finding->flags & CACHE_WRITABLE) || finding->state == CACHE_ASIDE ||
        finding->state == CACHE_RETAINED)
        return 0;
    const char *name = name_for(source, listing->directory, moved);
    bool passed_over = name && listing->first_shards && finding->index;
    listing->passed_over |= passed_over;
    return name && !passed_over ? add_name(listing->names, name) : 0;
}

static int list_store(const struct store *store, void *listing)
{
    return cache_scan(store, &(struct cache_scan){0}, list_source, listing);
}

bool cache_recover_directory(const struct core_hints *hints, const char *directory,
                             bool first_shards)
{
    struct names names = {0};
    struct listing listing = {directory, &names, first_shards, false};
    store_each(hints->path, hints->flush, list_store, &listing);
    for (size_t i = 0; i < names.count; i++)
        cache_recover(&(struct cache_recovery){names.list[i], hints, CACHE_RECOVER_IF_PLAIN,
                                               .announces = true, .keeps_frames = hints->cache,
                                               .near_first = true});
    free_names(&names);
    return listing.passed_over;
}
