#include "store/media/store.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/hints/table.h"
#include "core/rpc/stores.h"
#include "store/media/power_loss.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Opens `name` in `parent` as store->fd. */
static int open_directory(int parent, const char *name, struct store *store)
{
    store->fd = store_open_at(parent, name, O_RDONLY | O_DIRECTORY);
    if (store->fd >= 0)
        return store_check_owner(store->fd, store->path, "", S_IFDIR);
    int number = errno;
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
        return core_fail(MPI_ERR_ACCESS, "%s is a symbolic link: name its target instead",
                         store->path);
    return core_fail_errno(number, "cannot open %s", store->path);
}

static void flush_parent(const char *path)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s/..", path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

/* Refuses a link that another user planted on the way, and makes what is missing if `create`. */
static int walk_to(char *path, bool create)
{
    int error = 0;
    for (char *end = path; *end && !error;) {
        end = strchrnul(end + 1, '/');
        char next = *end;
        *end = '\0';
        struct stat status;
        if (lstat(path, &status) == 0) {
            if (S_ISLNK(status.st_mode) && status.st_uid != 0 && status.st_uid != geteuid())
                error = core_fail(MPI_ERR_ACCESS, "%s is another user's symbolic link", path);
        } else if (create && mkdir(path, 0700) == 0) {
            flush_parent(path);
        } else if (create && errno != EEXIST) {
            error = core_fail_errno(errno, "cannot create %s", path);
        }
        *end = next;
    }
    return error;
}

static int finish_open(struct store *opened, int error, struct store **store)
{
    if (error)
        store_close(opened);
    *store = error ? NULL : opened;
    return error;
}

int store_open(const char *path, enum core_flush flush, bool create, struct store **store)
{
    struct store *opened = malloc(sizeof *opened);
    if (opened)
        *opened = (struct store){.path = strdup(path), .fd = -1};
    int error = opened && opened->path ? walk_to(opened->path, create) : core_fail_memory();
    if (!error)
        error = open_directory(AT_FDCWD, path, opened);
    if (!error && create && faccessat(opened->fd, ".", W_OK | X_OK, AT_EACCESS))
        error = core_fail_errno(errno, "cannot write to %s", path);
    if (!error)
        error = store_power_loss_check();
    if (!error) {
        opened->medium = store_medium_of(opened->fd);
        opened->flush = flush == CORE_FLUSH_AUTO ? store_medium_flush(opened->medium) : flush;
    }
    return finish_open(opened, error, store);
}

int store_open_hinted(struct core_hints *hints, struct store **store)
{
    char path[PATH_MAX];
    *store = NULL;
    int error = store_power_loss_check();
    if (error)
        return error;
    error = core_path_expand(hints->path, path);
    if (!error)
        error = store_open(path, hints->flush, true, store);
    if (error)
        return core_fail(error, "pmem_path cannot be \"%s\" (%s): it takes %s", hints->path,
                         core_message(), core_hint_find("pmem_path")->accepted);
    hints->flush = (*store)->flush;
    return 0;
}

int store_open_child(const struct store *parent, const char *name, bool create,
                     struct store **child)
{
    struct store *opened = malloc(sizeof *opened);
    if (opened) {
        *opened = *parent;
        opened->fd = -1;
        if (asprintf(&opened->path, "%s/%s", parent->path, name) < 0)
            opened->path = NULL;
    }
    int error = opened && opened->path ? 0 : core_fail_memory();
    if (!error && create) {
        if (mkdirat(parent->fd, name, 0700) == 0)
            error = store_flush_directory(parent);
        else if (errno != EEXIST)
            error = core_fail_errno(errno, "cannot create %s", opened->path);
    }
    if (!error)
        error = open_directory(parent->fd, name, opened);
    return finish_open(opened, error, child);
}

int store_duplicate(const struct store *store, struct store **copy)
{
    struct store *opened = malloc(sizeof *opened);
    if (opened) {
        *opened = *store;
        opened->path = strdup(store->path);
        opened->fd = fcntl(store->fd, F_DUPFD_CLOEXEC, 0);
    }
    int error = opened && opened->path ? 0 : core_fail_memory();
    if (!error && opened->fd < 0)
        error = core_fail_errno(errno, "cannot open %s", store->path);
    return finish_open(opened, error, copy);
}

