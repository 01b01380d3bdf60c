/* Follows a loop's access paths through the program's memory, as it is when the loop starts. */
#include "loop.h"
#include "mappings.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An object of up to this size is searched for pointers, whatever the compiler takes it for. In a
 * larger one, some pair of indices might pass for an address. */
enum { ALWAYS_MIXED = 65536 };
/* More separate ranges, or elements, of one object are taken together with what lies between. */
enum { MAX_RANGES = 64, MAX_ELEMENTS = 4096 };

struct step {
    int64_t path;
    char *address;
    size_t number; /* of its object, or 0 */
};

struct walk {
    struct ipv_loop *loop;
    const struct ipv_effect *effects;
    uint64_t **digests; /* of each effect's input */
    size_t *firsts;     /* the effects of path p are those from firsts[p] to before firsts[p + 1] */
    int64_t paths;
    IPV_LIST(struct step) queue;
    uint64_t *seen; /* a set of hashes, by open addressing */
    size_t seen_count, seen_room;
};

static bool insert(uint64_t *set, size_t room, uint64_t hash)
{
    size_t i = hash & (room - 1);
    while (set[i] && set[i] != hash)
        i = (i + 1) & (room - 1);
    bool is_new = !set[i];
    set[i] = hash;
    return is_new;
}

/* Whether the walk has not yet asked about these three words. */
static bool is_first(struct walk *walk, int64_t what, const void *where, int64_t how)
{
    if (2 * walk->seen_count >= walk->seen_room) {
        size_t room = walk->seen_room ? 4 * walk->seen_room : 1024;
        uint64_t *larger = ipv_allocate(room * sizeof *larger);
        for (size_t i = 0; i < walk->seen_room; i++)
            if (walk->seen[i])
                insert(larger, room, walk->seen[i]);
        free(walk->seen);
        walk->seen = larger;
        walk->seen_room = room;
    }
    int64_t words[] = {what, (int64_t)(uintptr_t)where, how};
    bool is_new =
        insert(walk->seen, walk->seen_room, ipv_hash(words, sizeof words, 0) | 1ULL << 63);
    walk->seen_count += is_new;
    return is_new;
}

/* Objects are numbered in the order in which they are found, which is the same in every run. */
static struct ipv_reached *find_reached(struct ipv_loop *loop, const char *pointer)
{
    struct ipv_object object;
    if (!ipv_object_find_near((uintptr_t)pointer, &object))
        return NULL;
    if (!object.number) {
        object.number = loop->reached.count + 1;
        ipv_object_mark(object.start, object.number, false);
        IPV_APPEND(loop->reached, (struct ipv_reached){.object = object, .all_flags = -1});
    }
    return &loop->reached.at[object.number - 1];
}

static void follow(struct walk *walk, uint64_t *digest, int64_t path, char *pointer)
{
    const struct ipv_reached *reached = pointer ? find_reached(walk->loop, pointer) : NULL;
    ipv_digest_pointer(digest, pointer, reached ? &reached->object : NULL);
    if (pointer && path < walk->paths && is_first(walk, -1 - path, pointer, 0))
        IPV_APPEND(walk->queue, (struct step){path, pointer, reached ? reached->object.number : 0});
}

static void doubt(struct ipv_loop *loop, const struct ipv_effect *effect, const char *why)
{
    if (!*loop->doubt && !(effect->flags & IPV_TRUSTED))
        snprintf(loop->doubt, sizeof loop->doubt, "%s %s", effect->name, why);
}

static void add_range(struct ipv_ranges *set, const char *from, const char *to)
{
    struct ipv_strided run = {(int64_t)(uintptr_t)from, to - from, 0, 1};
    ipv_ranges_add(set, &(struct ipv_ranges){&run, 1, 0});
}

/* False if the set has been replaced by its hull. */
static bool add_within_limit(struct ipv_ranges *set, const char *from, const char *to)
{
    add_range(set, from, to);
    if (set->count <= MAX_RANGES)
        return true;
    struct ipv_range hull = ipv_ranges_hull(set);
    ipv_ranges_assign(set, hull.from, hull.to);
    return false;
}

