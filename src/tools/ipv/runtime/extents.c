/* Packs a loop's extents for a commit, and restores them. */
#include "loop.h"

#include <libpmem.h>
#include <string.h>

/* Non-temporal stores pay for extents of this size, if all together would not fit the cache. */
enum { NON_TEMPORAL_EXTENT = 512, NON_TEMPORAL_TOTAL = 8 << 20 };

/* A pointer, in terms that another run of the program understands. Stored as it is. */
struct packed_pointer {
    enum { IS_NULL, IS_UNCHANGED, INTO_ARRAY, INTO_OBJECT } kind;
    uint32_t index;
    int64_t offset;
};

static size_t packed_size(const struct ipv_extent *extent)
{
    return extent->flags & IPV_POINTER ? sizeof(struct packed_pointer) : (size_t)extent->bytes;
}

size_t ipv_extents_size(const struct ipv_loop *loop)
{
    size_t bytes = 1;
    for (size_t i = 0; i < loop->extents.count; i++)
        bytes += packed_size(&loop->extents.at[i]);
    return bytes;
}

static bool pack_pointer(const struct ipv_loop *loop, const struct ipv_extent *extent, char *to)
{
    char *pointer;
    struct ipv_object object;
    memcpy(&pointer, extent->address, sizeof pointer);
    const struct ipv_array *array = ipv_array_at(loop, pointer, 1);
    struct packed_pointer packed = {IS_NULL, 0, 0};
    if (pointer == extent->first)
        packed.kind = IS_UNCHANGED;
    else if (array)
        packed = (struct packed_pointer){INTO_ARRAY, (uint32_t)(array - loop->arrays.at),
                                         pointer - array->original};
    else if (ipv_object_find_near((uintptr_t)pointer, &object) && object.number)
        packed = (struct packed_pointer){INTO_OBJECT, (uint32_t)object.number - 1,
                                         pointer - object.start};
    memcpy(to, &packed, sizeof packed);
    return !pointer || packed.kind != IS_NULL;
}

static void unpack_pointer(const struct ipv_loop *loop, const struct ipv_extent *extent,
                           const char *from)
{
    struct packed_pointer packed;
    memcpy(&packed, from, sizeof packed);
    char *pointer = packed.kind == IS_UNCHANGED ? extent->first : NULL;
    if (packed.kind == INTO_ARRAY && packed.index < loop->arrays.count)
        pointer = loop->arrays.at[packed.index].original + packed.offset;
    if (packed.kind == INTO_OBJECT && packed.index < loop->reached.count)
        pointer = loop->reached.at[packed.index].object.start + packed.offset;
    memcpy(extent->address, &pointer, sizeof pointer);
}

/* As a uintptr_t, a union or a copied structure may. */
static bool hides_a_pointer(const struct ipv_extent *extent)
{
    struct ipv_object object;
    uint64_t word;
    for (int64_t at = 0; extent->bytes <= 64 && at + 8 <= extent->bytes; at += 8) {
        memcpy(&word, extent->address + at, sizeof word);
        if (ipv_looks_like_address(word) && ipv_object_find(word, &object))
            return true;
    }
    return false;
}

const char *ipv_extents_pack(const struct ipv_loop *loop, char *packed)
{
    const char *unsaved = NULL;
    bool streams = loop->extent_bytes >= NON_TEMPORAL_TOTAL;
    for (const struct ipv_extent *extent = loop->extents.at;
         extent < loop->extents.at + loop->extents.count; packed += packed_size(extent++)) {
        bool is_pointer = extent->flags & IPV_POINTER;
        if (is_pointer ? !pack_pointer(loop, extent, packed) : hides_a_pointer(extent))
            unsaved = extent->name;
        if (!is_pointer && streams && extent->bytes >= NON_TEMPORAL_EXTENT)
            pmem_memcpy(packed, extent->address, (size_t)extent->bytes,
                        PMEM_F_MEM_NONTEMPORAL | PMEM_F_MEM_NODRAIN);
        else if (!is_pointer)
            memcpy(packed, extent->address, (size_t)extent->bytes);
    }
    if (streams)
        pmem_drain();
    return unsaved;
}

void ipv_extents_unpack(const struct ipv_loop *loop, const char *packed)
{
    for (const struct ipv_extent *extent = loop->extents.at;
         extent < loop->extents.at + loop->extents.count; packed += packed_size(extent++)) {
        if (extent->flags & IPV_POINTER)
            unpack_pointer(loop, extent, packed);
        else
            memcpy(extent->address, packed, (size_t)extent->bytes);
    }
}
