#include "snapshot/set/copier.h"

#include "core/base/workers.h"
#include "core/ending.h"
#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "core/rpc/stores.h"
#include "snapshot/set/job.h"
#include "snapshot/set/rounds.h"
#include "store/set/dir.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define POLL CORE_MILLISECOND
#define GRACE (250 * CORE_MILLISECOND)
#define ASSUMED_RATE 50e6 /* bytes a second from one store, until a copy has been timed */

enum stage {
    IDLE,
    ASKED,   /* for a round; the thread has yet to take the version */
    COPYING, /* job is the thread's */
    SAVING   /* another thread copies the last version, with a job of its own */
};

struct snapshot_copier {
    struct store_set *set;
    const struct snapshot_owner *owner;
    pthread_mutex_t *guard;
    struct report_tally *tally;
    struct snapshot_target target;
    int rank;
    int *world; /* the set's ranks in MPI_COMM_WORLD, if there are rounds */
    int64_t every;
    pthread_t thread;

    /* The committing thread's */
    bool pinned;
    int64_t copied_version, copied_time; /* when a copy last began */

    pthread_mutex_t mutex; /* of what follows */
    pthread_cond_t changed;
    struct store_contents latest; /* the last commit */
    int64_t commits;              /* collective ones */
    int64_t changes;              /* all commits */
    bool committing;

    enum stage stage;
    struct snapshot_job job;
    struct snapshot_id done; /* the last copy that succeeded here, of the version... */
    int64_t done_changes;    /* ...after so many commits; -1 if there is none */
    bool failed;             /* the last one did not */
    struct snapshot_id last; /* the last one that began */
    int64_t duration;        /* of the longest */
    bool stopping;

    struct core_work errand; /* asks for a round or, on rank 0, starts one */
    bool on_errand, no_rounds;
    int64_t rounds;
};

/* ---- One copy ---- */

/* With the mutex held. */
static int make_job(const struct snapshot_copier *copier, int64_t round, struct snapshot_job *job)
{
    *job = (struct snapshot_job){.id = {copier->target.id.opened, copier->commits, round},
                                 .changes = copier->changes};
    return snapshot_job_take(job, &copier->latest);
}

static int explain(const struct snapshot_copier *copier, int64_t version, int error)
{
    if (!error)
        return 0;
    const struct store_shard_id *set = &copier->owner->set;
    return core_fail(error, "%s \"%s\": version %" PRId64 " is in the stores only: %s",
                     store_dir_kind(set), set->name, version, core_message());
}

/* With the mutex held, which it lets go of meanwhile. Frees the job. */
static int run_job(struct snapshot_copier *copier, struct snapshot_job *job, int error)
{
    struct snapshot_target target = copier->target;
    int64_t start = core_now(), began = report_work_begins(copier->tally);
    target.id = copier->last = job->id;
    pthread_mutex_unlock(&copier->mutex);
    if (!error)
        error = snapshot_write_segment(&target, copier->rank, &job->contents, job->stable);
    error = explain(copier, job->contents.version.number, error);
    snapshot_job_free(job);
    report_work_ends(copier->tally, began);
    pthread_mutex_lock(&copier->mutex);
    copier->failed = error;
    if (!error) {
        copier->done = job->id;
        copier->done_changes = job->changes;
        copier->duration = CORE_MAX(copier->duration, core_now() - start);
    }
    return error;
}

/* With the mutex held, and the set to the caller alone. */
static int pin_job(struct snapshot_copier *copier, int64_t round)
{
    store_set_unpin(copier->set);
    store_set_pin(copier->set);
    copier->pinned = true;
    copier->copied_version = copier->latest.version.number;
    copier->copied_time = core_now();
    int error = make_job(copier, round, &copier->job);
    return error ? error : snapshot_job_hold_fixed_still(&copier->job);
}

/* ---- The thread ---- */

/* A round that has been overtaken by a collective commit would mix the ranks' versions. */
static bool join_round(struct snapshot_copier *copier)
{
    struct snapshot_id id = copier->job.id;
    while (pthread_mutex_trylock(copier->guard)) {
        if (core_is_ending())
            return false;
        pthread_mutex_unlock(&copier->mutex);
        int64_t end = core_date() + POLL;
        int busy = pthread_mutex_timedlock(
            copier->guard, &(struct timespec){end / CORE_SECOND, end % CORE_SECOND});
        pthread_mutex_lock(&copier->mutex);
        if (!busy)
            break;
    }
    bool joined = id.commits == copier->commits && !core_is_ending();
    if (joined && pin_job(copier, id.round)) {
        snapshot_job_free(&copier->job);
        joined = false;
    }
    pthread_mutex_unlock(copier->guard);
    return joined;
}

