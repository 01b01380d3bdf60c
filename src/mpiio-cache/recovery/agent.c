#include "mpiio-cache/recovery/agent.h"

#include "core/base/job.h"
#include "core/rpc/stores.h"
#include "mpiio-cache/recovery/readers.h"
#include "mpiio-cache/recovery/replay.h"
#include "mpiio-cache/shard/life.h"
#include "mpiio-cache/shard/refresh.h"

#include <stdlib.h>

/* A store that a recovery has locked. Its requests for one source come one at a time. */
struct locked {
    struct locked *next;
    uint64_t token;
    struct store *store;
    struct store_lock *lock;
    struct cache_source **sources;
    size_t count;
    atomic_bool changed;
    char file[BACKEND_NAME_MAX];
};

static struct locked *all_locked;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct cache_scan scan_for(const struct cache_search *search, bool thorough)
{
    return (struct cache_scan){search->file, search->has_id ? &search->id : NULL, true, thorough};
}

/* Adds to what the request gives back, if there is room. */
static void give(struct core_request *request, size_t *used, const void *item, size_t bytes)
{
    if (*used + bytes > request->in_size)
        request->result[1] = true;
    else
        memcpy((char *)request->in + *used, item, bytes);
    *used += request->result[1] ? 0 : bytes;
}

/* ---- Finding stores ---- */

struct finding_sites {
    struct core_request *request;
    size_t used;
    char own[PATH_MAX];
};

static int notice(struct cache_source *source, void *found)
{
    (void)source;
    *(bool *)found = true;
    return 0;
}

static int consider(const struct store *store, void *context)
{
    struct finding_sites *sites = context;
    struct cache_scan scan = scan_for(sites->request->out, false);
    struct cache_site site = {store_identity(store), strcmp(store->path, sites->own) == 0, ""};
    bool found = false;
    int error = cache_scan(store, &scan, notice, &found);
    snprintf(site.path, sizeof site.path, "%s", store->path);
    if (found)
        give(sites->request, &sites->used, &site, sizeof site);
    return error;
}

static int find(struct core_request *request)
{
    const struct cache_search *search = request->out;
    struct finding_sites sites = {request, 0, ""};
    struct store *store = NULL;
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s", search->path);
    if (search->by_environment)
        core_hints_job_path(pattern);
    int error = core_path_expand(pattern, sites.own);
    if (!error && !search->own_only)
        error = store_each(pattern, search->flush, consider, &sites);
    else if (!error && !store_open(sites.own, search->flush, false, &store))
        error = consider(store, &sites);
    store_close(store);
    request->in_size = sites.used;
    return error;
}

/* ---- Locking one ---- */

static int keep(struct cache_source *source, void *context)
{
    struct locked *locked = context;
    struct cache_source **sources =
        core_grow((void *)locked->sources, locked->count, sizeof(struct cache_source *));
    if (!sources)
        return core_fail_memory();
    locked->sources = sources;
    sources[locked->count++] = source;
    source->kept = true;
    return 0;
}

static void unlock(struct locked *locked)
{
    for (size_t i = 0; i < locked->count; i++)
        cache_source_close(locked->sources[i]);
    if (locked->changed)
        cache_pools_trim(locked->store);
    cache_store_unlock(locked->store, locked->lock);
    store_close(locked->store);
    free((void *)locked->sources);
    free(locked);
}

static int lock(struct core_request *request)
{
    const struct cache_search *search = request->out;
    struct cache_scan scan = scan_for(search, true);
    struct locked *locked = calloc(1, sizeof *locked);
    size_t used = 0;
    if (!locked)
        return core_fail_memory();
    locked->token = ((const struct cache_agent_head *)request->head)->token;
    memcpy(locked->file, search->file, sizeof locked->file);
    int error = store_open(search->path, search->flush, false, &locked->store);
    if (!error && !(error = cache_store_lock(locked->store, &locked->lock)))
        error = cache_scan(locked->store, &scan, keep, locked);
    for (size_t i = 0; i < locked->count && !error; i++)
        give(request, &used, &locked->sources[i]->finding, sizeof(struct cache_finding));
    request->in_size = used;
    request->result[0] = error == MPI_ERR_FILE_IN_USE;
    if (error) {
        CORE_KEEPING_MESSAGE(unlock(locked));
        return request->result[0] || error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    }
    pthread_mutex_lock(&mutex);
    locked->next = all_locked;
    all_locked = locked;
    pthread_mutex_unlock(&mutex);
    return 0;
}

