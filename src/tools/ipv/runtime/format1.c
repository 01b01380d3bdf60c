/* Resumes from a state of format 1, which is named FILE-LINE-EXECUTION-LEADER-RANKS.
 *
 * Such a state does not describe itself. It has one hash of the source text and the inputs, its
 * "identity", and scalars in an order that only the compiler knows. So compiler/format1_*.cpp
 * describe each loop a second time, and all here must go on computing exactly what it does now. */
#include "loop.h"
#include "mappings.h"

#include "state/inspect.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FORMAT = 1, FIRST_PAGE = 4096 };

struct input {
    int64_t word, kind;
};

/* Under the key "loop". The extents follow under "cells", and the arrays under "array0" and so on.
 */
struct header {
    uint64_t identity, is_resumable;
};

struct packed_pointer {
    enum { NOWHERE, INTO_ARRAY, AS_EXTENT_BEGAN } kind;
    uint32_t index;
    int64_t offset;
};

struct ipv_format1 {
    struct ipv_loop loop; /* its arrays, extents and state */
    uint64_t source_hash;
    IPV_LIST(struct input) inputs;
    struct header header;
};

/* ---- The description ---- */

struct ipv_loop *mpipmem_ipv_format1(struct ipv_loop *loop, int64_t source_hash)
{
    struct ipv_format1 *old = loop->format1 = ipv_allocate(sizeof *old);
    old->loop.location = loop->location;
    old->source_hash = (uint64_t)source_hash;
    for (size_t i = 0; i < loop->arrays.count; i++)
        IPV_APPEND(old->loop.arrays, loop->arrays.at[i]);
    return &old->loop;
}

void mpipmem_ipv_format1_input(struct ipv_loop *old, int64_t word, int64_t kind)
{
    IPV_APPEND(((struct ipv_format1 *)old)->inputs, (struct input){word, kind});
}

static bool find_variable(uintptr_t address, struct ipv_object *object)
{
    return ipv_object_find(address, object) && object->kind != IPV_READ_ONLY;
}

static bool is_writable(const char *address, int64_t bytes)
{
    struct ipv_object object;
    if (find_variable((uintptr_t)address, &object))
        return bytes <= object.start + object.bytes - address;
    ipv_mappings_forget();
    return address >= (const char *)&object &&
           ipv_mappings_protection((uintptr_t)address, bytes) == IPV_WRITABLE;
}

char *mpipmem_ipv_format1_peek(char *const *address)
{
    return is_writable((const char *)address, sizeof *address) ? *address : NULL;
}

void mpipmem_ipv_format1_extent(struct ipv_loop *old, char *address, int64_t bytes, int64_t flags)
{
    if ((uintptr_t)address >= FIRST_PAGE && (!(flags & IPV_GUESSED) || is_writable(address, bytes)))
        mpipmem_ipv_extent(old, "", address, bytes, flags);
}

/* ---- The layout ---- */

/* If the loop moves a pointer to a named array, it may swap it with one that is not named. */
static void add_swap_partners(struct ipv_loop *old)
{
    const struct ipv_extent *end = old->extents.at + old->extents.count;
    for (const struct ipv_extent *moved = old->extents.at; moved < end; moved++) {
        const struct ipv_array *named = ipv_array_at(old, moved->first, 1);
        if (!named || (moved->flags & IPV_GUESSED))
            continue;
        int64_t bytes = named->object.bytes;
        int64_t flags = IPV_IMPLIED | (named->is_copied ? IPV_COPY : 0);
        struct ipv_object object;
        for (const struct ipv_extent *other = old->extents.at; other < end; other++)
            if (!(other->flags & IPV_GUESSED) && find_variable((uintptr_t)other->first, &object) &&
                object.bytes == bytes)
                mpipmem_ipv_array(old, "", object.start, 0, flags);
    }
}

