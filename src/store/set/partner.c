/*
 * Copies of a part on other stores. The sender decides everything; the keeper's manager only
 * writes the slots and publishes the indexes that it is given. The same requests bring a part home.
 */
#include "store/set/internal.h"

#include "core/fan_out.h"

#include <stdlib.h>
#include <string.h>

enum { RUNS_MAX = 240, BATCH_MAX = 4 << 20 };

enum operation {
    OFFER,   /* an index; the answer has a byte for each of its pieces: whether to send it */
    WRITE,   /* runs of one slot */
    PUBLISH, /* an index */
    RELEASE, /* a slot that will not be written soon */
    REMOVE,  /* a slot that no index lists */
};

struct order {
    int64_t set; /* its `opened` stamp */
    uint32_t operation;
    uint32_t rank;  /* whose part */
    uint64_t bytes; /* of the slot */
    uint32_t slot;
    uint32_t run_count;
    struct run {
        uint64_t offset, bytes;
    } runs[RUNS_MAX];
};

/* ---- The keeper ---- */

/* Another rank's part. Its requests come one at a time. */
struct store_guest {
    struct store_guest *next;
    uint32_t rank;
    struct store_part *part;
    struct store_map *maps; /* by slot */
    size_t map_count;
};

static LIST_HEAD(, store_set) hosts;
static pthread_rwlock_t hosts_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t guests_lock = PTHREAD_MUTEX_INITIALIZER;

static struct store_guest *find_guest(struct store_set *set, uint32_t rank)
{
    pthread_mutex_lock(&guests_lock);
    struct store_guest *guest = set->guests;
    while (guest && guest->rank != rank)
        guest = guest->next;
    if (!guest && (guest = calloc(1, sizeof *guest))) {
        *guest = (struct store_guest){.next = set->guests, .rank = rank};
        set->guests = guest;
    }
    pthread_mutex_unlock(&guests_lock);
    return guest;
}

/* Whether taking `offered` would overwrite a slot that `held` lists. Sets what must be sent. */
static bool compare(const struct store_part *held, const struct store_index *offered,
                    const struct store_piece **by_slot, bool *wanted)
{
    bool conflict = false;
    for (size_t i = 0; i < held->index.head.pieces; i++)
        by_slot[held->index.pieces[i].slot] = &held->index.pieces[i];
    for (size_t i = 0; i < offered->head.pieces; i++) {
        const struct store_piece *piece = &offered->pieces[i], *here = by_slot[piece->slot];
        conflict |= here && !store_piece_same(here, piece);
        wanted[i] =
            !here || piece->flags & STORE_PIECE_FIXED || store_part_check_piece(held, piece);
    }
    return conflict;
}

/* A copy that is one commit behind stays usable until the new index comes. An older one is no
 * longer anybody's safety, and starts again. */
static int take_offer(const struct store_site *site, struct store_guest *guest,
                      const struct store_index *offered, bool *wanted)
{
    const struct store_piece **by_slot =
        calloc(STORE_INDEX_MAX_SLOTS, sizeof(const struct store_piece *));
    if (!by_slot)
        return core_fail_memory();
    struct store_part_id id = site->id;
    id.rank = guest->rank;
    store_part_close(guest->part);
    bool usable = !store_part_open(site->home.directory, (int)id.rank, &guest->part) &&
                  guest->part->id.ranks == id.ranks &&
                  !compare(guest->part, offered, by_slot, wanted);
    free((void *)by_slot);
    if (usable)
        return store_part_sweep(guest->part);
    store_part_close(guest->part);
    memset(wanted, true, offered->head.pieces);
    return store_part_create(site->home.directory, &id, &guest->part);
}