/* Applies an effect to its elements from `from` to `to`. The first starts at `first`. */
static void apply(struct walk *walk, const struct ipv_effect *effect, size_t number, char *first,
                  char *from, char *to)
{
    struct ipv_loop *loop = walk->loop;
    struct ipv_reached *reached = &loop->reached.at[number - 1];
    uint64_t *digest = walk->digests[effect - walk->effects];
    int64_t flags = effect->flags;
    int64_t stride = effect->stride ? effect->stride : effect->bytes;
    bool is_mixed = (flags & IPV_MIXED) || reached->object.bytes <= ALWAYS_MIXED;
    reached->path = !reached->is_used || reached->path == effect->path ? effect->path : -1;
    reached->is_used = true;
    if ((flags & IPV_WRITES) && reached->object.kind != IPV_READ_ONLY) {
        reached->name = reached->name ? reached->name : effect->name;
        reached->all_flags &= flags;
        reached->is_mixed |= !add_within_limit(&reached->written, from, to) || is_mixed;
    }
    if (flags & IPV_CONSTANT)
        add_within_limit(&reached->assumed_constant, from, to);
    if ((flags & IPV_READS) && (stride <= effect->bytes || (to - from) / stride > MAX_ELEMENTS)) {
        if (!reached->is_hashed)
            ipv_digest_memory(digest, from, to, is_mixed);
        reached->is_hashed |= to - from == reached->object.bytes;
    } else if (flags & IPV_READS) {
        for (char *at = first; to - at >= effect->bytes; at += stride)
            ipv_digest_memory(digest, at, at + effect->bytes, is_mixed);
    }
    for (char *at = first, *pointer;
         (flags & (IPV_FOLLOWS | IPV_POINTERS)) && to - at >= (ptrdiff_t)sizeof at; at += stride) {
        memcpy(&pointer, at, sizeof pointer);
        if (flags & IPV_FOLLOWS)
            follow(walk, digest, effect->target, pointer);
        else
            IPV_APPEND(loop->pointer_slots,
                       (struct ipv_extent){effect->name, at, sizeof at, IPV_POINTER, NULL});
    }
}

/* The loop may never follow a pointer, so an address need not be valid. */
static void apply_outside_objects(struct walk *walk, const struct ipv_effect *effect, char *address)
{
    struct ipv_loop *loop = walk->loop;
    char *at = address + effect->offset;
    bool is_exact = effect->stride == 0;
    enum ipv_protection protection =
        ipv_mappings_protection((uintptr_t)(is_exact ? at : address), is_exact ? effect->bytes : 1);
    Dl_info library;
    if (protection == IPV_UNMAPPED || (!is_exact && ipv_array_at(loop, address, 1)))
        return;
    if (is_exact) {
        struct ipv_object object = {.start = at, .bytes = effect->bytes};
        object.kind = protection == IPV_WRITABLE ? IPV_SCALAR : IPV_READ_ONLY;
        IPV_APPEND(loop->reached, (struct ipv_reached){.object = object, .all_flags = -1});
        apply(walk, effect, loop->reached.count, at, at, at + effect->bytes);
    } else if (protection == IPV_WRITABLE || !dladdr(address, &library)) {
        doubt(loop, effect, "lies in memory of unknown size: name it in persist() or trust()");
    }
}

