#include "mpiio-cache/shard/quota.h"

#include "core/error.h"
#include "mpiio-cache/recovery/scan.h"

#include <stdlib.h>
#include <sys/queue.h>

#define COUNT_FILE "usage"
#define STALE (24 * 3600 * CORE_SECOND)

struct count {
    _Atomic int64_t slots;
    _Atomic int64_t share; /* 0 until the count is made */
    _Atomic int64_t next_sweep;
};

/* One for each store that the process uses. */
struct cache_usage {
    uint64_t identity;
    int users;
    struct store *store;
    struct store_lock *lock;
    struct store_map map;
    LIST_ENTRY(cache_usage) link;
};

static LIST_HEAD(, cache_usage) usages;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct count *count_of(const struct cache_usage *usage)
{
    return (struct count *)usage->map.base;
}

/* Whoever is alone with the file counts afresh, as a crash may have left any number there. */
static int join(struct cache_usage *usage)
{
    const struct store *store = usage->store;
    int error = store_lock_take(store, COUNT_FILE, STORE_LOCK_CREATE, &usage->lock);
    bool first = !error;
    if (error == MPI_ERR_FILE_IN_USE)
        error =
            store_lock_take(store, COUNT_FILE,
                            STORE_LOCK_CREATE | STORE_LOCK_SHARED | STORE_LOCK_WAIT, &usage->lock);
    if (!error)
        error = store_map_open(store, COUNT_FILE, STORE_PAGE, &usage->map);
    if (!error)
        error = store_map_allocate(&usage->map, 0, STORE_PAGE);
    if (error)
        return error;
    struct count *count = count_of(usage);
    if (first || !count->share) {
        int64_t freed;
        count->slots = cache_survey_sweep(store, STALE, &freed);
        count->next_sweep = 0;
        count->share = CORE_MAX(store_medium_share(store->fd, store->medium), 1);
        store_lock_change(usage->lock, STORE_LOCK_SHARED);
    }
    return 0;
}

static void leave(struct cache_usage *usage)
{
    store_map_close(&usage->map);
    /* Two that leave together would each see the other's lock, so it is dropped first. */
    store_lock_release(usage->lock);
    if (usage->store && !store_lock_take(usage->store, COUNT_FILE, 0, &usage->lock)) {
        store_remove(usage->store, COUNT_FILE);
        store_lock_release(usage->lock);
    }
    store_close(usage->store);
    free(usage);
}

int cache_usage_open(const struct store *store, struct cache_usage **opened)
{
    uint64_t identity = store_identity(store);
    int error = 0;
    pthread_mutex_lock(&mutex);
    struct cache_usage *usage = LIST_FIRST(&usages);
    while (usage && usage->identity != identity)
        usage = LIST_NEXT(usage, link);
    if (!usage) {
        usage = calloc(1, sizeof *usage);
        error = usage ? store_duplicate(store, &usage->store) : core_fail_memory();
        if (!error && !(error = join(usage))) {
            usage->identity = identity;
            LIST_INSERT_HEAD(&usages, usage, link);
        } else if (usage) {
            CORE_KEEPING_MESSAGE(leave(usage));
        }
    }
    if (!error)
        usage->users++;
    *opened = error ? NULL : usage;
    pthread_mutex_unlock(&mutex);
    return error;
}

void cache_usage_close(struct cache_usage *usage)
{
    if (!usage)
        return;
    pthread_mutex_lock(&mutex);
    if (--usage->users == 0) {
        LIST_REMOVE(usage, link);
        leave(usage);
    }
    pthread_mutex_unlock(&mutex);
}

int64_t cache_usage_share(const struct cache_usage *usage)
{
    return count_of(usage)->share;
}

static uint32_t grant(struct cache_usage *usage, uint32_t slots, int64_t limit)
{
    struct count *count = count_of(usage);
    int64_t fits =
        (store_medium_free(usage->store->fd) - CACHE_RESERVE) / (CACHE_BLOCK + CACHE_BITMAP);
    int64_t held = count->slots, granted;
    do {
        granted = CORE_MIN(CORE_MIN(slots, fits), limit / CACHE_BLOCK - held);
    } while (granted > 0 && !atomic_compare_exchange_weak(&count->slots, &held, held + granted));
    return CORE_MAX(granted, 0);
}

uint32_t cache_usage_take(struct cache_usage *usage, uint32_t slots, int64_t limit)
{
    struct count *count = count_of(usage);
    limit = limit ? limit : count->share;
    uint32_t granted = grant(usage, slots, limit);
    if (granted || core_now() < count->next_sweep)
        return granted;
    count->next_sweep = core_now() + 60 * CORE_SECOND;
    int64_t freed;
    cache_survey_sweep(usage->store, 0, &freed);
    count->slots -= freed;
    return grant(usage, slots, limit);
}

void cache_usage_give(struct cache_usage *usage, uint32_t slots)
{
    count_of(usage)->slots -= slots;
}

void cache_usage_forget(const struct store *store, uint32_t slots)
{
    struct store_lock *lock;
    struct store_map map;
    int error = store_lock_take(store, COUNT_FILE, 0, &lock);
    if (!error) {
        store_remove(store, COUNT_FILE);
        store_lock_release(lock);
    } else if (error == MPI_ERR_FILE_IN_USE && slots &&
               !store_map_open(store, COUNT_FILE, 0, &map)) {
        if (map.size >= sizeof(struct count))
            ((struct count *)map.base)->slots -= slots;
        store_map_close(&map);
    }
}

void cache_usage_reclaim(const struct store *store)
{
    int64_t freed;
    cache_survey_sweep(store, 0, &freed);
    cache_usage_forget(store, freed);
}
