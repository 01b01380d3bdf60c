/* Watching by mprotect and SIGSEGV. Faults reach us as they happen, so ACCK's prediction runs
 * within an interval: a chunk whose first pages are written is released at once, with more chunks
 * after it each time the prediction holds.
 *
 * A system call that writes a protected page fails with EFAULT, so this is never the default. */
#include "store/track/watch.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Each lone writable page costs the process two of its 65,530 mappings. Past this many, a fault
 * releases its whole chunk. */
enum { MAX_LONE_PAGES = 8192 };

struct guard {
    struct guard *next;
    struct store_watch *watch;
    uint64_t *writable; /* watched pages that faults have released */
    size_t lone_pages;  /* how many were released alone since the last harvest */
    uint64_t faults;
    size_t next_chunk, pace; /* where the last prediction ended, and how many chunks it took */
};

/* The lock covers these and every guard. It is a flag because the signal handler takes it. */
static atomic_flag locked = ATOMIC_FLAG_INIT;
static struct guard *guards;
static size_t lone_pages;
static struct sigaction earlier_action;

/* Blocks signals too: a handler that wrote watched memory would wait for its own thread. */
static sigset_t lock(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (atomic_flag_test_and_set(&locked))
        sched_yield();
    return before;
}

static void unlock(const sigset_t *before)
{
    atomic_flag_clear(&locked);
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

static bool set_writable(const struct store_watch *watch, size_t first, size_t end, bool writable)
{
    return mprotect(watch->start + first * watch->page_bytes, (end - first) * watch->page_bytes,
                    writable ? PROT_READ | PROT_WRITE : PROT_READ) == 0;
}

static bool release(struct guard *guard, size_t first, size_t end)
{
    end = end < guard->watch->pages ? end : guard->watch->pages;
    store_bits_set(guard->writable, first, end);
    return set_writable(guard->watch, first, end, true);
}

/* Whether a write to `page` brings the start of its chunk up to the share that predicts heat. */
static bool predicts_heat(const struct guard *guard, size_t page)
{
    size_t chunk_pages = guard->watch->chunk_pages;
    size_t first = page - page % chunk_pages;
    size_t probes = (chunk_pages + STORE_PROBE_SHARE - 1) / STORE_PROBE_SHARE;
    if (page >= first + probes || first + probes > guard->watch->pages)
        return false;
    size_t written = store_bits_count(guard->writable, first, first + probes) + 1;
    return written * 100 >= probes * STORE_PROBE_PERCENT;
}

static bool admit_write(struct guard *guard, size_t page)
{
    size_t chunk_pages = guard->watch->chunk_pages;
    size_t chunk = page / chunk_pages;
    size_t first = chunk * chunk_pages;
    bool released;
    guard->faults++;
    if (predicts_heat(guard, page)) {
        bool continues = chunk == guard->next_chunk && guard->pace < STORE_MAX_PACE;
        guard->pace = continues ? 2 * guard->pace : 1;
        guard->next_chunk = chunk + guard->pace;
        released = release(guard, first, guard->next_chunk * chunk_pages);
    } else if (lone_pages >= MAX_LONE_PAGES) {
        released = release(guard, first, first + chunk_pages);
    } else {
        lone_pages++;
        guard->lone_pages++;
        released = release(guard, page, page + 1);
    }
    /* Out of mappings all the same: releasing everything merges ours into one. */
    return released || release(guard, 0, guard->watch->pages);
}

static void pass_on(int number, siginfo_t *info, void *context)
{
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        earlier_action.sa_handler(number);
    }
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    bool ours = false;
    while (atomic_flag_test_and_set(&locked)) /* signals are blocked by sa_mask */
        sched_yield();
    for (struct guard *guard = guards; guard && !ours; guard = guard->next) {
        const struct store_watch *watch = guard->watch;
        size_t page = ((uintptr_t)info->si_addr - (uintptr_t)watch->start) / watch->page_bytes;
        ours = info->si_code == SEGV_ACCERR && page < watch->pages && admit_write(guard, page);
    }
    atomic_flag_clear(&locked);
    errno = saved_errno;
    if (!ours)
        pass_on(number, info, context);
}

static bool attach(struct store_watch *watch)
{
    struct guard *guard = calloc(1, sizeof *guard);
    uint64_t *writable = calloc(store_bits_words(watch->pages), sizeof *writable);
    if (!guard || !writable) {
        free(guard);
        free(writable);
        return false;
    }
    sigset_t signals = lock();
    if (!guards) {
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        struct sigaction current;
        sigfillset(&action.sa_mask);
        sigaction(SIGSEGV, &action, &current);
        if (current.sa_sigaction != on_fault)
            earlier_action = current;
    }
    *guard = (struct guard){
        .next = guards, .watch = watch, .writable = writable, .next_chunk = SIZE_MAX};
    guards = watch->mechanism = guard;
    unlock(&signals);
    return true;
}

static void detach(struct store_watch *watch)
{
    struct guard *guard = watch->mechanism;
    sigset_t signals = lock();
    (void)set_writable(watch, 0, watch->pages, true); /* only merges mappings, so it cannot fail */
    struct guard **link = &guards;
    while (*link != guard)
        link = &(*link)->next;
    *link = guard->next;
    lone_pages -= guard->lone_pages;
    unlock(&signals);
    free(guard->writable);
    free(guard);
}

static bool protect(struct store_watch *watch, size_t first, size_t end, bool on)
{
    struct guard *guard = watch->mechanism;
    sigset_t signals = lock();
    store_bits_clear(guard->writable, first, end);
    bool done = set_writable(watch, first, end, !on);
    unlock(&signals);
    return done;
}

static bool harvest(struct store_watch *watch, size_t first, size_t end, uint64_t *written)
{
    struct guard *guard = watch->mechanism;
    sigset_t signals = lock();
    size_t page = store_bits_find(guard->writable, first, end, true);
    bool done = page == end || set_writable(watch, first, end, false);
    while (page < end) {
        size_t stop = store_bits_find(guard->writable, page, end, false);
        store_bits_set(written, page, stop);
        page = store_bits_find(guard->writable, stop, end, true);
    }
    store_bits_clear(guard->writable, first, end);
    lone_pages -= guard->lone_pages;
    guard->lone_pages = 0;
    guard->next_chunk = SIZE_MAX;
    watch->faults = guard->faults;
    unlock(&signals);
    return done;
}

const struct store_watcher store_mprotect_watcher = {attach, detach, protect, harvest};
