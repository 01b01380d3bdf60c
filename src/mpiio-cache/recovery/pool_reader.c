/* Reading the shards and replicas in a pool of format 2. */
#include "core/base/job.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/pool/space.h"
#include "mpiio-cache/recovery/mappings.h"
#include "mpiio-cache/recovery/readers.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* A pool, which its sources share. */
struct opened {
    struct cache_pool *pool;
    uint64_t job, segments;
    bool live;
    int references;
    const struct store *store;
    const struct cache_scanning *scanning;
    bool sound; /* it was opened without an error */
};

struct pool_source {
    struct cache_source source;
    struct opened *opened;
    cache_ref ref; /* 0 for a pool that cannot be read */
    struct cache_header header;
};

static struct pool_source *inner(struct cache_source *source)
{
    return (struct pool_source *)source;
}

/* Whether the segment holds records of the shard. */
static bool is_log_of(uint64_t word, cache_ref segment, cache_ref shard)
{
    enum cache_segment_kind kind = CACHE_VALUE_KIND(word);
    return cache_word_is_good(word, segment) && (kind == CACHE_LOG || kind == CACHE_INTENT) &&
           CACHE_VALUE_REF(word & CACHE_WORD_MAX) == shard;
}

/* ---- Records ---- */

static void spoil(struct pool_source *own, const char *place, const struct cache_record *record)
{
    if (record)
        core_describe("%s is damaged in bytes %" PRId64 " to %" PRId64 " of the file", place,
                      record->offset, record->offset + cache_record_span(record) - 1);
    else
        core_describe("%s is damaged in its log, so there is no telling which bytes are lost",
                      place);
    cache_source_spoil(&own->source, CACHE_DAMAGED);
}

static bool data_is_sound(const struct cache_record *record, const char *data)
{
    return record->sum == cache_record_sum(record, data, data + cache_record_bytes(record));
}

/* Below a segment's length, a bad record is damage (I1). */
static int read_segment(struct pool_source *own, cache_ref ref, uint64_t word)
{
    const struct opened *opened = own->opened;
    bool intent = CACHE_VALUE_KIND(word) == CACHE_INTENT;
    size_t length = CORE_MIN(CACHE_VALUE_LENGTH(word), CACHE_SEGMENT - STORE_LINE);
    int error = 0;
    for (size_t at = 0; at < length && !error;) {
        const struct cache_record *stored = cache_at(opened->pool, ref + STORE_LINE + at);
        struct cache_record record = *stored;
        if (!cache_record_is_sound(&record, own->header.cache, length - at)) {
            spoil(own, opened->pool->file.path, NULL);
            break;
        }
        at += cache_record_room(&record);
        if (!intent && record.order <= own->header.retired)
            continue;
        if (opened->live)
            own->source.finding.unsynced += intent ? 0 : (int64_t)cache_record_bytes(&record);
        else if (!data_is_sound(&record, (const char *)(stored + 1)))
            spoil(own, opened->pool->file.path, &record);
        else
            error = cache_source_add(&own->source,
                                     (struct cache_item){.block = intent ? CACHE_ITEM_INTENT : 0,
                                                         .record = stored,
                                                         .data = (const char *)(stored + 1)});
    }
    return error;
}

static int read_log(struct pool_source *own)
{
    const struct opened *opened = own->opened;
    int error = 0;
    for (uint64_t number = 0; number < opened->segments && !error; number++) {
        cache_ref ref = cache_segment_ref(number);
        uint64_t word = cache_segment_at(opened->pool, ref)->word;
        if (!cache_word_is_good(word, ref))
            spoil(own, opened->pool->file.path, NULL);
        else if (is_log_of(word, ref, own->ref))
            error = read_segment(own, ref, word);
    }
    return error;
}

/* It lies beside the name that the file had, in the directory that it had or that it has now. */
static int open_spill(struct pool_source *own, char path[BACKEND_NAME_MAX])
{
    struct cache_marker_id id = {own->opened->job, own->header.cache, own->header.index,
                                 CACHE_MARKER_SPILL};
    const char *file = own->opened->scanning->scan->file;
    char beside[BACKEND_NAME_MAX];
    int failed = cache_marker_path(own->header.name, id, path);
    if (!failed)
        failed = backend_open(path, BACKEND_READ, 0, &own->source.spill);
    if (failed != -ENOENT || !file)
        return failed;
    snprintf(beside, sizeof beside, "%s", file);
    backend_sibling(beside, own->header.name);
    failed = cache_marker_path(beside, id, path);
    return failed ? failed : backend_open(path, BACKEND_READ, 0, &own->source.spill);
}

