/*
 * Rebuilding shards from parity. A codeword is what one layer computed at one commit or open: the
 * data and the parity of all its members. Each rank reports the codewords whose share it holds,
 * sound. All ranks see all reports, and so know which can be solved, for whom, and in what order.
 */
#include "store/set/parity/parity.h"

#include "core/collective.h"
#include "store/set/parity/exchange.h"

#include <stdlib.h>
#include <string.h>

struct report {
    int64_t stamp;
    uint64_t version_flags;
    uint32_t entry_flags;
    uint32_t header_bytes;
    int layer, members, parities;
    int from; /* the member that reports */
    int ranks[STORE_PARITY_MEMBERS_MAX];
    bool is_owner[STORE_PARITY_MEMBERS_MAX];
};

/* All reports of one codeword. */
struct codeword {
    const struct report *report; /* the first */
    int count;
};

struct rebuild {
    struct store_set *set;
    unsigned char *needs; /* enum store_parity_need, by rank */
    struct report *reports;
    int count;

    /* Of a rank in need */
    struct store_index index; /* what its shard is to hold */
    uint32_t next_slot;
};

/* ---- Reports ---- */

static bool is_needed(const struct rebuild *rebuild, const struct store_parity_header *header)
{
    for (uint32_t i = 0; i < header->members; i++)
        if (rebuild->needs[header->member[i].rank])
            return true;
    return false;
}

static bool has_share(const struct store_shard *shard, const struct store_parity_header *header,
                      const struct store_entry *parity, int64_t checked)
{
    int self = store_parity_header_find(header, (int)shard->id.rank);
    const struct store_entry *entries = store_parity_header_entries(header, self);
    for (uint32_t i = 0; i < header->member[self].entries; i++) {
        const struct store_entry *kept = store_index_find_contents(&shard->index, &entries[i]);
        if (!kept || (kept->last < checked && store_shard_check_entry(shard, kept)))
            return false;
    }
    return !store_shard_check_entry(shard, parity);
}

