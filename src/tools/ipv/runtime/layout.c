/* What a loop saves: its arrays, and the cells that hold its counter and other scalars. */
#include "loop.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_PAGE = 4096 };

/* A pointer, in terms that another run of the program understands. */
struct packed_pointer {
    enum { NOWHERE, INTO_ARRAY, AS_CELL_BEGAN } kind;
    uint32_t index;
    int64_t offset;
};

static bool overlap(const char *a, int64_t a_bytes, const char *b, int64_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + (uintptr_t)b_bytes &&
           (uintptr_t)b < (uintptr_t)a + (uintptr_t)a_bytes;
}

struct ipv_array *ipv_array_at(const struct ipv_loop *loop, const char *address, int64_t bytes)
{
    for (size_t i = 0; i < loop->array_count; i++)
        if (overlap(loop->arrays[i].home, loop->arrays[i].bytes, address, bytes))
            return &loop->arrays[i];
    return NULL;
}

static bool holds_an_address(const char *from, const char *to)
{
    from += -(uintptr_t)from % sizeof(uint64_t);
    for (uint64_t word; to - from >= (ptrdiff_t)sizeof word; from += sizeof word) {
        memcpy(&word, from, sizeof word);
        if (ipv_looks_like_address(word))
            return true;
    }
    return false;
}

/* Makes `array` cover an overlapping one as well, and removes that one. */
static void absorb(struct ipv_loop *loop, struct ipv_array *array, struct ipv_array *other)
{
    char *end = array->home + array->bytes;
    if (other->home + other->bytes > end)
        end = other->home + other->bytes;
    if (other->home < array->home)
        array->home = other->home;
    array->bytes = end - array->home;
    array->name = other->name;
    array->is_copied |= other->is_copied;
    loop->array_count--;
    memmove(other, other + 1, (size_t)(loop->arrays + loop->array_count - other) * sizeof *other);
}

void mpipmem_ipv_array(struct ipv_loop *loop, const char *name, char *home, int64_t bytes,
                       int64_t flags)
{
    struct ipv_array array = {.name = name, .home = home, .bytes = bytes};
    bool is_known = ipv_object_find((uintptr_t)home, &array.object);
    if (flags & IPV_IMPLIED) {
        array.home = array.object.start;
        array.bytes = array.object.bytes;
        if (ipv_array_at(loop, array.home, array.bytes))
            return;
        if (!is_known || holds_an_address(array.home, array.home + array.bytes)) {
            if (home)
                fprintf(stderr, "mpipmem-ipv: %s: %s is not saved: name it in the pragma\n",
                        loop->place, name);
            return;
        }
    }
    if (!array.home || array.bytes <= 0)
        return;
    if (is_known && array.bytes > array.object.start + array.object.bytes - array.home)
        ipv_fail("%s: the section of %s runs past the end of its array", loop->place, name);
    array.is_copied = (flags & IPV_COPY) || !array.object.is_aggregate;
    for (struct ipv_array *other; (other = ipv_array_at(loop, array.home, array.bytes));)
        absorb(loop, &array, other);
    if (array.is_copied)
        snprintf(array.reason, sizeof array.reason, "%s",
                 array.object.is_aggregate ? "as the compiler reported"
                                           : "it is not from malloc, nor a declared array");
    loop->arrays = ipv_reserve(loop->arrays, &loop->array_capacity, loop->array_count + 1,
                               sizeof *loop->arrays);
    loop->arrays[loop->array_count++] = array;
}

void mpipmem_ipv_cell(struct ipv_loop *loop, char *address, int64_t bytes, int64_t flags)
{
    if ((uintptr_t)address < FIRST_PAGE ||
        ((flags & IPV_GUESSED) && !ipv_is_writable(address, bytes)))
        return;
    struct ipv_cell cell = {address, bytes, flags, NULL};
    if (flags & IPV_POINTER)
        memcpy(&cell.first, address, sizeof cell.first);
    loop->cells =
        ipv_reserve(loop->cells, &loop->cell_capacity, loop->cell_count + 1, sizeof *loop->cells);
    loop->cells[loop->cell_count++] = cell;
}

/* A section that leaves out only ghost cells or padding grows to its whole object. */
static void widen(const struct ipv_loop *loop, struct ipv_array *array)
{
    char *start = array->object.start;
    char *end = start + array->object.bytes;
    char *after = array->home + array->bytes;
    if (!start || array->object.bytes > array->bytes + array->bytes / 2 ||
        (start < array->home && ipv_array_at(loop, start, array->home - start)) ||
        (after < end && ipv_array_at(loop, after, end - after)) ||
        holds_an_address(start, array->home) || holds_an_address(after, end))
        return;
    array->home = start;
    array->bytes = end - start;
}

