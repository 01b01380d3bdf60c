#include "esr/backend/pool.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char DIRECTORY[] = "pools";

/* The files of one place, in the order in which they are listed. */
enum file { POOL, LOCK, DRAFT, FILES };
static const char *const SUFFIX[FILES] = {[POOL] = "", [LOCK] = ".lock", [DRAFT] = ".new"};

enum { DIGITS = 16 }; /* of the namespace */

static const char *name_of(const char *pool, enum file file, char name[PATH_MAX])
{
    (void)snprintf(name, PATH_MAX, "%s%s", pool, SUFFIX[file]);
    return name;
}

/* PMDK wants a path. This one goes through the directory that was checked. */
static const char *path_of(const struct esr_pool *pool, enum file file, char path[PATH_MAX])
{
    (void)snprintf(path, PATH_MAX, "/proc/self/fd/%d/%s%s", pool->directory->fd, pool->file,
                   SUFFIX[file]);
    return path;
}

static int remove_file(const struct esr_pool *pool, enum file file)
{
    char name[PATH_MAX];
    name_of(pool->file, file, name);
    return store_has(pool->directory, name) ? store_remove(pool->directory, name) : MPI_SUCCESS;
}

/* PMDK's own lock needs a pool that exists, and to test it is to take it. */
static int take_lock(struct esr_pool *pool)
{
    char name[PATH_MAX];
    name_of(pool->file, LOCK, name);
    int error =
        store_lock_take(pool->directory, name, STORE_LOCK_CREATE | STORE_LOCK_RETRY, &pool->lock);
    if (error == MPI_ERR_FILE_IN_USE)
        return core_fail(error, "the pool %s/%s is in use", pool->directory->path, pool->file);
    return error;
}

static void name_pool(struct esr_pool *pool, const char *name, uint64_t namespace_)
{
    *pool = (struct esr_pool){0};
    (void)snprintf(pool->file, sizeof pool->file, "%s.%0*" PRIx64, name, DIGITS, namespace_);
}

enum esr_presence esr_pool_probe(const struct store *store, const char *name,
                                 const char *namespace_)
{
    struct esr_pool pool;
    char other[PATH_MAX];
    name_pool(&pool, name, esr_pool_namespace(namespace_));
    if (store_open_child(store, DIRECTORY, false, &pool.directory) != MPI_SUCCESS)
        return ESR_ABSENT;
    /* A job that died in making or removing the pool has left at least its lock file. */
    bool present =
        store_has(pool.directory, name_of(pool.file, LOCK, other)) || esr_pool_exists(&pool);
    bool in_use = store_lock_is_held(pool.directory, other);
    store_close(pool.directory);
    return in_use ? ESR_IN_USE : present ? ESR_PRESENT : ESR_ABSENT;
}

int esr_pool_claim(const struct store *store, const struct esr_pool_id *id, struct esr_pool *pool)
{
    name_pool(pool, id->name, id->namespace_);
    ESR_TRY(store_open_child(store, DIRECTORY, true, &pool->directory));
    ESR_TRY(take_lock(pool));
    return remove_file(pool, DRAFT);
}

void esr_pool_release(struct esr_pool *pool)
{
    if (pool->handle)
        pool->driver->close(pool->handle);
    if (pool->lock)
        CORE_KEEPING_MESSAGE(remove_file(pool, LOCK));
    store_lock_release(pool->lock);
    store_close(pool->directory);
    *pool = (struct esr_pool){0};
}

int esr_pool_fail(const struct esr_pool *pool, const char *action)
{
    return core_fail(MPI_ERR_IO, "cannot %s the pool %s/%s: %s", action, pool->directory->path,
                     pool->file, pool->driver->last_error());
}

int esr_pool_damaged(const struct esr_pool *pool)
{
    return core_fail(MPI_ERR_IO, "the pool %s/%s is damaged", pool->directory->path, pool->file);
}

int esr_pool_remove(const struct esr_pool *pool)
{
    return remove_file(pool, POOL);
}

/* A pool whose making was cut short cannot be opened, so it gets its name only when it is whole. */
static int create(struct esr_pool *pool, const struct esr_storage *storage)
{
    char draft[PATH_MAX];
    pool->handle = pool->driver->create(path_of(pool, DRAFT, draft), storage);
    if (pool->handle)
        return store_rename(pool->directory, name_of(pool->file, DRAFT, draft), pool->file);
    remove_file(pool, DRAFT);
    return esr_pool_fail(pool, "create");
}

