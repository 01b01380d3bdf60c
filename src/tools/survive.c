/* `mpipmem run --survive`: the warden, a parent that stands between the launcher and one rank.
 *
 * The launcher would end the job when a rank dies, so it is told nothing. The warden tells the
 * other wardens instead (ft/notification.h), and stays until all ranks have ended. So it knows
 * whether anybody finished the job, and its exit status says so. */
#include "core/error.h"
#include "ft/notification.h"
#include "tools/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIGNALS, CHILD, FIRST_LINK, MOST_SOCKETS = FIRST_LINK + ESR_MOST_LINKS };
enum { FAREWELL_MS = 10000 };

struct rank {
    uint64_t vote;
    bool gone;
};

struct warden {
    pid_t child; /* 0 once it has ended */
    int status;  /* from waitpid */
    int rank, size;
    struct rank *ranks; /* NULL until the child has joined the others */
    int gone;
    bool finished; /* some rank has come through MPI_Finalize and exited with 0 */
    bool doomed;   /* a rank has ended that the others cannot do without */
    int sockets;
    struct pollfd socket[MOST_SOCKETS];
    int peer[MOST_SOCKETS];
};

/* Passes a notice on, unless it is old news. */
static void spread(struct warden *warden, struct esr_notice notice)
{
    if (!warden->ranks || notice.rank < 0 || notice.rank >= warden->size)
        return;
    struct rank *rank = &warden->ranks[notice.rank];
    if (rank->gone || (notice.kind == ESR_NOTICE_VOTE && notice.value <= rank->vote))
        return;
    if (notice.kind == ESR_NOTICE_VOTE) {
        rank->vote = notice.value;
    } else {
        rank->gone = true;
        warden->gone++;
        warden->finished |= notice.value && rank->vote == ESR_VOTE_FINAL;
        /* Others may have lost touch with a rank that still runs. It must not go on. */
        warden->doomed |= !esr_vote_is_dispensable(rank->vote) ||
                          (notice.rank == warden->rank && warden->child != 0);
    }
    for (int i = warden->doomed ? FIRST_LINK : CHILD; i < warden->sockets; i++)
        if (warden->socket[i].fd >= 0)
            esr_notice_send(warden->socket[i].fd, notice, -1);
}

static void hear(struct warden *warden, int i)
{
    struct esr_notice notice;
    int link = -1;
    if (!esr_notice_receive(warden->socket[i].fd, &notice, i == CHILD ? &link : NULL)) {
        close(warden->socket[i].fd);
        warden->socket[i].fd = -1;
        if (i != CHILD) /* that warden or its host has died, and so has its rank */
            spread(warden, (struct esr_notice){ESR_NOTICE_GONE, warden->peer[i], 0});
    } else if (notice.kind == ESR_NOTICE_VOTE || notice.kind == ESR_NOTICE_GONE) {
        spread(warden, notice);
    } else if (i == CHILD && notice.kind == ESR_NOTICE_HELLO && !warden->ranks) {
        warden->rank = notice.rank;
        warden->size = (int)notice.value;
        warden->ranks = calloc(notice.value, sizeof *warden->ranks);
        warden->doomed = !warden->ranks;
    } else if (link >= 0 && warden->sockets < MOST_SOCKETS) {
        warden->peer[warden->sockets] = notice.rank;
        warden->socket[warden->sockets++] = (struct pollfd){link, POLLIN, 0};
    }
}

