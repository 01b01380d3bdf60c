/* Preloaded, this makes files' time stamps count whole seconds, as on Lustre and OrangeFS. */
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statx(int directory, const char *path, int flags, unsigned mask, struct statx *status)
{
    int failed = (int)syscall(SYS_statx, directory, path, flags, mask, status);
    status->stx_ctime.tv_nsec = status->stx_mtime.tv_nsec = 0;
    return failed;
}
