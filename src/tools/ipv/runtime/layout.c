/* Decides what a loop saves, and how: as arrays, which have versions of their own, or as extents.
 */
#include "loop.h"
#include "mappings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE = 64,
    MAX_ARRAYS = 32,        /* each one costs time in every kernel, and files in the store */
    MAX_ARRAYS_A_NAME = 8,  /* more are the rows of a grid */
    SMALL_REMAINDER = 65536 /* is saved without more ado */
};

static char *address_of(int64_t number)
{
    return (char *)(uintptr_t)number;
}

struct ipv_array *ipv_array_at(const struct ipv_loop *loop, const char *address, int64_t bytes)
{
    for (struct ipv_array *array = loop->arrays.at; array < loop->arrays.at + loop->arrays.count;
         array++)
        if ((uintptr_t)array->original < (uintptr_t)address + (uintptr_t)bytes &&
            (uintptr_t)address < (uintptr_t)array->original + (uintptr_t)array->bytes)
            return array;
    return NULL;
}

/* The versions keep the array's alignment within its object, which compiled code may rely on. */
size_t ipv_array_skew(const struct ipv_array *array)
{
    return (size_t)(array->original - array->object.start) % LINE;
}

/* The first word that `is_address` holds for, or `to`. */
static char *find_address(char *from, char *to, bool is_address(uint64_t))
{
    from += -(uintptr_t)from % sizeof(uint64_t);
    for (uint64_t word; to - from >= (ptrdiff_t)sizeof word; from += sizeof word) {
        memcpy(&word, from, sizeof word);
        if (is_address(word))
            return from;
    }
    return to;
}

static bool may_hold_address(char *from, char *to)
{
    return find_address(from, to, ipv_looks_like_address) != to;
}

/* Makes `array` cover an overlapping one as well, and removes that one. */
static void merge(struct ipv_loop *loop, struct ipv_array *array, struct ipv_array *other)
{
    char *end = array->original + array->bytes;
    if (other->original + other->bytes > end)
        end = other->original + other->bytes;
    if (other->original < array->original)
        array->original = other->original;
    array->bytes = end - array->original;
    array->name = other->name;
    array->is_copied |= other->is_copied;
    loop->arrays.count--;
    memmove(other, other + 1,
            (size_t)(loop->arrays.at + loop->arrays.count - other) * sizeof *other);
}

void mpipmem_ipv_array(struct ipv_loop *loop, const char *name, char *original, int64_t bytes,
                       int64_t flags)
{
    struct ipv_array array = {.name = name, .original = original, .bytes = bytes};
    bool is_known = ipv_object_find((uintptr_t)original, &array.object);
    bool is_aggregate = array.object.kind == IPV_AGGREGATE;
    ipv_inputs_digest(&loop->inputs, name);
    if (flags & IPV_IMPLIED) {
        array.original = array.object.start;
        array.bytes = array.object.bytes;
        if (!is_known || ipv_array_at(loop, array.original, array.bytes) ||
            may_hold_address(array.original, array.original + array.bytes))
            return;
    }
    if (!array.original || array.bytes <= 0)
        return;
    if (is_known && array.bytes > array.object.start + array.object.bytes - array.original)
        ipv_fail("%s: the section of %s runs past the end of its array", loop->location, name);
    array.is_copied = (flags & IPV_COPY) || !is_aggregate;
    for (struct ipv_array *other; (other = ipv_array_at(loop, array.original, array.bytes));)
        merge(loop, &array, other);
    if (array.is_copied)
        snprintf(array.reason, sizeof array.reason, "%s",
                 is_aggregate ? "as the compiler reported"
                              : "it is not from malloc, nor a declared array");
    IPV_APPEND(loop->arrays, array);
}

void mpipmem_ipv_extent(struct ipv_loop *loop, const char *name, char *address, int64_t bytes,
                        int64_t flags)
{
    struct ipv_extent extent = {name, address, bytes, flags, NULL};
    if (flags & IPV_POINTER)
        memcpy(&extent.first, address, sizeof extent.first);
    IPV_APPEND(loop->extents, extent);
}

