/*
 * Preloaded, this notes what src/backend changes below $TEST_DISK_ROOT and has not yet flushed, so
 * that tests/disk.py can take it back as a power cut would. It keeps its notes in $TEST_DISK.
 *
 * The notes are an undo log. Each is a file, named by its time, with a line of words between tabs
 * and then any old bytes:
 *
 *   write INODE CTIME SIZE OFFSET LENGTH    the file's ctime and size before, and the range
 *   resize INODE CTIME SIZE OFFSET LENGTH   the same, for what lay beyond the new size OFFSET
 *   flush INODE
 *   make PATH | remove PATH GRAVE | rename PATH GRAVE FROM    GRAVE links to what PATH named
 *   flush-names DIRECTORY
 *
 * A change follows its note, so a kill in between does no harm. A flush is nothing but its note.
 * After a cut, this also shows the boot id and the ctimes that tests/disk.py has chosen.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

#define NEXT(name) (__extension__(__typeof__(&(name))) dlsym(RTLD_NEXT, #name))
#define REQUIRE(condition) ((condition) ? (void)0 : (perror("tests/disk.c: " #condition), abort()))

/* Of all that a rank opens, only the back end's files have this flag. */
#define BACKEND_FLAG O_NOCTTY

static _Atomic bool watched[1 << 16]; /* by descriptor */

static bool is_watched(int fd)
{
    return fd >= 0 && (size_t)fd < sizeof watched && watched[fd];
}

static bool name_note(const char *name, char path[PATH_MAX])
{
    const char *notes = getenv("TEST_DISK");
    return notes && snprintf(path, PATH_MAX, "%s/%s", notes, name) < PATH_MAX;
}

static bool is_on_disk(const char *absolute)
{
    const char *root = getenv("TEST_DISK_ROOT");
    return root && strncmp(absolute, root, strlen(root)) == 0;
}

/* Spells out the directory of `path`, and returns whether changes there are to be noted. */
static bool locate(const char *path, char absolute[PATH_MAX])
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char given[PATH_MAX], directory[PATH_MAX];
    snprintf(given, sizeof given, "%.*s.", (int)(name - path), path);
    return realpath(given, directory) && is_on_disk(directory) &&
           snprintf(absolute, PATH_MAX, "%s/%s", directory, name) < PATH_MAX;
}

/* ---- Notes ---- */

/* One thread of all processes at a time makes a note and its change. */
static int lock_notes(void)
{
    char path[PATH_MAX];
    REQUIRE(name_note(".", path));
    int notes = openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    REQUIRE(notes >= 0 && TEMP_FAILURE_RETRY(flock(notes, LOCK_EX)) == 0);
    return notes;
}

static long unlock_notes(int notes, long result)
{
    int number = errno;
    flock(notes, LOCK_UN);
    close(notes);
    errno = number;
    return result;
}

static void name_by_time(const char *kind, char name[64])
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    snprintf(name, 64, "%s-%012ld%09ld", kind, (long)now.tv_sec, now.tv_nsec);
}

/* The note ends with what `fd` has from `start` to `end`. */
__attribute__((format(printf, 5, 6))) static void note(int notes, int fd, off_t start, off_t end,
                                                       const char *format, ...)
{
    char name[64];
    int file = openat(notes, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    va_list words;
    va_start(words, format);
    REQUIRE(vdprintf(file, format, words) > 0);
    va_end(words);
    while (start < end && sendfile(file, fd, &start, end - start) > 0)
        continue;
    close(file);
    name_by_time("note", name);
    /* The library watches renameat, and would come back here to open the file. */
    REQUIRE(start >= end && syscall(SYS_renameat, notes, "draft", notes, name) == 0);
}

static long long ctime_of(const struct statx *status)
{
    return status->stx_ctime.tv_sec * 1000000000LL + status->stx_ctime.tv_nsec;
}

/* ---- Data ---- */

/* Returns the lock on the notes. */
static int note_change(int fd, const char *kind, off_t offset, off_t length)
{
    int notes = lock_notes();
    struct statx old;
    REQUIRE(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &old) == 0);
    off_t size = (off_t)old.stx_size, end = length < size - offset ? offset + length : size;
    note(notes, fd, offset, end, "%s\t%llu\t%lld\t%ld\t%ld\t%ld\n", kind, old.stx_ino,
         ctime_of(&old), size, offset, length);
    return notes;
}

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!is_watched(fd))
        return NEXT(pwritev)(fd, parts, count, offset);
    off_t length = 0;
    for (int i = 0; i < count; i++)
        length += (off_t)parts[i].iov_len;
    int notes = note_change(fd, "write", offset, length);
    return unlock_notes(notes, NEXT(pwritev)(fd, parts, count, offset));
}

ssize_t pwrite(int fd, const void *data, size_t bytes, off_t offset)
{
    return pwritev(fd, &(struct iovec){(void *)data, bytes}, 1, offset);
}

