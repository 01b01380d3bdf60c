#include "mpiio-cache/log/replica.h"

#include "core/base/job.h"
#include "core/ending.h"
#include "core/rpc/fan_out.h"
#include "core/rpc/manager.h"
#include "core/rpc/stores.h"
#include "mpiio-cache/log/append.h"
#include "mpiio-cache/log/header.h"

#include <stdlib.h>

enum operation { CREATE, APPEND, UPDATE };

struct head {
    enum operation operation;
    uint32_t index;
    uint64_t cache;
    union {
        struct cache_batch batch;         /* its data is `out` */
        struct cache_replica_place place; /* the header is `out`, as for an update */
    };
};

/* ---- The host ---- */

struct replica {
    struct replica *next;
    struct cache_pool *pool;
    cache_ref ref, segments;
    struct cache_tail tail;
    int64_t count, most; /* of segments */
    uint32_t copy;
    struct cache_header header;
};

static struct replica *hosted;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int find_joined_pool(uint64_t store, struct cache_pool **pool)
{
    for (*pool = cache_pools(); *pool && (*pool)->identity != store;)
        *pool = (*pool)->next;
    return *pool ? 0 : core_fail(MPI_ERR_INTERN, "rank %d has no such store", core_job.rank);
}

static int find_pool(const struct cache_replica_place *place, uint32_t copy,
                     struct cache_pool **pool)
{
    struct core_hints hints = {.flush = place->flush};
    struct store *store;
    if (place->stores[copy - 1])
        return find_joined_pool(place->stores[copy - 1], pool);
    if (*place->pattern)
        memcpy(hints.path, place->pattern, strlen(place->pattern) + 1);
    else
        core_hints_job_path(hints.path);
    int error = store_open_hinted(&hints, &store);
    if (!error && store_identity(store) == place->avoid)
        error = core_fail(MPI_ERR_INFO_VALUE,
                          "pmem_failsafe=log needs another store, but rank %d has %s too: put %%r "
                          "or %%h in pmem_path, or drop log",
                          core_job.rank, store->path);
    if (!error)
        error = cache_pool_join(store, pool);
    store_close(store);
    return error;
}

static int take_header(struct replica *replica, const struct cache_header *header)
{
    uint32_t unmarked = replica->header.flags & CACHE_UNMARKED;
    cache_header_copy(&replica->header, header);
    replica->header.flags |= unmarked;
    replica->header.copy = replica->copy;
    return cache_header_write(replica->pool, replica->ref, &replica->header);
}

static int create(const struct cache_replica_place *place, const struct cache_header *header)
{
    struct replica *replica = calloc(1, sizeof *replica);
    int error = replica ? find_pool(place, header->copy, &replica->pool) : core_fail_memory();
    if (!error && !(error = cache_shard_take(replica->pool, &replica->ref))) {
        replica->copy = header->copy;
        error = take_header(replica, header);
    }
    if (error) {
        free(replica);
        return error;
    }
    int64_t limit =
        place->limit ? place->limit : cache_replica_share(replica->pool->control->share);
    replica->most = limit / CACHE_BLOCK;
    replica->next = hosted;
    hosted = replica;
    core_manager_expect(+1);
    return 0;
}

/* Recovery passes over the replica of a shard whose marker is gone, unless it never had one. */
static int take_unmarked(struct replica *replica)
{
    if (replica->header.flags & CACHE_UNMARKED)
        return 0;
    replica->header.flags |= CACHE_UNMARKED;
    return cache_header_write(replica->pool, replica->ref, &replica->header);
}

static int append(struct replica *replica, struct cache_batch *batch, const char *data, bool *full)
{
    struct cache_pool *pool = replica->pool;
    uint64_t order = batch->records->order;
    if (order <= replica->header.retired)
        return 0;
    int error = batch->unmarked ? take_unmarked(replica) : 0;
    if (error)
        return error;
    size_t needed = cache_log_needs(replica->tail, batch);
    struct cache_append append = {replica->ref, CACHE_LOG, &replica->tail, .fresh = 0};
    /* A store that has been deleted protects nothing. */
    error = pool->control->lost || replica->count + (int64_t)needed > replica->most ? CACHE_FULL
            : needed ? cache_segments_take(pool, needed, CACHE_UNCACHED, &append.fresh)
                     : 0;
    if (error)
        return (*full = error == CACHE_FULL) ? 0 : error;
    if (replica->tail.segment) {
        struct cache_segment *tail = cache_segment_at(pool, replica->tail.segment);
        tail->newest = CORE_MAX(tail->newest, order);
    }
    error = cache_log_append(pool, &append, batch, data);
    for (cache_ref ref = append.fresh, next; ref; ref = next) {
        struct cache_segment *segment = cache_segment_at(pool, ref);
        next = segment->next;
        segment->newest = order;
        segment->next = replica->segments;
        replica->segments = ref;
        replica->count++;
    }
    return error;
}

