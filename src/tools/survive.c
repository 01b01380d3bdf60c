/* `mpipmem run --survive`: the watchdog, a parent that stands between the launcher and one rank.
 *
 * The launcher would end the job when a rank dies, so it is told nothing. The watchdog tells the
 * other watchdogs instead (ft/notification.h), and stays until all ranks have ended. So it knows
 * whether anybody finished the job, and its exit status says so. */
#include "core/base/error.h"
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

enum { SIGNALS, CHILD, FIRST_LINK, MOST_SOCKETS = FIRST_LINK + FT_MOST_LINKS };
enum { LINGER_MS = 10000 };

struct rank {
    uint64_t vote;
    bool gone;
};

struct watchdog {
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

/* Passes a notification on, unless it is old news. */
static void forward(struct watchdog *watchdog, struct ft_notification notification)
{
    if (!watchdog->ranks || notification.rank < 0 || notification.rank >= watchdog->size)
        return;
    struct rank *rank = &watchdog->ranks[notification.rank];
    if (rank->gone || (notification.kind == FT_VOTE && notification.value <= rank->vote))
        return;
    if (notification.kind == FT_VOTE) {
        rank->vote = notification.value;
    } else {
        rank->gone = true;
        watchdog->gone++;
        watchdog->finished |= notification.value && rank->vote == FT_VOTE_FINAL;
        /* Others may have lost touch with a rank that still runs. It must not go on. */
        watchdog->doomed |= !ft_vote_is_dispensable(rank->vote) ||
                            (notification.rank == watchdog->rank && watchdog->child != 0);
    }
    for (int i = watchdog->doomed ? FIRST_LINK : CHILD; i < watchdog->sockets; i++)
        if (watchdog->socket[i].fd >= 0)
            ft_notification_send(watchdog->socket[i].fd, notification, -1);
}

static void receive(struct watchdog *watchdog, int i)
{
    struct ft_notification notification;
    int link = -1;
    if (!ft_notification_receive(watchdog->socket[i].fd, &notification,
                                 i == CHILD ? &link : NULL)) {
        close(watchdog->socket[i].fd);
        watchdog->socket[i].fd = -1;
        if (i != CHILD) /* that watchdog or its host has died, and so has its rank */
            forward(watchdog, (struct ft_notification){FT_GONE, watchdog->peer[i], 0});
    } else if (notification.kind == FT_VOTE || notification.kind == FT_GONE) {
        forward(watchdog, notification);
    } else if (i == CHILD && notification.kind == FT_HELLO && !watchdog->ranks) {
        watchdog->rank = notification.rank;
        watchdog->size = (int)notification.value;
        watchdog->ranks = calloc(notification.value, sizeof *watchdog->ranks);
        watchdog->doomed = !watchdog->ranks;
    } else if (link >= 0 && watchdog->sockets < MOST_SOCKETS) {
        watchdog->peer[watchdog->sockets] = notification.rank;
        watchdog->socket[watchdog->sockets++] = (struct pollfd){link, POLLIN, 0};
    }
}

static bool succeeded(int status)
{
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static void take_signal(struct watchdog *watchdog)
{
    struct signalfd_siginfo info;
    if (read(watchdog->socket[SIGNALS].fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo != SIGCHLD) {
        if (watchdog->child)
            kill(watchdog->child, (int)info.ssi_signo);
        else
            watchdog->doomed = true;
    } else if (watchdog->child && waitpid(watchdog->child, &watchdog->status, WNOHANG) > 0) {
        watchdog->child = 0;
        /* Its last votes come before the news of its end. */
        while (watchdog->socket[CHILD].fd >= 0 && poll(&watchdog->socket[CHILD], 1, 0) > 0)
            receive(watchdog, CHILD);
        forward(watchdog,
                (struct ft_notification){FT_GONE, watchdog->rank, succeeded(watchdog->status)});
    }
}

static void supervise(struct watchdog *watchdog)
{
    while (!watchdog->doomed &&
           (watchdog->child || (watchdog->ranks && watchdog->gone < watchdog->size))) {
        int open = 0;
        for (int i = FIRST_LINK; i < watchdog->sockets; i++)
            open += watchdog->socket[i].fd >= 0;
        if (!watchdog->child && open == 0)
            return;
        if (poll(watchdog->socket, (nfds_t)watchdog->sockets, -1) <= 0)
            continue;
        /* The child first: it hands over all its links before anything is passed on. */
        if (watchdog->socket[CHILD].revents)
            receive(watchdog, CHILD);
        else if (watchdog->socket[SIGNALS].revents)
            take_signal(watchdog);
        else
            for (int i = FIRST_LINK; i < watchdog->sockets; i++)
                if (watchdog->socket[i].revents)
                    receive(watchdog, i);
    }
}

/* Closing a link that has unread notifications would reset it, and lose those that are still on
 * their way out. The other end would then take this rank for one that died before it had finished.
 */
static void close_links(struct watchdog *watchdog)
{
    char unread[1024];
    for (int i = FIRST_LINK; i < watchdog->sockets; i++)
        shutdown(watchdog->socket[i].fd, SHUT_WR);
    for (struct pollfd *link = watchdog->socket + FIRST_LINK;
         link < watchdog->socket + watchdog->sockets; link++)
        while (link->fd >= 0 && poll(link, 1, LINGER_MS) > 0 &&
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
        poll(&launcher, 1, LINGER_MS) > 0)
        (void)recv(launcher.fd, answer, sizeof answer, 0);
}

static int conclude(struct watchdog *watchdog, const char *program)
{
    bool own_end = watchdog->child == 0;
    if (!own_end) {
        kill(watchdog->child, SIGKILL);
        waitpid(watchdog->child, &watchdog->status, 0);
    }
    bool killed = WIFSIGNALED(watchdog->status);
    int status = killed ? !watchdog->finished : WEXITSTATUS(watchdog->status);
    if (watchdog->doomed && status == 0)
        status = 1;
    if (own_end && killed && status != 0)
        core_warn("%s was killed by signal %d, and the job could not go on without it. Run it "
                  "again to resume from what it has persisted.",
                  program, WTERMSIG(watchdog->status));
    close_links(watchdog);
    if (watchdog->ranks && !watchdog->doomed)
        tell_launcher("cmd=finalize\n");
    else if (killed || watchdog->doomed)
        tell_launcher("cmd=abort exitcode=1\n");
    free(watchdog->ranks);
    return status;
}

static void start_rank(char **argv, int socket, pid_t parent, const sigset_t *mask)
{
    char number[16];
    (void)snprintf(number, sizeof number, "%d", socket);
    setenv(FT_WATCHDOG_VARIABLE, number, 1);
    fcntl(socket, F_SETFD, 0);
    /* Shared memory hangs or aborts when a peer dies in mid-message; TCP does not. */
    setenv("UCX_TLS", "tcp,self", 0);
    setenv("UCX_LOG_LEVEL", "fatal", 0);
    sigprocmask(SIG_SETMASK, mask, NULL);
    /* A closed link is taken for the rank's death, so the rank must not outlive its watchdog. */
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

    struct watchdog watchdog = {.sockets = FIRST_LINK};
    int pair[2];
    pid_t self = getpid();
    watchdog.socket[SIGNALS] = (struct pollfd){signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0};
    if (watchdog.socket[SIGNALS].fd < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return tool_report(core_fail_errno(errno, "--survive cannot watch a rank"));
    watchdog.child = fork();
    if (watchdog.child < 0)
        return tool_report(core_fail_errno(errno, "--survive cannot start a rank"));
    if (watchdog.child == 0)
        start_rank(argv, pair[1], self, &before);
    close(pair[1]);
    watchdog.socket[CHILD] = (struct pollfd){pair[0], POLLIN, 0};
    supervise(&watchdog);
    return conclude(&watchdog, argv[0]);
}
