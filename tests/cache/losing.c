/*
 * Preloaded, this is a disk that reports a lost write late: while there is a file `losing`, the
 * next flush of the file `data` takes that away, empties `data` and fails. Later flushes succeed.
 * While there is a file `failing`, every msync fails on rank 1.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fdatasync(int fd)
{
    struct stat flushed, data;
    if (fstat(fd, &flushed) || stat("data", &data) || flushed.st_ino != data.st_ino ||
        flushed.st_dev != data.st_dev || unlink("losing"))
        return (int)syscall(SYS_fdatasync, fd);
    errno = ftruncate(fd, 0) ? errno : EIO;
    return -1;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int msync(void *start, size_t bytes, int flags)
{
    const char *rank = getenv(getenv("PMI_RANK") ? "PMI_RANK" : "PMIX_RANK");
    if (!rank || strcmp(rank, "1") != 0 || access("failing", F_OK))
        return (int)syscall(SYS_msync, start, bytes, flags);
    errno = EIO;
    return -1;
}
