/*
 * The disk layer: every access to a real file, or to its versions, goes through here.
 *
 * Managers cannot use MPI-IO for this, because ROMIO has one global mutex that the main thread
 * may hold while it waits for the manager. A name that starts with "pvfs2:" goes through
 * OrangeFS's client library; any other goes through POSIX, less a ROMIO prefix such as "ufs:".
 *
 * Functions return 0 or a negative errno, unless they say otherwise. Any thread may call any of
 * them, and several threads may use one handle at once (but not while it is being closed).
 */
#ifndef BACKEND_VFS_H
#define BACKEND_VFS_H

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Room for any name that this layer accepts or returns, with its terminator. */
#define BACKEND_NAME_MAX 4096

struct backend_file;

enum backend_flags {
    BACKEND_READ = 0,
    BACKEND_WRITE = 1 << 0,     /* read and write */
    BACKEND_CREATE = 1 << 1,    /* create the file if it is missing */
    BACKEND_NO_READ = 1 << 3,   /* with WRITE: for a file that may not be read */
    BACKEND_EXCLUSIVE = 1 << 2, /* with CREATE: -EEXIST if the name is taken, even by a link */
};

/*
 * What tells a file from a later one of the same name. It holds across hosts and reboots, and may
 * be stored as it is. A field is 0 where the file system has no stable value for it (on a FUSE
 * mount, all may be), so compare with backend_id_differs and not with memcmp.
 */
struct backend_id {
    uint64_t inode;
    uint64_t generation;
    int64_t birth_ns;
};

struct backend_stat {
    uint64_t size;
    int64_t mtime_ns; /* OrangeFS counts whole seconds */
    int64_t ctime_ns;
    uint32_t mode; /* type and permissions, as in st_mode */
    uint32_t owner;
    uint32_t group;
    uint32_t links;  /* 0 if there is no telling */
    uint64_t device; /* it means nothing on another host */
    uint64_t node;   /* nor does this: a mount's number for the file while it is open, or 0 */
    struct backend_id id;
};

struct backend_iovec {
    uint64_t offset;
    const void *data;
    size_t length;
};

/* Whether a and b are certainly two files. False also when there is no telling. */
bool backend_id_differs(const struct backend_id *a, const struct backend_id *b);

/* Whether a and b are certainly one file: equal, with more to go by than an inode number. */
bool backend_id_matches(const struct backend_id *a, const struct backend_id *b);

/* ---- Open files ---- */

/*
 * Opens a regular file. `flags` is a set of backend_flags; a new file gets `mode` less the
 * umask. Gives -EISDIR for a directory, -ESPIPE for a device or a pipe, and -EPROTONOSUPPORT for a
 * "pvfs2:" name in a build without OrangeFS.
 */
int backend_open(const char *name, int flags, unsigned mode, struct backend_file **disk);

/* Another handle on the same file, for the same access. It does not share the marks and locks. */
int backend_duplicate(struct backend_file *file, struct backend_file **copy);

/* Frees the handle, whatever the result. It does not flush. NULL is accepted. */
int backend_close(struct backend_file *disk);

/* Reads `bytes` at `offset`. *got is less than `bytes` only at the end of the file. */
int backend_read(struct backend_file *disk, void *data, size_t bytes, uint64_t offset, size_t *got);

/* Writes all of `bytes` at `offset`, or fails having written any part of them. */
int backend_write(struct backend_file *disk, const void *data, size_t bytes, uint64_t offset);

/*
 * Writes pieces that ascend and don't overlap, in few requests: adjacent ones together through
 * POSIX, any 64 together on OrangeFS. Requests follow one another, but the servers of OrangeFS work
 * on their parts of one request side by side.
 */
int backend_write_list(struct backend_file *disk, const struct backend_iovec *pieces, size_t count);

/* Has `watcher` told of all bytes that are read or written from now on. Call it before any thread
 * starts. */
typedef void backend_watcher(size_t read, size_t written);
void backend_watch(backend_watcher *watcher);

/* Sets the size. What is added reads as zeros. */
int backend_truncate(struct backend_file *disk, uint64_t size);

/*
 * Makes the file at least `size` long and keeps its contents. Space is reserved where the file
 * system can do that (OrangeFS cannot).
 */
int backend_allocate(struct backend_file *disk, uint64_t size);

/* Moves the file's time stamps on, where they tell anything. */
void backend_touch(struct backend_file *file);

/* Returns once this host's earlier writes to the file, and its size, are durable. */
int backend_flush(struct backend_file *disk);

/* Starts a written range on its way to the medium, so that a later flush waits less. A hint. */
void backend_start_flush(struct backend_file *disk, uint64_t offset, uint64_t bytes);

