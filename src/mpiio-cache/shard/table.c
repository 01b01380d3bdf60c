#include "mpiio-cache/shard/table.h"

#include "core/rpc/manager.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/frame.h"
#include "mpiio-cache/shard/versions.h"

#include <stdlib.h>

static struct cache_shard *attached;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

struct cache_identity cache_identity_of(const char *name, const struct backend_stat *status)
{
    return (struct cache_identity){status->id, status->device, status->node,
                                   core_hash_text(name, 0)};
}

/* On one host, and while a file is open, its inode number is its own. */
bool cache_identity_matches(const struct cache_identity *a, const struct cache_identity *b)
{
    if (a->id.inode && b->id.inode)
        return a->device == b->device && !backend_id_differs(&a->id, &b->id);
    if (a->node && b->node)
        return a->device == b->device && a->node == b->node;
    return a->name_hash == b->name_hash;
}

/* ---- In the store. The list is under the pool's lock. ---- */

static int list_locked(struct cache_pool *pool, const struct cache_identity *file,
                       struct cache_sighting **list, size_t *count)
{
    *list = NULL;
    *count = 0;
    for (cache_ref ref = pool->control->shards; ref; ref = cache_control_at(pool, ref)->next) {
        const struct cache_control *control = cache_control_at(pool, ref);
        enum cache_phase phase = control->phase;
        if (phase == CACHE_ENDED || (file && !cache_identity_matches(file, &control->identity)))
            continue;
        struct cache_sighting *grown = core_grow(*list, *count, sizeof **list);
        if (!grown)
            return core_fail_memory();
        *list = grown;
        struct cache_sighting *sighting = &grown[*count];
        *sighting =
            (struct cache_sighting){.phase = phase, .identity = control->identity, .ref = ref};
        if (phase != CACHE_OPENING)
            sighting->policy = control->policy;
        sighting->undrained = sighting->policy.background && control->completed < control->prepared;
        sighting->pending = cache_is_pending(control);
        ++*count;
    }
    return 0;
}

int cache_shards_list(struct cache_pool *pool, const struct cache_identity *file,
                      struct cache_sighting **list, size_t *count)
{
    *list = NULL;
    *count = 0;
    int error = cache_mutex_lock(pool, &pool->control->mutex);
    if (error)
        return error;
    error = list_locked(pool, file, list, count);
    cache_mutex_unlock(&pool->control->mutex);
    return error;
}

bool cache_shards_are_pending(struct cache_pool *pool)
{
    if (!pool->control->has_deferred || cache_mutex_lock(pool, &pool->control->mutex))
        return false;
    cache_ref ref = pool->control->shards;
    while (ref && !cache_is_pending(cache_control_at(pool, ref)))
        ref = cache_control_at(pool, ref)->next;
    cache_mutex_unlock(&pool->control->mutex);
    return ref;
}

/* A dormant shard whose frames have all been evicted is of no more use. */
static cache_ref take_needless(struct cache_pool *pool)
{
    for (cache_ref ref = pool->control->shards; ref; ref = cache_control_at(pool, ref)->next) {
        struct cache_control *control = cache_control_at(pool, ref);
        if (control->phase == CACHE_DORMANT && !control->frames) {
            control->phase = CACHE_ENDED;
            return ref;
        }
    }
    return 0;
}

static cache_ref reserve_locked(struct cache_pool *pool, const struct cache_identity *file,
                                cache_ref fresh, const struct cache_sighting *list, size_t count)
{
    cache_ref ref = fresh;
    for (size_t i = 0; i < count; i++) {
        if (list[i].phase == CACHE_OPENING || list[i].phase == CACHE_RETAINING)
            return 0;
        if (list[i].phase == CACHE_DORMANT && ref == fresh)
            ref = list[i].ref;
    }
    struct cache_control *control = cache_control_at(pool, ref);
    if (ref == fresh) {
        control->next = pool->control->shards;
        pool->control->shards = ref;
    }
    control->identity = *file;
    control->phase = CACHE_OPENING;
    control->policy.cache = 0;
    return ref;
}

