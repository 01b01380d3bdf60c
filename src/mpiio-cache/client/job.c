/* The cache's share in a job's life: its start, the thread that drains by the clock, and its end.
 */
#include "core/base/job.h"
#include "core/base/workers.h"
#include "core/ending.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/client/names.h"
#include "mpiio-cache/recovery/agent.h"
#include "mpiio-cache/recovery/recover.h"
#include "mpiio-cache/recovery/sweep.h"
#include "mpiio-cache/rpc/coordinator.h"
#include "mpiio-cache/rpc/server.h"
#include "mpiio-cache/shard/drain.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/layer.h"
#include "mpiio-cache/shard/room.h"
#include "mpiio-cache/shard/table.h"

#include <semaphore.h>
#include <sys/prctl.h>

#define TICK (CORE_SECOND / 4)
#define RETRY (10 * CORE_SECOND)

static struct {
    pthread_t thread;
    sem_t wake;
    bool running;
    atomic_bool stopping;
} flusher;

/* ---- By the clock ---- */

/* Waiting a third of the time lets scattered writes merge, and leaves the rest to write them. */
static bool is_due(const struct cache_shard *shard)
{
    const struct cache_policy *policy = &shard->policy;
    int64_t since = shard->control->dirty_since;
    if (!since && shard->control->oldest == shard->control->current)
        return false;
    return policy->timed && (core_now() - since + TICK > policy->writeback_after / 3 ||
                             cache_shard_weight(shard) * CACHE_BLOCK > policy->limit / 2);
}

static int tend(struct cache_shard *shard, void *pressed)
{
    struct cache_control *control = shard->control;
    cache_shard_release_marker(shard);
    cache_spill_close(shard, false);
    if (control->phase > CACHE_OPEN)
        cache_shard_dismiss(shard);
    if (control->phase != CACHE_OPEN || !shard->hosted || core_is_ending())
        return 0;
    cache_check_store(shard);
    if (control->completed < control->prepared || core_now() < shard->next_attempt)
        return 0;
    /* After a failure the data stays in the log, and the next sync reports the error if it lasts.
     */
    int error = 0;
    if (is_due(shard))
        error =
            cache_shard_drain(shard, CACHE_DRAIN_FLUSH | CACHE_DRAIN_UNMARK | CACHE_DRAIN_IF_IDLE);
    else if (*(const bool *)pressed && cache_shard_weight(shard) > CACHE_BATCH_BYTES / CACHE_BLOCK)
        error = cache_shard_relieve(shard);
    if (error)
        shard->next_attempt = core_now() + RETRY;
    return 0;
}

static void tick(void)
{
    bool pressed = false;
    for (struct cache_pool *pool = cache_pools(); pool; pool = pool->next) {
        pressed |= core_now() - pool->control->pressed < 2 * TICK;
        if (!cache_pool_is_lost(pool))
            cache_space_tend(pool);
    }
    cache_shards_each(tend, &pressed);
    cache_names_tend();
}

static void *flush_by_the_clock(void *unused)
{
    prctl(PR_SET_NAME, "mpipmem-writer");
    while (!flusher.stopping) {
        int64_t end = core_date() + TICK;
        if (sem_timedwait(&flusher.wake, &(struct timespec){end / CORE_SECOND, end % CORE_SECOND}))
            tick();
    }
    return unused;
}

static void stop_flusher(void)
{
    if (!flusher.running)
        return;
    flusher.stopping = true;
    sem_post(&flusher.wake);
    pthread_join(flusher.thread, NULL);
    flusher.running = false;
}

/* ---- A job that ends early ---- */

/* Waits for the coordinator, as long as it gets on. Returns whether all commits are drained. */
static bool await_commits(struct cache_shard *shard)
{
    const struct cache_control *control = shard->control;
    int64_t seen = -1, since = 0;
    /* In this order, as a commit is due before it stops being `committing`. */
    while (control->committing || cache_has_commit_due(control) ||
           (shard->hosted && control->root.draining)) {
        int64_t progress = control->written_back + control->completed + control->oldest;
        if (progress != seen)
            since = core_now();
        seen = progress;
        if (control->failed || core_now() - since > 10 * CORE_SECOND)
            return false;
        core_ending_extend();
        core_sleep(CORE_MILLISECOND);
    }
    return true;
}

