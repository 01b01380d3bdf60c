/*
 * The program's own renames and deletions.
 *
 * It writes c.tmp, closes it, renames it over c and deletes older checkpoints, all in the belief
 * that c is in the file system. While that is not so yet, what it destroys is kept by a link.
 */
#include "mpiio-cache/client/names.h"

#include "core/base/job.h"
#include "mpiio-cache/cache.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/table.h"

#include <stdlib.h>
#include <sys/stat.h>

/* A marker of a rename that this process holds. */
struct forwarding {
    struct forwarding *next;
    struct cache_pool *pool;
    struct cache_identity identity;
    struct cache_marker_id id;
    struct backend_file *lock;
    char beside[];
};

static _Atomic(struct forwarding *) forwardings;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

bool cache_watches_names(void)
{
    return cache_pools() && !core_job.forked && !backend_is_busy();
}

/* The link itself is what a rename or an unlink concerns, not what it leads to. */
static bool identify(const char *name, char canonical[BACKEND_NAME_MAX],
                     struct backend_stat *status)
{
    struct stat link;
    return (lstat(name, &link) || S_ISREG(link.st_mode)) && !backend_canonical(name, canonical) &&
           !backend_peek(canonical, status) && S_ISREG(status->mode);
}

static bool is_written(const struct cache_sighting *cache)
{
    return cache->phase == CACHE_OPEN && cache->policy.flags & CACHE_WRITABLE;
}

/* The store's newest cache through which the file is written. */
static bool find(struct cache_pool *pool, const struct cache_identity *file,
                 struct cache_sighting *found)
{
    struct cache_sighting *list;
    size_t count, i = 0;
    cache_shards_list(pool, file, &list, &count);
    while (i < count && !is_written(&list[i]))
        i++;
    if (i < count)
        *found = list[i];
    free(list);
    return i < count;
}

static struct cache_sighting look_again(struct cache_pool *pool, const struct cache_sighting *cache)
{
    struct cache_sighting now;
    return find(pool, &cache->identity, &now) && now.policy.cache == cache->policy.cache
               ? now
               : (struct cache_sighting){0};
}

/* The link lies among the pending cache's markers, and its coordinator removes it with them. */
static int keep(struct cache_pool *pool, const struct cache_sighting *pending, const char *file)
{
    struct cache_header header;
    struct cache_marker_id id = {core_job.id, pending->policy.cache, (uint32_t)core_unique(),
                                 CACHE_MARKER_KEPT};
    char path[BACKEND_NAME_MAX];
    cache_header_read(pool, pending->ref, &header);
    /* The link outlasts the loss of every node before the name goes. */
    bool linked = !cache_marker_path(header.name, id, path) && !backend_link(file, path) &&
                  (backend_is_local(file) || !backend_flush_parent(path));
    for (int64_t since = core_now(); !linked && look_again(pool, pending).pending;)
        core_pause(since);
    if (!look_again(pool, pending).undrained)
        cache_marker_remove(header.name, id, NULL);
    else if (!linked)
        return core_fail(MPI_ERR_IO,
                         "%s stays, as it may be the last whole checkpoint: the drain of %s has "
                         "failed. Remove it from another process, if need be",
                         file, header.name);
    return 0;
}

/* A "pvfs2:" file cannot be told from the one that the program names through a mount. */
static void await_unmounted(struct cache_pool *pool, const struct cache_sighting *cache,
                            const char *file)
{
    if (cache->identity.device || backend_is_local(file))
        return;
    for (int64_t since = core_now(); look_again(pool, cache).pending;)
        core_pause(since);
}

/* Any of the undrained files may be the one that takes a removed file's place, so each keeps it. */
static int heed_drains(struct cache_pool *pool, const char *name, bool removing)
{
    char file[BACKEND_NAME_MAX];
    struct backend_stat status;
    struct cache_sighting *list;
    size_t count;
    if (!pool->control->has_deferred)
        return 0;
    int error = cache_shards_list(pool, NULL, &list, &count);
    for (const struct cache_sighting *cache = list; count-- && !error; cache++) {
        if (!is_written(cache) || !cache->undrained || !identify(name, file, &status))
            continue;
        await_unmounted(pool, cache, file);
        struct cache_identity identity = cache_identity_of(file, &status);
        if (removing && cache->identity.device == identity.device &&
            !cache_identity_matches(&identity, &cache->identity))
            error = keep(pool, cache, file);
    }
    free(list);
    return error;
}

