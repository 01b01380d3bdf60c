/* The disk layer's front: picks a driver by a name's prefix, and does what all drivers share. */
#include "config.h"

#include "backend/driver.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define ORANGEFS_PREFIX "pvfs2:"

/* The most that a driver is asked to move in one call. */
#define TRANSFER_MAX ((size_t)1 << 30)

/* ROMIO's names for file systems that POSIX reaches just as well. */
static const char *const posix_prefixes[] = {"ufs:", "nfs:", "xfs:", "lustre:", "gpfs:", "panfs:"};

static bool strip_prefix(const char **name, const char *prefix)
{
    size_t length = strlen(prefix);
    if (strncasecmp(*name, prefix, length) != 0)
        return false;
    *name += length;
    return true;
}

/* Finds the driver of *name, and moves *name past its prefix. */
static int find_driver(const char **name, const struct backend_driver **driver)
{
    *driver = &backend_posix;
    if (strlen(*name) >= BACKEND_NAME_MAX)
        return -ENAMETOOLONG;
    if (strip_prefix(name, ORANGEFS_PREFIX)) {
#ifdef HAVE_ORANGEFS
        *driver = &backend_orangefs;
        return 0;
#else
        return -EPROTONOSUPPORT;
#endif
    }
    for (size_t i = 0; i < CORE_COUNT(posix_prefixes); i++)
        if (strip_prefix(name, posix_prefixes[i]))
            break;
    return 0;
}

static bool fits_offset(uint64_t offset, uint64_t bytes)
{
    return offset <= INT64_MAX && bytes <= INT64_MAX - offset;
}

static size_t one_transfer(size_t bytes)
{
    return bytes < TRANSFER_MAX ? bytes : TRANSFER_MAX;
}

static bool known_and_unequal(uint64_t a, uint64_t b)
{
    return a != 0 && b != 0 && a != b;
}

bool backend_id_differs(const struct backend_id *a, const struct backend_id *b)
{
    return known_and_unequal(a->inode, b->inode) ||
           known_and_unequal(a->generation, b->generation) ||
           known_and_unequal((uint64_t)a->birth_ns, (uint64_t)b->birth_ns);
}

bool backend_id_matches(const struct backend_id *a, const struct backend_id *b)
{
    bool dated =
        (a->generation != 0 && b->generation != 0) || (a->birth_ns != 0 && b->birth_ns != 0);
    return dated && !backend_id_differs(a, b);
}

int backend_open(const char *name, int flags, unsigned mode, struct backend_file **disk)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    *disk = NULL;
    return error ? error : driver->open(name, flags, mode, disk);
}

int backend_duplicate(struct backend_file *file, struct backend_file **copy)
{
    *copy = NULL;
    return file->driver->duplicate(file, copy);
}

int backend_close(struct backend_file *disk)
{
    return disk ? disk->driver->close(disk) : 0;
}

static backend_watcher *watching;

void backend_watch(backend_watcher *watcher)
{
    watching = watcher;
}

static void tell_watcher(int64_t read, int64_t written)
{
    if (watching)
        watching((size_t)read, (size_t)written);
}

int backend_read(struct backend_file *disk, void *data, size_t bytes, uint64_t offset, size_t *got)
{
    *got = 0;
    if (!fits_offset(offset, bytes))
        return -EINVAL;
    while (*got < bytes) {
        int64_t moved = disk->driver->read(disk, (char *)data + *got, one_transfer(bytes - *got),
                                           offset + *got);
        if (moved <= 0)
            return (int)moved;
        *got += (size_t)moved;
        tell_watcher(moved, 0);
    }
    return 0;
}

int backend_write(struct backend_file *disk, const void *data, size_t bytes, uint64_t offset)
{
    if (!fits_offset(offset, bytes))
        return -EFBIG;
    for (size_t done = 0; done < bytes;) {
        int64_t moved = disk->driver->write(disk, (const char *)data + done,
                                            one_transfer(bytes - done), offset + done);
        if (moved <= 0)
            return moved < 0 ? (int)moved : -EIO;
        done += (size_t)moved;
        tell_watcher(0, moved);
    }
    return 0;
}

/* How many of the leading pieces a driver may be given together. */
static size_t one_request(const struct backend_iovec *pieces, size_t count)
{
    size_t taken = 0;
    size_t room = TRANSFER_MAX;
    while (taken < count && taken < BACKEND_LIST_MAX && pieces[taken].length > 0 &&
           pieces[taken].length <= room && fits_offset(pieces[taken].offset, pieces[taken].length))
        room -= pieces[taken++].length;
    return taken;
}

