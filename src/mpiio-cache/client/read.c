/* Reading through a handle. */
#include "mpiio-cache/client/access.h"

#include "mpiio-cache/rpc/size.h"
#include "mpiio-cache/shard/file.h"
#include "mpiio-cache/shard/read.h"

#include <stdlib.h>

/* With no regard for the cache. A strided extent is picked from all the bytes that it spans. */
static int read_file(struct cache_shard *shard, const struct cache_extent *extent, char *out)
{
    size_t span = cache_extent_end(extent) - extent->offset, got = 0;
    char *data = extent->count > 1 ? malloc(span) : out;
    if (!data)
        return core_fail_memory();
    int failed = backend_read(shard->file, data, span, extent->offset, &got);
    memset(data + got, 0, span - got);
    shard->control->fetched += (int64_t)got;
    if (data != out) {
        cache_copy_runs(out, extent->length, data, extent->stride, extent->length, extent->count);
        free(data);
    }
    return cache_shard_check(shard, failed, "read");
}

static int read_part(struct cache_access *access, uint32_t owner, struct cache_batch_head *head,
                     char *out)
{
    struct cache_shard *shard = access->cache->shard;
    const struct cache_batch *part = &head->batch;
    if (owner != shard->policy.index) {
        head->head = cache_head_of(shard, CACHE_GET, access->end, 0);
        return cache_access_send(
            access, owner, head,
            &(struct core_request){.in = out, .in_size = cache_batch_bytes(part)});
    }
    int outcome = 0;
    for (size_t i = 0; i < part->count && !outcome; i++) {
        struct cache_extent extent = cache_record_extent(&part->records[i]);
        outcome = cache_shard_read(shard, &extent, access->end, out);
        out += cache_extent_bytes(&extent);
    }
    return outcome;
}

static int read_batch(struct cache_access *access, const struct cache_batch *batch, char *out)
{
    struct cache_batch_head head;
    size_t done = 0;
    int outcome = 0;
    while (done < batch->count && !outcome) {
        uint32_t owner = 0;
        outcome = cache_access_split(access, batch, done, batch->count, &head.batch, &owner);
        if (outcome || (outcome = read_part(access, owner, &head, out))) {
            outcome = cache_access_retry(access, outcome, &head.batch, owner);
            continue;
        }
        done += head.batch.count;
        out += cache_batch_bytes(&head.batch);
    }
    if (outcome != CACHE_NOT_CACHING)
        return outcome;
    for (outcome = 0; done < batch->count && !outcome;) {
        struct cache_extent extent = cache_batch_join(batch, &done);
        outcome = read_file(access->cache->shard, &extent, out);
        out += cache_extent_bytes(&extent);
    }
    return outcome;
}

/* How many of the extents' bytes come before the first one at or beyond `size`. */
static int64_t bytes_within(const struct cache_extent *extents, size_t count, int64_t size,
                            bool *all)
{
    int64_t bytes = 0;
    const struct cache_extent *extent = extents;
    for (; extent < extents + count && cache_extent_end(extent) <= size; extent++)
        bytes += cache_extent_bytes(extent);
    if ((*all = extent == extents + count) || extent->offset >= size)
        return bytes;
    int64_t reach = size - extent->offset, whole = extent->count > 1 ? reach / extent->stride : 0;
    return bytes + whole * extent->length +
           CORE_MIN(reach - whole * extent->stride, extent->length);
}

static int read_within(struct cache *cache, const struct cache_extent *extents, size_t count,
                       int64_t bytes, int64_t size, char *out)
{
    /* Only what is read without gaps is worth fetching ahead, or moving here. */
    bool solid = count == 1 && cache_extent_is_contiguous(extents);
    struct cache_access access =
        cache_access_begin(cache, solid && bytes >= CACHE_BLOCK / 4 ? CACHE_TO_READ : CACHE_TO_PEEK,
                           extents->offset, CORE_MIN(cache_extent_end(extents), size));
    struct cache_cutter cutter = cache_cutter(extents, count);
    struct cache_batch batch;
    cutter.limit = bytes;
    int error = 0;
    for (int64_t at = 0; !error && cache_batch_fill(&batch, &cutter); at = cutter.packed) {
        if (!solid && (count > 1 || extents->stride > CACHE_BLOCK))
            access.end = batch.records->offset + 1;
        error = read_batch(&access, &batch, out + at);
    }
    return error;
}

int cache_read(struct cache *cache, const struct cache_extent *extents, size_t count, void *data,
               int64_t *got)
{
    const struct cache_control *control = cache->shard->control;
    int64_t size = control->bypass ? 0 : control->size;
    bool all;
    int error = cache_news(cache);
    /* Only a read beyond what this store knows of the file has to ask the others. */
    *got = bytes_within(extents, count, size, &all);
    if (!error && !all && !(error = cache_size_get(cache->shard, &size)))
        *got = bytes_within(extents, count, size, &all);
    if (!error && *got)
        error = read_within(cache, extents, count, *got, size, data);
    if (error)
        *got = 0;
    cache_count(cache, CACHE_BYTES_READ, *got);
    return error;
}
