/* What comes before a file is opened: recovery, and going back to a version. */
#include "core/collective.h"
#include "core/error.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/recovery/recover.h"
#include "mpiio-cache/recovery/scan.h"
#include "snapshot/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Recovery ---- */

static _Thread_local uint64_t last_changed;

bool cache_recovery_changed(const char *name)
{
    bool changed = last_changed == core_hash_text(name, 0);
    last_changed = 0;
    return changed;
}

static int note_dead(const struct cache_finding *finding, struct cache_part *part, void *dead)
{
    (void)part;
    *(int64_t *)dead |= finding->condition != CACHE_LIVE && finding->shelf != CACHE_ASIDE;
    return 0;
}

/* What each rank tells rank 0. Patterns are rarely needed, and come in a round of their own. */
struct report {
    int64_t rank;
    uint64_t store, pattern;
};

static struct report report_own(const struct core_hints *hints)
{
    char path[PATH_MAX];
    struct store *store = NULL;
    struct report report = {core_job.rank, 0, core_hash_text(hints->path, 0)};
    if (hints->cache && !core_path_expand(hints->path, path) &&
        !store_open(path, hints->flush, false, &store))
        report.store = store_identity(store);
    store_close(store);
    return report;
}

static int recover_for(const struct report *reports, const char *patterns, int ranks,
                       struct cache_recovery *recovery)
{
    struct cache_guest *guests = calloc(ranks, sizeof *guests);
    if (!guests)
        return core_fail_memory();
    for (int i = 0; i < ranks; i++) {
        bool differs =
            patterns && reports[i].pattern != reports[0].pattern && reports[i].rank < core_job.size;
        guests[i] = (struct cache_guest){(int)reports[i].rank, reports[i].store,
                                         differs ? patterns + (size_t)i * PATH_MAX : NULL};
    }
    recovery->guests = guests;
    recovery->guest_count = ranks;
    int error = cache_recover(recovery);
    recovery->guests = NULL;
    free(guests);
    return error;
}

/* Collective: rank 0 leads a recovery, and the others serve it while they wait. */
static int recover_together(MPI_Comm comm, struct cache_recovery *recovery)
{
    int rank, ranks;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    struct report own = report_own(recovery->hints);
    int64_t hash = (int64_t)(own.pattern >> 1), bounds[] = {hash, -hash};
    int error = core_allreduce_max(comm, bounds, 2);
    bool varied = bounds[0] != -bounds[1];
    struct report *reports = calloc(rank ? 1 : ranks, sizeof *reports);
    char *patterns = varied ? calloc(rank ? 1 : ranks, PATH_MAX) : NULL;
    if (!error && (!reports || (varied && !patterns)))
        error = core_fail_memory();
    if (!(error = core_agree(comm, error))) {
        PMPI_Gather(&own, sizeof own, MPI_BYTE, reports, sizeof own, MPI_BYTE, 0, comm);
        if (varied)
            PMPI_Gather(recovery->hints->path, PATH_MAX, MPI_BYTE, patterns, PATH_MAX, MPI_BYTE, 0,
                        comm);
        error = core_agree(comm, rank ? 0 : recover_for(reports, patterns, ranks, recovery));
    }
    free(reports);
    free(patterns);
    return error;
}

int cache_recover_if_needed(MPI_Comm comm, const char *name, const struct core_hints *hints)
{
    int rank;
    PMPI_Comm_rank(comm, &rank);
    int64_t needed = rank == 0 && cache_marker_calls_for_recovery(name);
    cache_survey_own_store(name, hints, note_dead, &needed);
    int error = core_allreduce_max(comm, &needed, 1);
    if (error || !needed)
        return error;

    struct cache_recovery recovery = {.file = name, .hints = hints, .aim = CACHE_RECOVER};
    error = recover_together(comm, &recovery);
    if (recovery.applied) {
        last_changed = core_hash_text(name, 0);
        core_log("%s: recovered %" PRId64 " bytes", name, recovery.applied);
    }
    /* Programs often pass over the code that MPI_File_open returns. */
    if (error && rank == 0)
        core_warn_once("%s", core_message());
    return error;
}

