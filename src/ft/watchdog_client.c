/* Deaths as this rank's watchdog reports them (see notification.h). The links between watchdogs are
 * made once, by the first solve, and serve the whole process. */
#include "core/base/job.h"
#include "core/init.h"
#include "core/rpc/collective.h"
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
    uint32_t sections; /* of the program in which deaths are survived, such as solves */
    int deaths;
    bool saw_death; /* in an agreement */
    uint64_t *vote; /* the last one of each rank; NULL until the links are made */
} watchdog;

static int find_watchdog(void)
{
    const char *text = getenv(FT_WATCHDOG_VARIABLE);
    int socket = text ? (int)strtol(text, NULL, 10) : -1;
    struct stat status;
    return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? socket : -1;
}

/* Takes in all news, and waits this long for the first. */
static void receive(int milliseconds)
{
    struct ft_notification notification;
    while (poll(&(struct pollfd){watchdog.socket, POLLIN, 0}, 1, milliseconds) > 0 &&
           ft_notification_receive(watchdog.socket, &notification, NULL)) {
        uint64_t vote = notification.kind == FT_GONE ? GONE : notification.value;
        watchdog.deaths += vote == GONE;
        /* This rank's own votes come back too, and may be older than its last. */
        watchdog.vote[notification.rank] = CORE_MAX(watchdog.vote[notification.rank], vote);
        milliseconds = 0;
    }
}

/* Votes, and waits until all the living have come as far. Returns false if a rank dies first. */
static bool hold_vote(uint64_t vote)
{
    int deaths = watchdog.deaths;
    watchdog.vote[watchdog.rank] = vote;
    ft_notification_send(watchdog.socket, (struct ft_notification){FT_VOTE, watchdog.rank, vote},
                         -1);
    for (int rank = 0; rank < watchdog.size && watchdog.deaths == deaths;) {
        if (watchdog.vote[rank] >= vote) {
            rank++;
            continue;
        }
        int found = 0; /* others may still be receiving what this rank has sent */
        PMPI_Iprobe(watchdog.rank, 0, watchdog.progress, &found, MPI_STATUS_IGNORE);
        receive(1);
    }
    return watchdog.deaths == deaths;
}

static void report(struct ft_detector *detector)
{
    if (detector->deaths != watchdog.deaths)
        for (int rank = 0; rank < detector->size; rank++)
            detector->dead[rank] = watchdog.vote[rank] == GONE;
    detector->deaths = watchdog.deaths;
}

static int poll_watchdog(struct ft_detector *detector)
{
    receive(0);
    report(detector);
    return detector->deaths;
}

static bool agree(struct ft_detector *detector, bool *done)
{
    if (!ft_vote_is_dispensable(watchdog.vote[watchdog.rank]))
        watchdog.sections++;
    /* Two ranks that count as many deaths know the same ones, since news keeps its order. */
    while (!hold_vote(ft_vote(watchdog.sections, watchdog.deaths, *done)))
        *done = false;
    report(detector);
    watchdog.saw_death = watchdog.deaths > 0;
    return true;
}

bool ft_watchdog_saw_death(void)
{
    return watchdog.saw_death;
}

int ft_detect_by_watchdog(struct ft_detector *detector)
{
    static const struct ft_detector_ops ops = {poll_watchdog, agree};
    int relation = MPI_UNEQUAL;
    PMPI_Comm_compare(detector->comm, MPI_COMM_WORLD, &relation);
    int everywhere = find_watchdog() >= 0 && relation == MPI_CONGRUENT;
    PMPI_Allreduce(MPI_IN_PLACE, &everywhere, 1, MPI_INT, MPI_LAND, detector->comm);
    if (!everywhere)
        return MPI_SUCCESS;
    if (!watchdog.vote) {
        uint64_t *vote = calloc((size_t)detector->size, sizeof *vote);
        watchdog.socket = find_watchdog();
        int error = core_agree(detector->comm, vote ? MPI_SUCCESS : core_fail_memory());
        if (error == MPI_SUCCESS)
            error = ft_mesh_join(detector->comm, watchdog.socket);
        if (error != MPI_SUCCESS) {
            free(vote);
            return error;
        }
        PMPI_Comm_dup(detector->comm, &watchdog.progress);
        PMPI_Comm_set_errhandler(watchdog.progress, MPI_ERRORS_RETURN);
        watchdog.vote = vote;
        watchdog.rank = detector->rank;
        watchdog.size = detector->size;
    }
    detector->ops = &ops;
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

bool ft_leave_by_watchdog(void)
{
    if (!watchdog.vote)
        return false;
    /* A rank that comes here from the middle of a solve must count as dead, so it does not vote. */
    if (!ft_vote_is_dispensable(watchdog.vote[watchdog.rank])) {
        bool whole = watchdog.deaths == 0;
        while (!hold_vote(FT_VOTE_FINAL))
            continue;
        if (whole) /* closing what is still open takes all ranks */
            core_job_leave();
    }
    remove_shared_memory();
    return true;
}
