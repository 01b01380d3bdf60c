/*
 * Copies of a shard on other stores. The sender decides everything; the partner's manager only
 * writes the slots and publishes the indexes that it is given. The same requests give a rank its
 * shard back.
 */
#include "store/set/internal.h"

#include "core/rpc/fan_out.h"
#include "core/rpc/manager.h"

#include <stdlib.h>
#include <string.h>

enum { EXTENTS_MAX = 240, BATCH_MAX = 4 << 20 };

enum operation {
    OFFER,   /* an index; the answer has a byte for each of its entries: whether to send it */
    WRITE,   /* extents of one slot */
    PUBLISH, /* an index */
    RELEASE, /* a slot that will not be written soon */
    REMOVE,  /* a slot that no index lists */
};

struct message {
    int64_t set;         /* its `opened` stamp */
    int64_t provisional; /* as in the sender's set */
    uint32_t operation;
    uint32_t rank;  /* whose shard */
    uint64_t bytes; /* of the slot */
    uint32_t slot;
    uint32_t extent_count;
    struct extent {
        uint64_t offset, bytes;
    } extents[EXTENTS_MAX];
};

/* ---- The partner ---- */

/* Another rank's shard. */
struct store_hosted {
    struct store_hosted *next;
    uint32_t rank;
    /* Of what follows. Requests come one at a time, but each may be served by another thread. */
    pthread_mutex_t mutex;
    struct store_shard *shard;
    int64_t held_since;     /* the `opened` of what the store had at the last offer, or 0 */
    struct store_map *maps; /* by slot */
    size_t map_count;
};

static LIST_HEAD(, store_set) hosts;
static pthread_rwlock_t hosts_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t hosted_lock = PTHREAD_MUTEX_INITIALIZER;

static struct store_hosted *find_hosted(struct store_set *set, uint32_t rank)
{
    pthread_mutex_lock(&hosted_lock);
    struct store_hosted *hosted = set->hosted;
    while (hosted && hosted->rank != rank)
        hosted = hosted->next;
    if (!hosted && (hosted = calloc(1, sizeof *hosted))) {
        *hosted = (struct store_hosted){.next = set->hosted, .rank = rank};
        pthread_mutex_init(&hosted->mutex, NULL);
        set->hosted = hosted;
    }
    pthread_mutex_unlock(&hosted_lock);
    return hosted;
}

/* Whether taking `offered` would overwrite a slot that `held` lists. Sets what must be sent. */
static bool compare(const struct store_shard *held, const struct store_index *offered,
                    const struct store_entry **by_slot, bool *wanted)
{
    bool conflict = false;
    for (size_t i = 0; i < held->index.head.entries; i++)
        by_slot[held->index.entries[i].slot] = &held->index.entries[i];
    for (size_t i = 0; i < offered->head.entries; i++) {
        const struct store_entry *entry = &offered->entries[i], *here = by_slot[entry->slot];
        conflict |= here && !store_entry_same(here, entry);
        wanted[i] =
            !here || entry->flags & STORE_ENTRY_FIXED || store_shard_check_entry(held, entry);
    }
    return conflict;
}

/* A copy that is one commit behind stays usable until the new index comes. An older one is no
 * longer anybody's safety, and starts again. */
static int accept_offer(const struct store_topology *topo, struct store_hosted *hosted,
                        const struct store_index *offered, bool *wanted)
{
    const struct store_entry **by_slot =
        calloc(STORE_INDEX_MAX_SLOTS, sizeof(const struct store_entry *));
    if (!by_slot)
        return core_fail_memory();
    struct store_shard_id id = topo->id;
    id.rank = hosted->rank;
    store_shard_close(hosted->shard);
    bool held = !store_shard_open(topo->dir.directory, (int)id.rank, &hosted->shard) &&
                hosted->shard->id.ranks == id.ranks;
    hosted->held_since = held ? hosted->shard->index.head.opened : 0;
    bool usable = held && !compare(hosted->shard, offered, by_slot, wanted);
    free((void *)by_slot);
    if (usable)
        return store_shard_sweep(hosted->shard);
    store_shard_close(hosted->shard);
    memset(wanted, true, offered->head.entries);
    return store_shard_create(topo->dir.directory, &id, &hosted->shard);
}

static int map_slot(struct store_hosted *hosted, const struct message *message,
                    struct store_map **map)
{
    if (message->slot >= hosted->map_count) {
        size_t count = 2 * (size_t)message->slot + 4;
        struct store_map *maps = realloc(hosted->maps, count * sizeof *maps);
        if (!maps)
            return core_fail_memory();
        memset(maps + hosted->map_count, 0, (count - hosted->map_count) * sizeof *maps);
        hosted->maps = maps;
        hosted->map_count = count;
    }
    *map = &hosted->maps[message->slot];
    if ((*map)->size == message->bytes)
        return 0;
    store_map_close(*map);
    if (!store_shard_map(hosted->shard,
                         &(struct store_entry){.slot = message->slot, .bytes = message->bytes},
                         *map)) {
        if (message->extents[0].bytes == BATCH_MAX) /* then most of it is likely to follow */
            store_map_prefetch(*map);
        return 0;
    }
    /* A slot that is not there yet is sent whole, from its start. */
    if (message->extents[0].offset > 0)
        return MPI_ERR_IO;
    if (store_shard_prefers_writes(hosted->shard))
        return store_shard_make_empty_slot(hosted->shard, message->slot, message->bytes, *map);
    return store_shard_make_slot(hosted->shard, message->slot, message->bytes, false, *map);
}

