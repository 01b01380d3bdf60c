/* Deaths as this rank's warden reports them (see notice.h). The links between wardens are made
 * once, by the first solve, and serve the whole process. */
#include "core/collective.h"
#include "core/init.h"
#include "core/job.h"
#include "ft/detector.h"
#include "ft/mesh.h"
#include "ft/notification.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GONE UINT64_MAX /* stands for a dead rank's vote */

static struct {
    int socket;
    int rank, size;
    MPI_Comm progress; /* to probe: on MPI_COMM_SELF, MPICH would leave the network alone */
    uint32_t solves;
    int deaths;
    uint64_t *vote; /* the last one of each rank; NULL until the links are made */
} warden;

static int find_warden(void)
{
    const char *text = getenv(ESR_WARDEN_VARIABLE);
    int socket = text ? (int)strtol(text, NULL, 10) : -1;
    struct stat status;
    return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? socket : -1;
}

/* Takes in all news, and waits this long for the first. */
static void hear(int milliseconds)
{
    struct esr_notice notice;
    while (poll(&(struct pollfd){warden.socket, POLLIN, 0}, 1, milliseconds) > 0 &&
           esr_notice_receive(warden.socket, &notice, NULL)) {
        uint64_t vote = notice.kind == ESR_NOTICE_GONE ? GONE : notice.value;
        warden.deaths += vote == GONE;
        /* This rank's own votes come back too, and may be older than its last. */
        warden.vote[notice.rank] = CORE_MAX(warden.vote[notice.rank], vote);
        milliseconds = 0;
    }
}

/* Votes, and waits until all the living have come as far. Returns false if a rank dies first. */
static bool hold_vote(uint64_t vote)
{
    int deaths = warden.deaths;
    warden.vote[warden.rank] = vote;
    esr_notice_send(warden.socket, (struct esr_notice){ESR_NOTICE_VOTE, warden.rank, vote}, -1);
    for (int rank = 0; rank < warden.size && warden.deaths == deaths;) {
        if (warden.vote[rank] >= vote) {
            rank++;
            continue;
        }
        int found = 0; /* others may still be receiving what this rank has sent */
        PMPI_Iprobe(warden.rank, 0, warden.progress, &found, MPI_STATUS_IGNORE);
        hear(1);
    }
    return warden.deaths == deaths;
}

static void report(struct esr_watch *watch)
{
    if (watch->deaths != warden.deaths)
        for (int rank = 0; rank < watch->size; rank++)
            watch->dead[rank] = warden.vote[rank] == GONE;
    watch->deaths = warden.deaths;
}

static int poll_warden(struct esr_watch *watch)
{
    hear(0);
    report(watch);
    return watch->deaths;
}

static int agree(struct esr_watch *watch, bool *done)
{
    if (!esr_vote_is_dispensable(warden.vote[warden.rank]))
        warden.solves++;
    /* Two ranks that count as many deaths know the same ones, since news keeps its order. */
    while (!hold_vote(esr_vote(warden.solves, warden.deaths, *done)))
        *done = false;
    report(watch);
    return MPI_SUCCESS;
}

int esr_watch_by_warden(struct esr_watch *watch)
{
    static const struct esr_watch_ops ops = {poll_warden, agree};
    int relation = MPI_UNEQUAL;
    PMPI_Comm_compare(watch->comm, MPI_COMM_WORLD, &relation);
    int everywhere = find_warden() >= 0 && relation == MPI_CONGRUENT;
    PMPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_LAND, watch->comm);
    if (!everywhere)
        return MPI_SUCCESS;
    if (!warden.vote) {
        uint64_t *vote = esr_alloc((size_t)watch->size, sizeof *vote);
        warden.socket = find_warden();
        int error = core_agree(watch->comm, vote ? MPI_SUCCESS : core_fail_memory());
        if (error == MPI_SUCCESS)
            error = esr_mesh_join(watch->comm, warden.socket);
        if (error != MPI_SUCCESS) {
            free(vote);
            return error;
        }
        PMPI_Comm_dup(watch->comm, &warden.progress);
        PMPI_Comm_set_errhandler(warden.progress, MPI_ERRORS_RETURN);
        warden.vote = vote;
        warden.rank = watch->rank;
        warden.size = watch->size;
    }
    watch->ops = &ops;
    return MPI_SUCCESS;
}

/* MPICH 5 leaves it to PMPI_Finalize to remove the names of its shared memory. */
static void remove_shared_memory(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    for (char line[512]; maps && fgets(line, sizeof line, maps);) {
        char *path = strstr(line, " /dev/shm/mpich_shm_");
        if (path)
            unlink(core_trim(path));
    }
    if (maps)
        (void)fclose(maps);
}

bool esr_leave_by_warden(void)
{
    if (!warden.vote)
        return false;
    /* A rank that comes here from the middle of a solve must count as dead, so it does not vote. */
    if (!esr_vote_is_dispensable(warden.vote[warden.rank])) {
        bool whole = warden.deaths == 0;
        while (!hold_vote(ESR_VOTE_FINAL))
            continue;
        if (whole) /* closing what is still open takes all ranks */
            core_job_leave();
    }
    remove_shared_memory();
    return true;
}
