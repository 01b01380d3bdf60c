/* The paper's rules, applied to each kernel as it runs: reads before the first update use the
 * consistent version; writes and later reads use the working one. Whatever a kernel needs there
 * and has not been written is copied first, so a change of pattern costs time, never correctness.
 */
#include "array.h"

#include <libpmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGE_SHARE = 4,     /* a region of 1/4 of the array or more is large */
    BYTES_PER_RUN = 128, /* a region in more runs than bytes / 128 is taken as its hull */
    MIN_RUNS = 1024,     /* but this many are always affordable */
    NON_TEMPORAL_FROM = 512,
    GHOST_TRIAL = 2 /* iterations in which ghost writes must prove useful */
};

/* Working sets, kept between calls for their memory. */
static struct ipv_ranges region, covered, needed, missing;

/* A region as runs of equal length, in rising order. */
struct shape {
    int64_t run;
    int depth;
    int64_t stride[IPV_MAX_DEPTH], count[IPV_MAX_DEPTH];
    int64_t runs;
};

static bool is_write(const struct ipv_use *use)
{
    return (use->access->flags & IPV_WRITE) != 0;
}

static bool is_large(const struct ipv_array *array, int64_t bytes)
{
    return bytes >= array->bytes / LARGE_SHARE;
}

static bool in_step(const struct ipv_use *a, const struct ipv_use *b)
{
    const struct ipv_access *x = a->access;
    const struct ipv_access *y = b->access;
    return a->is_regular && b->is_regular && x->loop == y->loop &&
           memcmp(x->stride, y->stride, sizeof x->stride) == 0 &&
           memcmp(x->count, y->count, sizeof x->count) == 0;
}

/* Describes `bytes` at each of an access's addresses; false if that takes too many runs. */
static bool find_shape(const struct ipv_use *use, int64_t bytes, struct shape *shape)
{
    const struct ipv_access *access = use->access;
    bool taken[IPV_MAX_DEPTH] = {false};
    int64_t span = bytes;
    *shape = (struct shape){.run = bytes, .runs = 1};
    for (int round = 0; round < IPV_MAX_DEPTH; round++) {
        int d = -1;
        for (int e = 0; e < IPV_MAX_DEPTH; e++)
            if (!taken[e] && (d < 0 || llabs(access->stride[e]) < llabs(access->stride[d])))
                d = e;
        taken[d] = true;
        int64_t stride = llabs(access->stride[d]);
        if (access->count[d] == 1 || stride == 0)
            continue;
        if (shape->depth == 0 && stride <= span) {
            shape->run += stride * (access->count[d] - 1);
        } else if (stride >= span) {
            shape->stride[shape->depth] = stride;
            shape->count[shape->depth++] = access->count[d];
            shape->runs *= access->count[d];
        } else {
            return false;
        }
        span += stride * (access->count[d] - 1);
    }
    return shape->runs <= MIN_RUNS || shape->runs <= use->array->bytes / BYTES_PER_RUN;
}

static void list_runs(struct ipv_ranges *out, int64_t from, const struct shape *shape)
{
    int64_t index[IPV_MAX_DEPTH] = {0};
    int64_t row = shape->depth > 0 ? shape->count[0] : 1;
    out->count = 0;
    for (int64_t listed = 0; listed < shape->runs; listed += row) {
        ipv_ranges_append(out, (struct ipv_strided){from, shape->run, shape->stride[0], row});
        for (int d = 1; d < shape->depth; d++) {
            from += shape->stride[d];
            if (++index[d] < shape->count[d])
                break;
            from -= shape->stride[d] * shape->count[d];
            index[d] = 0;
        }
    }
}

bool ipv_use_list(const struct ipv_use *use, struct ipv_ranges *out)
{
    struct shape shape;
    if (!use->is_regular || !find_shape(use, use->access->bytes, &shape))
        return false;
    list_runs(out, use->hull.from, &shape);
    return true;
}