/* If the loop moves a pointer to a named array, it may swap it with one that is not named. */
static void imply_swap_partners(struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->cell_count; i++) {
        const struct ipv_array *named = ipv_array_at(loop, loop->cells[i].first, 1);
        if (!named || (loop->cells[i].flags & IPV_GUESSED))
            continue;
        int64_t bytes = named->object.bytes;
        int64_t flags = IPV_IMPLIED | (named->is_copied ? IPV_COPY : 0);
        for (size_t j = 0; j < loop->cell_count; j++) {
            struct ipv_object object;
            if (!(loop->cells[j].flags & IPV_GUESSED) &&
                ipv_object_find((uintptr_t)loop->cells[j].first, &object) && object.bytes == bytes)
                mpipmem_ipv_array(loop, "(swapped)", object.start, 0, flags);
        }
    }
}

static size_t packed_size(const struct ipv_cell *cell)
{
    return cell->flags & IPV_POINTER ? sizeof(struct packed_pointer) : (size_t)cell->bytes;
}

/* Leaves out of each cell what an array covers. */
static void trim_cells(struct ipv_loop *loop)
{
    size_t kept = 0;
    for (size_t i = 0; i < loop->cell_count; i++) {
        struct ipv_cell cell = loop->cells[i];
        const struct ipv_array *array = ipv_array_at(loop, cell.address, cell.bytes);
        if (!array) {
            loop->cells[kept++] = cell;
            continue;
        }
        char *after = array->home + array->bytes;
        if (cell.address < array->home)
            mpipmem_ipv_cell(loop, cell.address, array->home - cell.address, cell.flags);
        if (cell.address + cell.bytes > after)
            mpipmem_ipv_cell(loop, after, cell.address + cell.bytes - after, cell.flags);
    }
    loop->cell_count = kept;
}

size_t ipv_layout(struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->array_count; i++)
        widen(loop, &loop->arrays[i]);
    imply_swap_partners(loop);
    trim_cells(loop);
    size_t bytes = 1;
    size_t capacity = 0;
    for (size_t i = 0; i < loop->cell_count; i++)
        bytes += packed_size(&loop->cells[i]);
    loop->packed_cells = memset(ipv_reserve(NULL, &capacity, bytes, 1), 0, bytes);
    return bytes;
}

static bool pack_pointer(const struct ipv_loop *loop, const struct ipv_cell *cell,
                         struct packed_pointer *packed)
{
    char *pointer;
    memcpy(&pointer, cell->address, sizeof pointer);
    *packed = (struct packed_pointer){NOWHERE, 0, 0};
    if (!pointer)
        return true;
    const struct ipv_array *array = ipv_array_at(loop, pointer, 1);
    if (array) {
        *packed = (struct packed_pointer){INTO_ARRAY, (uint32_t)(array - loop->arrays),
                                          pointer - array->home};
        return true;
    }
    if (ipv_array_at(loop, cell->first, 1) && !ipv_array_at(loop, pointer - 1, 1))
        return false; /* a named array has been exchanged for memory that is not saved */
    for (size_t i = 0; i < loop->cell_count; i++) {
        char *first = loop->cells[i].first;
        struct ipv_object object;
        if (first == pointer || (first && ipv_object_find((uintptr_t)first, &object) &&
                                 overlap(object.start, object.bytes + 1, pointer, 1))) {
            *packed = (struct packed_pointer){AS_CELL_BEGAN, (uint32_t)i, pointer - first};
            return true;
        }
    }
    return false;
}

static char *unpack_pointer(const struct ipv_loop *loop, struct packed_pointer packed)
{
    if (packed.kind == INTO_ARRAY && packed.index < loop->array_count)
        return loop->arrays[packed.index].home + packed.offset;
    if (packed.kind == AS_CELL_BEGAN && packed.index < loop->cell_count)
        return loop->cells[packed.index].first + packed.offset;
    return NULL;
}

/* As a uintptr_t or a union may. */
static bool hides_a_pointer(const struct ipv_cell *cell)
{
    uint64_t word = 0;
    struct ipv_object object;
    if (cell->bytes == sizeof word)
        memcpy(&word, cell->address, sizeof word);
    return ipv_looks_like_address(word) && ipv_object_find(word, &object);
}

bool ipv_cells_pack(struct ipv_loop *loop)
{
    bool is_resumable = true;
    char *packed = loop->packed_cells;
    for (const struct ipv_cell *cell = loop->cells; cell < loop->cells + loop->cell_count; cell++) {
        struct packed_pointer pointer;
        if (cell->flags & IPV_POINTER) {
            is_resumable &= pack_pointer(loop, cell, &pointer);
            memcpy(packed, &pointer, sizeof pointer);
        } else {
            memcpy(packed, cell->address, (size_t)cell->bytes);
            is_resumable &= !hides_a_pointer(cell);
        }
        packed += packed_size(cell);
    }
    return is_resumable;
}

void ipv_cells_unpack(const struct ipv_loop *loop)
{
    const char *packed = loop->packed_cells;
    for (const struct ipv_cell *cell = loop->cells; cell < loop->cells + loop->cell_count; cell++) {
        if (cell->flags & IPV_POINTER) {
            struct packed_pointer pointer;
            memcpy(&pointer, packed, sizeof pointer);
            char *value = unpack_pointer(loop, pointer);
            memcpy(cell->address, &value, sizeof value);
        } else {
            memcpy(cell->address, packed, (size_t)cell->bytes);
        }
        packed += packed_size(cell);
    }
}