static int read_spill(struct pool_source *own)
{
    struct cache_source *source = &own->source;
    char path[BACKEND_NAME_MAX];
    int failed = open_spill(own, path), error = 0;
    struct cache_record *record =
        failed ? NULL : malloc(sizeof *record + CACHE_ITEM_ROOM + STORE_LINE);
    if (!failed && !record)
        return core_fail_memory();
    for (int64_t at = 0; at < own->header.spilled && !failed && !error;) {
        size_t got, room = CORE_MIN(own->header.spilled - at, CACHE_ITEM_ROOM + 2 * STORE_LINE);
        if ((failed = backend_read(source->spill, record, room, at, &got)))
            break;
        if (!cache_record_is_sound(record, own->header.cache, got)) {
            spoil(own, path, NULL);
            break;
        }
        const struct cache_record *kept = cache_source_keep(source, record, sizeof *record);
        if (!data_is_sound(record, (const char *)(record + 1)))
            spoil(own, path, record);
        else if (!kept)
            error = core_fail_memory();
        else
            error = cache_source_add(
                source,
                (struct cache_item){.record = kept, .position = at + (int64_t)sizeof *record});
        at += (int64_t)cache_record_room(record);
    }
    free(record);
    if (backend_check(failed, "read", path))
        cache_source_spoil(source, CACHE_DAMAGED);
    return error;
}

/* ---- What recovery does with one ---- */

static int settle(struct cache_source *source)
{
    struct pool_source *own = inner(source);
    const struct cache_pool *pool = own->opened->pool;
    if (!source->finding.described)
        return 0;
    /* An intent that was on its way out must not come back either. */
    for (uint64_t number = 0; number < own->opened->segments; number++) {
        cache_ref ref = cache_segment_ref(number);
        store_flush(cache_view_of(pool, ref), cache_at(pool, ref), sizeof(cache_word));
    }
    /* A power cut from here on finds the log as it was read. */
    int error = store_fence(&pool->file);
    return error ? error : cache_header_mend(pool, own->ref);
}

static int amend(struct cache_source *source, const struct cache_amendment *amendment)
{
    struct pool_source *own = inner(source);
    struct cache_header *header = &own->header;
    if (!source->finding.described)
        return 0;
    header->state = amendment->state ? amendment->state : header->state;
    header->orphaned = amendment->state ? amendment->orphaned : header->orphaned;
    header->prepared = amendment->decided ? amendment->committed : header->prepared;
    header->flags |= amendment->decided ? CACHE_DECIDED : 0;
    header->truncated = CORE_MAX(header->truncated, amendment->truncated);
    if (amendment->replayed) {
        header->retired = UINT64_MAX;
        header->spilled = 0;
        memset(header->fingerprints, 0, sizeof header->fingerprints);
    }
    return cache_header_write(own->opened->pool, own->ref, header);
}

static int remove_source(struct cache_source *source)
{
    struct pool_source *own = inner(source);
    const struct cache_pool *pool = own->opened->pool;
    if (!own->ref)
        return store_remove(pool->store, pool->name);
    own->header.state = CACHE_FREE;
    return cache_header_write(pool, own->ref, &own->header);
}

static int frames(struct cache_source *source,
                  int (*visit)(int64_t number, const char *data, void *context), void *context)
{
    struct pool_source *own = inner(source);
    const struct cache_pool *pool = own->opened->pool;
    bool written =
        source->finding.flags & CACHE_WRITABLE && source->finding.state != CACHE_RETAINED;
    int stop = pool->head->boot != core_boot_id();
    for (uint64_t number = 0; number < own->opened->segments && !stop; number++) {
        cache_ref ref = cache_segment_ref(number);
        const struct cache_segment *segment = cache_segment_at(pool, ref);
        const char *data = cache_at(pool, ref + CACHE_FRAME_AT);
        if (segment->shard == own->ref && segment->block >= 0 &&
            (segment->frame == CACHE_CLEAN || (segment->frame == CACHE_UNCLAIMED && !written)) &&
            segment->sum == core_hash(data, CACHE_BLOCK, 0))
            stop = visit(segment->block, data, context);
    }
    return stop;
}