/* At least the bytes that a use touches: exactly those if they are few, else their hull. */
static void upper_bound(struct ipv_ranges *out, const struct ipv_use *use)
{
    struct shape shape;
    if (use->is_regular && find_shape(use, use->access->bytes, &shape) &&
        !is_large(use->array, shape.run * shape.runs))
        list_runs(out, use->hull.from, &shape);
    else
        ipv_ranges_assign(out, use->hull.from, use->hull.to);
}

static bool is_certain_write(const struct ipv_use *use)
{
    return is_write(use) && use->is_regular && !(use->access->flags & IPV_MAYBE);
}

/* The bytes that a write certainly sets, together with those writes to the neighbouring fields of
 * the same elements that go in step with it. False if that can't be listed. */
static bool lower_bound(struct ipv_ranges *out, const struct ipv_use *write,
                        const struct ipv_use *uses, size_t count)
{
    if (!is_certain_write(write))
        return false;
    int64_t from = write->start;
    int64_t to = from + write->access->bytes;
    for (int64_t width = 0; width < to - from;) {
        width = to - from;
        for (const struct ipv_use *use = uses; use < uses + count; use++) {
            if (!is_certain_write(use) || !in_step(use, write))
                continue;
            if (use->start == to)
                to += use->access->bytes;
            else if (use->start + use->access->bytes == from)
                from = use->start;
        }
    }
    struct shape shape;
    if (!find_shape(write, to - from, &shape))
        return false;
    list_runs(out, write->hull.from - (write->start - from), &shape);
    return true;
}

/* The least distance from one address of an access to the next: negative if they fall, 0 if they
 * don't move one way, and huge if there is only one. */
static int64_t least_step(const struct ipv_access *access)
{
    int64_t least = INT64_MAX / 2;
    int64_t travelled = 0;
    int64_t sign = 0;
    for (int d = 0; d < IPV_MAX_DEPTH; d++) {
        if (access->count[d] == 1)
            continue;
        if (sign == 0)
            sign = access->stride[d] < 0 ? -1 : 1;
        int64_t step = sign * access->stride[d] - travelled;
        if (step < access->bytes)
            return 0;
        least = step < least ? step : least;
        travelled += sign * access->stride[d] * (access->count[d] - 1);
    }
    return sign < 0 ? -least : least;
}

/* How far a read's element is ahead of a write's, in the direction in which both move. */
static int64_t lead(const struct ipv_use *read, const struct ipv_use *write, int64_t step)
{
    if (step > 0)
        return read->start - write->start;
    return write->start + write->access->bytes - (read->start + read->access->bytes);
}

/* Whether a read never sees what a write of the same kernel has stored. */
static bool precedes(const struct ipv_use *read, const struct ipv_use *write)
{
    if (read->hull.to <= write->hull.from || write->hull.to <= read->hull.from)
        return true;
    int64_t step = in_step(read, write) ? least_step(write->access) : 0;
    if (step == 0)
        return false;
    int64_t ahead = lead(read, write, step);
    if (ahead < write->access->bytes - llabs(step))
        return false; /* it reads what an earlier trip wrote */
    bool same_bytes = ahead < write->access->bytes && -ahead < read->access->bytes;
    return !same_bytes || (read < write && !(read->access->flags & IPV_REPEATED));
}

/* Whether a read sees the bytes of a write's region only after the write has set them. */
static bool follows(const struct ipv_use *read, const struct ipv_use *write)
{
    int64_t step = is_certain_write(write) && in_step(read, write) ? least_step(write->access) : 0;
    if (step == 0)
        return false;
    int64_t reach = lead(read, write, step) + read->access->bytes;
    return reach <= 0 || (reach <= write->access->bytes && write < read);
}

static void copy(char *to, const char *from, struct ipv_range range)
{
    size_t bytes = (size_t)(range.to - range.from);
    if (bytes < NON_TEMPORAL_FROM)
        memcpy(to + range.from, from + range.from, bytes);
    else /* its fence orders the streamed stores before the program's next loads and stores */
        pmem_memcpy(to + range.from, from + range.from, bytes, PMEM_F_MEM_NONTEMPORAL);
}