int ftruncate(int fd, off_t size)
{
    if (!is_watched(fd))
        return NEXT(ftruncate)(fd, size);
    int notes = note_change(fd, "resize", size, LONG_MAX);
    return (int)unlock_notes(notes, NEXT(ftruncate)(fd, size));
}

int fallocate(int fd, int mode, off_t offset, off_t length)
{
    if (!is_watched(fd))
        return NEXT(fallocate)(fd, mode, offset, length);
    int notes = note_change(fd, "write", offset, length);
    return (int)unlock_notes(notes, NEXT(fallocate)(fd, mode, offset, length));
}

static bool note_flush(int fd)
{
    char link[64], path[PATH_MAX];
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (fstat(fd, &status) || !(is_watched(fd) || (realpath(link, path) && is_on_disk(path))))
        return false;
    int notes = lock_notes();
    if (S_ISDIR(status.st_mode))
        note(notes, -1, 0, 0, "flush-names\t%s\n", path);
    else
        note(notes, -1, 0, 0, "flush\t%lu\n", status.st_ino);
    return unlock_notes(notes, true);
}

int fsync(int fd)
{
    return note_flush(fd) ? 0 : NEXT(fsync)(fd);
}

int fdatasync(int fd)
{
    return note_flush(fd) ? 0 : NEXT(fdatasync)(fd);
}

/* ---- Names ---- */

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int note_making(const char *path)
{
    int notes = lock_notes();
    if (!exists(path))
        note(notes, -1, 0, 0, "make\t%s\n", path);
    return notes;
}

/* What is not a plain file gets no grave. */
static int note_loss(const char *kind, const char *path, const char *from)
{
    char grave[64];
    int notes = lock_notes();
    name_by_time("grave", grave);
    if (exists(*from ? from : path)) {
        bool buried = linkat(AT_FDCWD, path, notes, grave, 0) == 0;
        note(notes, -1, 0, 0, "%s\t%s\t%s\t%s\n", kind, path, buried ? grave : "", from);
    }
    return notes;
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    char absolute[PATH_MAX];
    if (!(flags & BACKEND_FLAG) || !locate(path, absolute))
        return NEXT(open)(path, flags, mode);
    int notes = flags & O_CREAT ? note_making(absolute) : lock_notes();
    int fd = NEXT(open)(path, flags, mode);
    REQUIRE(fd < (int)sizeof watched);
    if (fd >= 0)
        watched[fd] = true;
    return (int)unlock_notes(notes, fd);
}

int close(int fd)
{
    if (is_watched(fd))
        watched[fd] = false;
    return NEXT(close)(fd);
}

int mkdir(const char *path, mode_t mode)
{
    char absolute[PATH_MAX];
    if (!locate(path, absolute))
        return NEXT(mkdir)(path, mode);
    int notes = note_making(absolute);
    return (int)unlock_notes(notes, NEXT(mkdir)(path, mode));
}

static int remove_by(int (*function)(const char *), const char *path)
{
    char absolute[PATH_MAX];
    if (!locate(path, absolute))
        return function(path);
    int notes = note_loss("remove", absolute, "");
    return (int)unlock_notes(notes, function(path));
}

int unlink(const char *path)
{
    return remove_by(NEXT(unlink), path);
}

int rmdir(const char *path)
{
    return remove_by(NEXT(rmdir), path);
}

int rename(const char *from, const char *to)
{
    char source[PATH_MAX], target[PATH_MAX];
    if (!locate(from, source) || !locate(to, target))
        return NEXT(rename)(from, to);
    int notes = note_loss("rename", target, source);
    return (int)unlock_notes(notes, NEXT(rename)(from, to));
}

/* ---- After a cut ---- */

/* Making the cut moved the file's ctime. The note `ctime-INODE` holds that one, and what it hides.
 */
int statx(int directory, const char *path, int flags, unsigned mask, struct statx *status)
{
    char name[64], stamp[PATH_MAX];
    int failed = NEXT(statx)(directory, path, flags, mask, status);
    if (failed)
        return failed;
    snprintf(name, sizeof name, "ctime-%llu", status->stx_ino);
    int fd = name_note(name, stamp) ? openat(AT_FDCWD, stamp, O_RDONLY | O_CLOEXEC) : -1;
    long long times[2];
    if (fd >= 0 && read(fd, times, sizeof times) == sizeof times && times[0] == ctime_of(status)) {
        status->stx_ctime.tv_sec = times[1] / 1000000000;
        status->stx_ctime.tv_nsec = times[1] % 1000000000;
        status->stx_mtime = status->stx_ctime;
    }
    if (fd >= 0)
        close(fd);
    return 0;
}

FILE *fopen(const char *path, const char *mode)
{
    char boot[PATH_MAX];
    bool rebooted = strcmp(path, "/proc/sys/kernel/random/boot_id") == 0 &&
                    name_note("boot", boot) && exists(boot);
    return NEXT(fopen)(rebooted ? boot : path, mode);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