void ipv_layout_widen(struct ipv_loop *loop)
{
    for (struct ipv_array *array = loop->arrays.at; array < loop->arrays.at + loop->arrays.count;
         array++) {
        char *start = array->object.start;
        char *end = start + array->object.bytes;
        char *after = array->original + array->bytes;
        if (!start || array->object.bytes > array->bytes + array->bytes / 2 ||
            (start < array->original && ipv_array_at(loop, start, array->original - start)) ||
            (after < end && ipv_array_at(loop, after, end - after)) ||
            may_hold_address(start, array->original) || may_hold_address(after, end))
            continue;
        array->original = start;
        array->bytes = end - start;
    }
}

static int compare_extents(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct ipv_extent *)left)->address;
    uintptr_t b = (uintptr_t)((const struct ipv_extent *)right)->address;
    return (a > b) - (a < b);
}

/* The first place, from `from` on, where the loop may store a pointer; or `to`. */
static char *find_pointer_slot(const struct ipv_loop *loop, char *from, char *to)
{
    size_t low = 0;
    for (size_t high = loop->pointer_slots.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)loop->pointer_slots.at[middle].address < (uintptr_t)from)
            low = middle + 1;
        else
            high = middle;
    }
    char *slot = low < loop->pointer_slots.count ? loop->pointer_slots.at[low].address : to;
    return (uintptr_t)slot + sizeof slot <= (uintptr_t)to ? slot : to;
}

static char *find_pointer(const struct ipv_loop *loop, const struct ipv_reached *reached,
                          char *from, char *to)
{
    char *slot = find_pointer_slot(loop, from, to);
    return reached->is_mixed ? find_address(from, slot, ipv_is_address) : slot;
}

static bool is_grid(struct ipv_loop *loop, const char *name)
{
    size_t objects = 0;
    for (size_t i = 0; i < loop->grids.count; i++)
        if (loop->grids.at[i] == name)
            return true;
    for (size_t i = 0; i < loop->reached.count; i++)
        objects += loop->reached.at[i].name == name;
    if (objects > MAX_ARRAYS_A_NAME)
        IPV_APPEND(loop->grids, name);
    return objects > MAX_ARRAYS_A_NAME;
}

/* Pointers get extents of their own, since they must be translated. */
static void save(struct ipv_loop *loop, const struct ipv_reached *reached, char *from, char *to)
{
    if (to - from == reached->object.bytes && to - from > IPV_SMALL &&
        reached->object.kind == IPV_AGGREGATE && find_pointer(loop, reached, from, to) == to &&
        loop->arrays.count < MAX_ARRAYS && !is_grid(loop, reached->name)) {
        mpipmem_ipv_array(loop, reached->name, from, to - from, loop->describes_all ? 0 : IPV_COPY);
        return;
    }
    for (char *pointer; from < to; from = pointer + sizeof pointer) {
        pointer = find_pointer(loop, reached, from, to);
        if (from < pointer)
            mpipmem_ipv_extent(loop, reached->name, from, pointer - from,
                               reached->is_hashed ? IPV_CHECKED : 0);
        if (pointer < to)
            mpipmem_ipv_extent(loop, reached->name, pointer, sizeof pointer, IPV_POINTER);
    }
}

static uint64_t digest_of(struct ipv_range range)
{
    return ipv_hash(address_of(range.from), (size_t)(range.to - range.from), 0);
}

/* A section is often a small part of an array that was declared for the largest problem. */
static void add_remainder(struct ipv_loop *loop, const char *name, struct ipv_range range)
{
    IPV_APPEND(loop->remainders, (struct ipv_remainder){name, range, digest_of(range)});
}

const char *ipv_layout_changed_remainder(const struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->remainders.count; i++)
        if (digest_of(loop->remainders.at[i].range) != loop->remainders.at[i].digest)
            return loop->remainders.at[i].name;
    return NULL;
}

