/* The disk layer's driver for whatever the kernel has mounted. */
#include "backend/driver.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

/* Not all kernels' headers have these. */
enum {
    SYSTEM_EXT4 = 0xef53,
    SYSTEM_XFS = 0x58465342,
    SYSTEM_TMPFS = 0x01021994,
    SYSTEM_OVERLAY = 0x794c7630,
    SYSTEM_NFS = 0x6969,
    SYSTEM_FUSE = 0x65735546,
    SYSTEM_ORANGEFS = 0x20030528,
};

/* The byte whose lock means "in use". ROMIO locks only ranges that it reads or writes. */
#define HOLD_OFFSET (INT64_MAX - 1)

struct posix_disk {
    struct backend_file base;
    int fd;
    long system; /* the type of its file system */
    bool holding;
    void *mapping;               /* keeps the hold once `fd` is closed */
    LIST_ENTRY(posix_disk) link; /* in holders.list while `holding` */
};

/* The handles that hold their file, which a forked child has to let go of. */
static struct {
    pthread_mutex_t mutex;
    pthread_once_t once;
    LIST_HEAD(, posix_disk) list;
} holders = {.mutex = PTHREAD_MUTEX_INITIALIZER, .once = PTHREAD_ONCE_INIT};

static int descriptor(const struct backend_file *disk)
{
    return ((const struct posix_disk *)disk)->fd;
}

static long system_of(const struct backend_file *disk)
{
    return ((const struct posix_disk *)disk)->system;
}

static int64_t checked(int64_t result)
{
    return result < 0 ? -errno : result;
}

/* A system call's result or negative errno, with the call repeated if a signal cut it short. */
#define CALL(call) checked(TEMP_FAILURE_RETRY(call))

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000U + time.tv_nsec);
}

static long file_system_type(int fd)
{
    struct statfs system;
    return CALL(fstatfs(fd, &system)) == 0 ? (long)system.f_type : 0;
}

/* NFS tells neither a generation nor a time of birth. The server's handle does as well as they. */
static uint64_t hash_of_handle(int fd)
{
    _Alignas(struct file_handle) char room[sizeof(struct file_handle) + MAX_HANDLE_SZ] = {0};
    struct file_handle *handle = (struct file_handle *)room;
    int mount;
    handle->handle_bytes = MAX_HANDLE_SZ;
    return name_to_handle_at(fd, "", handle, &mount, AT_EMPTY_PATH)
               ? 0
               : core_hash(handle->f_handle, handle->handle_bytes, 0);
}

static int stat_descriptor(int fd, long system, struct backend_stat *status)
{
    struct statx inode;
    int error = (int)CALL(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &inode));
    if (error)
        return error;
    *status = (struct backend_stat){
        .size = inode.stx_size,
        .mtime_ns = nanoseconds(inode.stx_mtime),
        .ctime_ns = nanoseconds(inode.stx_ctime),
        .mode = inode.stx_mode,
        .owner = inode.stx_uid,
        .group = inode.stx_gid,
        .links = inode.stx_nlink,
        .device = (uint64_t)inode.stx_dev_major << 32 | inode.stx_dev_minor,
        .node = inode.stx_ino,
    };
    if (inode.stx_mask & STATX_BTIME)
        status->id.birth_ns = nanoseconds(inode.stx_btime);
    /* FUSE makes up inode numbers as it goes, so they differ between hosts and between mounts. */
    if (system == SYSTEM_FUSE)
        return 0;
    status->id.inode = inode.stx_ino;
    long generation = 0; /* declared a long, though file systems fill in an int */
    if (system == SYSTEM_NFS)
        status->id.generation = hash_of_handle(fd);
    else if (S_ISREG(inode.stx_mode) && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0)
        status->id.generation = (uint64_t)generation;
    return 0;
}

static int check_regular(mode_t mode)
{
    if (S_ISREG(mode))
        return 0;
    return S_ISDIR(mode) ? -EISDIR : -ESPIPE;
}

/* Opens nothing but a regular file: opening a pipe may block, and opening a device may act. */
static int open_regular(const char *path, int flags, unsigned mode)
{
    struct stat status;
    if (CALL(stat(path, &status)) == 0 && !(flags & O_EXCL)) {
        int error = check_regular(status.st_mode);
        if (error)
            return error;
    }
    return (int)CALL(open(path, flags | O_CLOEXEC | O_NOCTTY, (mode_t)mode));
}

static int adopt(int fd, struct backend_file **disk)
{
    struct posix_disk *file = fd < 0 ? NULL : malloc(sizeof *file);
    if (!file) {
        if (fd >= 0)
            close(fd);
        return fd < 0 ? fd : -ENOMEM;
    }
    *file = (struct posix_disk){
        .base.driver = &backend_posix, .fd = fd, .system = file_system_type(fd)};
    *disk = &file->base;
    return 0;
}