static void copy_set(char *to, const char *from, const struct ipv_ranges *set)
{
    for (struct ipv_runs runs = {.set = set}; ipv_runs_next(&runs);)
        copy(to, from, runs.run);
}

/* Whether a slot's reads can all use the consistent version, and gain by it. */
static bool reads_consistent(const struct ipv_array *array, const struct ipv_use *uses,
                             size_t count, int64_t slot)
{
    bool gains = false;
    for (const struct ipv_use *read = uses; read < uses + count; read++) {
        if (read->access->slot != slot)
            continue;
        if (is_write(read))
            return false;
        for (const struct ipv_use *write = uses; write < uses + count; write++)
            if (is_write(write) && !precedes(read, write))
                return false;
        upper_bound(&region, read);
        if (ipv_ranges_meet(&region, &array->fresh))
            return false;
        gains = gains || ipv_ranges_meet(&region, &array->stale);
    }
    return gains;
}

/* Adds to `needed` what a read in the working version must find there beforehand. */
static void need_for_read(const struct ipv_use *read, const struct ipv_use *uses, size_t count)
{
    upper_bound(&region, read);
    for (const struct ipv_use *write = uses; write < uses + count; write++)
        if (follows(read, write) && lower_bound(&missing, write, NULL, 0))
            ipv_ranges_remove(&region, &missing);
    ipv_ranges_add(&needed, &region);
}

/* Sets `covered` to what the kernel certainly writes, and `needed` to what else it may write. */
static void bound_writes(const struct ipv_use *uses, size_t count)
{
    covered.count = 0;
    needed.count = 0;
    for (const struct ipv_use *write = uses; write < uses + count; write++) {
        if (lower_bound(&region, write, uses, count)) {
            ipv_ranges_add(&covered, &region);
        } else if (is_write(write)) {
            upper_bound(&region, write);
            ipv_ranges_add(&needed, &region);
        }
    }
    ipv_ranges_remove(&needed, &covered);
}

/* Ghost cells are a few bytes that an iteration sets before it reads them. They go into the
 * consistent version, beside the interior that is read with them: a replay sets them again. */
static bool writes_ghosts(struct ipv_array *array)
{
    int64_t bytes = ipv_ranges_bytes(&covered) + ipv_ranges_bytes(&needed);
    if (bytes == 0 || is_large(array, array->ghost_bytes + bytes) || array->is_updated ||
        (array->iteration >= GHOST_TRIAL && !array->ghosts_help))
        return false;
    if (ipv_ranges_meet(&covered, &array->seen) || ipv_ranges_meet(&needed, &array->seen))
        return false;
    array->ghost_bytes += bytes;
    ipv_ranges_add(&covered, &needed);
    ipv_ranges_add(&array->stale, &covered);
    ipv_ranges_add(&array->ghosts, &covered);
    return true;
}

/* The paper's second special case: a large update that partly overlaps the earlier ones. */
static bool is_nonuniform(const struct ipv_array *array)
{
    if (array->fresh.count == 0)
        return false;
    ipv_ranges_intersect(&region, &covered, &array->fresh);
    int64_t again = ipv_ranges_bytes(&region);
    return is_large(array, again) && again < ipv_ranges_bytes(&covered);
}

static bool refuse(struct ipv_array *array, const char *reason)
{
    snprintf(array->reason, sizeof array->reason, "the traced iteration %s", reason);
    return false;
}

/* Notes the kernel's reads in `seen`. Only ghost writes ask, and they come before any update. */
static void note_reads(struct ipv_array *array, const struct ipv_use *uses, size_t count)
{
    for (const struct ipv_use *use = uses; use < uses + count && !array->is_updated; use++) {
        if (is_write(use))
            continue;
        upper_bound(&region, use);
        ipv_ranges_add(&array->seen, &region);
        if (array->ghost_bytes > 0 && is_large(array, use->hull.to - use->hull.from))
            array->ghosts_help = true;
    }
}

