/* Preloaded, this is a host whose locks are its own, as on NFS with nolock: it sees no other's. */
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fcntl(int fd, int command, ...)
{
    va_list arguments;
    va_start(arguments, command);
    struct flock *lock = va_arg(arguments, struct flock *);
    va_end(arguments);
    int result = (int)syscall(SYS_fcntl, fd, command, lock);
    if (command == F_OFD_GETLK && result == 0)
        lock->l_type = F_UNLCK;
    return result;
}