static int posix_open(const char *path, int flags, unsigned mode, struct backend_file **disk)
{
    int how = flags & BACKEND_NO_READ ? O_WRONLY : flags & BACKEND_WRITE ? O_RDWR : O_RDONLY;
    if (flags & BACKEND_CREATE)
        how |= flags & BACKEND_EXCLUSIVE ? O_CREAT | O_EXCL : O_CREAT;
    return adopt(open_regular(path, how, mode), disk);
}

static int posix_duplicate(struct backend_file *disk, struct backend_file **copy)
{
    return adopt((int)checked(fcntl(descriptor(disk), F_DUPFD_CLOEXEC, 0)), copy);
}

static void lock_holders(void)
{
    pthread_mutex_lock(&holders.mutex);
}

static void unlock_holders(void)
{
    pthread_mutex_unlock(&holders.mutex);
}

/* A child shares its parent's locks through its descriptors, and would keep them past a crash. */
static void drop_holds_in_child(void)
{
    for (struct posix_disk *file = LIST_FIRST(&holders.list); file; file = LIST_NEXT(file, link)) {
        close(file->fd);
        file->fd = -1;
    }
    unlock_holders();
}

static void watch_forks(void)
{
    pthread_atfork(lock_holders, unlock_holders, drop_holds_in_child);
}

/* Applies an F_OFD_* command to the hold byte, and returns the type of lock that comes back. */
static int lock_hold_byte(const struct backend_file *disk, int command, short type)
{
    long system = system_of(disk);
    int fd = descriptor(disk);
    if (system == SYSTEM_FUSE || system == SYSTEM_ORANGEFS)
        return -ENOTSUP;
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = HOLD_OFFSET, .l_len = 1};
    int error = (int)CALL(fcntl(fd, command, &lock));
    if (error == -ENOSYS || error == -ENOLCK || error == -EINVAL)
        return -ENOTSUP;
    return error ? error : lock.l_type;
}

static int take_lock(struct backend_file *disk, int command, short type)
{
    struct posix_disk *file = (struct posix_disk *)disk;
    pthread_once(&holders.once, watch_forks);
    int result = lock_hold_byte(disk, command, type);
    if (result < 0)
        return result;
    lock_holders();
    if (!file->holding)
        LIST_INSERT_HEAD(&holders.list, file, link);
    file->holding = true;
    unlock_holders();
    return 0;
}

static int posix_hold(struct backend_file *disk)
{
    return take_lock(disk, F_OFD_SETLK, F_RDLCK);
}

static int posix_lock(struct backend_file *disk)
{
    return take_lock(disk, F_OFD_SETLKW, F_WRLCK);
}

static int posix_held(struct backend_file *disk)
{
    int type = lock_hold_byte(disk, F_OFD_GETLK, F_WRLCK);
    return type < 0 ? type : type != F_UNLCK;
}

/* A lock lasts as long as its open file does, and a mapping keeps that open. */
static bool posix_keep_only_hold(struct backend_file *disk)
{
    struct posix_disk *file = (struct posix_disk *)disk;
    void *mapping = file->holding ? mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file->fd, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED)
        return file->holding;
    madvise(mapping, 1, MADV_DONTFORK);
    lock_holders();
    LIST_REMOVE(file, link);
    close(file->fd);
    unlock_holders();
    *file = (struct posix_disk){.base = file->base, .fd = -1, .mapping = mapping};
    return true;
}

static int posix_close(struct backend_file *disk)
{
    struct posix_disk *file = (struct posix_disk *)disk;
    if (file->holding) {
        lock_holders();
        (void)lock_hold_byte(disk, F_OFD_SETLK, F_UNLCK);
        LIST_REMOVE(file, link);
        unlock_holders();
    }
    int error = (int)checked(file->mapping ? munmap(file->mapping, 1) : close(file->fd));
    free(file);
    return error == -EINTR ? 0 : error;
}

/*
 * Linux's NFS client keeps pages and attributes until a lock is taken, and widens a write that has
 * no lock to all of its page, over what other hosts wrote there. So, as ROMIO does, every access
 * locks its bytes. The descriptor's lock is shared by its threads, which therefore take turns.
 */
static pthread_mutex_t nfs_turns[64];

static pthread_mutex_t *turn_of(const struct backend_file *disk)
{
    return &nfs_turns[descriptor(disk) % CORE_COUNT(nfs_turns)];
}