static int write_extents(struct store_hosted *hosted, const struct message *message,
                         const char *data)
{
    struct store_map *map;
    int error = map_slot(hosted, message, &map);
    if (error)
        return error;
    bool growing = (uint64_t)store_map_length(map) < message->bytes;
    for (const struct extent *extent = message->extents;
         extent < message->extents + message->extent_count; extent++) {
        if (!growing)
            store_copy(map, map->base + extent->offset, data, extent->bytes);
        else if ((error = store_map_write(map, extent->offset, data, extent->bytes)))
            return error;
        data += extent->bytes;
    }
    /* Next time it is mapped anew, and all at once. */
    if (growing && (uint64_t)store_map_length(map) == message->bytes) {
        store_map_close(map);
        return 0;
    }
    /* Durable before the index that lists it, which another thread may publish. */
    error = store_fence(map);
    return error ? hosted->shard->broken = error : 0;
}

/* During an open that adds provisional shards, a shard is one unless the last `run` left it here.
 */
static int publish(struct store_hosted *hosted, struct store_index *index, int64_t run)
{
    if (run) {
        index->head.confirmed = run;
        index->head.opened = hosted->held_since < run ? run - 1 : CORE_MAX(index->head.opened, run);
    }
    return store_shard_publish(hosted->shard, index);
}

static int refuse(void)
{
    return core_fail(MPI_ERR_IO, "rank %d cannot keep a copy of it", core_job.rank);
}

static int handle(struct store_set *set, struct store_hosted *hosted, struct core_request *request)
{
    const struct message *message = request->head;
    if (!hosted->shard && message->operation != OFFER)
        return refuse();
    if (message->operation == WRITE)
        return write_extents(hosted, message, request->out);
    if (message->operation == RELEASE || message->operation == REMOVE) {
        if (message->slot < hosted->map_count)
            store_map_close(&hosted->maps[message->slot]);
        return message->operation == REMOVE ? store_shard_remove_slot(hosted->shard, message->slot)
                                            : 0;
    }
    struct store_index index = {0};
    int error = store_index_decode(&index, request->out, request->out_size, "a part that was sent");
    if (!error)
        error = message->operation == OFFER ? accept_offer(&set->topo, hosted, &index, request->in)
                                            : publish(hosted, &index, message->provisional);
    store_index_free(&index);
    return error;
}

static int serve(struct core_request *request, int source)
{
    (void)source;
    const struct message *message = request->head;
    struct store_set *set;
    pthread_rwlock_rdlock(&hosts_lock);
    LIST_FOREACH(set, &hosts, link)
    if (set->opened == message->set)
        break;
    struct store_hosted *hosted = set ? find_hosted(set, message->rank) : NULL;
    int error = hosted ? 0 : refuse();
    if (hosted) {
        pthread_mutex_lock(&hosted->mutex);
        error = handle(set, hosted, request);
        pthread_mutex_unlock(&hosted->mutex);
    }
    pthread_rwlock_unlock(&hosts_lock);
    return error;
}

void store_copies_start_hosting(struct store_set *set)
{
    core_rpc_register(CORE_SERVICE_SET, serve);
    pthread_rwlock_wrlock(&hosts_lock);
    LIST_INSERT_HEAD(&hosts, set, link);
    pthread_rwlock_unlock(&hosts_lock);
}

void store_copies_close(struct store_set *set)
{
    pthread_rwlock_wrlock(&hosts_lock);
    struct store_hosted *hosted = set->hosted;
    set->hosted = NULL;
    pthread_rwlock_unlock(&hosts_lock);
    for (struct store_hosted *next; hosted; hosted = next) {
        next = hosted->next;
        for (size_t i = 0; i < hosted->map_count; i++)
            store_map_close(&hosted->maps[i]);
        if (hosted->shard)
            store_shard_sweep(hosted->shard);
        store_shard_close(hosted->shard);
        pthread_mutex_destroy(&hosted->mutex);
        free(hosted->maps);
        free(hosted);
    }
}

void store_copies_stop_hosting(struct store_set *set)
{
    pthread_rwlock_wrlock(&hosts_lock);
    if (set->link.le_prev)
        LIST_REMOVE(set, link);
    set->link.le_prev = NULL;
    pthread_rwlock_unlock(&hosts_lock);
    store_copies_close(set);
}

/* ---- The sender ---- */

/* Who gets a message, and for which shard. */
struct route {
    const int *ranks;
    int count;
    const struct store_set *set;
    uint32_t rank;
    bool in_place; /* whether slots may be sent from where they are mapped */
};

static struct route make_route(const struct store_set *set, const int *ranks, int count, int rank)
{
    return (struct route){ranks, count, set, rank, store_can_send_from(set->topo.store)};
}

