/*
 * Computing parity. Where little has changed since the last parity, the members send the difference
 * of each changed page from its last version, and add that to the last parity.
 */
#include "store/set/parity/layers.h"

#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "store/set/stable_copy.h"

#include <stdlib.h>
#include <string.h>

/* ---- What a member brings ---- */

struct offer {
    struct store_parity_member member;
    uint64_t changed; /* pages since the last parity; more than it has if that cannot be used */
};

/* One object, and the slot that the last parity covers, if it has changed since. */
struct source {
    const struct store_object *object;
    const struct store_slot *old;
};

struct encoding {
    struct store_set *set;
    struct store_parity_layer *layer;
    struct source *sources; /* by key, so that their order outlasts the run */
    size_t count;
    struct store_parity_header *header;
    bool by_difference;
    struct store_slot *slot; /* of the new parity */
};

static int compare_sources(const void *left, const void *right)
{
    const struct source *a = left, *b = right;
    return memcmp(a->object->entry.key, b->object->entry.key, sizeof a->object->entry.key);
}

static int list_sources(struct encoding *encoding, struct store_parity_member *member)
{
    const struct store_set *set = encoding->set;
    if (!(encoding->sources = calloc(set->object_count + 1, sizeof *encoding->sources)))
        return core_fail_memory();
    const struct store_object *object;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (member->is_owner && !(object->entry.flags & STORE_ENTRY_FIXED)) {
            encoding->sources[encoding->count++].object = object;
            member->pages += store_page_count(object->entry.bytes);
        }
    }
    member->entries = encoding->count;
    qsort(encoding->sources, encoding->count, sizeof *encoding->sources, compare_sources);
    return 0;
}

/* The object's slot that holds `covered`, or NULL. */
static const struct store_slot *find_old_slot(const struct store_set *set,
                                              const struct store_object *object,
                                              const struct store_entry *covered)
{
    const struct store_entry *kept = store_index_find_contents(&set->shard->index, covered);
    const struct store_slot *slot = kept ? object->slots : NULL;
    while (slot && slot->number != kept->slot)
        slot = slot->older;
    return slot;
}

static uint64_t count_changes(struct encoding *encoding)
{
    const struct store_parity_layer *layer = encoding->layer;
    int self = encoding->set->parity->self;
    /* The index lacks the parity of a commit that failed. */
    if (!layer->header || layer->header->member[self].entries != encoding->count ||
        !store_index_find_contents(&encoding->set->shard->index, &layer->parity.entry))
        return UINT64_MAX;
    const struct store_entry *covered = store_parity_header_entries(layer->header, self);
    uint64_t changed = 0;
    for (size_t i = 0; i < encoding->count; i++) {
        struct source *source = &encoding->sources[i];
        const struct store_entry *entry = &source->object->entry;
        if (memcmp(entry->key, covered[i].key, sizeof entry->key) != 0 ||
            entry->bytes != covered[i].bytes)
            return UINT64_MAX;
        if (entry->written == covered[i].written)
            continue;
        if (!(source->old = find_old_slot(encoding->set, source->object, &covered[i])))
            return UINT64_MAX;
        changed += store_bits_count(source->old->stale.words, 0, source->old->stale.count);
    }
    return changed;
}

/* A difference takes two reads at each end, so it pays only for less than half of the pages. */
static bool differences_pay(const struct offer offers[], int count)
{
    uint64_t changed = 0, pages = 0;
    for (int i = 0; i < count; i++) {
        if (offers[i].changed > offers[i].member.pages)
            return false;
        changed += offers[i].changed;
        pages += offers[i].member.pages;
    }
    return 2 * changed <= pages;
}