int cache_shard_reserve(struct cache_pool *pool, const struct cache_identity *file,
                        cache_ref *reserved, struct cache_sighting **list, size_t *count)
{
    cache_ref fresh;
    *reserved = *count = 0;
    *list = NULL;
    int error = cache_shard_take(pool, &fresh);
    if (error)
        return error;
    memset(cache_control_at(pool, fresh), 0, sizeof(struct cache_control));
    if ((error = cache_mutex_lock(pool, &pool->control->mutex)))
        return error;
    cache_ref needless = pool->control->has_dormant ? take_needless(pool) : 0;
    if (!(error = list_locked(pool, file, list, count)))
        *reserved = reserve_locked(pool, file, fresh, *list, *count);
    cache_mutex_unlock(&pool->control->mutex);
    if (*reserved != fresh)
        cache_shard_give(pool, fresh);
    if (needless)
        cache_shard_free(pool, needless);
    return error;
}

void cache_shard_unreserve(struct cache_pool *pool, cache_ref reserved)
{
    struct cache_control *control = cache_control_at(pool, reserved);
    if (control->frames) {
        pool->control->has_dormant = true;
        control->phase = CACHE_DORMANT;
    } else {
        cache_shard_free(pool, reserved);
    }
}

void cache_shard_free(struct cache_pool *pool, cache_ref ref)
{
    struct cache_shard shard = {.pool = pool, .ref = ref, .control = cache_control_at(pool, ref)};
    struct cache_header header;
    if (cache_pool_map(pool, pool->control->views) ||
        (shard.control->frames && cache_shard_invalidate(&shard, 0)))
        return;
    cache_zones_free(&shard);
    if (!cache_header_read(pool, ref, &header) || header.state != CACHE_FREE) {
        header.state = CACHE_FREE;
        if (cache_header_write(pool, ref, &header))
            return;
    }
    if (cache_mutex_lock(pool, &pool->control->mutex))
        return;
    cache_ref *link = &pool->control->shards;
    while (*link != ref)
        link = &cache_control_at(pool, *link)->next;
    *link = shard.control->next;
    cache_mutex_unlock(&pool->control->mutex);
    cache_shard_give(pool, ref);
}

/* ---- In this process. These need `mutex`. ---- */

static void link_first(struct cache_shard *shard)
{
    if ((shard->next = attached))
        attached->link = &shard->next;
    shard->link = &attached;
    attached = shard;
}

static void unlink_shard(struct cache_shard *shard)
{
    if ((*shard->link = shard->next))
        shard->next->link = shard->link;
}

/* What is found moves to the front, so that the files in use are found at once. */
static struct cache_shard *find(uint64_t cache)
{
    struct cache_shard *shard = attached;
    while (shard && shard->policy.cache != cache)
        shard = shard->next;
    if (shard && shard != attached) {
        unlink_shard(shard);
        link_first(shard);
    }
    if (shard)
        shard->references++;
    return shard;
}

static int attach(struct cache_pool *pool, uint64_t cache, struct cache_shard **made)
{
    struct cache_shard *shard = calloc(1, sizeof *shard);
    int error = shard ? cache_mutex_lock(pool, &pool->control->mutex) : core_fail_memory();
    if (error) {
        free(shard);
        return error;
    }
    for (cache_ref ref = pool->control->shards; ref && !shard->ref;) {
        struct cache_control *control = cache_control_at(pool, ref);
        if (control->phase <= CACHE_OPEN && control->policy.cache == cache) {
            *shard = (struct cache_shard){pool, ref, control, control->policy, .references = 1};
            control->attached++;
        }
        ref = control->next;
    }
    cache_mutex_unlock(&pool->control->mutex);
    if (!shard->ref) {
        free(shard);
        return core_fail(MPI_ERR_NO_SUCH_FILE, "the file has been closed meanwhile");
    }
    shard->next_fetch = -1;
    pthread_mutex_init(&shard->mutex, NULL);
    link_first(*made = shard);
    return 0;
}

/* ---- These take it ---- */

