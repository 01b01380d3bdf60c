#include "mpiio-cache/rpc/coordinator.h"

#include "core/base/job.h"
#include "mpiio-cache/rpc/steps.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/refresh.h"
#include "mpiio-cache/shard/table.h"
#include "mpiio-cache/shard/versions.h"

#include <errno.h>
#include <stdlib.h>

int cache_ask_coordinator(struct cache_shard *shard, enum cache_operation operation, int64_t a,
                          int64_t b)
{
    struct cache_head head = cache_head_of(shard, operation, a, b);
    /* Its host outlives every handle, and so is the one to drain in the background. */
    if (shard->policy.index || !shard->policy.background || !core_rpc_is_open())
        return cache_ask(shard, 0, head, NULL);
    return core_call(shard->policy.host, CORE_SERVICE_CACHE,
                     &(struct core_request){.head = &head, .head_size = sizeof head});
}

static uint64_t bit_of(uint32_t transaction)
{
    return (uint64_t)1 << transaction % 64;
}

/* ---- Draining a commit ---- */

/* Every shard has the transaction's changes of size, and this one makes them (I10). */
static int truncate_once(struct cache_shard *shard, uint32_t transaction)
{
    struct cache_control *control = shard->control;
    const struct cache_generation *generation = cache_generation(control, control->oldest);
    struct cache_header header;
    int64_t cut = generation->cut;
    if (control->oldest == control->current || generation->transaction != transaction ||
        cut == CACHE_UNCUT)
        return 0;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    cache_shard_save(shard, NULL);
    if (header.truncated < transaction)
        error = cache_file_resize_real(shard, cut, generation->size, false);
    return error ? error : cache_step(shard, CACHE_STEP_TRUNCATED, transaction, cut, NULL);
}

/* The stamp of the file as the drain left it, if the flush, which takes longer, has not moved it.
 */
static int restamp(struct cache_shard *shard, const struct backend_stat *drained)
{
    struct backend_stat status = *drained;
    bool sure;
    struct cache_stamp stamp = cache_stamp_of(drained, &sure);
    if (!sure && stamp.ctime % CORE_SECOND)
        core_sleep(CACHE_TICK);
    if (!backend_revalidate(shard->file, &status))
        cache_stamp_of(&status, &sure);
    if (!sure || !cache_stamp_matches(stamp, &status))
        return cache_step(shard, CACHE_STEP_REFRESH, false, 0, NULL);
    return cache_step(shard, CACHE_STEP_RESTAMP, stamp.ctime, stamp.size, NULL);
}

bool cache_name_for_versions(const struct cache_shard *shard, char name[BACKEND_NAME_MAX])
{
    const struct backend_id *id = &shard->control->identity.id;
    struct backend_stat status;
    int error = backend_name(shard->file, name);
    if (!error || error == -ENOENT)
        return !error;
    /* The name by which it was opened may be gone, or another file's, while a link remains. */
    snprintf(name, BACKEND_NAME_MAX, "%s", cache_shard_name(shard));
    error = backend_peek(name, &status);
    if (error ? error != -ENOENT : !backend_id_differs(id, &status.id))
        return true;
    char *other = backend_find_renamed(name, id);
    bool found = other;
    if (found)
        snprintf(name, BACKEND_NAME_MAX, "%s", other);
    /* Under a background drain, the link is the one that keeps a replaced file for a while. */
    else if (!shard->policy.background)
        core_warn_once("%s gets no more versions: it has no name left in its directory", name);
    free(other);
    return found;
}

static int make_version(struct cache_shard *shard, bool unreported, bool closing)
{
    char name[BACKEND_NAME_MAX];
    if (!shard->versions)
        return 0;
    if (unreported)
        cache_versions_changed(shard->versions);
    /* The program may rename the file at any moment. */
    int error = 0;
    for (char tried[BACKEND_NAME_MAX] = ""; cache_name_for_versions(shard, name);
         memcpy(tried, name, sizeof name)) {
        if (strcmp(name, tried) == 0)
            return error;
        error = cache_versions_sync(shard->versions, name, closing);
    }
    return 0;
}

