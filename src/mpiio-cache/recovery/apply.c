#include "mpiio-cache/recovery/apply.h"

#include "core/base/job.h"
#include "mpiio-cache/recovery/replay.h"

static int ask(const struct cache_inventory *inventory, const struct cache_remains *remains,
               struct cache_agent_head head,
               bool (*wanted)(const struct cache_inventory *, const struct cache_found *))
{
    struct cache_round round = {head, remains->found, remains->count, wanted, NULL, 0};
    int error = cache_inventory_ask(inventory, &round);
    inventory->recovery->applied += round.bytes;
    return error;
}

static int amend(const struct cache_inventory *inventory, const struct cache_remains *remains,
                 struct cache_amendment amendment)
{
    return ask(inventory, remains,
               (struct cache_agent_head){CACHE_AGENT_AMEND, .amendment = amendment}, NULL);
}

/* Every copy is as it was read for good, and knows what is committed, before anything changes (I9).
 */
static int settle(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    if (remains->settled)
        return 0;
    remains->settled = true;
    int error =
        ask(inventory, remains, (struct cache_agent_head){.operation = CACHE_AGENT_SETTLE}, NULL);
    if (error || remains->scope.committed == UINT32_MAX)
        return error;
    return amend(inventory, remains,
                 (struct cache_amendment){.decided = true, .committed = remains->scope.committed});
}

static bool is_denied(int error)
{
    return error == MPI_ERR_ACCESS || error == MPI_ERR_READ_ONLY;
}

/* ---- Applying ---- */

static int truncate_file(const char *name, const struct cache_evidence *evidence)
{
    struct backend_file *file = NULL;
    struct backend_stat status;
    int error = cache_open_to_write(name, 0, &file), failed = 0;
    store_persist_point();
    if (!error && !(failed = backend_fstat(file, &status)) && (int64_t)status.size > evidence->cut)
        failed = backend_truncate(file, evidence->cut);
    if (!error && !failed && !(failed = backend_truncate(file, evidence->size)))
        failed = backend_flush(file);
    backend_close(file);
    return error ? error : backend_check(failed, "resize", name);
}

static int create_file(const char *name)
{
    struct backend_file *file = NULL;
    int error = cache_open_to_write(name, BACKEND_CREATE, &file);
    backend_close(file);
    return error ? error : backend_check(backend_flush_parent(name), "create", name);
}

static bool has_records(const struct cache_inventory *inventory, const struct cache_found *found)
{
    return cache_is_chosen(inventory, found) && found->finding.has_records;
}

static bool has_intents(const struct cache_inventory *inventory, const struct cache_found *found)
{
    return cache_is_chosen(inventory, found) && found->finding.has_intents;
}

static int apply_in_order(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    const struct cache_recovery *recovery = inventory->recovery;
    int error = settle(inventory, remains);
    if (!error && !inventory->exists)
        error = create_file(recovery->file);
    /* The cut is done, and known everywhere to be, before any data that came after it (I10). */
    if (!error && remains->evidence.cut != INT64_MAX &&
        !(error = truncate_file(recovery->file, &remains->evidence)))
        error = amend(inventory, remains,
                      (struct cache_amendment){.truncated = remains->scope.committed});
    if (!error)
        error = ask(inventory, remains,
                    (struct cache_agent_head){CACHE_AGENT_REPLAY, .scope = remains->scope},
                    has_records);
    /* The records are retired first, or the intents' bytes would look foreign to them. */
    if (error || !remains->has_intents ||
        (error = amend(inventory, remains, (struct cache_amendment){.replayed = true})))
        return error;
    /* With no other record, no evidence has vouched for the file. */
    bool always =
        remains->has_records || remains->verdict == CACHE_UNTOUCHED || recovery->aim == CACHE_FORCE;
    return ask(inventory, remains, (struct cache_agent_head){CACHE_AGENT_FULFIL, .flag = always},
               has_intents);
}

