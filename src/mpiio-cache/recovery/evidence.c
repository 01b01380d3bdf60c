#include "mpiio-cache/recovery/evidence.h"

#include "mpiio-cache/format/image.h"

#include <errno.h>
#include <stdlib.h>

struct examination {
    const struct cache_source *source;
    struct cache_scope scope;
    struct backend_file *file; /* NULL if it cannot be read */
    int64_t size;
    struct cache_evidence *evidence;

    /* Of the block at hand. */
    char found[CACHE_BLOCK];
    bool judged[CACHE_BLOCK];    /* what the byte was before is known */
    bool explained[CACHE_BLOCK]; /* it is that, or some record's */
    struct cache_image one, all;
    char room[CACHE_ITEM_ROOM];
};

static void weigh_item(struct examination *exam, const struct cache_item *item, const char *data)
{
    const struct cache_record *record = item->record;
    const char *found = exam->found, *sample = data + cache_record_bytes(record);
    uint32_t first = cache_within_block(record->offset);
    cache_image_empty(&exam->one);
    cache_image_add(&exam->one, record, data, CACHE_BLOCK);
    cache_image_add(&exam->all, record, data, CACHE_BLOCK);
    for (uint32_t start, end = first; cache_bits_next(exam->one.bits, &start, &end);) {
        for (uint32_t i = start; i < end; i++) {
            exam->judged[i] |= record->over_zeros;
            exam->explained[i] |=
                found[i] == exam->one.data[i] || (record->over_zeros && !found[i]);
        }
    }
    /* A transaction may have cut those bytes off since. */
    for (uint32_t i = first; i < first + record->sample; i++) {
        exam->judged[i] = true;
        exam->explained[i] |= found[i] == sample[i - first] || (exam->scope.resized && !found[i]);
    }
}

/* Whether the file has what the records leave in some page. A kill cuts a write between pages. */
static bool has_landed(const struct examination *exam, uint32_t limit)
{
    static const char zeros[STORE_PAGE];
    for (uint32_t start, end = 0; cache_bits_next(exam->all.bits, &start, &end) && start < limit;) {
        end = CORE_MIN(CORE_MIN(end, (start | (STORE_PAGE - 1)) + 1), limit);
        if (memcmp(exam->found + start, exam->all.data + start, end - start) == 0 &&
            memcmp(exam->found + start, zeros, end - start) != 0)
            return true;
    }
    return false;
}

static int weigh_block(struct examination *exam, const struct cache_item *first,
                       const struct cache_item *end)
{
    struct cache_evidence *evidence = exam->evidence;
    int64_t offset = first->block << CACHE_BLOCK_SHIFT;
    size_t got = 0;
    if (offset >= exam->size)
        return 0;
    if (!exam->file) {
        evidence->unknown++;
        return 0;
    }
    int error = backend_check(backend_read(exam->file, exam->found, CACHE_BLOCK, offset, &got),
                              "read", exam->source->finding.name);
    memset(exam->found + got, 0, CACHE_BLOCK - got);
    memset(exam->judged, 0, sizeof exam->judged);
    memset(exam->explained, 0, sizeof exam->explained);
    cache_image_empty(&exam->all);
    const uint64_t *witness = NULL;
    bool within = false;
    for (const struct cache_item *item = first; item < end && !error; item++) {
        const char *data;
        if (!(error = cache_item_load(exam->source, item, exam->room, &data)))
            weigh_item(exam, item, data);
        witness = item->witness ? item->witness : witness;
        within |= item->record->offset < exam->size;
    }
    bool judged = witness, foreign = false, landed = has_landed(exam, got);
    for (size_t i = 0; i < CACHE_BLOCK; i++) {
        judged |= exam->judged[i];
        foreign |= exam->judged[i] && !exam->explained[i];
    }
    foreign |= witness && !landed && *witness != core_hash(exam->found, CACHE_BLOCK, 0);
    /* A replica may lack a later write, which the shard had drained before it was lost. */
    if (exam->source->finding.copy)
        evidence->disputed += foreign;
    else
        evidence->foreign += foreign;
    evidence->agreeing += judged && !foreign;
    evidence->unknown += !judged && within;
    evidence->landed += landed;
    return error;
}

static bool has_records_in(const struct cache_source *source, int64_t block)
{
    for (size_t i = 0; i < source->count; i++) {
        if (source->items[i].block == block)
            return true;
    }
    return false;
}

/* One that a drain or a cut may have reached since it was taken says nothing by being altered. */
static void weigh_fingerprints(struct examination *exam)
{
    for (int i = 0; i < CACHE_FINGERPRINTS && exam->file; i++) {
        struct cache_fingerprint print = exam->source->fingerprints[i];
        size_t got = 0;
        if (!print.length || print.length > CACHE_BLOCK ||
            backend_read(exam->file, exam->found, print.length, print.offset, &got))
            continue;
        if (got == print.length && (uint32_t)core_hash(exam->found, got, 0) == print.sum)
            exam->evidence->intact++;
        else if (!exam->scope.resized && !exam->source->finding.copy &&
                 !has_records_in(exam->source, cache_block_of(print.offset)))
            exam->evidence->altered++;
    }
}

static void read_records(const struct cache_source *source, struct cache_scope scope,
                         struct cache_evidence *evidence)
{
    *evidence = (struct cache_evidence){.least_floor = INT64_MAX, .cut = INT64_MAX};
    for (const struct cache_item *item = source->items; item < source->items + source->count;
         item++) {
        const struct cache_record *record = item->record;
        bool committed = record->transaction <= scope.committed;
        evidence->committed += committed;
        evidence->least_floor = CORE_MIN(evidence->least_floor, record->floor);
        evidence->greatest_floor = CORE_MAX(evidence->greatest_floor, record->floor);
        if (item->block == CACHE_ITEM_RESIZE && committed &&
            record->transaction > scope.truncated) {
            evidence->cut = CORE_MIN(evidence->cut, record->offset);
            evidence->size = record->offset;
        }
    }
}

int cache_source_examine(const struct cache_source *source, struct cache_scope scope,
                         const char *file, struct cache_evidence *evidence)
{
    struct backend_stat status;
    read_records(source, scope, evidence);
    if (!file)
        return 0;
    struct examination *exam = malloc(sizeof *exam);
    if (!exam)
        return core_fail_memory();
    int failed = backend_stat(file, &status);
    exam->source = source;
    exam->scope = scope;
    exam->file = NULL;
    exam->size = failed ? 0 : (int64_t)status.size;
    exam->evidence = evidence;
    if (!failed)
        failed = backend_open(file, BACKEND_READ, 0, &exam->file);
    int error = failed == -EACCES ? 0 : backend_check(failed, "read", file);
    for (const struct cache_item *item = source->items, *end;
         item < source->items + source->count && !error && !evidence->foreign; item = end) {
        end = cache_items_end(source, item);
        error = item->block < 0 ? 0 : weigh_block(exam, item, end);
    }
    weigh_fingerprints(exam);
    backend_close(exam->file);
    free(exam);
    return error;
}