static int drain_commit(struct cache_shard *shard, uint32_t transaction)
{
    bool background = shard->policy.background;
    bool closing = shard->control->root.closes & bit_of(transaction);
    int flags = CACHE_DRAIN_UNMARK | (background || !closing ? CACHE_DRAIN_FLUSH : 0);
    int64_t unreported;
    struct backend_stat status;
    /* Frames that another program has outdated must not get the stamp of this drain. */
    int error = background ? cache_step(shard, CACHE_STEP_REFRESH, false, 0, NULL) : 0;
    if (error || (error = truncate_once(shard, transaction)) ||
        (error = cache_step(shard, CACHE_STEP_DRAIN_COMMITTED, transaction, flags, &unreported)))
        return error;
    if (background && !backend_revalidate(shard->file, &status))
        error = restamp(shard, &status);
    if (!error && background)
        error = make_version(shard, unreported, closing);
    return error ? error : cache_step(shard, CACHE_STEP_COMPLETE, transaction, 0, NULL);
}

static int drain_commits(struct cache_shard *shard, bool unseen)
{
    struct cache_control *control = shard->control;
    int error = cache_mutex_await(shard->pool, &control->root.completion);
    if (error)
        return error;
    while (!error && control->completed < control->root.committed)
        error = drain_commit(shard, control->completed + 1);
    if (error && unseen) {
        core_describe("%s; the data stays in the cache", core_message());
        core_warn_once("a drain in the background has failed: %s", core_message());
    }
    if (error)
        CORE_KEEPING_MESSAGE(cache_step(shard, CACHE_STEP_FAIL, error, unseen, NULL));
    cache_mutex_unlock(&control->root.completion);
    return error;
}

/* ---- Under the commit lock ---- */

/* What the program replaced or deleted while the drain was pending can go now. */
static void drop_draining(struct cache_shard *shard)
{
    char beside[BACKEND_NAME_MAX];
    struct cache_markers markers = {0};
    const char *former = shard->draining.beside;
    cache_shard_marker_place(shard, former ? former : cache_shard_name(shard), beside);
    cache_markers_read(beside, &markers);
    for (size_t i = 0; i < markers.count; i++) {
        struct cache_marker_id id = markers.list[i].id;
        if (id.cache == shard->policy.cache && id.kind == CACHE_MARKER_KEPT)
            cache_marker_discard(&markers.list[i]);
    }
    cache_markers_free(&markers);
    cache_shard_drop_marker(shard, CACHE_MARKER_DRAINING, &shard->draining);
    shard->control->root.draining = false;
}

static void drop_creating(struct cache_shard *shard)
{
    if (shard->control->root.creating)
        cache_shard_drop_marker(shard, CACHE_MARKER_CREATING, &shard->creating);
    shard->control->root.creating = false;
}

static int end(struct cache_shard *shard, bool drained)
{
    const struct cache_policy *policy = &shard->policy;
    int error = 0;
    if (!drained && policy->flags & CACHE_WRITABLE && !policy->scratch)
        error = cache_step(shard, CACHE_STEP_DRAIN, CACHE_DRAIN_UNMARK, 0, NULL);
    /*
     * With no markers, only its presence tells that a shard is not lost (I13). After a failed
     * commit, no shard may drop its part while recovery would apply the others'.
     */
    if (!error && policy->shards > 1 && (policy->flags & CACHE_UNMARKED || shard->control->aborted))
        error = cache_step(shard, CACHE_STEP_FINISH, 0, 0, NULL);
    if (error) {
        shard->control->root.opens = 0;
        return core_fail(error, "%s; the data stays in the cache for `mpipmem recover`",
                         core_message());
    }
    drop_creating(shard);
    return cache_step(shard, CACHE_STEP_END, 0, 0, NULL);
}