static void lock_bytes(struct backend_file *disk, short type, uint64_t offset, size_t bytes)
{
    if (system_of(disk) != SYSTEM_NFS)
        return;
    pthread_mutex_lock(turn_of(disk));
    struct flock lock = {.l_type = type, .l_start = (off_t)offset, .l_len = (off_t)bytes};
    (void)CALL(fcntl(descriptor(disk), F_OFD_SETLKW, &lock));
}

/* Unlocking sends what was written. The hold's byte is beyond its reach. */
static int64_t unlock_bytes(struct backend_file *disk, int64_t result)
{
    if (system_of(disk) != SYSTEM_NFS)
        return result;
    (void)CALL(fcntl(descriptor(disk), F_OFD_SETLK,
                     &(struct flock){.l_type = F_UNLCK, .l_len = HOLD_OFFSET}));
    pthread_mutex_unlock(turn_of(disk));
    return result;
}

static int posix_revalidate(struct backend_file *disk)
{
    bool readable =
        system_of(disk) != SYSTEM_NFS || (fcntl(descriptor(disk), F_GETFL) & O_ACCMODE) != O_WRONLY;
    lock_bytes(disk, readable ? F_RDLCK : F_WRLCK, HOLD_OFFSET - 1, 1);
    return (int)unlock_bytes(disk, 0);
}

static int64_t posix_read(struct backend_file *disk, void *data, size_t bytes, uint64_t offset)
{
    lock_bytes(disk, F_RDLCK, offset, bytes);
    return unlock_bytes(disk, CALL(pread(descriptor(disk), data, bytes, (off_t)offset)));
}

static int64_t posix_write(struct backend_file *disk, const void *data, size_t bytes,
                           uint64_t offset)
{
    lock_bytes(disk, F_WRLCK, offset, bytes);
    return unlock_bytes(disk, CALL(pwrite(descriptor(disk), data, bytes, (off_t)offset)));
}

/* Writes the leading pieces that adjoin one another. */
static int64_t posix_write_list(struct backend_file *disk, const struct backend_iovec *pieces,
                                size_t count)
{
    struct iovec parts[BACKEND_LIST_MAX];
    size_t used = 0;
    uint64_t end = pieces[0].offset;
    for (; used < count && pieces[used].offset == end; used++) {
        parts[used] = (struct iovec){(void *)pieces[used].data, pieces[used].length};
        end += pieces[used].length;
    }
    lock_bytes(disk, F_WRLCK, pieces[0].offset, end - pieces[0].offset);
    return unlock_bytes(disk,
                        CALL(pwritev(descriptor(disk), parts, (int)used, (off_t)pieces[0].offset)));
}

static int posix_truncate(struct backend_file *disk, uint64_t size)
{
    return (int)CALL(ftruncate(descriptor(disk), (off_t)size));
}

/* Not posix_fallocate: its fallback writes zeros, and would race with other hosts' writes. */
static int posix_reserve(struct backend_file *disk, uint64_t size)
{
    int error = (int)CALL(fallocate(descriptor(disk), 0, 0, (off_t)size));
    return error == -ENOSYS ? -EOPNOTSUPP : error;
}

static int posix_flush(struct backend_file *disk)
{
    return (int)CALL(fdatasync(descriptor(disk)));
}

static void posix_start_flush(struct backend_file *disk, uint64_t offset, uint64_t bytes)
{
    /* A write that fails on its way is still reported by the flush. */
    (void)sync_file_range(descriptor(disk), (off_t)offset, (off_t)bytes, SYNC_FILE_RANGE_WRITE);
}

static int posix_next_data(struct backend_file *disk, uint64_t offset, uint64_t *start,
                           uint64_t *end)
{
    /* What NFS says of holes, other hosts' writes may not have reached yet. */
    if (system_of(disk) == SYSTEM_NFS)
        return -EOPNOTSUPP;
    int64_t data = CALL(lseek(descriptor(disk), (off_t)offset, SEEK_DATA));
    int64_t hole = data < 0 ? data : CALL(lseek(descriptor(disk), data, SEEK_HOLE));
    if (hole == -ENXIO) {
        *start = *end = UINT64_MAX;
        return 0;
    }
    if (hole < 0)
        return hole == -EINVAL ? -EOPNOTSUPP : (int)hole;
    if ((uint64_t)data < offset || hole <= data)
        return -EOPNOTSUPP;
    *start = (uint64_t)data;
    *end = (uint64_t)hole;
    return 0;
}

/* A seek is refused beyond the greatest size that the file may have. */
static bool posix_accepts(struct backend_file *disk, uint64_t size)
{
    return CALL(lseek(descriptor(disk), (off_t)size, SEEK_SET)) != -EINVAL;
}