/* Leaves out of each extent what an array covers. */
static void trim_extents(struct ipv_loop *old)
{
    size_t kept = 0;
    for (size_t i = 0; i < old->extents.count; i++) {
        struct ipv_extent extent = old->extents.at[i];
        const struct ipv_array *array = ipv_array_at(old, extent.address, extent.bytes);
        if (!array) {
            old->extents.at[kept++] = extent;
            continue;
        }
        char *after = array->original + array->bytes;
        char *end = extent.address + extent.bytes;
        if (extent.address < array->original)
            mpipmem_ipv_format1_extent(old, extent.address, array->original - extent.address,
                                       extent.flags);
        if (end > after)
            mpipmem_ipv_format1_extent(old, after, end - after, extent.flags);
    }
    old->extents.count = kept;
}

/* ---- The identity ---- */

struct walk {
    XXH3_state_t hash;
    struct ipv_ranges visited; /* addresses */
    IPV_LIST(uintptr_t) queue; /* addresses found in linked objects */
};

static void hash_word(struct walk *walk, uint64_t word)
{
    XXH3_64bits_update(&walk->hash, &word, sizeof word);
}

/* In a linked object, hashes the bytes between the words that may be addresses, and queues those.
 */
static void hash_object(struct walk *walk, uintptr_t address, bool is_linked)
{
    struct ipv_object object;
    if (!find_variable(address, &object))
        return;
    int64_t start = (int64_t)(uintptr_t)object.start;
    const struct ipv_ranges whole = {&(struct ipv_strided){start, object.bytes, 0, 1}, 1, 0};
    hash_word(walk, (uint64_t)((int64_t)address - start));
    if (ipv_ranges_meet(&walk->visited, &whole))
        return;
    ipv_ranges_add(&walk->visited, &whole);
    const char *from = object.start;
    const char *to = from + object.bytes;
    const char *at = from + -(uintptr_t)from % sizeof(uint64_t);
    for (uint64_t word; is_linked && to - at >= (ptrdiff_t)sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        if (!ipv_looks_like_address(word))
            continue;
        XXH3_64bits_update(&walk->hash, from, (size_t)(at - from));
        from = at + sizeof word;
        IPV_APPEND(walk->queue, word);
    }
    XXH3_64bits_update(&walk->hash, from, (size_t)(to - from));
}

static uint64_t identity(const struct ipv_format1 *old)
{
    struct walk walk = {0};
    XXH3_64bits_reset(&walk.hash);
    hash_word(&walk, FORMAT);
    hash_word(&walk, old->source_hash);
    for (size_t i = 0; i < old->loop.arrays.count; i++) {
        const struct ipv_array *array = &old->loop.arrays.at[i];
        hash_word(&walk, (uint64_t)array->bytes * 2 + array->is_copied);
        XXH3_64bits_update(&walk.hash, array->original, (size_t)array->bytes);
    }
    for (size_t i = 0; i < old->loop.extents.count; i++)
        hash_word(&walk, (uint64_t)old->loop.extents.at[i].bytes);
    for (size_t i = 0; i < old->inputs.count; i++) {
        struct input input = old->inputs.at[i];
        if (input.kind == IPV_VALUE)
            hash_word(&walk, (uint64_t)input.word);
        else
            hash_object(&walk, (uintptr_t)input.word, input.kind == IPV_LINKED);
    }
    for (size_t i = 0; i < walk.queue.count; i++)
        hash_object(&walk, walk.queue.at[i], true);
    ipv_ranges_free(&walk.visited);
    free(walk.queue.at);
    return XXH3_64bits_digest(&walk.hash);
}

/* ---- Restoring ---- */

static void restore_extents(const struct ipv_loop *old)
{
    size_t bytes = ipv_extents_size(old);
    char *buffer = ipv_allocate(bytes);
    const char *from = buffer;
    ipv_check(old, mpipmem_state_add(old->state, "cells", buffer, bytes));
    for (const struct ipv_extent *extent = old->extents.at;
         extent < old->extents.at + old->extents.count; extent++) {
        struct packed_pointer packed;
        char *pointer = NULL;
        size_t size = extent->flags & IPV_POINTER ? sizeof packed : (size_t)extent->bytes;
        memcpy(extent->flags & IPV_POINTER ? (char *)&packed : extent->address, from, size);
        from += size;
        if (!(extent->flags & IPV_POINTER))
            continue;
        if (packed.kind == INTO_ARRAY && packed.index < old->arrays.count)
            pointer = old->arrays.at[packed.index].original + packed.offset;
        if (packed.kind == AS_EXTENT_BEGAN && packed.index < old->extents.count)
            pointer = old->extents.at[packed.index].first + packed.offset;
        memcpy(extent->address, &pointer, sizeof pointer);
    }
    free(buffer);
}