static void *run_thread(void *argument)
{
    struct snapshot_copier *copier = argument;
    bool warned = false;
    prctl(PR_SET_NAME, "mpipmem-copier");
    /* Or waking it would take the core from the commit that does so. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    /* On a core that the program keeps busy, this leaves the copy a quarter. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);
    pthread_mutex_lock(&copier->mutex);
    while (copier->stage != IDLE || !copier->stopping) {
        if (copier->stage == IDLE || copier->stage == SAVING) {
            pthread_cond_wait(&copier->changed, &copier->mutex);
            continue;
        }
        if (copier->stage == COPYING || join_round(copier)) {
            copier->stage = COPYING;
            bool failed = run_job(copier, &copier->job, 0);
            if (failed && !warned)
                core_warn("%s", core_message());
            warned = failed;
        }
        copier->stage = IDLE;
        pthread_cond_broadcast(&copier->changed);
    }
    pthread_mutex_unlock(&copier->mutex);
    return NULL;
}

/* ---- Rounds ---- */

static void run_errand(void *argument)
{
    struct snapshot_copier *copier = argument;
    pthread_mutex_lock(&copier->mutex);
    struct snapshot_id id = {copier->target.id.opened, copier->commits, ++copier->rounds};
    pthread_mutex_unlock(&copier->mutex);
    if (copier->rank == 0)
        snapshot_round_start(copier->world, copier->target.ranks, id);
    else
        snapshot_round_ask(copier->world, id);
    pthread_mutex_lock(&copier->mutex);
    copier->on_errand = false;
    pthread_mutex_unlock(&copier->mutex);
}

/* With the mutex held. */
static void ask_for_round(struct snapshot_copier *copier)
{
    if (copier->stage != IDLE || copier->on_errand || copier->no_rounds)
        return;
    copier->errand = (struct core_work){.run = run_errand, .argument = copier};
    copier->on_errand = !core_work_submit(&copier->errand);
}

int snapshot_copier_serve(struct snapshot_copier *copier, const void *head, int64_t *result)
{
    const struct snapshot_round_request *request = head;
    pthread_mutex_lock(&copier->mutex);
    *result = copier->stage != IDLE || copier->no_rounds;
    if (request->request.operation == SNAPSHOT_ASK_ROUND)
        ask_for_round(copier);
    if (request->request.operation == SNAPSHOT_START_ROUND && !*result) {
        copier->job.id = request->id;
        copier->stage = ASKED;
        pthread_cond_broadcast(&copier->changed);
    }
    pthread_mutex_unlock(&copier->mutex);
    return 0;
}

/* ---- Commits ---- */

/*
 * With the mutex held. While the job ends, another thread copies the last version with no pin. It
 * stays as it is unless the program gets past the next commit, so no rank starts one or leaves one.
 */
static void wait_while_frozen(struct snapshot_copier *copier)
{
    pthread_mutex_unlock(&copier->mutex);
    core_ending_enter();
    pthread_mutex_lock(&copier->mutex);
    core_ending_leave();
}

static bool is_due(const struct snapshot_copier *copier)
{
    if (copier->every < 0)
        return core_now() - copier->copied_time >= -copier->every;
    return copier->latest.version.number / copier->every > copier->copied_version / copier->every;
}

/* With the mutex held. Gives back the room of a copy that failed on some rank. */
static void remove_last(struct snapshot_copier *copier)
{
    struct snapshot_id id = copier->last;
    copier->failed = false;
    if (snapshot_id_compare(&copier->done, &id) == 0)
        copier->done_changes = -1;
    if (copier->rank == 0)
        (void)snapshot_series_remove(copier->owner->directory, &id);
}

/* Collective, with the mutex held. */
static void start_if_due(struct snapshot_copier *copier)
{
    enum { DUE, BUSY, FAILED };
    int64_t votes[] = {is_due(copier), copier->stage != IDLE, copier->failed};
    pthread_mutex_unlock(&copier->mutex);
    int error = core_allreduce_max(store_set_comm(copier->set), votes, CORE_COUNT(votes));
    pthread_mutex_lock(&copier->mutex);
    wait_while_frozen(copier);
    if (error || votes[BUSY] || copier->stage != IDLE)
        return;
    /* With rounds, the ranks' last copies may differ, and the next whole one clears up. */
    if (votes[FAILED] && !copier->rounds)
        remove_last(copier);
    if (!votes[DUE])
        return;
    if ((error = pin_job(copier, 0))) {
        run_job(copier, &copier->job, error);
        core_warn_once("%s", core_message());
        return;
    }
    copier->stage = COPYING;
    pthread_cond_broadcast(&copier->changed);
}

int snapshot_copier_commit(struct snapshot_copier *copier, enum store_commit_scope scope)
{
    pthread_mutex_lock(&copier->mutex);
    wait_while_frozen(copier);
    copier->committing = true;
    if (copier->pinned && copier->stage == IDLE) {
        store_set_unpin(copier->set);
        copier->pinned = false;
    }
    pthread_mutex_unlock(&copier->mutex);

    int error = store_set_commit(copier->set, scope);

    pthread_mutex_lock(&copier->mutex);
    copier->committing = false;
    if (!error) {
        copier->changes++;
        copier->commits += scope == STORE_COMMIT_ALL;
        /* Without memory for this, the next copy fails. */
        store_contents_take(store_set_placement(copier->set).shard, store_set_version(copier->set),
                            &copier->latest);
    }
    wait_while_frozen(copier);
    if (!error && scope == STORE_COMMIT_ALL)
        start_if_due(copier);
    else if (!error && is_due(copier))
        ask_for_round(copier);
    pthread_mutex_unlock(&copier->mutex);
    return error;
}

/* ---- The last version ---- */

/* With the mutex held. An errand may need this thread to serve another rank's. */
static void wait_until_idle(struct snapshot_copier *copier)
{
    copier->no_rounds = true;
    for (int64_t since = core_now(); copier->on_errand;) {
        pthread_mutex_unlock(&copier->mutex);
        core_pause(since);
        pthread_mutex_lock(&copier->mutex);
    }
    while (copier->stage != IDLE)
        pthread_cond_wait(&copier->changed, &copier->mutex);
}

/* With the mutex held, on a thread that may take its time. */
static int copy_now(struct snapshot_copier *copier, int64_t round)
{
    struct snapshot_job job;
    copier->stage = SAVING;
    int error = run_job(copier, &job, make_job(copier, round, &job));
    copier->stage = IDLE;
    pthread_cond_broadcast(&copier->changed);
    return error;
}

/* Were the directory not shared, each store would have found nothing wrong. */
static int check_whole(const struct snapshot_copier *copier)
{
    const char *directory = copier->owner->directory;
    if (snapshot_series_has(directory, &(struct snapshot_listed){.id = copier->done}))
        return 0;
    return core_fail(MPI_ERR_IO, "%s lacks some of it: all hosts must share that directory",
                     directory);
}

int snapshot_copier_finish(struct snapshot_copier *copier, bool save)
{
    MPI_Comm comm = store_set_comm(copier->set);
    pthread_mutex_lock(&copier->mutex);
    wait_while_frozen(copier);
    wait_until_idle(copier);
    enum { STALE, FAILED, COMMITTED, MOST, LEAST };
    int64_t done = (int64_t)(core_hash(&copier->done, sizeof copier->done, 0) >> 1);
    int64_t votes[] = {
        copier->done_changes != copier->changes || store_contents_has_fixed(&copier->latest),
        copier->failed, copier->latest.version.number > 0 || copier->changes > 0, done, -done};
    pthread_mutex_unlock(&copier->mutex);
    int error = core_allreduce_max(comm, votes, CORE_COUNT(votes));
    if (error || !save || !votes[COMMITTED])
        return error;

    pthread_mutex_lock(&copier->mutex);
    wait_while_frozen(copier);
    if (votes[FAILED] && !copier->rounds)
        remove_last(copier);
    bool stale = votes[STALE] || votes[MOST] != -votes[LEAST];
    if (stale)
        error = copy_now(copier, SNAPSHOT_LAST - 1);
    int64_t version = copier->latest.version.number;
    pthread_mutex_unlock(&copier->mutex);
    error = core_agree(comm, error);
    if (error && copier->rank == 0)
        CORE_KEEPING_MESSAGE(snapshot_series_remove(copier->owner->directory, &copier->last));
    if (error || !copier->done.opened)
        return error;
    return core_agree(comm, copier->rank ? 0 : explain(copier, version, check_whole(copier)));
}

/* With the mutex held. Copies under a name that all ranks arrive at, unless that is taken. */
static void save_latest(struct snapshot_copier *copier)
{
    struct snapshot_id id = {copier->target.id.opened, copier->commits,
                             copier->guard ? SNAPSHOT_LAST : 0};
    bool is_copied = copier->done_changes == copier->changes ||
                     (copier->changes == 0 && copier->latest.version.number == 0);
    /* No rank knows whether another has committed on its own, so then all copy. */
    if ((is_copied && !(copier->guard && copier->target.ranks > 1)) ||
        snapshot_id_compare(&id, &copier->last) == 0)
        return;
    /* Fixed objects can be copied only while the program stands still. */
    if (core_is_ending() && store_contents_has_fixed(&copier->latest))
        return;
    if (copy_now(copier, id.round) && id.commits == copier->commits)
        core_warn("%s", core_message());
}

void snapshot_copier_save(struct snapshot_copier *copier)
{
    pthread_mutex_lock(&copier->mutex);
    /* A commit under way ends soon, unless some rank has stopped short of it. */
    for (int64_t start = core_now(); copier->committing && core_now() - start < GRACE;) {
        pthread_mutex_unlock(&copier->mutex);
        core_sleep(POLL);
        pthread_mutex_lock(&copier->mutex);
    }
    for (int64_t saved = -1; saved != copier->commits;) {
        while (copier->stage != IDLE)
            pthread_cond_wait(&copier->changed, &copier->mutex);
        saved = copier->commits;
        save_latest(copier);
    }
    if (copier->rank == 0 && copier->done_changes == copier->changes)
        snapshot_series_set_behind(copier->owner->directory, false);
    pthread_mutex_unlock(&copier->mutex);
}

int64_t snapshot_copier_time_needed(struct snapshot_copier *copier, uint64_t bytes)
{
    pthread_mutex_lock(&copier->mutex);
    double assumed = (double)bytes * copier->target.segments / ASSUMED_RATE * CORE_SECOND;
    int64_t time = copier->duration ? copier->duration : (int64_t)assumed;
    pthread_mutex_unlock(&copier->mutex);
    return 2 * time;
}

/* ---- Starting and stopping ---- */

static void destroy(struct snapshot_copier *copier)
{
    store_contents_free(&copier->latest);
    pthread_cond_destroy(&copier->changed);
    pthread_mutex_destroy(&copier->mutex);
    free(copier->world);
    free(copier);
}

static int prepare_rounds(struct snapshot_copier *copier)
{
    int error = core_world_ranks(store_set_comm(copier->set), &copier->world);
    copier->no_rounds = copier->target.ranks > 1 && !core_rpc_is_open();
    for (int rank = 0; rank < copier->target.ranks && !error; rank++)
        copier->no_rounds |= copier->world[rank] == MPI_UNDEFINED;
    if (copier->no_rounds && copier->rank == 0)
        core_warn_once("without the manager thread (pmem_threads), only MPI_Win_Fence_persist "
                       "and MPI_Win_free copy a window to pmem_checkpoint_dir");
    return error;
}

int snapshot_copier_start(const struct snapshot_copier_options *options,
                          struct snapshot_copier **copier)
{
    struct snapshot_copier *made = malloc(sizeof *made);
    if (!made)
        return core_fail_memory();
    struct store_placement place = store_set_placement(options->set);
    *made = (struct snapshot_copier){
        .set = options->set,
        .owner = options->owner,
        .guard = options->guard,
        .tally = options->tally,
        .target = {.directory = options->owner->directory,
                   .id.opened = place.opened,
                   .file = place.store,
                   .files = place.stores,
                   .segments = place.local_ranks,
                   .ranks = (int)place.shard->id.ranks,
                   .keep = options->owner->keep,
                   .shared = place.local_ranks > 1 ? place.directory : NULL},
        .rank = (int)place.shard->id.rank,
        .every = store_set_hints(options->set)->checkpoint_every,
        .copied_version = options->version,
        .copied_time = core_now(),
        .done_changes = options->is_copied ? 0 : -1,
    };
    pthread_mutex_init(&made->mutex, NULL);
    pthread_cond_init(&made->changed, NULL);
    int error = store_contents_take(place.shard, store_set_version(made->set), &made->latest);
    if (!error && made->guard)
        error = prepare_rounds(made);
    int number = error ? 0 : core_thread_start(&made->thread, run_thread, made);
    if (number)
        error = core_fail_errno(number, "cannot start a thread for pmem_failsafe=checkpoint");
    if (error)
        destroy(made);
    *copier = error ? NULL : made;
    return error;
}

void snapshot_copier_stop(struct snapshot_copier *copier)
{
    if (!copier)
        return;
    pthread_mutex_lock(&copier->mutex);
    wait_until_idle(copier);
    copier->stopping = true;
    pthread_cond_broadcast(&copier->changed);
    pthread_mutex_unlock(&copier->mutex);
    pthread_join(copier->thread, NULL);
    destroy(copier);
}