int backend_write_list(struct backend_file *disk, const struct backend_iovec *pieces, size_t count)
{
    for (size_t next = 0; next < count;) {
        size_t taken = one_request(pieces + next, count - next);
        int64_t written = taken > 1 ? disk->driver->write_list(disk, pieces + next, taken) : 0;
        if (written < 0)
            return (int)written;
        tell_watcher(0, written);
        size_t first = next;
        while (next < first + taken && (size_t)written >= pieces[next].length)
            written -= (int64_t)pieces[next++].length;
        if (next > first && written == 0)
            continue;
        /* A piece that stands alone, or one that was cut short. */
        const struct backend_iovec *piece = &pieces[next++];
        int error =
            backend_write(disk, (const char *)piece->data + written,
                          piece->length - (size_t)written, piece->offset + (uint64_t)written);
        if (error)
            return error;
    }
    return 0;
}

int backend_truncate(struct backend_file *disk, uint64_t size)
{
    return fits_offset(0, size) ? disk->driver->truncate(disk, size) : -EFBIG;
}

int backend_allocate(struct backend_file *disk, uint64_t size)
{
    if (!fits_offset(0, size))
        return -EFBIG;
    if (size == 0)
        return 0;
    int error = disk->driver->reserve ? disk->driver->reserve(disk, size) : -EOPNOTSUPP;
    if (error != -EOPNOTSUPP)
        return error;

    struct backend_stat status;
    error = backend_fstat(disk, &status);
    return error || status.size >= size ? error : backend_truncate(disk, size);
}

void backend_touch(struct backend_file *file)
{
    if (file->driver->touch)
        file->driver->touch(file);
}

int backend_flush(struct backend_file *disk)
{
    return disk->driver->flush(disk);
}

void backend_start_flush(struct backend_file *disk, uint64_t offset, uint64_t bytes)
{
    if (disk->driver->start_flush && bytes > 0 && fits_offset(offset, bytes))
        disk->driver->start_flush(disk, offset, bytes);
}

int backend_next_data(struct backend_file *disk, uint64_t offset, uint64_t *start, uint64_t *end)
{
    int error = -EOPNOTSUPP;
    if (disk->driver->next_data && fits_offset(offset, 0))
        error = disk->driver->next_data(disk, offset, start, end);
    if (error != -EOPNOTSUPP)
        return error;
    *start = offset;
    *end = UINT64_MAX;
    return 0;
}

int backend_fstat(struct backend_file *disk, struct backend_stat *status)
{
    return disk->driver->fstat(disk, status);
}

int backend_revalidate(struct backend_file *file, struct backend_stat *status)
{
    int error = file->driver->revalidate ? file->driver->revalidate(file) : 0;
    return error ? error : backend_fstat(file, status);
}

bool backend_accepts(struct backend_file *file, uint64_t size)
{
    return fits_offset(0, size) && (!file->driver->accepts || file->driver->accepts(file, size));
}

int backend_name(struct backend_file *file, char name[BACKEND_NAME_MAX])
{
    return file->driver->name ? file->driver->name(file, name) : -ENOTSUP;
}

void backend_keep_only_hold(struct backend_file **file)
{
    if (!(*file)->driver->keep_only_hold || !(*file)->driver->keep_only_hold(*file)) {
        backend_close(*file);
        *file = NULL;
    }
}

int backend_hold(struct backend_file *disk)
{
    return disk->driver->hold ? disk->driver->hold(disk) : -ENOTSUP;
}

int backend_held(struct backend_file *disk)
{
    return disk->driver->held ? disk->driver->held(disk) : -ENOTSUP;
}

int backend_lock(struct backend_file *disk)
{
    return disk->driver->lock ? disk->driver->lock(disk) : -ENOTSUP;
}

int backend_stat(const char *name, struct backend_stat *status)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    return error ? error : driver->stat(name, status);
}

int backend_peek(const char *name, struct backend_stat *status)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    return error ? error : (driver->peek ? driver->peek : driver->stat)(name, status);
}

int backend_canonical(const char *name, char canonical[BACKEND_NAME_MAX])
{
    const struct backend_driver *driver;
    char path[BACKEND_NAME_MAX];
    int error = find_driver(&name, &driver);
    /* The kernel knows nothing of the links in a volume that need not even be mounted. */
    bool posix = driver == &backend_posix;
    if (!error)
        error = backend_resolve(name, posix, path);
    if (error)
        return error;
    int length = snprintf(canonical, BACKEND_NAME_MAX, "%s%s", posix ? "" : ORANGEFS_PREFIX, path);
    return length < BACKEND_NAME_MAX ? 0 : -ENAMETOOLONG;
}

int backend_join(const char *directory, const char *entry, char name[BACKEND_NAME_MAX])
{
    int length = snprintf(name, BACKEND_NAME_MAX, "%s/%s", directory, entry);
    return length < BACKEND_NAME_MAX ? 0 : -ENAMETOOLONG;
}

static size_t directory_length(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 - name : 0;
}