static void release(struct opened *opened)
{
    if (--opened->references)
        return;
    if (opened->sound && !opened->live)
        cache_mapping_put(opened->pool, opened->segments);
    else
        cache_pool_close(opened->pool);
    free(opened);
}

static void close_source(struct cache_source *source)
{
    release(inner(source)->opened);
    free(source);
}

static const struct cache_source_format format = {settle, amend, remove_source, frames,
                                                  close_source};

/* ---- Scanning ---- */

static struct pool_source *make_source(struct opened *opened, cache_ref ref)
{
    struct pool_source *own = calloc(1, sizeof *own);
    if (!own)
        return NULL;
    own->opened = opened;
    own->ref = ref;
    opened->references++;
    struct cache_source *source = &own->source;
    source->format = &format;
    source->store = opened->store;
    source->finding.job = opened->job;
    source->finding.format = CACHE_FORMAT;
    source->finding.condition = opened->live ? CACHE_LIVE : CACHE_DEAD;
    snprintf(source->finding.name, sizeof source->finding.name, "%s/%s", opened->store->path,
             opened->pool->name);
    return own;
}

/* Reports what cannot be read, with this thread's message. */
static int report_damage(struct opened *opened, cache_ref ref, enum cache_condition condition)
{
    struct pool_source *own = opened->live ? NULL : make_source(opened, ref);
    if (!own)
        return opened->live ? 0 : core_fail_memory();
    cache_source_spoil(&own->source, condition);
    return cache_scan_deliver(opened->scanning, &own->source, 0);
}

static void describe(struct pool_source *own)
{
    const struct cache_header *header = &own->header;
    const struct cache_pool *pool = own->opened->pool;
    struct cache_finding *finding = &own->source.finding;
    finding->cache = header->cache;
    finding->index = header->index;
    finding->copy = header->copy;
    finding->described = true;
    finding->orphaned = header->orphaned;
    finding->shards = header->shards;
    finding->copies = header->copies;
    finding->levels = header->levels;
    finding->flags = header->flags;
    finding->state = header->state;
    finding->prepared = header->prepared;
    finding->truncated = header->truncated;
    finding->created = header->created;
    finding->file = header->file;
    memcpy(finding->name, header->name, strlen(header->name) + 1);
    own->source.directory = pool->head->directory;
    own->source.stamp = header->stamp;
    memcpy(own->source.fingerprints, header->fingerprints, sizeof header->fingerprints);
    if (!pool->head->durable && pool->head->boot != core_boot_id()) {
        core_describe("%s was not flushed in a way that outlasts the reboot since",
                      pool->file.path);
        cache_source_spoil(&own->source, CACHE_UNSOUND);
    }
}

static int read_shard(struct cache_pool *pool, cache_ref ref, void *context)
{
    struct opened *opened = context;
    const struct cache_scan *scan = opened->scanning->scan;
    struct cache_header header;
    if (!cache_header_read(pool, ref, &header)) {
        core_describe("%s is damaged in a file's header", pool->file.path);
        return report_damage(opened, ref, CACHE_DAMAGED);
    }
    if (header.state == CACHE_FREE || (opened->live && header.state != CACHE_ACTIVE) ||
        !cache_scan_wants(scan, header.name, &header.file))
        return 0;
    struct pool_source *own = make_source(opened, ref);
    if (!own)
        return core_fail_memory();
    cache_header_copy(&own->header, &header);
    describe(own);
    int error = 0;
    if (scan->thorough && header.flags & CACHE_WRITABLE &&
        (header.state == CACHE_ACTIVE || header.state == CACHE_ASIDE)) {
        error = header.spilled && !opened->live ? read_spill(own) : 0;
        if (!error)
            error = read_log(own);
        cache_source_conclude(&own->source);
    }
    return cache_scan_deliver(opened->scanning, &own->source, error);
}

static int accept(struct cache_pool *pool, cache_ref ref, void *context)
{
    (void)pool, (void)ref, (void)context;
    return 0;
}