/* What is not committed goes, so that the file is as it should be even if the stores are wiped. */
static int abort_transaction(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    char name[BACKEND_NAME_MAX];
    /* A commit that begins now sees this, or else this sees the commit. */
    control->aborted = true;
    if (!await_commits(shard) || control->in_doubt)
        return core_fail(MPI_ERR_IO, "a commit of %s is not drained", cache_shard_name(shard));
    int error = cache_shard_discard(shard);
    if (!error && shard->hosted && control->root.creating && !control->prepared) {
        if (cache_shard_present_name(shard, name))
            backend_remove(name);
        cache_shard_drop_marker(shard, CACHE_MARKER_CREATING, &shard->creating);
    }
    return error;
}

/* The host may be dead, so every rank of the store tries. All but the first find it clean. */
static int save(struct cache_shard *shard, void *unused)
{
    (void)unused;
    if (!shard->writable || shard->control->phase != CACHE_OPEN)
        return 0;
    int error;
    if (cache_is_transactional(shard)) {
        error = abort_transaction(shard);
    } else {
        await_commits(shard);
        error = cache_shard_drain(shard, CACHE_DRAIN_NOW | CACHE_DRAIN_FLUSH | CACHE_DRAIN_UNMARK);
    }
    if (error && shard->control->marked) {
        const char *name = cache_shard_name(shard);
        core_warn("%s; `mpipmem recover %s` on this job's hosts completes the file", core_message(),
                  name);
    }
    return 0;
}

static void save_all(int64_t deadline)
{
    (void)deadline;
    cache_shards_each(save, NULL);
}

/* ---- The start and the end ---- */

void cache_start(void)
{
    core_rpc_register(CORE_SERVICE_CACHE, cache_serve);
    core_rpc_register(CORE_SERVICE_REPLICA, cache_replica_serve);
    core_rpc_register(CORE_SERVICE_RECOVERY, cache_agent_serve);
    core_at_ending(save_all);
    sem_init(&flusher.wake, 0, 0);
    if (!(flusher.running = !core_thread_start(&flusher.thread, flush_by_the_clock, NULL)))
        core_warn("cannot start a thread: nothing is written back before a sync or a close");
}

void cache_recover_at_start(void)
{
    struct core_hints hints;
    struct core_context *job = core_context_of_job();
    int64_t next = -1;
    /* A wrong hint is for the open to report. */
    if (core_is_first_of_host() &&
        !core_hints_read(CORE_FILE, NULL, MPI_INFO_NULL, false, &hints) &&
        cache_recover_directory(&hints, core_job.directory, true))
        next = core_job.rank;
    if (core_context_agree(job, 0, &next, 1) || next < 0)
        return;
    /* The store of a file's first shard may be lost, with nothing unsynced. */
    if (next == core_job.rank)
        cache_recover_directory(&hints, core_job.directory, false);
    core_context_agree(job, 0, NULL, 0);
}

static int settle(struct cache_shard *shard, void *unused)
{
    (void)unused;
    if (!shard->hosted || shard->policy.index || shard->control->phase != CACHE_OPEN)
        return 0;
    int error = cache_coordinator_settle(shard);
    /* If the program has waited for its drains, then its close has raised this error. */
    if (error && !shard->policy.background)
        core_warn("%s", core_message());
    return shard->policy.background ? error : 0;
}

int cache_finish(void)
{
    /* No rank's files are still open, and after the second step no store's are being drained. */
    struct core_context *job = core_context_of_job();
    int error = core_context_agree(job, 0, NULL, 0);
    stop_flusher();
    error = core_context_agree(job, error ? error : cache_shards_each(settle, NULL), NULL, 0);
    CORE_KEEPING_MESSAGE(cache_names_tend());
    return error;
}

static int dismiss(struct cache_shard *shard, void *unused)
{
    (void)unused;
    cache_shard_dismiss(shard);
    return 0;
}

void cache_stop(void)
{
    if (core_job.forked)
        return;
    stop_flusher();
    core_workers_stop();
    cache_shards_each(dismiss, NULL);
    cache_replicas_abandon();
    cache_pools_leave(cache_pool_wind_up);
}