static struct route ring_route(const struct store_set *set)
{
    return make_route(set, set->partners, set->partner_count, set->topo.rank);
}

static int send_message(const struct route *route, struct message *message,
                        struct core_request request)
{
    message->set = route->set->opened;
    message->provisional = route->set->provisional;
    message->rank = route->rank;
    request.head = message;
    request.head_size =
        offsetof(struct message, extents) + message->extent_count * sizeof(struct extent);
    return core_call_each(route->ranks, route->count, CORE_SERVICE_SET, &request);
}

static int send_index(const struct route *route, const struct store_index *index, bool *wanted)
{
    size_t size = store_index_size(index);
    void *bytes = malloc(size);
    if (!bytes)
        return core_fail_memory();
    store_index_encode(index, bytes);
    int error = send_message(route, &(struct message){.operation = wanted ? OFFER : PUBLISH},
                             (struct core_request){.out = bytes,
                                                   .out_size = size,
                                                   .in = wanted,
                                                   .in_size = wanted ? index->head.entries : 0});
    free(bytes);
    return error;
}

/* Fills the message with the extents from *page on, and returns their size. */
static size_t next_batch(const struct store_pages *pages, size_t *page, struct message *message)
{
    size_t total = 0;
    message->extent_count = 0;
    while (message->extent_count < EXTENTS_MAX && total < BATCH_MAX &&
           (*page = store_pages_next(pages, *page)) < pages->count) {
        struct extent *extent = &message->extents[message->extent_count++];
        *extent = (struct extent){*page * STORE_PAGE, 0};
        for (; store_pages_has(pages, *page) && total + extent->bytes < BATCH_MAX; ++*page)
            extent->bytes += store_page_size(message->bytes, *page);
        total += extent->bytes;
    }
    return total;
}

static int send_pages(const struct route *route, uint32_t slot, const struct store_map *map,
                      const struct store_pages *pages)
{
    struct message message = {.operation = WRITE, .slot = slot, .bytes = map->size};
    int error = 0;
    for (size_t page = 0, total; !error && (total = next_batch(pages, &page, &message));) {
        char *packed = NULL;
        if ((message.extent_count > 1 || !route->in_place) && !(packed = malloc(total)))
            return core_fail_memory();
        for (size_t i = 0, at = 0; packed && i < message.extent_count;
             at += message.extents[i++].bytes)
            memcpy(packed + at, map->base + message.extents[i].offset, message.extents[i].bytes);
        const char *data = packed ? packed : map->base + message.extents[0].offset;
        error =
            send_message(route, &message, (struct core_request){.out = data, .out_size = total});
        free(packed);
    }
    return error;
}

static int send_entry(const struct route *route, const struct store_shard *shard,
                      const struct store_entry *entry)
{
    struct store_map map = {0};
    /* An old version that has lost its slot is damaged in the copy too, and holds up no other. */
    if (!entry->bytes || store_shard_map(shard, entry, &map))
        return 0;
    struct store_pages pages;
    int error = store_pages_make(&pages, entry->bytes);
    store_pages_add_all(&pages);
    if (!error)
        error = send_pages(route, entry->slot, &map, &pages);
    if (!error)
        error = send_message(route, &(struct message){.operation = RELEASE, .slot = entry->slot},
                             (struct core_request){0});
    store_pages_free(&pages);
    store_map_close(&map);
    return error;
}

int store_copies_push(const struct store_set *set, const struct store_shard *shard, int world)
{
    const struct route route = make_route(set, &world, 1, (int)shard->id.rank);
    const struct store_index *index = &shard->index;
    bool *wanted = calloc((size_t)index->head.entries + 1, sizeof *wanted);
    int error = wanted ? send_index(&route, index, wanted) : core_fail_memory();
    for (size_t i = 0; i < index->head.entries && !error; i++)
        if (wanted[i])
            error = send_entry(&route, shard, &index->entries[i]);
    free(wanted);
    return error ? error : send_index(&route, index, NULL);
}

void store_copies_enable(struct store_set *set)
{
    set->partner_count = (int)set->topo.hints.copies;
    core_manager_expect(+1);
}

int store_copies_write(struct store_set *set, struct store_slot *slot)
{
    if (!set->partner_count)
        return 0;
    const struct route route = ring_route(set);
    int error = send_pages(&route, slot->number, &slot->map, &slot->unsent);
    if (!error)
        store_pages_clear(&slot->unsent);
    return error;
}

int store_copies_publish(struct store_set *set)
{
    const struct route route = ring_route(set);
    int error = set->partner_count ? send_index(&route, &set->shard->index, NULL) : 0;
    set->partners_behind = error != 0;
    return error;
}

void store_copies_release(struct store_set *set, uint32_t slot, bool remove)
{
    const struct route route = ring_route(set);
    /* What a partner fails to remove now, it sweeps away when the set is closed. */
    if (set->partner_count)
        send_message(&route,
                     &(struct message){.operation = remove ? REMOVE : RELEASE, .slot = slot},
                     (struct core_request){0});
}