static struct locked *find_locked(uint64_t token, bool take)
{
    pthread_mutex_lock(&mutex);
    struct locked **link = &all_locked;
    while (*link && (*link)->token != token)
        link = &(*link)->next;
    struct locked *locked = *link;
    if (locked && take)
        *link = locked->next;
    pthread_mutex_unlock(&mutex);
    return locked;
}

/* ---- Handing frames on to this job ---- */

struct import {
    const struct cache_source *source;
    const struct store *store;
    struct backend_file *file;
    struct backend_stat status;
    struct cache_header header;
    struct cache_shard dormant;
    bool begun;
    char fresh[CACHE_BLOCK];
};

static int compare_block(const void *key, const void *item)
{
    int64_t a = *(const int64_t *)key, b = ((const struct cache_item *)item)->block;
    return (a > b) - (a < b);
}

/* A block that the recovery has written is read again. */
static int import_frame(int64_t number, const char *data, void *context)
{
    struct import *import = context;
    const struct cache_source *source = import->source;
    struct cache_pool *pool;
    if (!import->begun &&
        (cache_pool_join(import->store, &pool) ||
         cache_dormant_begin(pool, &import->header, &import->status, &import->dormant)))
        return true;
    import->begun = true;
    if (source->count &&
        bsearch(&number, source->items, source->count, sizeof *source->items, compare_block)) {
        size_t got;
        if (backend_read(import->file, import->fresh, CACHE_BLOCK, number << CACHE_BLOCK_SHIFT,
                         &got))
            return true;
        memset(import->fresh + got, 0, CACHE_BLOCK - got);
        data = import->fresh;
    }
    return cache_dormant_add(&import->dormant, number, data);
}

/* They only save time, so no failure is an error. */
static void keep_frames(const struct locked *locked, struct cache_source *source,
                        struct cache_stamp before)
{
    struct import *import = calloc(1, sizeof *import);
    bool sure = false;
    if (import && source->format->frames && source->stamp.ctime &&
        source->stamp.ctime == before.ctime && source->stamp.size == before.size &&
        !backend_open(locked->file, BACKEND_READ, 0, &import->file) &&
        !backend_fstat(import->file, &import->status)) {
        import->header = (struct cache_header){.file = import->status.id,
                                               .created = core_date(),
                                               .cache = source->finding.cache,
                                               .shards = 1,
                                               .flags = source->finding.flags & CACHE_BACKGROUND,
                                               .state = CACHE_RETAINED,
                                               .stamp = cache_stamp_of(&import->status, &sure)};
        if (!sure)
            core_sleep(CACHE_TICK);
        cache_stamp_of(&import->status, &sure);
    }
    if (sure) {
        import->source = source;
        import->store = locked->store;
        memcpy(import->header.name, locked->file, sizeof locked->file);
        source->format->frames(source, import_frame, import);
        if (import->begun)
            cache_dormant_end(&import->dormant);
    }
    if (import)
        backend_close(import->file);
    free(import);
}

/* ---- Requests ---- */

static int act(struct locked *locked, struct cache_source *source, struct core_request *request)
{
    const struct cache_agent_head *head = request->head;
    switch (head->operation) {
    case CACHE_AGENT_EXAMINE:
        return cache_source_examine(source, head->scope, head->flag ? locked->file : NULL,
                                    request->in);
    case CACHE_AGENT_SETTLE:
        return source->format->settle(source);
    case CACHE_AGENT_AMEND:
        locked->changed = true;
        return source->format->amend(source, &head->amendment);
    case CACHE_AGENT_REPLAY:
        return cache_source_replay(source, head->scope.committed, locked->file, request->result);
    case CACHE_AGENT_FULFIL:
        return cache_source_fulfil(source, head->flag, locked->file, request->result);
    case CACHE_AGENT_KEEP_FRAMES:
        keep_frames(locked, source, head->stamp);
        return 0;
    default:
        locked->changed = true;
        return source->format->remove(source);
    }
}

static int serve(struct core_request *request, int source)
{
    const struct cache_agent_head *head = request->head;
    (void)source;
    if (head->operation == CACHE_AGENT_FIND)
        return find(request);
    if (head->operation == CACHE_AGENT_LOCK)
        return lock(request);
    struct locked *locked = find_locked(head->token, head->operation == CACHE_AGENT_UNLOCK);
    if (head->operation != CACHE_AGENT_UNLOCK)
        return locked ? act(locked, locked->sources[head->source], request)
                      : core_fail(MPI_ERR_INTERN, "rank %d has no such recovery", core_job.rank);
    if (locked)
        unlock(locked);
    return 0;
}

/* A replay may take minutes, and other files' requests must not wait for it. */
int cache_agent_serve(struct core_request *request, int source)
{
    (void)source;
    return core_defer(request, serve);
}
