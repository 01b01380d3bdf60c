#include "core/base/signals.h"

#include "core/base/util.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool (*first)(int number, bool from_outside);
static struct sigaction before[NSIG];

/* Whether a signal can be caught, and ends a process that does not. */
static bool ends_process(int number)
{
    static const int others[] = {SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU,
                                 SIGCONT, SIGCHLD, SIGURG,  SIGWINCH};
    for (size_t i = 0; i < CORE_COUNT(others); i++) {
        if (number == others[i])
            return false;
    }
    return true;
}

/* Returning from the handler of a fault repeats it. */
static bool is_fault(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL;
}

/* Fortran's run time and MPI's transports have handlers that print a backtrace, and then die. */
static bool is_fatal(int number, const struct sigaction *action)
{
    Dl_info place;
    if (action->sa_handler == SIG_DFL)
        return true;
    if (action->sa_handler == SIG_IGN || !dladdr((void *)action->sa_handler, &place))
        return false;
    bool of_mpi = strstr(place.dli_fname, "/libucs.") || strstr(place.dli_fname, "/libopen-pal.");
    return strstr(place.dli_fname, "/libgfortran.") ||
           (of_mpi && (is_fault(number) || number == SIGABRT));
}

static void handle(int number, siginfo_t *info, void *context);

static bool is_ours(int number)
{
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 && current.sa_sigaction == handle;
}

static void handle(int number, siginfo_t *info, void *context)
{
    (void)context;
    /* A later handler of the program's that passes a signal on has dealt with it. */
    if (!is_fault(number) && !is_ours(number))
        return;
    int saved = errno;
    bool sent = info && info->si_code <= 0, faulted = is_fault(number) && !sent;
    if (first(number, !faulted && !(sent && info->si_pid == getpid()))) {
        sigaction(number, &before[number], NULL);
        if (!faulted)
            raise(number);
    }
    errno = saved;
}

void core_signals_take(bool (*handler)(int number, bool from_outside))
{
    /* A stack that has overflowed has no room for a handler. */
    static char room[128 * 1024];
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);

    first = handler;
    struct sigaction ours = {.sa_sigaction = handle,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    for (int number = 1; number < NSIG; number++) {
        if (ends_process(number) && sigaction(number, NULL, &before[number]) == 0 &&
            is_fatal(number, &before[number]))
            sigaction(number, &ours, NULL);
    }
}

void core_signals_pass_on(int number)
{
    sigaction(number, &before[number], NULL);
    kill(getpid(), number);
}

void core_signals_give_back(void)
{
    for (int number = 1; number < NSIG; number++) {
        if (is_ours(number))
            sigaction(number, &before[number], NULL);
    }
}