static int map_slot(struct store_guest *guest, const struct order *order, struct store_map **map)
{
    if (order->slot >= guest->map_count) {
        size_t count = 2 * (size_t)order->slot + 4;
        struct store_map *maps = realloc(guest->maps, count * sizeof *maps);
        if (!maps)
            return core_fail_memory();
        memset(maps + guest->map_count, 0, (count - guest->map_count) * sizeof *maps);
        guest->maps = maps;
        guest->map_count = count;
    }
    *map = &guest->maps[order->slot];
    if ((*map)->size == order->bytes)
        return 0;
    store_map_close(*map);
    if (!store_part_map(guest->part,
                        &(struct store_piece){.slot = order->slot, .bytes = order->bytes}, *map))
        return 0;
    /* A slot that is not there yet is sent whole, from its start. */
    if (order->runs[0].offset > 0)
        return MPI_ERR_IO;
    return store_part_make_slot(guest->part, order->slot, order->bytes, *map);
}

static int take_runs(struct store_guest *guest, const struct order *order, const char *data)
{
    struct store_map *map;
    int error = map_slot(guest, order, &map);
    if (error)
        return error;
    for (const struct run *run = order->runs; run < order->runs + order->run_count; run++) {
        store_copy(map, map->base + run->offset, data, run->bytes);
        data += run->bytes;
    }
    /* Durable before the index that lists it, which another thread may publish. */
    error = store_fence(map);
    return error ? guest->part->broken = error : 0;
}

static int obey(struct store_set *set, struct store_guest *guest, struct core_request *request)
{
    const struct order *order = request->head;
    if (order->operation == WRITE)
        return take_runs(guest, order, request->out);
    if (order->operation == RELEASE || order->operation == REMOVE) {
        if (order->slot < guest->map_count)
            store_map_close(&guest->maps[order->slot]);
        return order->operation == REMOVE ? store_part_remove_slot(guest->part, order->slot) : 0;
    }
    struct store_index index = {0};
    int error = store_index_decode(&index, request->out, request->out_size, "a part that was sent");
    if (!error)
        error = order->operation == OFFER ? take_offer(&set->site, guest, &index, request->in)
                                          : store_part_publish(guest->part, &index);
    store_index_free(&index);
    return error;
}

static int serve(struct core_request *request, int source)
{
    (void)source;
    const struct order *order = request->head;
    struct store_set *set;
    pthread_rwlock_rdlock(&hosts_lock);
    LIST_FOREACH(set, &hosts, link)
    if (set->opened == order->set)
        break;
    struct store_guest *guest = set ? find_guest(set, order->rank) : NULL;
    int error = guest && (guest->part || order->operation == OFFER)
                    ? obey(set, guest, request)
                    : core_fail(MPI_ERR_IO, "rank %d cannot keep a copy of it", core_job.rank);
    pthread_rwlock_unlock(&hosts_lock);
    return error;
}

void store_copies_host(struct store_set *set)
{
    core_rpc_register(CORE_SERVICE_SET, serve);
    pthread_rwlock_wrlock(&hosts_lock);
    LIST_INSERT_HEAD(&hosts, set, link);
    pthread_rwlock_unlock(&hosts_lock);
}

void store_copies_close(struct store_set *set)
{
    pthread_rwlock_wrlock(&hosts_lock);
    struct store_guest *guest = set->guests;
    set->guests = NULL;
    pthread_rwlock_unlock(&hosts_lock);
    for (struct store_guest *next; guest; guest = next) {
        next = guest->next;
        for (size_t i = 0; i < guest->map_count; i++)
            store_map_close(&guest->maps[i]);
        if (guest->part)
            store_part_sweep(guest->part);
        store_part_close(guest->part);
        free(guest->maps);
        free(guest);
    }
}

void store_copies_dismiss(struct store_set *set)
{
    pthread_rwlock_wrlock(&hosts_lock);
    if (set->link.le_prev)
        LIST_REMOVE(set, link);
    set->link.le_prev = NULL;
    pthread_rwlock_unlock(&hosts_lock);
    store_copies_close(set);
}

/* ---- The sender ---- */

/* Who gets an order, and for which part. */
struct route {
    const int *ranks;
    int count;
    int64_t set;
    uint32_t rank;
};

static struct route ring_route(const struct store_set *set)
{
    return (struct route){set->keepers, set->keeper_count, set->opened, set->site.rank};
}

static int send_order(const struct route *route, struct order *order, struct core_request request)
{
    order->set = route->set;
    order->rank = route->rank;
    request.head = order;
    request.head_size = offsetof(struct order, runs) + order->run_count * sizeof(struct run);
    return core_call_each(route->ranks, route->count, CORE_SERVICE_SET, &request);
}