int cache_before_removal(const char *name)
{
    int error = 0;
    for (struct cache_pool *pool = cache_pools(); pool && !error; pool = pool->next)
        error = heed_drains(pool, name, true);
    return error;
}

/* With no marker under the new name, a search of the directory finds these by the file's id. */
static void flush_markers(const char *name, uint64_t cache)
{
    struct cache_markers markers = {0};
    cache_markers_add(name, cache, &markers);
    for (size_t i = 0; i < markers.count; i++) {
        if (markers.list[i].whole)
            cache_marker_flush(&markers.list[i]);
    }
    cache_markers_free(&markers);
}

static bool hold(struct cache_pool *pool, const struct cache_sighting *cache,
                 struct cache_marking *marking)
{
    size_t bytes = strlen(marking->file) + 1;
    struct forwarding *forwarding = malloc(sizeof *forwarding + bytes);
    if (!forwarding || cache_marker_create(marking)) {
        free(forwarding);
        return false;
    }
    pthread_mutex_lock(&mutex);
    *forwarding =
        (struct forwarding){forwardings, pool, cache->identity, marking->id, marking->lock};
    memcpy(forwarding->beside, marking->file, bytes);
    forwardings = forwarding;
    pthread_mutex_unlock(&mutex);
    return true;
}

static void forward(struct cache_pool *pool, const struct cache_sighting *cache, const char *to,
                    const struct backend_stat *status)
{
    struct cache_header header;
    char name[BACKEND_NAME_MAX];
    if (backend_canonical(to, name) || !cache_header_read(pool, cache->ref, &header))
        return;
    struct cache_marking moved = {
        .id = {core_job.id, cache->policy.cache, core_job.rank, CACHE_MARKER_MOVED},
        .file = name,
        .named = header.name,
        .identity = status->id,
        .mode = status->mode,
        .store = pool->store->path,
        /* After a power cut, nothing else would lead to the kept file. */
        .flush = cache->policy.careful || cache->policy.background};
    /* Within a directory, a search finds the file. This marker comes first, since without it the
     * other would pass for a copy's. */
    bool leaves = !backend_are_siblings(header.name, name);
    if (leaves) {
        struct cache_marking left = moved;
        left.id.kind = CACHE_MARKER_LEFT;
        left.id.index = (uint32_t)core_unique();
        left.file = header.name;
        left.named = name;
        hold(pool, cache, &left);
    }
    if (hold(pool, cache, &moved))
        return;
    if (moved.flush)
        flush_markers(header.name, cache->policy.cache);
    if (leaves)
        core_warn_once("cannot create a marker beside %s: after a crash, only a job that reaches "
                       "this one's stores will know of unsynced data",
                       name);
}

int cache_before_rename(const char *from, const char *to)
{
    char file[BACKEND_NAME_MAX];
    struct backend_stat status;
    struct cache_sighting cache;
    int error = cache_before_removal(to);
    if (error || !identify(from, file, &status))
        return error;
    struct cache_identity identity = cache_identity_of(file, &status);
    for (struct cache_pool *pool = cache_pools(); pool; pool = pool->next) {
        heed_drains(pool, from, false);
        if (find(pool, &identity, &cache))
            forward(pool, &cache, to, &status);
    }
    return 0;
}

void cache_names_tend(void)
{
    if (!forwardings)
        return;
    pthread_mutex_lock(&mutex);
    struct forwarding *kept = NULL;
    for (struct forwarding *forwarding = forwardings, *next; forwarding; forwarding = next) {
        struct cache_sighting cache;
        next = forwarding->next;
        if (find(forwarding->pool, &forwarding->identity, &cache)) {
            forwarding->next = kept;
            kept = forwarding;
            continue;
        }
        cache_marker_remove(forwarding->beside, forwarding->id, &forwarding->lock);
        free(forwarding);
    }
    forwardings = kept;
    pthread_mutex_unlock(&mutex);
}