int cache_remains_apply(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    inventory->recovery->changed = true;
    int error = apply_in_order(inventory, remains);
    if (!error)
        return 0;
    return core_fail(error, "%s; its unsynced data stays in the cache%s", core_message(),
                     is_denied(error) ? ", for an open that may write the file" : "");
}

/* ---- Clearing away ---- */

static int remove_markers(const struct cache_inventory *inventory,
                          const struct cache_remains *remains, enum cache_marker_kind last)
{
    const struct cache_markers *markers = &inventory->markers;
    int error = 0;
    for (const struct cache_marker *at = markers->list;
         at < markers->list + markers->count && !error; at++) {
        if (at->id.cache != remains->cache || at->id.kind > last)
            continue;
        /* A copy's markers may lead to the original's. */
        if (remains->verdict == CACHE_COPIED &&
            !backend_are_siblings(at->beside, inventory->recovery->file))
            continue;
        /* They are gone for good before the sources are, which they would claim to be lost. */
        if (!(error = cache_marker_discard(at)) && at->id.kind == CACHE_MARKER_DIRTY)
            cache_marker_flush_removal(at->beside);
    }
    return error;
}

static bool is_read(const struct cache_inventory *inventory, const struct cache_found *found)
{
    (void)inventory;
    return found->finding.condition == CACHE_DEAD;
}

static bool is_unread(const struct cache_inventory *inventory, const struct cache_found *found)
{
    return !is_read(inventory, found);
}

static bool has_frames(const struct cache_inventory *inventory, const struct cache_found *found)
{
    return is_read(inventory, found) && !found->finding.copy &&
           inventory->locations[found->location].site.own;
}

int cache_remains_remove(const struct cache_inventory *inventory, struct cache_remains *remains,
                         bool whole, const struct cache_stamp *stamp)
{
    /* What could not be read may still be worth something to the user. */
    bool keeps_unread = remains->missing && inventory->recovery->aim == CACHE_RECOVER;
    struct cache_agent_head head = {CACHE_AGENT_AMEND, .amendment.state = CACHE_FINISHED};
    int error = settle(inventory, remains);
    if (!error && stamp && core_job.started)
        error =
            ask(inventory, remains,
                (struct cache_agent_head){CACHE_AGENT_KEEP_FRAMES, .stamp = *stamp}, has_frames);
    /* All say that the cache is finished before any goes, so none can seem to be lost (I13). */
    if (!error)
        error = ask(inventory, remains, head, keeps_unread ? is_read : NULL);
    head.amendment.state = CACHE_ASIDE;
    if (!error && keeps_unread)
        error = ask(inventory, remains, head, is_unread);
    if (!error)
        error = remove_markers(inventory, remains, whole ? CACHE_MARKER_KEPT : CACHE_MARKER_SPILL);
    /* Markers that a reader may not remove keep their sources, which say that nothing is lost. */
    if (error)
        return is_denied(error) ? 0 : error;
    return ask(inventory, remains, (struct cache_agent_head){.operation = CACHE_AGENT_REMOVE},
               keeps_unread ? is_read : NULL);
}

int cache_remains_set_aside(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    bool orphaned = remains->verdict == CACHE_DELETED || remains->verdict == CACHE_REPLACED;
    int error = settle(inventory, remains);
    if (!error)
        error =
            amend(inventory, remains,
                  (struct cache_amendment){CACHE_ASIDE, .orphaned = orphaned && !remains->missing});
    if (!error)
        error = remove_markers(inventory, remains,
                               remains->count ? CACHE_MARKER_LEFT : CACHE_MARKER_SPILL);
    return is_denied(error) ? 0 : error;
}

void cache_file_disown(const char *name)
{
    struct backend_file *file;
    if (!cache_open_to_write(name, 0, &file)) {
        backend_touch(file);
        backend_close(file);
    }
}