int cache_read_pool(const struct store *store, const char *name,
                    const struct cache_scanning *scanning)
{
    uint64_t job;
    if (!cache_pool_parse(name, &job) ||
        (core_job.started && job == core_job.id && !scanning->scan->with_own_job))
        return 0;
    struct opened *opened = malloc(sizeof *opened);
    if (!opened)
        return core_fail_memory();
    *opened =
        (struct opened){NULL, job, 0, store_lock_is_held(store, name), 1, store, scanning, false};
    int error = cache_mapping_get(store, name, &opened->pool, &opened->segments);
    opened->sound = !error;
    if (!error)
        error = cache_headers_each(opened->pool, opened->segments, accept, NULL);
    if (!error)
        error = cache_headers_each(opened->pool, opened->segments, read_shard, opened);
    else if (error == MPI_ERR_IO || error == MPI_ERR_UNSUPPORTED_DATAREP)
        error = report_damage(opened, 0, error == MPI_ERR_IO ? CACHE_DAMAGED : CACHE_NEWER);
    else if (error == MPI_ERR_NO_SUCH_FILE)
        error = 0;
    release(opened);
    return error;
}

/* ---- Giving a dead pool's room back ---- */

static bool is_in_use(struct cache_pool *pool, cache_ref ref)
{
    struct cache_header header;
    return !cache_header_read(pool, ref, &header) || header.state != CACHE_FREE;
}

struct census {
    cache_ref *shards; /* that are in use */
    size_t count;
};

static int count_shard(struct cache_pool *pool, cache_ref ref, void *context)
{
    struct census *census = context;
    if (!is_in_use(pool, ref))
        return 0;
    cache_ref *shards = core_grow(census->shards, census->count, sizeof *shards);
    if (!shards)
        return core_fail_memory();
    census->shards = shards;
    shards[census->count++] = ref;
    return 0;
}

static int compare_refs(const void *left, const void *right)
{
    cache_ref a = *(const cache_ref *)left, b = *(const cache_ref *)right;
    return (a > b) - (a < b);
}

static bool has(const struct census *census, cache_ref shard)
{
    return bsearch(&shard, census->shards, census->count, sizeof shard, compare_refs);
}

/* A segment keeps its word. Its `newest` then says that the rest is gone. */
static void punch(const struct cache_pool *pool, uint64_t segments, const struct census *census)
{
    for (uint64_t number = 0; number < segments; number++) {
        cache_ref ref = cache_segment_ref(number);
        struct cache_segment *segment = cache_segment_at(pool, ref);
        uint64_t word = segment->word;
        if (segment->newest == UINT64_MAX || !cache_word_is_good(word, ref) ||
            CACHE_VALUE_KIND(word) == CACHE_TABLE ||
            has(census, CACHE_VALUE_REF(word & CACHE_WORD_MAX)) ||
            (segment->frame && has(census, segment->shard)))
            continue;
        segment->newest = UINT64_MAX;
        store_map_deallocate(cache_view_of(pool, ref), (ref & (CACHE_VIEW - 1)) + STORE_LINE,
                             CACHE_SEGMENT - STORE_LINE);
    }
}

static int trim(const struct store *store, const char *name, void *unused)
{
    (void)unused;
    struct store_lock *lock;
    struct cache_pool *pool = NULL;
    struct census census = {0};
    uint64_t job, segments;
    if (!cache_pool_parse(name, &job) || store_lock_is_held(store, name) ||
        (core_job.started && job == core_job.id))
        return 0;
    int error = cache_mapping_get(store, name, &pool, &segments);
    if (!error)
        error = cache_headers_each(pool, segments, count_shard, &census);
    /* A job that is just making its pool has the lock by now, or else makes another. */
    if (!census.count && (!error || error == MPI_ERR_NO_SUCH_FILE) &&
        !store_lock_take(store, name, STORE_LOCK_EXCLUSIVE, &lock)) {
        store_remove(store, name);
        store_lock_release(lock);
    }
    if (!error && census.count) {
        qsort(census.shards, census.count, sizeof *census.shards, compare_refs);
        punch(pool, segments, &census);
    }
    free(census.shards);
    if (error)
        cache_pool_close(pool);
    else
        cache_mapping_put(pool, segments);
    return 0;
}

void cache_pools_trim(const struct store *store)
{
    store_list(store, trim, NULL);
}