void backend_sibling(char name[BACKEND_NAME_MAX], const char *other)
{
    size_t length = directory_length(name);
    snprintf(name + length, BACKEND_NAME_MAX - length, "%s", other + directory_length(other));
}

bool backend_are_siblings(const char *a, const char *b)
{
    return directory_length(a) == directory_length(b) && strncmp(a, b, directory_length(a)) == 0;
}

bool backend_is_local(const char *name)
{
    const struct backend_driver *driver;
    return !find_driver(&name, &driver) && driver->is_local && driver->is_local(name);
}

bool backend_is_in_closed_directory(const char *name)
{
    const struct backend_driver *driver;
    char directory[BACKEND_NAME_MAX];
    if (find_driver(&name, &driver) || !driver->is_writable)
        return false;
    snprintf(directory, sizeof directory, "%s", name);
    backend_sibling(directory, ".");
    return !driver->is_writable(directory) && driver->is_writable(name);
}

static _Thread_local bool busy;

bool backend_is_busy(void)
{
    return busy;
}

int backend_remove(const char *name)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    busy = true;
    error = error ? error : driver->remove(name);
    busy = false;
    return error;
}

int backend_link(const char *from, const char *to)
{
    const struct backend_driver *driver;
    const struct backend_driver *other;
    int error = find_driver(&from, &driver);
    if (error || (error = find_driver(&to, &other)))
        return error;
    return driver == other && driver->link ? driver->link(from, to) : -EXDEV;
}

int backend_rename(const char *from, const char *to)
{
    const struct backend_driver *driver;
    const struct backend_driver *other;
    int error = find_driver(&from, &driver);
    if (!error)
        error = find_driver(&to, &other);
    if (error)
        return error;
    busy = true;
    error = driver == other ? driver->rename(from, to) : -EXDEV;
    busy = false;
    return error;
}

int backend_mkdir(const char *name, unsigned mode)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    return error ? error : driver->mkdir(name, mode);
}

static int refuse_entry(const char *entry, void *context)
{
    (void)entry;
    (void)context;
    return -ENOTEMPTY;
}

int backend_rmdir(const char *name)
{
    /* OrangeFS removes the name first, and puts it back if the directory was not empty. */
    if (!backend_is_local(name) && backend_list(name, refuse_entry, NULL) == -ENOTEMPTY)
        return -ENOTEMPTY;
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    return error ? error : driver->rmdir(name);
}

int backend_set_mode(const char *name, unsigned mode)
{
    const struct backend_driver *driver;
    int error = find_driver(&name, &driver);
    return error ? error : driver->set_mode(name, mode);
}

int backend_protect(const char *name, unsigned mode, uint32_t owner, uint32_t group)
{
    const struct backend_driver *driver;
    struct backend_stat status;
    int error = find_driver(&name, &driver);
    if (!error)
        error = driver->stat(name, &status);
    if (error)
        return error;
    if (status.owner != owner && driver->set_owner(name, owner, group) == 0)
        status.group = group;
    if (status.group != group && driver->set_owner(name, status.owner, group) != 0) {
        unsigned everybody = mode & (mode >> 3) & S_IRWXO;
        mode = (mode & S_IRWXU) | everybody << 3 | everybody;
    }
    return (status.mode & 0777) == mode ? 0 : driver->set_mode(name, mode);
}

int backend_list(const char *directory, backend_visitor *visit, void *context)
{
    const struct backend_driver *driver;
    int error = find_driver(&directory, &driver);
    return error ? error : driver->list(directory, visit, context);
}

void backend_revalidate_parent(const char *name)
{
    const struct backend_driver *driver;
    char directory[BACKEND_NAME_MAX];
    if (find_driver(&name, &driver) || !driver->revalidate_directory)
        return;
    snprintf(directory, sizeof directory, "%s", name);
    backend_sibling(directory, ".");
    driver->revalidate_directory(directory);
}

int backend_flush_directory(const char *directory)
{
    const struct backend_driver *driver;
    int error = find_driver(&directory, &driver);
    return error || !driver->flush_directory ? error : driver->flush_directory(directory);
}

int backend_flush_parent(const char *name)
{
    char parent[BACKEND_NAME_MAX];
    int error = backend_canonical(name, parent);
    if (error)
        return error;
    strrchr(parent, '/')[1] = '\0';
    return backend_flush_directory(parent);
}

const char *backend_strerror(int error)
{
    static _Thread_local char text[128];
    switch (-error) {
    case EPROTONOSUPPORT:
        return "a pvfs2: name needs a build of mpipmem configured --with-orangefs";
    case ENOMEDIUM:
        return "no OrangeFS volume in /etc/pvfs2tab or $PVFS2TAB_FILE holds this name";
    case ESPIPE:
        return "not a regular file";
    default:
        return strerror_r(-error, text, sizeof text);
    }
}
