#include "store/media/lock.h"

#include "core/base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#define RETRY_FOR (2 * CORE_SECOND)

/* A lock has a description of its own, which nothing maps, so that a child can let go of it. */
struct store_lock {
    int fd;
    LIST_ENTRY(store_lock) link;
};

static LIST_HEAD(, store_lock) locks;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void enter(void)
{
    pthread_mutex_lock(&mutex);
}

static void leave(void)
{
    pthread_mutex_unlock(&mutex);
}

static void leave_in_child(void)
{
    for (struct store_lock *lock = LIST_FIRST(&locks); lock; lock = LIST_NEXT(lock, link)) {
        close(lock->fd);
        lock->fd = -1;
    }
    leave();
}

static void watch_forks(void)
{
    pthread_atfork(enter, leave, leave_in_child);
}

static int apply(int fd, int flags)
{
    struct flock range = {.l_type = flags & STORE_LOCK_SHARED ? F_RDLCK : F_WRLCK};
    while (fcntl(fd, flags & STORE_LOCK_WAIT ? F_OFD_SETLKW : F_OFD_SETLK, &range)) {
        if (errno != EINTR)
            return errno;
    }
    return 0;
}

static bool is_named(const struct store *store, const char *name, int fd)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && fstatat(store->fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           held.st_ino == named.st_ino;
}

static int open_lock(const struct store *store, const char *name, int flags,
                     struct store_lock **lock)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!(*lock = malloc(sizeof **lock)))
        return core_fail_memory();
    enter();
    int error = store_open_file(store, name, O_RDWR | (flags & STORE_LOCK_CREATE ? O_CREAT : 0),
                                &(*lock)->fd);
    LIST_INSERT_HEAD(&locks, *lock, link);
    leave();
    return error;
}

static int try_lock(const struct store *store, const char *name, int flags,
                    struct store_lock **lock)
{
    for (;;) {
        int error = open_lock(store, name, flags, lock);
        int number = error ? 0 : apply((*lock)->fd, flags);
        if (number == EAGAIN || number == EACCES)
            error = core_fail(MPI_ERR_FILE_IN_USE, "%s/%s is in use", store->path, name);
        else if (number)
            error = core_fail_errno(number, "cannot lock %s/%s", store->path, name);
        /* The last holder may have removed the file between our open and our lock. */
        if (!error && is_named(store, name, (*lock)->fd))
            return 0;
        store_lock_release(*lock);
        *lock = NULL;
        if (error)
            return error;
    }
}

int store_lock_take(const struct store *store, const char *name, int flags,
                    struct store_lock **lock)
{
    for (int64_t start = core_now();; core_sleep(5 * CORE_MILLISECOND)) {
        int error = try_lock(store, name, flags, lock);
        if (error != MPI_ERR_FILE_IN_USE || !(flags & STORE_LOCK_RETRY) ||
            core_now() - start > RETRY_FOR)
            return error;
    }
}

bool store_lock_change(struct store_lock *lock, enum store_lock_flags kind)
{
    return apply(lock->fd, kind) == 0;
}

void store_lock_release(struct store_lock *lock)
{
    if (!lock)
        return;
    enter();
    LIST_REMOVE(lock, link);
    if (lock->fd >= 0) {
        /* A child on its way to exec may still share the description. */
        fcntl(lock->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
        close(lock->fd);
    }
    leave();
    free(lock);
}

bool store_lock_is_held(const struct store *store, const char *name)
{
    int fd = openat(store->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    struct flock range = {.l_type = F_WRLCK};
    bool held = fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
    close(fd);
    return held;
}