int cache_forget(const char *name, const struct core_hints *hints)
{
    char file[BACKEND_NAME_MAX];
    if (backend_canonical(name, file))
        return 0;
    int64_t needed = cache_marker_calls_for_recovery(file);
    cache_survey_own_store(file, hints, note_dead, &needed);
    return needed ? cache_recover(
                        &(struct cache_recovery){.file = file, .hints = hints, .aim = CACHE_DROP})
                  : 0;
}

/* ---- Versions ---- */

enum { WANTED, PRESENT, FACTS };

/*
 * Collective. `latest` asks for no version if there is none, so that one command line serves for a
 * first run and for its restarts.
 */
static int find_version(MPI_Comm comm, const char *file, const struct core_hints *hints,
                        int64_t facts[FACTS])
{
    int rank, error = 0;
    PMPI_Comm_rank(comm, &rank);
    facts[WANTED] = rank == 0 && hints->version != CORE_VERSION_LATEST;
    facts[PRESENT] = rank == 0 && !backend_stat(file, &(struct backend_stat){0});
    if (rank == 0 && !facts[WANTED]) {
        struct snapshot_series *history = NULL;
        int64_t *versions = NULL;
        size_t count = 0;
        if (!(error = snapshot_open(MPI_COMM_NULL, file, hints, &history)))
            error = snapshot_list(history, &versions, &count);
        facts[WANTED] = count > 0;
        free(versions);
        snapshot_close(history);
    }
    error = core_agree(comm, error);
    return error ? error : core_allreduce_max(comm, facts, FACTS);
}

/* Collective. */
static int restore(MPI_Comm comm, const char *file, const struct core_hints *hints,
                   const char *target)
{
    struct snapshot_series *history = NULL;
    int error = core_agree(comm, snapshot_open(comm, file, hints, &history));
    if (!error)
        error = snapshot_restore(history, hints->version, target);
    snapshot_close(history);
    return error;
}

/* Collective. If cut short, the next open finds the file replaced and sets the old data aside. */
static int roll_back(MPI_Comm comm, const char *file, const struct core_hints *hints)
{
    struct cache_recovery recovery = {.file = file, .hints = hints, .aim = CACHE_PROBE};
    int error = recover_together(comm, &recovery);
    if (!error && recovery.live)
        error =
            core_fail(MPI_ERR_FILE_IN_USE, "%s cannot go back to a version while it is open", file);
    if ((error = core_agree(comm, error)) || (error = restore(comm, file, hints, NULL)))
        return error;
    recovery.aim = CACHE_DROP;
    return recover_together(comm, &recovery);
}

int cache_prepare(MPI_Comm comm, const char *name, int amode, struct core_hints *hints)
{
    char file[BACKEND_NAME_MAX];
    int64_t facts[FACTS] = {0};
    /* The open itself will say what is wrong with a name that makes no sense. */
    int64_t nameless = backend_canonical(name, file) != 0;
    int error = core_allreduce_max(comm, &nameless, 1);
    if (error || nameless)
        return error;
    if (hints->version != CORE_VERSION_AS_IS && (error = find_version(comm, file, hints, facts)))
        return error;
    if (!facts[WANTED]) {
        hints->version = CORE_VERSION_AS_IS;
        return cache_recover_if_needed(comm, file, hints);
    }
    if (!(amode & MPI_MODE_RDONLY) || !facts[PRESENT])
        return roll_back(comm, file, hints);
    if (!hints->cache)
        return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                         "pmem_version on a read-only open needs the cache");
    return 0;
}

int cache_copy_version(MPI_Comm comm, const char *name, int amode, const struct core_hints *hints,
                       char copy[BACKEND_NAME_MAX])
{
    copy[0] = '\0';
    if (!(amode & MPI_MODE_RDONLY) || hints->version == CORE_VERSION_AS_IS)
        return 0;
    char file[BACKEND_NAME_MAX];
    uint64_t unique = core_unique();
    int failed = backend_canonical(name, file);
    int error = core_agree(comm, backend_check(failed, "open", name));
    if (error || (error = core_broadcast(&unique, sizeof unique, 0, comm)))
        return error;
    snprintf(copy, BACKEND_NAME_MAX, "%.*s/.mpipmem-version-%016" PRIx64,
             (int)(strrchr(file, '/') - file), file, unique);
    return restore(comm, file, hints, copy);
}