static int posix_name(struct backend_file *disk, char name[BACKEND_NAME_MAX])
{
    char link[32];
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor(disk));
    ssize_t length = readlink(link, name, BACKEND_NAME_MAX - 1);
    if (length <= 0 || *name != '/')
        return -ENOTSUP;
    name[length] = '\0';
    const char *end = strrchr(name, ' ');
    if (end && strcmp(end, " (deleted)") == 0 && stat(name, &status))
        return fstat(descriptor(disk), &status) == 0 && status.st_nlink ? -ENOTSUP : -ENOENT;
    return 0;
}

static bool posix_is_local(const char *path)
{
    struct statfs system;
    return statfs(path, &system) == 0 &&
           (system.f_type == SYSTEM_EXT4 || system.f_type == SYSTEM_XFS ||
            system.f_type == SYSTEM_TMPFS || system.f_type == SYSTEM_OVERLAY);
}

static bool posix_is_writable(const char *path)
{
    return access(path, W_OK) == 0;
}

static int posix_link(const char *from, const char *to)
{
    return (int)CALL(link(from, to));
}

static int posix_fstat(struct backend_file *disk, struct backend_stat *status)
{
    return stat_descriptor(descriptor(disk), system_of(disk), status);
}

static int stat_and_close(int fd, struct backend_stat *status)
{
    if (fd < 0)
        return fd;
    int error = stat_descriptor(fd, file_system_type(fd), status);
    close(fd);
    return error;
}

static int posix_peek(const char *path, struct backend_stat *status)
{
    return stat_and_close((int)CALL(open(path, O_PATH | O_CLOEXEC)), status);
}

static int posix_stat(const char *path, struct backend_stat *status)
{
    /* A real open gives the generation, and makes a network file system drop stale attributes. */
    int fd = open_regular(path, O_RDONLY, 0);
    return fd < 0 ? posix_peek(path, status) : stat_and_close(fd, status);
}

static void posix_touch(struct backend_file *file)
{
    (void)futimens(descriptor(file), NULL);
}

static int posix_remove(const char *path)
{
    return (int)CALL(unlink(path));
}

static int posix_rename(const char *from, const char *to)
{
    return (int)CALL(rename(from, to));
}

static int posix_mkdir(const char *path, unsigned mode)
{
    return (int)CALL(mkdir(path, (mode_t)mode));
}

static int posix_rmdir(const char *path)
{
    return (int)CALL(rmdir(path));
}

static int posix_set_mode(const char *path, unsigned mode)
{
    return (int)CALL(chmod(path, (mode_t)mode));
}

static int posix_set_owner(const char *path, uint32_t owner, uint32_t group)
{
    return (int)CALL(chown(path, owner, group));
}

static int posix_list(const char *path, backend_visitor *visit, void *context)
{
    DIR *directory = opendir(path);
    if (!directory)
        return -errno;
    int result = 0;
    while (result == 0) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry) {
            result = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            result = visit(entry->d_name, context);
    }
    closedir(directory);
    return result;
}

/* NFS believes for up to a minute that a name is missing, unless its directory is opened. */
static void posix_revalidate_directory(const char *path)
{
    int fd = (int)CALL(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd >= 0)
        close(fd);
}

static int posix_flush_directory(const char *path)
{
    int fd = (int)CALL(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fd < 0)
        return fd == -EACCES ? 0 : fd; /* a directory that can't be read can't be flushed */
    int error = (int)CALL(fsync(fd));
    close(fd);
    /* File systems whose servers commit each entry as it is made may not offer the call. */
    return error == -EINVAL || error == -EOPNOTSUPP ? 0 : error;
}

const struct backend_driver backend_posix = {
    .open = posix_open,
    .close = posix_close,
    .read = posix_read,
    .write = posix_write,
    .write_list = posix_write_list,
    .truncate = posix_truncate,
    .flush = posix_flush,
    .fstat = posix_fstat,
    .stat = posix_stat,
    .remove = posix_remove,
    .rename = posix_rename,
    .mkdir = posix_mkdir,
    .rmdir = posix_rmdir,
    .set_mode = posix_set_mode,
    .set_owner = posix_set_owner,
    .list = posix_list,
    .peek = posix_peek,
    .touch = posix_touch,
    .reserve = posix_reserve,
    .next_data = posix_next_data,
    .start_flush = posix_start_flush,
    .duplicate = posix_duplicate,
    .revalidate = posix_revalidate,
    .revalidate_directory = posix_revalidate_directory,
    .accepts = posix_accepts,
    .name = posix_name,
    .is_local = posix_is_local,
    .is_writable = posix_is_writable,
    .link = posix_link,
    .keep_only_hold = posix_keep_only_hold,
    .hold = posix_hold,
    .held = posix_held,
    .lock = posix_lock,
    .flush_directory = posix_flush_directory,
};