static int add_report(struct rebuild *rebuild, const struct store_parity_header *header,
                      const struct store_entry *parity)
{
    const struct store_set *set = rebuild->set;
    struct report *more = core_grow(rebuild->reports, (size_t)rebuild->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    rebuild->reports = more;
    struct report *report = &more[rebuild->count++];
    *report = (struct report){
        .stamp = header->stamp,
        .version_flags = store_index_find(&set->shard->index, parity->last)->flags,
        .entry_flags = parity->flags,
        .header_bytes = header->record.bytes,
        .layer = (int)header->layer,
        .members = (int)header->members,
        .parities = (int)header->parities,
        .from = store_parity_header_find(header, set->topo.rank),
    };
    for (int i = 0; i < report->members; i++) {
        report->ranks[i] = (int)header->member[i].rank;
        report->is_owner[i] = header->member[i].is_owner;
    }
    return 0;
}

/* Also finds the stamp of the newest parity that all ranks are known to have had. */
static int make_reports(struct rebuild *rebuild, int64_t checked, int64_t *newest)
{
    const struct store_shard *shard = rebuild->set->shard;
    int error = 0;
    for (uint32_t i = 0; shard && i < shard->index.head.entries && !error; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        if (!(entry->flags & STORE_ENTRY_PARITY))
            continue;
        if (!(entry->flags & STORE_ENTRY_UNCONFIRMED) &&
            !store_index_find(&shard->index, entry->last)->flags)
            *newest = CORE_MAX(*newest, (int64_t)entry->key[0]);
        struct store_parity_header *header;
        if (!store_parity_header_read(shard, entry, &header) && is_needed(rebuild, header) &&
            has_share(shard, header, entry, checked))
            error = add_report(rebuild, header, entry);
        free(header);
    }
    return error;
}

/* The newest first. A rank's data comes in a lower layer than the parity that it only holds. */
static int compare_codewords(const struct report *a, const struct report *b)
{
    if (a->stamp != b->stamp)
        return a->stamp > b->stamp ? -1 : 1;
    return a->layer != b->layer ? a->layer - b->layer : a->ranks[0] - b->ranks[0];
}

static int compare_reports(const void *left, const void *right)
{
    const struct report *a = left, *b = right;
    int order = compare_codewords(a, b);
    return order ? order : a->from - b->from;
}

/* Steps on from a zeroed codeword to each that has enough reports to be solved. */
static bool next_codeword(const struct rebuild *rebuild, struct codeword *word)
{
    const struct report *end = rebuild->reports + rebuild->count;
    do {
        word->report = word->report ? word->report + word->count : rebuild->reports;
        if (word->report == end)
            return false;
        word->count = 1;
        while (word->report + word->count < end &&
               !compare_codewords(word->report, word->report + word->count))
            word->count++;
    } while (word->count < word->report->members - word->report->parities);
    return true;
}

/* A shard with only older versions would pass for the whole, and take all ranks back in silence. So
 * one whose newest version is beyond rebuilding stays missing. */
static void give_up_on_the_rest(struct rebuild *rebuild, const unsigned char needs[],
                                int64_t newest)
{
    for (int rank = 0; rank < rebuild->set->topo.stores.ranks; rank++)
        if (needs[rank] == STORE_PARITY_SHARD)
            rebuild->needs[rank] = STORE_PARITY_NOTHING;
    for (struct codeword word = {0}; next_codeword(rebuild, &word) && word.report->stamp >= newest;)
        for (int i = 0; i < word.report->members; i++)
            if (word.report->is_owner[i])
                rebuild->needs[word.report->ranks[i]] = needs[word.report->ranks[i]];
}

/* ---- A member's spans ---- */

/* For a member that is known. */
static int map_span(const struct store_shard *shard, const struct store_entry *entry,
                    struct store_parity_span *span)
{
    int error = entry->bytes ? store_shard_map(shard, entry, &span->map) : 0;
    if (span->map.base)
        store_map_prefetch(&span->map);
    return error;
}

/* For a member in need: lists `wanted` in `version`, and gives the span a map unless the shard has
 * those contents, sound. */
static int make_span(struct rebuild *rebuild, const struct store_entry *wanted, int64_t version,
                     struct store_parity_span *span)
{
    struct store_index *index = &rebuild->index;
    struct store_entry *entry = store_index_find_contents(index, wanted);
    bool is_new = !entry;
    if (is_new) {
        int error = store_index_add(index, wanted);
        if (error)
            return error;
        entry = &index->entries[index->head.entries - 1];
        entry->slot = rebuild->next_slot++;
        entry->first = entry->last = version;
    }
    entry->first = CORE_MIN(entry->first, version);
    entry->last = CORE_MAX(entry->last, version);
    const struct store_shard *shard = rebuild->set->shard;
    if (!entry->bytes || (!is_new && !store_shard_check_entry(shard, entry)))
        return 0;
    return store_shard_make_slot(shard, entry->slot, entry->bytes, &span->map);
}

static struct store_entry *find_parity(const struct store_index *index, const struct report *report)
{
    for (struct store_entry *entry = index->entries; entry < index->entries + index->head.entries;
         entry++)
        if (entry->flags & STORE_ENTRY_PARITY && entry->key[0] == (uint64_t)report->stamp &&
            entry->key[1] == (uint64_t)report->layer)
            return entry;
    return NULL;
}

/* Whether a member in need has the codeword's version, or gains it now. */
static int claim_version(struct rebuild *rebuild, const struct report *report,
                         const struct store_parity_member *member, bool *claimed)
{
    struct store_index *index = &rebuild->index;
    const struct store_version *kept = store_index_find(index, member->version.number);
    bool gains = !kept && member->is_owner && rebuild->needs[member->rank] == STORE_PARITY_SHARD;
    *claimed = gains || (kept && kept->stamp == member->version.stamp);
    if (!gains)
        return 0;
    struct store_version version = member->version;
    version.flags = report->version_flags;
    index->head.declared = member->declared;
    return store_index_insert_version(index, &version);
}

enum role { IDLE, SOURCE, TARGET };

static int lay_out_spans(struct rebuild *rebuild, const struct report *report, int self,
                         enum role role, struct store_parity_exchange *exchange)
{
    const struct store_parity_header *header = exchange->header;
    const struct store_parity_member *member = &header->member[self];
    const struct store_shard *shard = rebuild->set->shard;
    struct store_parity_span *spans = calloc((size_t)member->entries + 1, sizeof *spans);
    if (!(exchange->spans = spans))
        return core_fail_memory();
    exchange->span_count = (size_t)member->entries + 1;
    bool has_role = role == SOURCE;
    int error = role == TARGET ? claim_version(rebuild, report, member, &has_role) : 0;
    if (error || !has_role)
        return error;

    const struct store_entry *kept =
        find_parity(role == SOURCE ? &shard->index : &rebuild->index, report);
    struct store_entry parity = store_parity_header_entry(header, self);
    parity.written = report->stamp;
    parity.flags = report->entry_flags;
    const struct store_entry *entries = store_parity_header_entries(header, self);
    for (size_t i = 0, first = 0; i < exchange->span_count && !error; i++) {
        const struct store_entry *entry = i ? &entries[i - 1] : kept ? kept : &parity;
        size_t skip = i ? 0 : store_parity_header_size(header);
        spans[i] = (struct store_parity_span){.first = first, .bytes = entry->bytes - skip};
        first += store_page_count(spans[i].bytes);
        error = role == SOURCE
                    ? map_span(shard, store_index_find_contents(&shard->index, entry), &spans[i])
                    : make_span(rebuild, entry, member->version.number, &spans[i]);
        spans[i].data = spans[i].map.base ? spans[i].map.base + skip : NULL;
    }
    return error;
}

static void take_page(void *exchange, size_t page, const char *data)
{
    const struct store_parity_span *span = store_parity_span_of(exchange, page);
    page -= span->first;
    if (span->data && page < store_page_count(span->bytes))
        store_copy(&span->map, (char *)span->data + page * STORE_PAGE, data,
                   store_page_size(span->bytes, page));
}

static int finish_spans(struct rebuild *rebuild, const struct report *report,
                        const struct store_parity_exchange *exchange)
{
    const struct store_map *parity = &exchange->spans[0].map;
    if (parity->base) {
        store_copy(parity, parity->base, exchange->header, report->header_bytes);
        find_parity(&rebuild->index, report)->checksum =
            store_pages_checksum(parity->base, parity->size, NULL);
    }
    int error = 0;
    /* The slots are durable before the index that lists them. */
    for (size_t i = 0; i < exchange->span_count && !error; i++)
        error = exchange->spans[i].map.base ? store_fence(&exchange->spans[i].map) : 0;
    return error;
}

/* ---- Solving a codeword ---- */

/* Collective over the members: gives all of them the first survivor's header. */
static int share_header(const struct rebuild *rebuild, const struct report *report, int self,
                        MPI_Comm comm, struct store_parity_header **header, int error)
{
    const struct store_shard *shard = rebuild->set->shard;
    if (!error && self == report->from)
        error = store_parity_header_read(shard, find_parity(&shard->index, report), header);
    else if (!error && !(*header = malloc(report->header_bytes)))
        error = core_fail_memory();
    error = core_agree(comm, error);
    return error ? error : core_broadcast(*header, report->header_bytes, report->from, comm);
}

static int solve_stripes(struct store_parity_exchange *exchange, const enum role roles[])
{
    int members = (int)exchange->header->members, error = 0;
    bool known[STORE_PARITY_MEMBERS_MAX];
    for (int i = 0; i < members; i++)
        known[i] = roles[i] == SOURCE;
    for (int stripe = 0; stripe < members && !error; stripe++) {
        struct store_parity_sum sums[STORE_PARITY_MEMBERS_MAX];
        int count = 0;
        for (int i = 0; i < members; i++) {
            if (roles[i] != TARGET)
                continue;
            sums[count] = (struct store_parity_sum){.stripe = stripe, .target = i};
            store_parity_solve(members, (int)exchange->header->parities, known, &sums[count++]);
        }
        error = store_parity_exchange_run(exchange, sums, count);
    }
    return error;
}

/* Collective over the members, even with an `error`. */
static int solve(struct rebuild *rebuild, struct codeword word, int error)
{
    const struct report *report = word.report;
    const struct store_topology *topo = &rebuild->set->topo;
    enum role roles[STORE_PARITY_MEMBERS_MAX] = {IDLE};
    for (int i = 0; i < word.count; i++)
        roles[report[i].from] = SOURCE;
    int self = -1, targets = 0;
    for (int i = 0; i < report->members; i++) {
        self = report->ranks[i] == topo->rank ? i : self;
        if (roles[i] == IDLE && rebuild->needs[report->ranks[i]]) {
            roles[i] = TARGET;
            targets++;
        }
    }
    if (self < 0 || !targets)
        return error;

    struct store_parity_exchange exchange = {
        .in_place = store_can_send_from(topo->store), .take = take_page, .context = &exchange};
    int failed = store_parity_connect(topo->comm, report->ranks, report->members, &exchange.comm);
    if (failed)
        return failed;
    struct store_parity_header *header = NULL;
    if (!(error = share_header(rebuild, report, self, exchange.comm, &header, error))) {
        error = store_parity_exchange_prepare(&exchange, header, false);
        error = core_agree(exchange.comm,
                           error ? error
                                 : lay_out_spans(rebuild, report, self, roles[self], &exchange));
    }
    if (!error)
        error = solve_stripes(&exchange, roles);
    if (!error && roles[self] == TARGET)
        error = finish_spans(rebuild, report, &exchange);
    PMPI_Comm_free(&exchange.comm);
    store_parity_exchange_free(&exchange);
    free(header);
    return error;
}

/* ---- The whole ---- */

static int start_index(struct rebuild *rebuild, const struct store_index_head *latest)
{
    struct store_set *set = rebuild->set;
    if (set->shard) {
        for (uint32_t i = 0; i < set->shard->index.head.entries; i++)
            rebuild->next_slot =
                CORE_MAX(rebuild->next_slot, set->shard->index.entries[i].slot + 1);
        return store_index_copy(&rebuild->index, &set->shard->index, 0);
    }
    /* Until this index is published, the new shard lacks the stamp, and counts for nothing. */
    rebuild->index.head = (struct store_index_head){.generation = latest->confirmed,
                                                    .opened = latest->confirmed,
                                                    .confirmed = latest->confirmed,
                                                    .nonempty = latest->nonempty};
    return store_shard_create(set->topo.dir.directory, &set->topo.id, &set->shard);
}

static int solve_all(struct rebuild *rebuild, const struct store_index_head *latest)
{
    struct store_set *set = rebuild->set;
    bool in_need = rebuild->needs[set->topo.rank];
    int error = in_need ? start_index(rebuild, latest) : 0;
    for (struct codeword word = {0}; next_codeword(rebuild, &word);)
        error = solve(rebuild, word, error);
    if (!error && in_need)
        error = store_shard_publish(set->shard, &rebuild->index);
    return core_agree(set->topo.comm, error);
}

int store_parity_rebuild(struct store_set *set, const unsigned char needs[], int64_t checked,
                         const struct store_index_head *latest)
{
    const struct store_topology *topo = &set->topo;
    struct rebuild rebuild = {.set = set, .needs = malloc(topo->stores.ranks)};
    int64_t newest = 0;
    if (rebuild.needs)
        memcpy(rebuild.needs, needs, topo->stores.ranks);
    int error = core_agree(topo->comm, rebuild.needs ? make_reports(&rebuild, checked, &newest)
                                                     : core_fail_memory());
    if (!error)
        error = core_allreduce_max(topo->comm, &newest, 1);
    if (!error)
        error = store_topology_gather(topo, (void **)&rebuild.reports, &rebuild.count,
                                      sizeof *rebuild.reports);
    if (!error && rebuild.count > 0 && !(error = store_parity_check_support())) {
        qsort(rebuild.reports, rebuild.count, sizeof *rebuild.reports, compare_reports);
        give_up_on_the_rest(&rebuild, needs, newest);
        error = solve_all(&rebuild, latest);
    }
    store_index_free(&rebuild.index);
    free(rebuild.reports);
    free(rebuild.needs);
    return error;
}
