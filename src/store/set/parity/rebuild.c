/* Rebuilding the shards of an open set from parity, each by its own rank. */
#include "store/set/parity/parity.h"

#include "core/rpc/collective.h"
#include "store/set/parity/exchange.h"
#include "store/set/parity/survey.h"

#include <stdlib.h>
#include <string.h>

struct rebuild {
    struct store_set *set;
    unsigned char *needs; /* enum store_parity_need, by rank */
    struct store_parity_survey survey;

    /* Of a rank in need */
    struct store_index index; /* what its shard is to hold */
    uint32_t next_slot;
};

/* A shard with only older versions would pass for the whole, and take all ranks back in silence. So
 * one whose newest version is beyond rebuilding stays missing. */
static void give_up_on_the_rest(struct rebuild *rebuild, const unsigned char needs[])
{
    for (int rank = 0; rank < rebuild->set->topo.stores.ranks; rank++)
        if (needs[rank] == STORE_PARITY_SHARD)
            rebuild->needs[rank] = STORE_PARITY_NOTHING;
    for (struct store_parity_codeword word = {0};
         store_parity_next_codeword(&rebuild->survey, &word) &&
         word.report->stamp >= rebuild->survey.newest;)
        for (int i = 0; i < word.report->members; i++)
            if (word.report->is_owner[i])
                rebuild->needs[word.report->ranks[i]] = needs[word.report->ranks[i]];
}

/* ---- A member's spans ---- */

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
    return store_shard_make_slot(shard, entry->slot, entry->bytes,
                                 rebuild->set->topo.hints.huge_pages, &span->map);
}

/* Whether a member in need has the codeword's version, or gains it now. */
static int claim_version(struct rebuild *rebuild, const struct store_parity_report *report,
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

static int make_spans(struct rebuild *rebuild, const struct store_parity_report *report, int self,
                      struct store_parity_exchange *exchange)
{
    const struct store_parity_header *header = exchange->header;
    const struct store_parity_member *member = &header->member[self];
    bool claimed = false;
    int error = store_parity_spans_make(header, self, &exchange->spans);
    if (error || (error = claim_version(rebuild, report, member, &claimed)) || !claimed)
        return error;

    const struct store_entry *kept =
        store_index_find_parity(&rebuild->index, report->stamp, report->layer);
    struct store_entry parity = kept ? *kept : store_parity_header_entry(header, self);
    if (!kept) {
        parity.written = report->stamp;
        parity.flags = report->entry_flags;
    }
    const struct store_entry *entries = store_parity_header_entries(header, self);
    for (size_t i = 0; i < exchange->spans.count && !error; i++) {
        struct store_parity_span *span = &exchange->spans.items[i];
        const struct store_entry *entry = i ? &entries[i - 1] : &parity;
        error = make_span(rebuild, entry, member->version.number, span);
        span->data = span->map.base ? span->map.base + (entry->bytes - span->bytes) : NULL;
    }
    return error;
}

static void take_page(void *spans, size_t page, const char *data)
{
    const struct store_parity_span *span = store_parity_span_of(spans, page);
    page -= span->first;
    if (span->data && page < store_page_count(span->bytes))
        store_copy(&span->map, (char *)span->data + page * STORE_PAGE, data,
                   store_page_size(span->bytes, page));
}

static int finish_spans(struct rebuild *rebuild, const struct store_parity_report *report,
                        const struct store_parity_exchange *exchange)
{
    const struct store_map *parity = &exchange->spans.items[0].map;
    if (parity->base) {
        store_copy(parity, parity->base, exchange->header, report->header_bytes);
        store_index_find_parity(&rebuild->index, report->stamp, report->layer)->checksum =
            store_pages_checksum(parity->base, parity->size, NULL);
    }
    int error = 0;
    /* The slots are durable before the index that lists them. */
    for (size_t i = 0; i < exchange->spans.count && !error; i++)
        error = exchange->spans.items[i].map.base ? store_fence(&exchange->spans.items[i].map) : 0;
    return error;
}

/* ---- Solving a codeword ---- */

enum role { IDLE, SOURCE, TARGET };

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
static int solve(struct rebuild *rebuild, struct store_parity_codeword word, int error)
{
    const struct store_parity_report *report = word.report;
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

    struct store_parity_exchange exchange = {.in_place = store_can_send_from(topo->store),
                                             .take = take_page,
                                             .context = &exchange.spans};
    int failed = store_parity_connect(topo->comm, report->ranks, report->members, &exchange.comm);
    if (failed)
        return failed;
    const struct store_shard *shard = rebuild->set->shard;
    struct store_parity_header *header = NULL;
    if (!(error = core_agree(exchange.comm, error)) &&
        !(error = store_parity_share_header(exchange.comm, report->from, report,
                                            self == report->from ? shard : NULL, &header))) {
        error = store_parity_exchange_prepare(&exchange, header, false);
        if (!error && roles[self] == SOURCE)
            error = store_parity_spans_map(header, shard, &exchange.spans);
        if (!error && roles[self] == TARGET)
            error = make_spans(rebuild, report, self, &exchange);
        error = core_agree(exchange.comm, error);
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
    int64_t opened = set->provisional ? latest->confirmed - 1 : latest->confirmed;
    /* Until this index is published, the new shard lacks the stamp, and counts for nothing. */
    rebuild->index.head = (struct store_index_head){.generation = latest->confirmed,
                                                    .opened = opened,
                                                    .confirmed = latest->confirmed,
                                                    .nonempty = latest->nonempty};
    return store_shard_create(set->topo.dir.directory, &set->topo.id, &set->shard);
}

static int solve_all(struct rebuild *rebuild, const struct store_index_head *latest)
{
    struct store_set *set = rebuild->set;
    bool in_need = rebuild->needs[set->topo.rank];
    int error = in_need ? start_index(rebuild, latest) : 0;
    for (struct store_parity_codeword word = {0};
         store_parity_next_codeword(&rebuild->survey, &word);)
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
    int error = rebuild.needs ? 0 : core_fail_memory();
    if (!error && set->shard)
        error = store_parity_survey_add(&rebuild.survey, set->shard, needs, checked);
    error = store_parity_survey_share(&rebuild.survey, topo->comm, error);
    if (!error && rebuild.needs && rebuild.survey.count > 0) {
        memcpy(rebuild.needs, needs, topo->stores.ranks);
        give_up_on_the_rest(&rebuild, needs);
        error = solve_all(&rebuild, latest);
    }
    store_index_free(&rebuild.index);
    free(rebuild.survey.reports);
    free(rebuild.needs);
    return error;
}