static bool succeeded(int status)
{
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static void take_signal(struct warden *warden)
{
    struct signalfd_siginfo info;
    if (read(warden->socket[SIGNALS].fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo != SIGCHLD) {
        if (warden->child)
            kill(warden->child, (int)info.ssi_signo);
        else
            warden->doomed = true;
    } else if (warden->child && waitpid(warden->child, &warden->status, WNOHANG) > 0) {
        warden->child = 0;
        /* Its last votes come before the news of its end. */
        while (warden->socket[CHILD].fd >= 0 && poll(&warden->socket[CHILD], 1, 0) > 0)
            hear(warden, CHILD);
        spread(warden,
               (struct esr_notice){ESR_NOTICE_GONE, warden->rank, succeeded(warden->status)});
    }
}

static void stand_watch(struct warden *warden)
{
    while (!warden->doomed && (warden->child || (warden->ranks && warden->gone < warden->size))) {
        int open = 0;
        for (int i = FIRST_LINK; i < warden->sockets; i++)
            open += warden->socket[i].fd >= 0;
        if (!warden->child && open == 0)
            return;
        if (poll(warden->socket, (nfds_t)warden->sockets, -1) <= 0)
            continue;
        /* The child first: it hands over all its links before anything is passed on. */
        if (warden->socket[CHILD].revents)
            hear(warden, CHILD);
        else if (warden->socket[SIGNALS].revents)
            take_signal(warden);
        else
            for (int i = FIRST_LINK; i < warden->sockets; i++)
                if (warden->socket[i].revents)
                    hear(warden, i);
    }
}

/* Closing a link that has unread notices would reset it, and lose those that are still on their way
 * out. The other end would then take this rank for one that died before it had finished. */
static void take_leave(struct warden *warden)
{
    char unread[1024];
    for (int i = FIRST_LINK; i < warden->sockets; i++)
        shutdown(warden->socket[i].fd, SHUT_WR);
    for (struct pollfd *link = warden->socket + FIRST_LINK; link < warden->socket + warden->sockets;
         link++)
        while (link->fd >= 0 && poll(link, 1, FAREWELL_MS) > 0 &&
               recv(link->fd, unread, sizeof unread, 0) > 0)
            continue;
}

/* Speaks for the rank in MPICH's launcher's protocol, PMI-1, and waits for its answer. */
static void tell_launcher(const char *command)
{
    const char *text = getenv("PMI_FD");
    struct pollfd launcher = {text ? (int)strtol(text, NULL, 10) : -1, POLLIN, 0};
    char answer[64];
    if (send(launcher.fd, command, strlen(command), MSG_NOSIGNAL) > 0 &&
        poll(&launcher, 1, FAREWELL_MS) > 0)
        (void)recv(launcher.fd, answer, sizeof answer, 0);
}

static int conclude(struct warden *warden, const char *program)
{
    bool own_end = warden->child == 0;
    if (!own_end) {
        kill(warden->child, SIGKILL);
        waitpid(warden->child, &warden->status, 0);
    }
    bool killed = WIFSIGNALED(warden->status);
    int status = killed ? !warden->finished : WEXITSTATUS(warden->status);
    if (warden->doomed && status == 0)
        status = 1;
    if (own_end && killed && status != 0)
        core_warn("%s was killed by signal %d, and the job could not go on without it. Run it "
                  "again to resume from what it has persisted.",
                  program, WTERMSIG(warden->status));
    take_leave(warden);
    if (warden->ranks && !warden->doomed)
        tell_launcher("cmd=finalize\n");
    else if (killed || warden->doomed)
        tell_launcher("cmd=abort exitcode=1\n");
    free(warden->ranks);
    return status;
}

static void start_rank(char **argv, int socket, pid_t parent, const sigset_t *mask)
{
    char number[16];
    (void)snprintf(number, sizeof number, "%d", socket);
    setenv(ESR_WARDEN_VARIABLE, number, 1);
    fcntl(socket, F_SETFD, 0);
    /* Shared memory hangs or aborts when a peer dies in mid-message; TCP does not. */
    setenv("UCX_TLS", "tcp,self", 0);
    setenv("UCX_LOG_LEVEL", "fatal", 0);
    sigprocmask(SIG_SETMASK, mask, NULL);
    /* A closed link is taken for the rank's death, so the rank must not outlive its warden. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    execvp(argv[0], argv);
    core_warn("cannot run %s: %s", argv[0], strerror(errno));
    _exit(TOOL_USAGE);
}

int tool_survive(char **argv)
{
    /* A manager thread would wait for dead ranks. */
    setenv("MPIPMEM_THREADS", "disable", 0);

    sigset_t signals;
    sigset_t before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, &before);
    (void)signal(SIGUSR1, SIG_IGN); /* how the launcher announces a death */

    struct warden warden = {.sockets = FIRST_LINK};
    int pair[2];
    pid_t self = getpid();
    warden.socket[SIGNALS] = (struct pollfd){signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0};
    if (warden.socket[SIGNALS].fd < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return tool_report(core_fail_errno(errno, "--survive cannot watch a rank"));
    warden.child = fork();
    if (warden.child < 0)
        return tool_report(core_fail_errno(errno, "--survive cannot start a rank"));
    if (warden.child == 0)
        start_rank(argv, pair[1], self, &before);
    close(pair[1]);
    warden.socket[CHILD] = (struct pollfd){pair[0], POLLIN, 0};
    stand_watch(&warden);
    return conclude(&warden, argv[0]);
}