int cache_shard_attach(struct cache_pool *pool, uint64_t cache, struct backend_file **file,
                       bool writable, struct cache_shard **found)
{
    pthread_mutex_lock(&mutex);
    struct cache_shard *shard = find(cache);
    int error = shard ? 0 : attach(pool, cache, &shard);
    if (!error && (!shard->file || (writable && !shard->writable))) {
        shard->read_only = atomic_exchange(&shard->file, *file);
        shard->writable = writable;
        *file = NULL;
    }
    pthread_mutex_unlock(&mutex);
    *found = shard;
    return error;
}

struct cache_shard *cache_shard_find(uint64_t cache)
{
    pthread_mutex_lock(&mutex);
    struct cache_shard *shard = find(cache);
    pthread_mutex_unlock(&mutex);
    return shard;
}

void cache_routes_release(struct cache_routes *routes)
{
    if (routes && --routes->references == 0)
        free(routes);
}

static void detach(struct cache_shard *shard)
{
    struct cache_pool *pool = shard->pool;
    struct cache_control *control = shard->control;
    cache_shard_release_marker(shard);
    struct backend_file *files[] = {shard->file,          shard->read_only,     shard->marker,
                                    shard->draining.lock, shard->creating.lock, shard->spill};
    for (size_t i = 0; i < CORE_COUNT(files); i++)
        backend_close(files[i]);
    free(shard->draining.beside);
    free(shard->creating.beside);
    cache_versions_close(shard->versions);
    cache_routes_release(shard->routes);
    pthread_mutex_destroy(&shard->mutex);
    if (!cache_mutex_lock(pool, &pool->control->mutex)) {
        bool last = --control->attached == 0, ended = last && control->phase == CACHE_ENDED;
        if (last && control->phase == CACHE_RETAINING) {
            pool->control->has_dormant = true;
            control->phase = CACHE_DORMANT;
        }
        cache_mutex_unlock(&pool->control->mutex);
        if (ended)
            cache_shard_free(pool, shard->ref);
    }
    free(shard);
}

void cache_shard_release(struct cache_shard *shard)
{
    if (!shard)
        return;
    pthread_mutex_lock(&mutex);
    bool last = --shard->references == 0;
    if (last)
        unlink_shard(shard);
    pthread_mutex_unlock(&mutex);
    if (last)
        CORE_KEEPING_MESSAGE(detach(shard));
}

void cache_shard_host(struct cache_shard *shard)
{
    pthread_mutex_lock(&mutex);
    shard->references++;
    shard->hosted = true;
    pthread_mutex_unlock(&mutex);
    if (shard->policy.shards > 1)
        core_manager_expect(+1);
}

void cache_shard_dismiss(struct cache_shard *shard)
{
    pthread_mutex_lock(&mutex);
    bool hosted = shard->hosted;
    shard->hosted = false;
    pthread_mutex_unlock(&mutex);
    if (hosted && shard->policy.shards > 1)
        core_manager_expect(-1);
    if (hosted)
        cache_shard_release(shard);
}

int cache_shards_each(int (*visit)(struct cache_shard *shard, void *context), void *context)
{
    size_t count = 0;
    pthread_mutex_lock(&mutex);
    for (const struct cache_shard *shard = attached; shard; shard = shard->next)
        count++;
    struct cache_shard **shards = count ? calloc(count, sizeof(struct cache_shard *)) : NULL;
    size_t taken = 0;
    for (struct cache_shard *shard = attached; shard && shards; shard = shard->next)
        (shards[taken++] = shard)->references++;
    pthread_mutex_unlock(&mutex);

    int first = count && !shards ? core_fail_memory() : 0;
    char message[CORE_MESSAGE_MAX] = "out of memory";
    for (size_t i = 0; i < taken; i++) {
        int error = visit(shards[i], context);
        if (error && !first)
            snprintf(message, sizeof message, "%s", core_message());
        first = first ? first : error;
        cache_shard_release(shards[i]);
    }
    free((void *)shards);
    return first ? core_fail(first, "%s", message) : 0;
}
