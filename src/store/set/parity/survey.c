#include "store/set/parity/survey.h"

#include "core/rpc/collective.h"

#include <stdlib.h>

static bool is_needed(const struct store_parity_header *header, const unsigned char needs[])
{
    for (uint32_t i = 0; i < header->members; i++)
        if (needs[header->member[i].rank])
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

static int add_report(struct store_parity_survey *survey, const struct store_shard *shard,
                      const struct store_parity_header *header, const struct store_entry *parity)
{
    struct store_parity_report *more = core_grow(survey->reports, survey->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    survey->reports = more;
    struct store_parity_report *report = &more[survey->count++];
    const struct store_version *version = store_index_find(&shard->index, parity->last);
    *report = (struct store_parity_report){
        .stamp = header->stamp,
        .version_stamp = version->stamp,
        .version_flags = version->flags,
        .entry_flags = parity->flags,
        .header_bytes = header->record.bytes,
        .layer = header->layer,
        .members = (int)header->members,
        .parities = (int)header->parities,
        .from = store_parity_header_find(header, (int)shard->id.rank),
    };
    for (int i = 0; i < report->members; i++) {
        report->ranks[i] = (int)header->member[i].rank;
        report->is_owner[i] = header->member[i].is_owner;
    }
    return 0;
}

int store_parity_survey_add(struct store_parity_survey *survey, const struct store_shard *shard,
                            const unsigned char needs[], int64_t checked)
{
    int error = 0;
    for (uint32_t i = 0; i < shard->index.head.entries && !error; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        if (!(entry->flags & STORE_ENTRY_PARITY))
            continue;
        if (!(entry->flags & STORE_ENTRY_UNCONFIRMED) &&
            !store_index_find(&shard->index, entry->last)->flags)
            survey->newest = CORE_MAX(survey->newest, (int64_t)entry->key[0]);
        struct store_parity_header *header;
        if (!store_parity_header_read(shard, entry, &header) && is_needed(header, needs) &&
            has_share(shard, header, entry, checked))
            error = add_report(survey, shard, header, entry);
        free(header);
    }
    return error;
}

/* The newest first. A rank's data comes in a lower layer than the parity that it only holds. */
static int compare_codewords(const struct store_parity_report *a,
                             const struct store_parity_report *b)
{
    if (a->stamp != b->stamp)
        return a->stamp > b->stamp ? -1 : 1;
    if (a->layer != b->layer)
        return a->layer < b->layer ? -1 : 1;
    return a->ranks[0] - b->ranks[0];
}

static int compare_reports(const void *left, const void *right)
{
    const struct store_parity_report *a = left, *b = right;
    int order = compare_codewords(a, b);
    return order ? order : a->from - b->from;
}

int store_parity_survey_share(struct store_parity_survey *survey, MPI_Comm comm, int error)
{
    if ((error = core_agree(comm, error)) || (error = core_allreduce_max(comm, &survey->newest, 1)))
        return error;
    void *all;
    size_t bytes, each = sizeof *survey->reports;
    error = core_gather_all(comm, survey->reports, survey->count * each, &all, &bytes);
    free(survey->reports);
    survey->reports = all;
    survey->count = bytes / each;
    if (survey->count == 0)
        return error;
    qsort(survey->reports, survey->count, each, compare_reports);
    return store_parity_check_support();
}

bool store_parity_next_codeword(const struct store_parity_survey *survey,
                                struct store_parity_codeword *word)
{
    const struct store_parity_report *end = survey->reports + survey->count;
    do {
        word->report = word->report ? word->report + word->count : survey->reports;
        if (word->report == end)
            return false;
        word->count = 1;
        while (word->report + word->count < end &&
               !compare_codewords(word->report, word->report + word->count))
            word->count++;
    } while (word->count < word->report->members - word->report->parities);
    return true;
}

bool store_parity_is_within_limit(struct store_parity_codeword word,
                                  const struct store_parity_sighting sightings[], size_t count)
{
    const struct store_parity_report *report = word.report;
    for (int i = 0; i < word.count; i++)
        if (report[i].entry_flags & STORE_ENTRY_UNCONFIRMED)
            return true;
    int64_t stores[STORE_PARITY_MEMBERS_MAX];
    int left = 0, needed = report->members - report->parities;
    for (size_t i = 0; i < count && left < needed; i++) {
        int member = 0, seen = 0;
        while (member < report->members && report->ranks[member] != sightings[i].rank)
            member++;
        while (seen < left && stores[seen] != sightings[i].store)
            seen++;
        if (member < report->members && seen == left)
            stores[left++] = sightings[i].store;
    }
    return left == needed;
}

int store_parity_share_header(MPI_Comm comm, int root, const struct store_parity_report *report,
                              const struct store_shard *shard, struct store_parity_header **header)
{
    int error = 0;
    if (shard)
        error = store_parity_header_read(
            shard, store_index_find_parity(&shard->index, report->stamp, report->layer), header);
    else if (!(*header = malloc(report->header_bytes)))
        error = core_fail_memory();
    error = core_agree(comm, error);
    return error ? error : core_broadcast(*header, report->header_bytes, root, comm);
}
