/* Making, joining and mapping pools. */
#include "mpiio-cache/pool/pool.h"

#include "core/base/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define PREFIX "cache-"

static _Atomic(struct cache_pool *) joined;
static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;

static void name_pool(uint64_t job, char name[CACHE_POOL_NAME_MAX])
{
    snprintf(name, CACHE_POOL_NAME_MAX, PREFIX "%016" PRIx64 ".pool", job);
}

bool cache_pool_parse(const char *name, uint64_t *job)
{
    char expected[CACHE_POOL_NAME_MAX];
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    name_pool(*job = strtoull(name + strlen(PREFIX), NULL, 16), expected);
    return strcmp(name, expected) == 0;
}

/* ---- Mapping ---- */

int cache_pool_map(struct cache_pool *pool, uint32_t count)
{
    int error = 0;
    pthread_mutex_lock(&pool->mapping);
    while (pool->mapped < count &&
           !(error = store_map_view(&pool->file, (size_t)pool->mapped * CACHE_VIEW, CACHE_VIEW,
                                    &pool->views[pool->mapped])))
        pool->mapped++;
    pthread_mutex_unlock(&pool->mapping);
    return error;
}

static int make(const struct store *store, const char *name, struct cache_pool **made)
{
    struct cache_pool *pool = *made = malloc(sizeof *pool + CACHE_VIEWS_MAX * sizeof *pool->views);
    if (!pool)
        return core_fail_memory();
    memset(pool, 0, sizeof *pool);
    pthread_mutex_init(&pool->mapping, NULL);
    snprintf(pool->name, sizeof pool->name, "%s", name);
    pool->identity = store_identity(store);
    return store_duplicate(store, &pool->store);
}

static int map_head(struct cache_pool *pool)
{
    int error = store_map_open(pool->store, pool->name, CACHE_VIEW_GAP, &pool->file);
    if (error)
        return error;
    pool->head = (const struct cache_pool_head *)pool->file.base;
    pool->words = (struct cache_pool_words *)(pool->file.base + CACHE_POOL_WORDS_AT);
    pool->control = (struct cache_pool_control *)(pool->file.base + CACHE_POOL_SCRATCH_AT);
    return 0;
}

static enum store_record_status check_head(const struct cache_pool *pool)
{
    int64_t length = store_map_length(&pool->file);
    if (length < CACHE_VIEW_GAP)
        return length ? STORE_RECORD_DAMAGED : STORE_RECORD_BLANK;
    return store_record_check(&pool->head->head, CACHE_POOL_MAGIC, CACHE_FORMAT,
                              offsetof(struct cache_pool_head, directory) + 1, sizeof *pool->head);
}

void cache_pool_close(struct cache_pool *pool)
{
    if (!pool)
        return;
    while (pool->mapped)
        store_map_close(&pool->views[--pool->mapped]);
    store_map_close(&pool->file);
    store_lock_release(pool->lock);
    store_close(pool->store);
    pthread_mutex_destroy(&pool->mapping);
    free(pool);
}

/* ---- Other jobs' pools ---- */

/* The head is sealed before the first segment is counted, so a cut can tear it only before then. */
static bool is_unfinished(const struct cache_pool *pool)
{
    int64_t length = store_map_length(&pool->file);
    return !length || (length == CACHE_VIEW_GAP && !cache_word_get(&pool->words->segments));
}

int cache_pool_open(const struct store *store, const char *name, struct cache_pool **opened,
                    uint64_t *segments)
{
    *segments = 0;
    int error = make(store, name, opened);
    struct cache_pool *pool = *opened;
    if (error || (error = map_head(pool)))
        return error;
    if (is_unfinished(pool))
        return core_fail(MPI_ERR_NO_SUCH_FILE, "%s is empty", pool->file.path);
    enum store_record_status status = check_head(pool);
    if (status == STORE_RECORD_NEWER) {
        store_record_error(status, pool->file.path);
        return MPI_ERR_UNSUPPORTED_DATAREP;
    }
    uint64_t count = status == STORE_RECORD_GOOD ? cache_word_get(&pool->words->segments) : 0;
    if (status != STORE_RECORD_GOOD || !cache_word_is_good(pool->words->segments, 0) ||
        !cache_word_is_good(pool->words->table, 1) || count > CACHE_VIEWS_MAX * CACHE_VIEW_SEGMENTS)
        return core_fail(MPI_ERR_IO, "%s is damaged in its head", pool->file.path);
    cache_ref last = count ? cache_segment_ref(count - 1) : 0;
    if (count && (int64_t)last + CACHE_SEGMENT > store_map_length(&pool->file))
        return core_fail(MPI_ERR_IO, "%s is damaged in its length", pool->file.path);
    *segments = count;
    return cache_pool_map(pool, (last >> CACHE_VIEW_SHIFT) + 1);
}

/* ---- This job's ---- */

static int64_t within_limit(int resource, int64_t bytes, int64_t divisor)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return bytes;
    return CORE_MIN(bytes, (int64_t)(limit.rlim_cur / divisor));
}