static void add_written(struct ipv_loop *loop, struct ipv_reached *reached, size_t named_arrays,
                        bool finds_scratch)
{
    int64_t named_bytes = 0;
    for (const struct ipv_array *array = loop->arrays.at; array < loop->arrays.at + named_arrays;
         array++) {
        struct ipv_strided run = {(int64_t)(uintptr_t)array->original, array->bytes, 0, 1};
        ipv_ranges_remove(&reached->written, &(struct ipv_ranges){&run, 1, 0});
        named_bytes += array->object.start == reached->object.start ? array->bytes : 0;
    }
    ipv_ranges_remove(&reached->written, &loop->declared_scratch);
    int64_t bytes = ipv_ranges_bytes(&reached->written);
    if (finds_scratch && (reached->all_flags & IPV_SCRATCH) && reached->path >= 0 &&
        bytes > IPV_SMALL)
        return;
    bool is_remainder =
        (reached->all_flags & IPV_NAMED) && named_bytes > 0 && bytes > SMALL_REMAINDER;
    for (struct ipv_runs runs = {.set = &reached->written}; ipv_runs_next(&runs);) {
        if (is_remainder)
            add_remainder(loop, reached->name, runs.run);
        else
            save(loop, reached, address_of(runs.run.from), address_of(runs.run.to));
    }
    ipv_object_mark(reached->object.start, reached->object.number, true);
}

static void add_to_layout(struct ipv_loop *loop, const char *name, int64_t bytes, int64_t kind)
{
    uint64_t *layout = &loop->inputs.problem.layout;
    *layout = ipv_hash(name, strlen(name), *layout);
    ipv_digest_word(layout, (uint64_t)(2 * bytes + kind));
}

/* What is saved is an input too: an iteration may leave some of it as it began. */
static void hash_saved(struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->arrays.count; i++) {
        const struct ipv_array *array = &loop->arrays.at[i];
        add_to_layout(loop, array->name, array->bytes, array->is_copied);
        struct ipv_object object;
        if (ipv_object_find((uintptr_t)array->original, &object) && object.number &&
            loop->reached.at[object.number - 1].is_hashed)
            continue;
        ipv_digest_memory(ipv_inputs_digest(&loop->inputs, array->name), array->original,
                          array->original + array->bytes, false);
    }
    for (size_t i = 0; i < loop->extents.count; i++) {
        const struct ipv_extent *extent = &loop->extents.at[i];
        add_to_layout(loop, extent->name, extent->bytes, extent->flags & IPV_POINTER);
        if (extent->flags & IPV_CHECKED)
            continue;
        struct ipv_object object;
        uint64_t *digest = ipv_inputs_digest(&loop->inputs, extent->name);
        if (extent->flags & IPV_POINTER)
            ipv_digest_pointer(digest, extent->first,
                               ipv_object_find_near((uintptr_t)extent->first, &object) ? &object
                                                                                       : NULL);
        else
            ipv_digest_memory(digest, extent->address, extent->address + extent->bytes, false);
    }
}

void ipv_layout(struct ipv_loop *loop)
{
    size_t named_arrays = loop->arrays.count;
    bool finds_scratch = true; /* unless an alias has misled the compiler */
    for (size_t i = 0; i < loop->reached.count && finds_scratch; i++)
        finds_scratch =
            !ipv_ranges_meet(&loop->reached.at[i].written, &loop->reached.at[i].assumed_constant);
    if (loop->pointer_slots.count > 0)
        qsort(loop->pointer_slots.at, loop->pointer_slots.count, sizeof *loop->pointer_slots.at,
              compare_extents);
    for (size_t i = 0; i < loop->reached.count; i++)
        if (loop->reached.at[i].name)
            add_written(loop, &loop->reached.at[i], named_arrays, finds_scratch);
    hash_saved(loop);
}

void ipv_layout_free(struct ipv_loop *loop)
{
    for (struct ipv_reached *reached = loop->reached.at;
         reached < loop->reached.at + loop->reached.count; reached++) {
        ipv_object_mark(reached->object.start, 0, false);
        ipv_ranges_free(&reached->written);
        ipv_ranges_free(&reached->assumed_constant);
    }
    for (size_t i = 0; i < loop->arrays.count; i++)
        ipv_array_free(&loop->arrays.at[i]);
    ipv_ranges_free(&loop->declared_scratch);
    free((void *)loop->grids.at);
    free(loop->roots.at);
    free(loop->reached.at);
    free(loop->pointer_slots.at);
    free((void *)loop->streams.at);
    free(loop->arrays.at);
    free(loop->extents.at);
    free(loop->remainders.at);
}