static int wind_down(struct cache_shard *shard, bool drained)
{
    struct cache_root *root = &shard->control->root;
    int none = 0, error = cache_mutex_await(shard->pool, &root->commit);
    if (error)
        return error;
    bool idle = shard->control->completed == root->committed;
    if (idle && root->draining)
        drop_draining(shard);
    if (idle && atomic_compare_exchange_strong(&root->opens, &none, -1))
        error = end(shard, drained && !root->joined);
    cache_mutex_unlock(&root->commit);
    return error;
}

static int prepare(struct cache_shard *shard, bool closing)
{
    struct cache_root *root = &shard->control->root;
    uint32_t transaction = root->committed + 1;
    if (shard->policy.background && !root->draining)
        root->draining = !cache_shard_hold_marker(shard, CACHE_MARKER_DRAINING, &shard->draining);
    int error = cache_is_transactional(shard) ? cache_step(shard, CACHE_STEP_BEGIN, 0, 0, NULL) : 0;
    bool begun = !error;
    if (error || (error = cache_step(shard, CACHE_STEP_PREPARE, 0, 0, NULL))) {
        /* Some shards may have ended the transaction, and others not. */
        CORE_KEEPING_MESSAGE(cache_step(shard, CACHE_STEP_ABORT, root->committed, begun, NULL));
        if (root->draining && shard->control->completed == root->committed)
            CORE_KEEPING_MESSAGE(drop_draining(shard));
        return error;
    }
    root->closes = (root->closes & ~bit_of(transaction)) | (closing ? bit_of(transaction) : 0);
    root->committed = transaction;
    drop_creating(shard);
    return 0;
}

/* ---- Requests ---- */

static int settle(struct cache_shard *shard, bool unseen)
{
    int error = drain_commits(shard, unseen);
    const struct cache_root *root = &shard->control->root;
    return error ? error
                 : wind_down(shard,
                             shard->policy.background && root->closes & bit_of(root->committed));
}

int cache_coordinator_settle(struct cache_shard *shard)
{
    int error = drain_commits(shard, false);
    return error ? error : wind_down(shard, false);
}

static void settle_on_worker(void *argument)
{
    struct cache_shard *shard = argument;
    shard->completion_due = false;
    settle(shard, true);
    cache_shard_release(shard);
}

static int settle_behind(struct cache_shard *shard)
{
    if (atomic_exchange(&shard->completion_due, true))
        return 0;
    shard->completion_work = (struct core_work){.run = settle_on_worker,
                                                .argument = cache_shard_find(shard->policy.cache)};
    if (!core_work_submit(&shard->completion_work))
        return 0;
    shard->completion_due = false;
    cache_shard_release(shard);
    return settle(shard, false);
}

int cache_coordinator_commit(struct cache_shard *shard, bool closing, bool waits)
{
    struct cache_control *control = shard->control;
    /* After a failure, there is room for only so many more commits. */
    int error =
        control->failed && control->root.committed - control->completed >= CACHE_GENERATIONS / 2
            ? drain_commits(shard, false)
            : 0;
    if (error || (error = cache_mutex_await(shard->pool, &control->root.commit)))
        return error;
    error = prepare(shard, closing);
    cache_mutex_unlock(&control->root.commit);
    /* Some shards now take an earlier commit, whose drain had failed, for pending again. */
    if (error && !waits && control->completed < control->root.committed)
        CORE_KEEPING_MESSAGE(settle_behind(shard));
    if (error)
        return error;
    return waits ? settle(shard, false) : settle_behind(shard);
}

int cache_coordinator_leave(struct cache_shard *shard, bool drained)
{
    shard->control->root.opens--;
    return wind_down(shard, drained);
}

bool cache_coordinator_join(struct cache_shard *shard)
{
    struct cache_root *root = &shard->control->root;
    root->joined = true;
    for (int opens = root->opens; opens >= 0;) {
        if (atomic_compare_exchange_weak(&root->opens, &opens, opens + 1))
            return true;
    }
    return false;
}
