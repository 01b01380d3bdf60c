#include "mpiio-cache/recovery/mappings.h"

#include <sys/resource.h>

enum { MAPPINGS_MAX = 128 };

static struct mapping {
    struct cache_pool *pool;
    uint64_t segments;
    int64_t length; /* of its file */
} mappings[MAPPINGS_MAX];
static size_t count, room;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* They take descriptors and address space, of which a recovery must not run short. */
static size_t affordable(void)
{
    struct rlimit files, space;
    if (getrlimit(RLIMIT_NOFILE, &files) || getrlimit(RLIMIT_AS, &space) ||
        space.rlim_cur != RLIM_INFINITY)
        return 0;
    return CORE_MIN(files.rlim_cur / 16, MAPPINGS_MAX);
}

void cache_mappings_keep(bool keep)
{
    pthread_mutex_lock(&mutex);
    room = keep ? affordable() : 0;
    while (count)
        cache_pool_close(mappings[--count].pool);
    pthread_mutex_unlock(&mutex);
}

static struct mapping take(const struct store *store, const char *name)
{
    struct mapping found = {0};
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < count && !found.pool; i++) {
        const struct cache_pool *pool = mappings[i].pool;
        if (strcmp(pool->name, name) == 0 && strcmp(pool->store->path, store->path) == 0 &&
            pool->store->flush == store->flush && pool->identity == store_identity(store)) {
            found = mappings[i];
            mappings[i] = mappings[--count];
        }
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

int cache_mapping_get(const struct store *store, const char *name, struct cache_pool **pool,
                      uint64_t *segments)
{
    struct mapping kept = take(store, name);
    if (kept.pool && store_map_is_named(&kept.pool->file) &&
        store_map_length(&kept.pool->file) == kept.length &&
        cache_word_get(&kept.pool->words->segments) == kept.segments) {
        *pool = kept.pool;
        *segments = kept.segments;
        return 0;
    }
    cache_pool_close(kept.pool);
    return cache_pool_open(store, name, pool, segments);
}

void cache_mapping_put(struct cache_pool *pool, uint64_t segments)
{
    pthread_mutex_lock(&mutex);
    /* A mapping would keep a removed pool's room taken. */
    bool kept = count < room && store_map_is_named(&pool->file);
    if (kept)
        mappings[count++] = (struct mapping){pool, segments, store_map_length(&pool->file)};
    pthread_mutex_unlock(&mutex);
    if (!kept)
        cache_pool_close(pool);
}