static int lay_out_spans(struct encoding *encoding, struct store_parity_exchange *exchange)
{
    int self = encoding->set->parity->self;
    struct store_entry *entries = store_parity_header_entries(encoding->header, self);
    for (size_t i = 0; i < encoding->count; i++)
        entries[i] = encoding->sources[i].object->entry;
    int error = store_parity_spans_make(encoding->header, self, &exchange->spans);
    uint64_t *counted = exchange->counted + self * exchange->words;
    for (size_t i = 0; i < encoding->count && !error; i++) {
        const struct store_object *object = encoding->sources[i].object;
        const struct store_slot *old = encoding->by_difference ? encoding->sources[i].old : NULL;
        struct store_parity_span *span = &exchange->spans.items[i + 1];
        if (!object->current && span->bytes && !encoding->by_difference)
            error = store_shard_map(encoding->set->shard, &object->entry, &span->map);
        span->data = object->current ? object->current->map.base : span->map.base;
        span->old = old ? old->map.base : NULL;
        for (size_t page = 0;
             old && (page = store_pages_next(&old->stale, page)) < old->stale.count; page++)
            store_bits_set(counted, span->first + page, span->first + page + 1);
    }
    return error;
}

/* ---- The parity's slot ---- */

static int choose_slot(struct encoding *encoding)
{
    struct store_set *set = encoding->set;
    struct store_object *parity = &encoding->layer->parity;
    struct store_entry entry = store_parity_header_entry(encoding->header, set->parity->self);
    int error =
        entry.bytes == parity->entry.bytes ? 0 : store_parity_reset_object(set, parity, &entry);
    encoding->slot = parity->current;
    if (error || (parity->current && !(set->uses[parity->current->number] & STORE_SLOT_LISTED)))
        return error;
    return store_object_spare(set, parity, STORE_SLOT_LISTED, &encoding->slot);
}

static void write_page(const struct encoding *encoding, size_t page, const char *data)
{
    struct store_object *parity = &encoding->layer->parity;
    parity->sums[page] = store_stable_copy(&encoding->slot->map, page, data, STORE_PAGE);
    store_pages_add(&parity->changed, page * STORE_PAGE, 1);
}

static void take_parity(void *context, size_t page, const char *data)
{
    const struct encoding *encoding = context;
    write_page(encoding, store_parity_header_size(encoding->header) / STORE_PAGE + page, data);
}

/* Adds the header, and what earlier commits changed in other slots, and makes the slot current. */
static int finish_slot(struct encoding *encoding)
{
    struct store_set *set = encoding->set;
    struct store_object *parity = &encoding->layer->parity;
    struct store_slot *slot = encoding->slot;
    store_parity_header_seal(encoding->header);
    for (size_t at = 0; at < store_parity_header_size(encoding->header); at += STORE_PAGE)
        write_page(encoding, at / STORE_PAGE, (const char *)encoding->header + at);
    store_stable_copy_end();
    for (size_t page = 0; (page = store_pages_next(&slot->stale, page)) < slot->stale.count; page++)
        if (!store_pages_has(&parity->changed, page))
            store_copy(&slot->map, slot->map.base + page * STORE_PAGE,
                       parity->current->map.base + page * STORE_PAGE, STORE_PAGE);

    parity->entry = store_parity_header_entry(encoding->header, set->parity->self);
    store_object_mark_changes(parity);
    store_object_make_current(parity, slot);
    parity->entry.written = set->generation + 1;
    for (size_t page = 0; page < slot->stale.count; page++)
        parity->entry.checksum += parity->sums[page];
    /* The parity is durable before an index lists it. */
    int error = store_fence(&slot->map);
    return error ? set->shard->broken = error : 0;
}

/* ---- Encoding ---- */

static int wait_for(int code, MPI_Request *request)
{
    return core_from_mpi(code ? code : core_wait(request, MPI_STATUS_IGNORE));
}

static int gather(MPI_Comm comm, void *all, size_t each)
{
    MPI_Request request;
    return wait_for(
        PMPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int)each, MPI_BYTE, comm, &request),
        &request);
}

