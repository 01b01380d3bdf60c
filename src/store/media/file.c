/* Opening one name in a store, safely. The power-loss mode needs this too, so it lies below that.
 */
#include "store/media/store.h"

#include "core/base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A program with hundreds of files open needs several times as many descriptors as without us. */
int store_open_at(int directory, const char *name, int flags)
{
    int fd = openat(directory, name, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
    struct rlimit limit;
    if (fd >= 256 && getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd > limit.rlim_cur / 2) {
        limit.rlim_cur = CORE_MIN(2 * limit.rlim_cur, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    return fd;
}

int store_check_owner(int fd, const char *directory, const char *name, mode_t type)
{
    struct stat status;
    if (fstat(fd, &status))
        return core_fail_errno(errno, "cannot examine %s%s", directory, name);
    if (status.st_uid != geteuid())
        return core_fail(MPI_ERR_ACCESS, "%s%s belongs to another user", directory, name);
    if ((status.st_mode & S_IFMT) != type)
        return core_fail(MPI_ERR_BAD_FILE, "%s%s is not a plain file", directory, name);
    return 0;
}

bool store_has(const struct store *store, const char *name)
{
    struct stat status;
    return fstatat(store->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

int store_open_file(const struct store *store, const char *name, int flags, int *fd)
{
    *fd = store_open_at(store->fd, name, flags | O_NONBLOCK);
    if (*fd < 0)
        return core_fail_errno(errno, "cannot open %s/%s", store->path, name);
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/", store->path);
    int error = store_check_owner(*fd, directory, name, S_IFREG);
    if (error) {
        close(*fd);
        *fd = -1;
    }
    return error;
}