static void apply_in_object(struct walk *walk, const struct ipv_effect *effect, char *address,
                            struct ipv_object object)
{
    int64_t offset = address - object.start;
    int64_t from = effect->stride ? 0 : offset + effect->offset;
    int64_t to = effect->stride ? object.bytes : from + effect->bytes;
    if (effect->from < effect->to) {
        from = offset + effect->from;
        to = offset + effect->to;
    }
    if (!effect->stride && from < 0)
        return;
    from = from < 0 ? 0 : from;
    to = to > object.bytes ? object.bytes : to;
    int64_t first = from;
    if (effect->stride)
        first +=
            ((offset + effect->offset - from) % effect->stride + effect->stride) % effect->stride;
    /* The rows of one block have many addresses, from all of which an effect covers the same. */
    bool may_repeat = offset != 0 && effect->stride;
    if (from < to &&
        (!may_repeat || is_first(walk, effect - walk->effects, object.start + first, to)))
        apply(walk, effect, object.number, object.start + first, object.start + from,
              object.start + to);
}

static void visit(struct walk *walk, struct step step)
{
    struct ipv_loop *loop = walk->loop;
    struct ipv_object object =
        step.number ? loop->reached.at[step.number - 1].object : (struct ipv_object){0};
    for (size_t i = walk->firsts[step.path]; i < walk->firsts[step.path + 1]; i++) {
        const struct ipv_effect *effect = &walk->effects[i];
        if (effect->flags & IPV_PRINTS) {
            if (object.start && effect->stride == 0)
                IPV_APPEND(loop->streams, step.address + effect->offset);
        } else if (effect->flags & IPV_CALLS) {
            if (!object.start &&
                ipv_mappings_protection((uintptr_t)step.address, 1) == IPV_EXECUTABLE)
                doubt(loop, effect,
                      "points to a function that mpipmem-ipv did not compile: name it in trust() "
                      "if that keeps no data of its own");
        } else if (object.start) {
            apply_in_object(walk, effect, step.address, object);
        } else {
            apply_outside_objects(walk, effect, step.address);
        }
    }
}

/* MPI reads and writes these buffers in calls that do not name them. */
static void add_shared(struct ipv_loop *loop)
{
    const char *name = "a buffer of MPI's";
    size_t cursor = 0;
    ipv_inputs_digest(&loop->inputs, name);
    for (char *start; (start = ipv_object_next_shared(&cursor));) {
        struct ipv_reached *reached = find_reached(loop, start);
        reached->name = reached->name ? reached->name : name;
        reached->all_flags = 0;
        reached->is_mixed |= reached->object.bytes <= ALWAYS_MIXED;
        add_range(&reached->written, start, start + reached->object.bytes);
    }
}

void ipv_reach(struct ipv_loop *loop)
{
    size_t count = (size_t)loop->description->effect_count;
    struct walk walk = {.loop = loop, .effects = loop->description->effects};
    walk.paths = count ? walk.effects[count - 1].path + 1 : 0;
    walk.firsts = ipv_allocate((size_t)(walk.paths + 1) * sizeof *walk.firsts);
    walk.digests = ipv_allocate(count * sizeof *walk.digests);
    for (size_t i = 0; i < count; i++) {
        walk.digests[i] = ipv_inputs_digest(&loop->inputs, walk.effects[i].name);
        walk.firsts[walk.effects[i].path + 1]++;
    }
    for (int64_t path = 0; path < walk.paths; path++)
        walk.firsts[path + 1] += walk.firsts[path];

    for (const struct ipv_root *root = loop->roots.at; root < loop->roots.at + loop->roots.count;
         root++)
        follow(&walk, ipv_inputs_digest(&loop->inputs, root->name), root->path, root->address);
    for (size_t i = 0; i < walk.queue.count; i++)
        visit(&walk, walk.queue.at[i]);
    if (loop->description->flags & IPV_SHARES)
        add_shared(loop);
    free(walk.queue.at);
    free(walk.seen);
    free(walk.digests);
    free(walk.firsts);
}

void mpipmem_ipv_root(struct ipv_loop *loop, const char *name, int64_t path, char *address)
{
    struct ipv_root root = {.name = name, .path = path};
    root.address = address;
    IPV_APPEND(loop->roots, root);
}

void mpipmem_ipv_scratch(struct ipv_loop *loop, const char *address, int64_t bytes)
{
    if (address && bytes > 0)
        add_range(&loop->declared_scratch, address, address + bytes);
}