static int initialise(struct cache_pool *pool)
{
    /* Growing a file beyond that limit would kill the process. */
    if (within_limit(RLIMIT_FSIZE, CORE_MIB, 1) < CORE_MIB)
        return core_fail(MPI_ERR_NO_SPACE,
                         "a store needs a file of 1 MiB, which ulimit -f forbids");
    int error = store_map_allocate(&pool->file, 0, CACHE_VIEW_GAP);
    if (error)
        return error;
    struct cache_pool_control *control = pool->control;
    memset(control, 0, sizeof *control);
    control->share = store_medium_share(pool->store->fd, pool->store->medium);
    control->share = CORE_MAX(within_limit(RLIMIT_AS, control->share, 8), 1);
    control->views = 1;
    cache_mutex_init(&control->mutex);
    for (int i = 0; i < CACHE_BLOCK_LOCKS; i++)
        cache_mutex_init(&control->blocks[i].mutex);
    for (int i = 0; i < CACHE_WRITERS; i++) {
        cache_mutex_init(&control->writers[i].mutex);
        cache_mutex_init(&control->writers[i].helping);
    }

    struct cache_pool_head *head = (struct cache_pool_head *)pool->file.base;
    head->job = core_job.id;
    head->boot = core_boot_id();
    head->durable = store_survives_power_loss(pool->store);
    snprintf(head->directory, sizeof head->directory, "%s", core_job.directory);
    size_t bytes = offsetof(struct cache_pool_head, directory) + strlen(head->directory) + 1;
    cache_word_set(&pool->words->segments, 0, 0);
    cache_word_set(&pool->words->table, 0, 1);
    store_record_seal(&head->head, CACHE_POOL_MAGIC, CACHE_FORMAT, bytes);
    /* The head is whole before the pool has a segment. */
    return store_persist(&pool->file, head, CACHE_POOL_WORDS_AT + sizeof *pool->words);
}

/* Whoever is alone with a new pool sets it up. The others wait for their shared lock. */
static int enter(struct cache_pool *pool)
{
    for (;;) {
        int error = store_lock_take(pool->store, pool->name, STORE_LOCK_CREATE, &pool->lock);
        bool alone = !error;
        if (error == MPI_ERR_FILE_IN_USE)
            error = store_lock_take(pool->store, pool->name,
                                    STORE_LOCK_CREATE | STORE_LOCK_SHARED | STORE_LOCK_WAIT,
                                    &pool->lock);
        if (error || (error = map_head(pool)))
            return error;
        bool ready = check_head(pool) == STORE_RECORD_GOOD;
        if (alone && !ready && (error = initialise(pool))) {
            CORE_KEEPING_MESSAGE(store_remove(pool->store, pool->name));
            return error;
        }
        if (alone)
            store_lock_change(pool->lock, STORE_LOCK_SHARED);
        if (alone || ready)
            return 0;
        store_map_close(&pool->file);
        store_lock_release(pool->lock);
        pool->lock = NULL;
        core_sleep((int64_t)(core_unique() % CORE_MILLISECOND));
    }
}

static int join(const struct store *store, struct cache_pool **made)
{
    char name[CACHE_POOL_NAME_MAX];
    name_pool(core_job.id, name);
    int error = make(store, name, made);
    struct cache_pool *pool = *made;
    if (error || (error = enter(pool)) || (error = store_flush_directory(store)) ||
        (error = cache_pool_map(pool, 1)) ||
        (error = cache_mutex_lock(pool, &pool->control->writers->mutex))) {
        cache_pool_close(pool);
        return error;
    }
    /* The first writer's lock keeps a pause from missing a new one. */
    pool->writer = &pool->control->writers[pool->control->members++ % CACHE_WRITERS];
    cache_mutex_unlock(&pool->control->writers->mutex);
    pool->next = joined;
    joined = pool;
    return 0;
}

int cache_pool_join(const struct store *store, struct cache_pool **found)
{
    uint64_t identity = store_identity(store);
    pthread_mutex_lock(&joining);
    struct cache_pool *pool = joined;
    while (pool && (pool->identity != identity || cache_pool_is_lost(pool)))
        pool = pool->next;
    int error = pool ? 0 : join(store, &pool);
    pthread_mutex_unlock(&joining);
    *found = error ? NULL : pool;
    return error;
}

struct cache_pool *cache_pools(void)
{
    return joined;
}

bool cache_pool_is_lost(struct cache_pool *pool)
{
    if (!pool->control->lost && !store_map_is_named(&pool->file))
        pool->control->lost = true;
    return pool->control->lost;
}

void cache_pools_leave(bool (*is_empty)(struct cache_pool *pool))
{
    for (struct cache_pool *pool = atomic_exchange(&joined, NULL), *next; pool; pool = next) {
        next = pool->next;
        /* Two that leave together would each see the other's lock, so it is dropped first. */
        store_lock_release(pool->lock);
        pool->lock = NULL;
        if (!cache_pool_is_lost(pool) &&
            !store_lock_take(pool->store, pool->name, STORE_LOCK_EXCLUSIVE, &pool->lock) &&
            is_empty(pool))
            store_remove(pool->store, pool->name);
        cache_pool_close(pool);
    }
}