static int free_segments(struct replica *replica, uint64_t through)
{
    cache_ref freed = 0;
    for (cache_ref *link = &replica->segments, ref; (ref = *link);) {
        struct cache_segment *segment = cache_segment_at(replica->pool, ref);
        if (segment->newest > through) {
            link = &segment->next;
            continue;
        }
        *link = segment->next;
        segment->next = freed;
        freed = ref;
        replica->count--;
        if (ref == replica->tail.segment)
            replica->tail = (struct cache_tail){0};
    }
    return cache_segments_free(replica->pool, freed);
}

static void dismiss(struct replica **link)
{
    struct replica *replica = *link;
    *link = replica->next;
    free(replica);
    core_manager_expect(-1);
}

static int update(struct replica **link, const struct cache_header *header)
{
    struct replica *replica = *link;
    if (header->sequence < replica->header.sequence)
        return 0;
    bool ends = header->state != CACHE_ACTIVE;
    /* The header retires the records before their segments are emptied, in any order. */
    int error = take_header(replica, header);
    if (error || (error = free_segments(replica, ends ? UINT64_MAX : header->retired)) || !ends)
        return error;
    replica->header.state = CACHE_FREE;
    if (!(error = cache_header_write(replica->pool, replica->ref, &replica->header)))
        error = cache_shard_give(replica->pool, replica->ref);
    dismiss(link);
    return error;
}

int cache_replica_serve(struct core_request *request, int source)
{
    const struct head *head = request->head;
    bool full = false;
    int error = 0;
    (void)source;
    pthread_mutex_lock(&mutex);
    struct replica **link = &hosted;
    while (*link && ((*link)->header.cache != head->cache || (*link)->header.index != head->index))
        link = &(*link)->next;
    if (head->operation == CREATE)
        error = create(&head->place, request->out);
    else if (head->operation == UPDATE)
        error = *link ? update(link, request->out) : 0;
    else if (*link) /* sealed records are only read */
        error = append(*link, (struct cache_batch *)&head->batch, request->out, &full);
    else
        error = core_fail(MPI_ERR_INTERN, "rank %d keeps no journal of this file", core_job.rank);
    pthread_mutex_unlock(&mutex);
    request->result[0] = full;
    return error;
}

void cache_replicas_abandon(void)
{
    pthread_mutex_lock(&mutex);
    while (hosted)
        dismiss(&hosted);
    pthread_mutex_unlock(&mutex);
}

/* ---- The sender ---- */

struct sending {
    const struct cache_replicas *replicas;
    struct core_request request;
    bool full;
};

static int start(void *context, size_t i, void *head, struct core_request *request)
{
    const struct sending *sending = context;
    (void)head;
    *request = sending->request;
    return sending->replicas->hosts[i];
}

static int done(void *context, size_t i, struct core_request *request, int error)
{
    (void)i;
    ((struct sending *)context)->full |= !error && request->result[0];
    return error;
}

static int send_to_all(struct sending *sending, int64_t timeout)
{
    return core_fan_out(&(struct core_fan_out){CORE_SERVICE_REPLICA, sending->replicas->copies,
                                               start, done, sending, timeout});
}

int cache_replicas_create(const struct cache_replicas *replicas, const struct cache_header *header,
                          const struct cache_replica_place *place)
{
    struct head head = {CREATE, replicas->index, replicas->cache, .place = *place};
    struct cache_header copy;
    cache_header_copy(&copy, header);
    int error = 0;
    for (copy.copy = 1; copy.copy <= replicas->copies && !error; copy.copy++)
        error = core_call(replicas->hosts[copy.copy - 1], CORE_SERVICE_REPLICA,
                          &(struct core_request){.head = &head,
                                                 .head_size = sizeof head,
                                                 .out = &copy,
                                                 .out_size = cache_header_size(&copy)});
    return error;
}

int cache_replicas_append(const struct cache_replicas *replicas, const struct cache_batch *batch,
                          const char *data, size_t bytes, bool *full)
{
    struct head head;
    memcpy(&head, &(struct head){APPEND, replicas->index, replicas->cache, .batch.count = 0},
           offsetof(struct head, batch));
    memcpy(&head.batch, batch, cache_batch_size(batch));
    struct sending sending = {replicas,
                              {.head = &head,
                               .head_size = offsetof(struct head, batch) + cache_batch_size(batch),
                               .out = data,
                               .out_size = bytes},
                              false};
    int error = send_to_all(&sending, 0);
    *full = sending.full;
    return error;
}

int cache_replicas_update(const struct cache_replicas *replicas, const struct cache_header *header)
{
    struct head head = {UPDATE, replicas->index, replicas->cache, .batch.count = 0};
    struct sending sending = {replicas,
                              {.head = &head,
                               .head_size = offsetof(struct head, batch),
                               .out = header,
                               .out_size = cache_header_size(header)},
                              false};
    return send_to_all(&sending, core_is_ending() ? 2 * CORE_SECOND : 0);
}