static void set_shifts(const struct ipv_array *array, const struct ipv_use *uses, size_t count,
                       const char *version, int64_t *shifts)
{
    for (size_t i = 0; i < count; i++)
        shifts[uses[i].access->slot] = (int64_t)((uintptr_t)version - (uintptr_t)array->original);
}

bool ipv_array_resolve(struct ipv_array *array, const struct ipv_use *uses, size_t count,
                       int64_t *shifts)
{
    static struct ipv_ranges uncertain;
    bool is_traced = array->iteration == 0;
    note_reads(array, uses, count);
    bound_writes(uses, count);
    if (writes_ghosts(array)) {
        set_shifts(array, uses, count, array->consistent, shifts);
        return true;
    }
    if (is_traced && is_nonuniform(array))
        return refuse(array, "updated it nonuniformly");

    uncertain.count = 0;
    ipv_ranges_add(&uncertain, &needed);
    for (const struct ipv_use *use = uses; use < uses + count; use++) {
        bool is_old = !is_write(use) && reads_consistent(array, uses, count, use->access->slot);
        set_shifts(array, use, 1, is_old ? array->consistent : array->working, shifts);
        if (!is_old && !is_write(use) && array->stale.count > 0)
            need_for_read(use, uses, count);
    }
    ipv_ranges_intersect(&missing, &needed, &array->stale);
    int64_t bytes = ipv_ranges_bytes(&missing);
    if (is_traced && 2 * (array->copied + bytes) > array->bytes)
        return refuse(array, "updated it conditionally, indirectly or out of order");

    copy_set(array->working, array->consistent, &missing);
    array->copied += bytes;
    ipv_ranges_remove(&array->stale, &missing);
    ipv_ranges_remove(&array->stale, &covered);
    ipv_ranges_add(&array->fresh, &covered);
    ipv_ranges_add(&array->fresh, &uncertain);
    array->is_updated |= array->fresh.count > 0;
    return true;
}

void ipv_array_received(struct ipv_array *array, const struct ipv_ranges *ranges,
                        const char *version)
{
    if (array->is_copied && version != array->original) {
        copy_set(array->original, version, ranges);
    } else if (version == array->consistent) {
        /* A kernel may have copied these bytes across before they arrived. */
        ipv_ranges_remove(&array->fresh, ranges);
        ipv_ranges_add(&array->stale, ranges);
    }
}

void ipv_array_copy_back(struct ipv_array *array)
{
    if (array->consistent != array->original)
        memcpy(array->original, array->consistent, (size_t)array->bytes);
    copy_set(array->original, array->working, &array->fresh);
}

bool ipv_array_complete(struct ipv_array *array)
{
    array->iteration++;
    if (!array->is_copied && !array->is_updated && array->consistent != array->original)
        return false;
    if (array->is_copied) {
        if (array->working)
            copy(array->working, array->original, (struct ipv_range){0, array->bytes});
        array->copied += array->bytes;
    } else {
        copy_set(array->working, array->consistent, &array->stale);
        array->copied += ipv_ranges_bytes(&array->stale);
    }
    return true;
}

void ipv_array_begin(struct ipv_array *array, char *consistent, char *working)
{
    if (working == array->consistent) {
        /* The versions have changed roles, and differ only in what was last written. */
        struct ipv_ranges spare = array->stale;
        array->stale = array->fresh;
        array->fresh = spare;
    } else if (working != array->working || consistent != array->consistent) {
        ipv_ranges_assign(&array->stale, 0, array->bytes);
    }
    array->fresh.count = 0;
    array->seen.count = 0;
    array->ghosts.count = 0;
    array->is_updated = false;
    array->ghost_bytes = 0;
    array->consistent = consistent;
    array->working = working;
}

void ipv_array_free(struct ipv_array *array)
{
    ipv_ranges_free(&array->fresh);
    ipv_ranges_free(&array->stale);
    ipv_ranges_free(&array->seen);
    ipv_ranges_free(&array->ghosts);
}