static void restore_array(const struct ipv_loop *old, struct ipv_array *array)
{
    size_t bytes = (size_t)array->bytes;
    size_t skew = ipv_array_skew(array);
    snprintf(array->key, sizeof array->key, "array%td", array - old->arrays.at);
    if (array->is_copied) {
        ipv_check(old, mpipmem_state_add(old->state, array->key, array->original, bytes));
        return;
    }
    ipv_check(old, mpipmem_state_alloc_pair(old->state, array->key, bytes + skew, &array->pair_old,
                                            &array->pair_new));
    memcpy(array->original, (char *)array->pair_old + skew, bytes);
}

static void note_version(const char *name, int64_t version, const void *data, size_t bytes,
                         void *context)
{
    (void)data;
    (void)bytes;
    char *wanted = context; /* its last byte is the answer */
    if (version > 0 && strcmp(name, wanted) == 0)
        wanted[IPV_NAME_SIZE - 1] = true;
}

/* Collective. Opening a state would create it. */
static bool exists(const struct ipv_loop *loop, char name[IPV_NAME_SIZE])
{
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(loop->comm, &rank);
    MPI_Comm_size(loop->comm, &ranks);
    snprintf(name, IPV_NAME_SIZE, "%.80s-%" PRId64 "-%" PRId64 "-%d", loop->location,
             loop->execution, loop->leader, ranks);
    for (char *colon; (colon = strchr(name, ':'));)
        *colon = '-';
    if (rank == 0 || rank == ranks - 1)
        mpipmem_state_inspect(name, "loop", note_version, name);
    int found = name[IPV_NAME_SIZE - 1] != 0;
    MPI_Allreduce(MPI_IN_PLACE, &found, 1, MPI_INT, MPI_LOR, loop->comm);
    return found;
}

/* Collective. Leaves the state open if it holds this problem. */
static bool open_if_same(struct ipv_format1 *format1, MPI_Comm comm, const char *name)
{
    struct ipv_loop *old = &format1->loop;
    if (mpipmem_state_open(comm, name, MPI_INFO_NULL, &old->state) != MPI_SUCCESS)
        return false;
    ipv_layout_widen(old);
    add_swap_partners(old);
    trim_extents(old);
    ipv_check(old, mpipmem_state_add(old->state, "loop", &format1->header, sizeof format1->header));
    int is_same = format1->header.is_resumable && format1->header.identity == identity(format1);
    MPI_Allreduce(MPI_IN_PLACE, &is_same, 1, MPI_INT, MPI_LAND, comm);
    if (!is_same)
        ipv_check(old, mpipmem_state_close(&old->state));
    return is_same;
}

int64_t ipv_format1_restore(struct ipv_loop *loop)
{
    char name[IPV_NAME_SIZE] = "";
    char line[IPV_NAME_SIZE + IPV_MESSAGE_SIZE];
    int64_t version = 0;
    if (!exists(loop, name))
        return 0;
    if (!loop->format1 || !open_if_same(loop->format1, loop->comm, name)) {
        snprintf(line, sizeof line,
                 "starting afresh, and leaving %s, which is in format 1: this build cannot show "
                 "that it has the same source and inputs. The build that stored it can resume it",
                 name);
        ipv_say_once(loop, line);
        return 0;
    }
    struct ipv_loop *old = &loop->format1->loop;
    ipv_check(old, mpipmem_state_version(old->state, &version));
    for (size_t i = 0; i < old->arrays.count; i++)
        restore_array(old, &old->arrays.at[i]);
    restore_extents(old);
    return version;
}

void ipv_format1_drop(struct ipv_loop *loop)
{
    if (loop->format1 && loop->format1->loop.state)
        ipv_check(loop, mpipmem_state_drop(&loop->format1->loop.state));
}

void ipv_format1_free(struct ipv_loop *loop)
{
    if (!loop->format1)
        return;
    ipv_layout_free(&loop->format1->loop);
    free(loop->format1->inputs.at);
    free(loop->format1);
}