static int send_index(const struct route *route, const struct store_index *index, bool *wanted)
{
    size_t size = store_index_size(index);
    void *bytes = malloc(size);
    if (!bytes)
        return core_fail_memory();
    store_index_encode(index, bytes);
    int error = send_order(route, &(struct order){.operation = wanted ? OFFER : PUBLISH},
                           (struct core_request){.out = bytes,
                                                 .out_size = size,
                                                 .in = wanted,
                                                 .in_size = wanted ? index->head.pieces : 0});
    free(bytes);
    return error;
}

/* Fills the order with the runs from *page on, and returns their size. */
static size_t take_batch(const struct store_pages *pages, size_t *page, struct order *order)
{
    size_t total = 0;
    order->run_count = 0;
    while (order->run_count < RUNS_MAX && total < BATCH_MAX &&
           (*page = store_pages_next(pages, *page)) < pages->count) {
        struct run *run = &order->runs[order->run_count++];
        *run = (struct run){*page * STORE_PAGE, 0};
        for (; store_pages_has(pages, *page) && total + run->bytes < BATCH_MAX; ++*page)
            run->bytes += store_page_size(order->bytes, *page);
        total += run->bytes;
    }
    return total;
}

static int send_pages(const struct route *route, uint32_t slot, const struct store_map *map,
                      const struct store_pages *pages)
{
    struct order order = {.operation = WRITE, .slot = slot, .bytes = map->size};
    int error = 0;
    for (size_t page = 0, total; !error && (total = take_batch(pages, &page, &order));) {
        char *packed = NULL;
        if (order.run_count > 1 && !(packed = malloc(total)))
            return core_fail_memory();
        for (size_t i = 0, at = 0; packed && i < order.run_count; at += order.runs[i++].bytes)
            memcpy(packed + at, map->base + order.runs[i].offset, order.runs[i].bytes);
        const char *data = packed ? packed : map->base + order.runs[0].offset;
        error = send_order(route, &order, (struct core_request){.out = data, .out_size = total});
        free(packed);
    }
    return error;
}

static int send_piece(const struct route *route, const struct store_part *part,
                      const struct store_piece *piece)
{
    struct store_map map = {0};
    /* An old version that has lost its slot is damaged in the copy too, and holds up no other. */
    if (!piece->bytes || store_part_map(part, piece, &map))
        return 0;
    struct store_pages pages;
    int error = store_pages_make(&pages, piece->bytes);
    store_pages_add_all(&pages);
    if (!error)
        error = send_pages(route, piece->slot, &map, &pages);
    if (!error)
        error = send_order(route, &(struct order){.operation = RELEASE, .slot = piece->slot},
                           (struct core_request){0});
    store_pages_free(&pages);
    store_map_close(&map);
    return error;
}

int store_copies_push(const struct store_set *set, const struct store_part *part, int world)
{
    const struct route route = {&world, 1, set->opened, part->id.rank};
    const struct store_index *index = &part->index;
    bool *wanted = calloc((size_t)index->head.pieces + 1, sizeof *wanted);
    int error = wanted ? send_index(&route, index, wanted) : core_fail_memory();
    for (size_t i = 0; i < index->head.pieces && !error; i++)
        if (wanted[i])
            error = send_piece(&route, part, &index->pieces[i]);
    free(wanted);
    return error ? error : send_index(&route, index, NULL);
}

int store_copies_write(struct store_set *set, struct store_slot *slot)
{
    if (!set->keeper_count)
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
    int error = set->keeper_count ? send_index(&route, &set->part->index, NULL) : 0;
    set->keepers_behind = error != 0;
    return error;
}

void store_copies_release(struct store_set *set, uint32_t slot, bool remove)
{
    const struct route route = ring_route(set);
    /* What a keeper fails to remove now, it sweeps away when the set is closed. */
    if (set->keeper_count)
        send_order(&route, &(struct order){.operation = remove ? REMOVE : RELEASE, .slot = slot},
                   (struct core_request){0});
}