/*
 * Finds the first range [*start, *end) at or after `offset` that may hold data; all before it reads
 * as zeros. With none, both are UINT64_MAX. Where the file system cannot tell, the range is
 * [offset, UINT64_MAX).
 */
int backend_next_data(struct backend_file *disk, uint64_t offset, uint64_t *start, uint64_t *end);

int backend_fstat(struct backend_file *disk, struct backend_stat *status);

/* The same, after a network file system has dropped what it has cached of the file. */
int backend_revalidate(struct backend_file *file, struct backend_stat *status);

/* Whether the file system lets the file be this long, as far as can be told without trying. */
bool backend_accepts(struct backend_file *file, uint64_t size);

/* The file's canonical name now. Gives -ENOENT if it has none, and -ENOTSUP if there is no telling.
 */
int backend_name(struct backend_file *file, char name[BACKEND_NAME_MAX]);

/*
 * Marks the file as in use until the handle is closed or the process dies. Any number of handles
 * may do so at once. The mark is a lock on a byte past any data, so it is in nobody's way, and a
 * forked child does not inherit it. Gives -ENOTSUP where locks don't reach other hosts.
 */
int backend_hold(struct backend_file *disk);

/* Leaves the handle, or NULL, good for nothing but that mark, so that it takes no descriptor. */
void backend_keep_only_hold(struct backend_file **file);

/* 1 if some other handle, in any process, holds the file; else 0, or -ENOTSUP as above. */
int backend_held(struct backend_file *disk);

/* Waits until no other handle has the file locked, and locks it until the close. -ENOTSUP too. */
int backend_lock(struct backend_file *disk);

/* ---- Names ---- */

/* Follows symbolic links. Works on directories too. */
int backend_stat(const char *name, struct backend_stat *status);

/*
 * The same for a file that the program may have locked, since closing one drops a process's POSIX
 * locks on it. The generation may be missing, and a network file system may answer from its cache.
 */
int backend_peek(const char *name, struct backend_stat *status);

/*
 * The one absolute spelling of `name`, with links resolved as far as the path exists, so that it
 * stays the same once the file is deleted. "pvfs2:" is kept and other prefixes are dropped.
 */
int backend_canonical(const char *name, char canonical[BACKEND_NAME_MAX]);

/* Writes "directory/entry" to `name`, or gives -ENAMETOOLONG. */
int backend_join(const char *directory, const char *entry, char name[BACKEND_NAME_MAX]);

/* Gives `name` the last component of `other`. */
void backend_sibling(char name[BACKEND_NAME_MAX], const char *other);

/* Whether two names are in one directory, going by their text. */
bool backend_are_siblings(const char *a, const char *b);

/* The name that the file `id` has now in the directory of `former`, to be freed; or NULL. */
char *backend_find_renamed(const char *former, const struct backend_id *id);

/* Whether the file lies on a disk of this host, or in its memory. */
bool backend_is_local(const char *name);

/* Whether the file may be written, but nothing may be created beside it. */
bool backend_is_in_closed_directory(const char *name);

int backend_remove(const char *name);

/* Makes a hard link. */
int backend_link(const char *from, const char *to);

/* Whether this thread is removing or renaming here, so that such a call is not the program's. */
bool backend_is_busy(void);

/* Replaces `to`, in the same file system. On OrangeFS a crash can catch this half done. */
int backend_rename(const char *from, const char *to);

int backend_mkdir(const char *name, unsigned mode);
int backend_rmdir(const char *name);

int backend_set_mode(const char *name, unsigned mode);

/*
 * Gives `name` the permissions `mode` and, as far as the caller may, this owner and group. If the
 * group can't be set, nobody but the owner gets more than both group and others have in `mode`.
 */
int backend_protect(const char *name, unsigned mode, uint32_t owner, uint32_t group);

/*
 * Calls `visit` on each entry of a directory but "." and "..", in no order. A result other than 0
 * ends the walk and is returned.
 */
typedef int backend_visitor(const char *entry, void *context);
int backend_list(const char *directory, backend_visitor *visit, void *context);

/* Has a network file system forget which names it has found missing beside `name`. */
void backend_revalidate_parent(const char *name);

/* Returns once the entries made in or removed from `directory` are durable. */
int backend_flush_directory(const char *directory);

/* The same for the directory that holds `name`. Call it after creating a file. */
int backend_flush_parent(const char *name);

/* As strerror(-error), but thread-safe, and with advice where this layer has some. */
const char *backend_strerror(int error);

/* Turns a result of this layer into 0, or an error class whose message says what failed. */
static inline int backend_check(int result, const char *verb, const char *name)
{
    if (result == 0)
        return 0;
    int class = core_fail_errno(-result, "%s", name);
    return core_fail(class, "cannot %s %s: %s", verb, name, backend_strerror(result));
}

#endif