static int gather_entries(MPI_Comm comm, struct store_parity_header *header)
{
    int sizes[STORE_PARITY_MEMBERS_MAX], starts[STORE_PARITY_MEMBERS_MAX];
    for (int i = 0, start = 0; i < (int)header->members; start += sizes[i++]) {
        starts[i] = start;
        sizes[i] = (int)(header->member[i].entries * sizeof(struct store_entry));
    }
    MPI_Request request;
    return wait_for(PMPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE,
                                     store_parity_header_entries(header, 0), sizes, starts,
                                     MPI_BYTE, comm, &request),
                    &request);
}

/* Local: all that can fail before the members depend on each other. */
static int prepare(struct encoding *encoding, int64_t stamp, const struct offer offers[])
{
    struct store_set *set = encoding->set;
    struct store_parity *parity = set->parity;
    struct store_parity_exchange *exchange = &parity->exchange;
    struct store_parity_member members[STORE_PARITY_MEMBERS_MAX];
    for (int i = 0; i < parity->members; i++)
        members[i] = offers[i].member;
    const struct store_parity_header shape = {.stamp = stamp,
                                              .layer = encoding->layer->number,
                                              .members = parity->members,
                                              .parities = parity->parities};
    encoding->by_difference = differences_pay(offers, parity->members);
    int error = store_parity_header_make(&shape, members, &encoding->header);
    if (!error)
        error = store_parity_exchange_prepare(exchange, encoding->header, encoding->by_difference);
    if (error || (error = lay_out_spans(encoding, exchange)) || (error = choose_slot(encoding)))
        return error;
    exchange->comm = encoding->layer->comm;
    exchange->in_place = store_can_send_from(set->topo.store);
    exchange->take = take_parity;
    exchange->context = encoding;
    if (encoding->by_difference)
        exchange->base =
            encoding->layer->parity.current->map.base + store_parity_header_size(encoding->header);
    return 0;
}

static int exchange_pages(struct encoding *encoding)
{
    struct store_parity *parity = encoding->set->parity;
    struct store_parity_exchange *exchange = &parity->exchange;
    int error = gather_entries(exchange->comm, encoding->header);
    if (!error && encoding->by_difference)
        error = gather(exchange->comm, exchange->counted, exchange->words * sizeof(uint64_t));
    if (!error)
        error =
            store_parity_exchange_run(exchange, parity->sums, parity->members * parity->parities);
    return error ? error : finish_slot(encoding);
}

/* Collective over the layer. */
static int encode_layer(struct store_set *set, struct store_parity_layer *layer,
                        const struct store_version *version, int64_t stamp, int error)
{
    struct encoding encoding = {.set = set, .layer = layer};
    struct offer offers[STORE_PARITY_MEMBERS_MAX], *own = &offers[set->parity->self];
    *own = (struct offer){.member = {.rank = set->topo.rank,
                                     .is_owner = layer->is_owner,
                                     .declared = set->shard->index.head.declared,
                                     .version = *version}};
    if (!error && !(error = list_sources(&encoding, &own->member)))
        own->changed = count_changes(&encoding);
    if (!(error = core_agree(layer->comm, error)))
        error = gather(layer->comm, offers, sizeof *offers);
    if (!error)
        error = core_agree(layer->comm, prepare(&encoding, stamp, offers));
    if (!error)
        error = exchange_pages(&encoding);
    store_parity_exchange_finish(&set->parity->exchange);
    free(encoding.sources);
    store_parity_forget_header(layer);
    if (error)
        free(encoding.header);
    else
        layer->header = encoding.header;
    return error;
}

int store_parity_encode(struct store_set *set, const struct store_version *version, int64_t stamp,
                        uint32_t flags, struct store_index *index, int error)
{
    struct store_parity *parity = set->parity;
    for (int i = 0; i < parity->layer_count; i++) {
        struct store_object *object = &parity->layers[i].parity;
        store_object_unmap_old_slots(set, object);
        if ((error = encode_layer(set, &parity->layers[i], version, stamp, error)))
            continue;
        object->entry.flags |= flags;
        if (!(error = store_index_add(index, &object->entry)))
            error = store_copies_write(set, object->current);
    }
    return error;
}