bool store_exists(const struct store *store)
{
    struct stat status;
    return fstat(store->fd, &status) == 0 && status.st_nlink > 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    if (store->fd >= 0)
        close(store->fd);
    free(store->path);
    free(store);
}

uint64_t store_identity(const struct store *store)
{
    struct stat status = {0};
    fstat(store->fd, &status);
    uint64_t parts[] = {status.st_dev, status.st_ino};
    return core_hash(parts, sizeof parts, core_boot_id());
}

struct report_tally *store_tally(const struct store *store)
{
    char name[HOST_NAME_MAX + PATH_MAX + 2];
    if (!report_is_wanted)
        return NULL;
    snprintf(name, sizeof name, "%s:%s", core_host_name(), store->path);
    struct report_tally *tally = report_find(REPORT_STORE, name);
    if (report_note(tally, store_medium_name(store->medium)))
        report_peak(tally, REPORT_IS_PRIVATE, store_medium_is_private(store->fd));
    return tally;
}

bool store_survives_power_loss(const struct store *store)
{
    if (store->flush == CORE_FLUSH_NONE)
        return false;
    if (store_power_loss_is_on() || store->medium == STORE_DAX)
        return true;
    return store->medium == STORE_DISK && store->flush == CORE_FLUSH_MSYNC;
}

int store_each(const char *pattern, enum core_flush flush, store_visitor *visit, void *context)
{
    char wildcard[PATH_MAX];
    glob_t found = {0};
    int error = core_path_glob(pattern, wildcard);
    if (!error && glob(wildcard, GLOB_ONLYDIR, NULL, &found) == GLOB_NOSPACE)
        error = core_fail_memory();
    for (size_t i = 0; i < found.gl_pathc && !error; i++) {
        struct store *store;
        error = store_open(found.gl_pathv[i], flush, false, &store);
        if (!error)
            error = visit(store, context);
        else if (error == MPI_ERR_NO_SUCH_FILE || error == MPI_ERR_BAD_FILE)
            error = 0; /* gone since, or no directory */
        store_close(store);
    }
    globfree(&found);
    return error;
}

static int is_listed(const struct dirent *entry)
{
    const char *name = entry->d_name;
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !store_power_loss_owns(name);
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

int store_list(const struct store *store, store_name_visitor *visit, void *context)
{
    struct dirent **entries;
    int count = scandirat(store->fd, ".", &entries, is_listed, by_name);
    if (count < 0)
        return errno == ENOENT ? 0 : core_fail_errno(errno, "cannot list %s", store->path);
    int error = 0;
    for (int i = 0; i < count; i++) {
        if (!error)
            error = visit(store, entries[i]->d_name, context);
        free(entries[i]);
    }
    free(entries);
    return error;
}

int store_flush_directory(const struct store *store)
{
    if (store->medium == STORE_MEMORY || store->flush == CORE_FLUSH_NONE || fsync(store->fd) == 0)
        return 0;
    return core_fail_errno(errno, "cannot flush %s", store->path);
}

int store_remove(const struct store *store, const char *name)
{
    store_persist_point();
    uint64_t removed = store_power_loss_inode(store, name);
    int failed = unlinkat(store->fd, name, 0);
    if (failed && errno == EISDIR) {
        store_power_loss_sweep(store, name);
        failed = unlinkat(store->fd, name, AT_REMOVEDIR);
    }
    if (failed && errno != ENOENT && errno != ENOTEMPTY)
        return core_fail_errno(errno, "cannot remove %s/%s", store->path, name);
    store_power_loss_drop(store, removed);
    return failed ? 0 : store_flush_directory(store);
}

int store_rename(const struct store *store, const char *from, const char *to)
{
    store_persist_point();
    /* A shadow is found by its file's inode, so it needs no renaming. */
    uint64_t replaced = store_power_loss_inode(store, to);
    if (renameat(store->fd, from, store->fd, to))
        return core_fail_errno(errno, "cannot rename %s/%s", store->path, from);
    store_power_loss_drop(store, replaced);
    return store_flush_directory(store);
}