int esr_pool_attach(struct esr_pool *pool, const struct esr_pool_driver *driver,
                    const struct esr_storage *storage, const char *name,
                    const struct core_hints *hints)
{
    struct core_hints resolved = *hints;
    struct store *store = NULL;
    ESR_TRY(store_open_hinted(&resolved, &store));
    struct esr_pool_id id = {.namespace_ = esr_pool_namespace(hints->namespace_)};
    (void)snprintf(id.name, sizeof id.name, "%s", name);
    int error = esr_pool_claim(store, &id, pool);
    store_close(store);
    ESR_TRY(error);

    pool->driver = driver;
    if (hints->version == CORE_VERSION_NONE)
        ESR_TRY(esr_pool_remove(pool));
    if (!esr_pool_exists(pool))
        return create(pool, storage);
    char path[PATH_MAX];
    pool->handle = driver->open(path_of(pool, POOL, path));
    return pool->handle ? MPI_SUCCESS : esr_pool_fail(pool, "open");
}

void esr_pool_touch(struct esr_pool *pool)
{
    int64_t now = core_now();
    if (now - pool->touched < CORE_SECOND)
        return;
    pool->touched = now;
    (void)utimensat(pool->directory->fd, pool->file, NULL, AT_SYMLINK_NOFOLLOW);
}

void esr_pool_detach(struct esr_pool *pool, bool drop)
{
    if (pool->handle && drop && esr_pool_remove(pool) != MPI_SUCCESS)
        core_warn("%s", core_message());
    esr_pool_release(pool);
}

bool esr_pool_has_blocks(const struct esr_pool *pool)
{
    char signature[8] = "";
    int fd = -1;
    if (store_open_file(pool->directory, pool->file, O_RDONLY, &fd) != MPI_SUCCESS)
        return false;
    bool whole = read(fd, signature, sizeof signature) == sizeof signature;
    close(fd);
    return whole && memcmp(signature, "PMEMBLK", sizeof signature) == 0;
}

int esr_pool_check(const struct esr_pool *pool)
{
    char path[PATH_MAX];
    return pool->driver->check(path_of(pool, POOL, path)) ? MPI_SUCCESS
                                                          : esr_pool_fail(pool, "use");
}

/* ---- Listing ---- */

struct walk {
    const struct store *store;
    esr_pool_visitor *visit;
    void *context;
    char last[CORE_NAME_MAX]; /* the pool of the last file */
};

/* Cuts a file's name down to its pool's, and reads that. Returns false if it belongs to none. */
static bool identify(char *name, struct esr_pool_id *id)
{
    char *dot = strrchr(name, '.');
    if (dot && (strcmp(dot, SUFFIX[LOCK]) == 0 || strcmp(dot, SUFFIX[DRAFT]) == 0)) {
        *dot = '\0';
        dot = strrchr(name, '.');
    }
    if (!dot || strlen(dot + 1) != DIGITS || strspn(dot + 1, "0123456789abcdef") != DIGITS)
        return false;
    (void)snprintf(id->name, sizeof id->name, "%.*s", (int)(dot - name), name);
    id->namespace_ = strtoull(dot + 1, NULL, 16);
    return true;
}

static int visit_file(const struct store *directory, const char *file, void *context)
{
    struct walk *walk = context;
    struct esr_pool_listing listing = {.store = walk->store};
    char pool[CORE_NAME_MAX];
    (void)snprintf(pool, sizeof pool, "%s", file);
    if (!identify(pool, &listing.id) || strcmp(pool, walk->last) == 0)
        return MPI_SUCCESS;
    memcpy(walk->last, pool, sizeof pool);

    char name[PATH_MAX];
    struct stat status;
    for (enum file each = POOL; each < FILES; each++) {
        if (fstatat(directory->fd, name_of(pool, each, name), &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        listing.bytes += status.st_size;
        if (each != LOCK)
            listing.time = status.st_mtim.tv_sec * CORE_SECOND + status.st_mtim.tv_nsec;
    }
    listing.whole = store_has(directory, pool);
    listing.in_use = store_lock_is_held(directory, name_of(pool, LOCK, name));
    return walk->visit(&listing, walk->context);
}

int esr_pool_list(const struct store *store, esr_pool_visitor *visit, void *context)
{
    struct store *directory = NULL;
    int error = store_open_child(store, DIRECTORY, false, &directory);
    if (error != MPI_SUCCESS)
        return error == MPI_ERR_NO_SUCH_FILE ? MPI_SUCCESS : error;
    error = store_list(directory, visit_file, &(struct walk){store, visit, context, ""});
    store_close(directory);
    return error;
}
