#include "store/set/parity/header.h"

#include "core/base/error.h"
#include "store/set/pages.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "MPMSETPY"
enum { FORMAT = 1 };

_Static_assert(sizeof(struct store_parity_header) == 56, "stored as it is");
_Static_assert(sizeof(struct store_parity_member) == 64, "stored as it is");

/* Where the entries of member `end` start. */
static size_t offset_of(uint32_t count, const struct store_parity_member members[], uint32_t end)
{
    size_t bytes = sizeof(struct store_parity_header) + count * sizeof *members;
    for (uint32_t i = 0; i < end; i++)
        bytes += members[i].entries * sizeof(struct store_entry);
    return bytes;
}

struct store_entry *store_parity_header_entries(const struct store_parity_header *header,
                                                int member)
{
    return (struct store_entry *)((char *)header +
                                  offset_of(header->members, header->member, member));
}

size_t store_parity_header_size(const struct store_parity_header *header)
{
    return store_page_count(header->record.bytes) * STORE_PAGE;
}

int store_parity_header_find(const struct store_parity_header *header, int rank)
{
    int member = (int)header->members - 1;
    while (member >= 0 && header->member[member].rank != (uint32_t)rank)
        member--;
    return member;
}

struct store_entry store_parity_header_entry(const struct store_parity_header *header, int member)
{
    return (struct store_entry){
        .key = {header->stamp, header->layer},
        .bytes = store_parity_header_size(header) + header->parities * header->rows * STORE_PAGE,
        .first = header->member[member].version.number,
        .last = header->member[member].version.number,
        .flags = STORE_ENTRY_SUMMED | STORE_ENTRY_PARITY,
        .label = "parity",
    };
}

int store_parity_header_make(const struct store_parity_header *shape,
                             const struct store_parity_member members[],
                             struct store_parity_header **header)
{
    size_t bytes = offset_of(shape->members, members, shape->members);
    *header = NULL;
    if (bytes > CORE_GIB)
        return core_fail(MPI_ERR_NO_SPACE, "a parity group has too many objects: lower pmem_group");
    struct store_parity_header *made = *header = calloc(store_page_count(bytes), STORE_PAGE);
    if (!made)
        return core_fail_memory();
    *made = *shape;
    made->record.bytes = bytes;
    memcpy(made->member, members, made->members * sizeof *members);
    uint64_t most = 0, lanes = made->members - made->parities;
    for (uint32_t i = 0; i < made->members; i++)
        most = CORE_MAX(most, members[i].pages);
    made->rows = (most + lanes - 1) / lanes;
    return 0;
}

void store_parity_header_seal(struct store_parity_header *header)
{
    store_record_seal(&header->record, MAGIC, FORMAT, header->record.bytes);
}

static bool member_makes_sense(const struct store_parity_header *header, int i, uint32_t ranks)
{
    const struct store_parity_member *member = &header->member[i];
    const struct store_entry *entries = store_parity_header_entries(header, i);
    uint64_t pages = 0;
    for (uint32_t j = 0; j < member->entries; j++) {
        if (entries[j].bytes > STORE_INDEX_MAX_BYTES)
            return false;
        pages += store_page_count(entries[j].bytes);
    }
    return member->rank < ranks && store_parity_header_find(header, (int)member->rank) == i &&
           pages == member->pages && pages <= header->rows * (header->members - header->parities);
}

static bool makes_sense(const struct store_parity_header *header, const struct store_shard *shard,
                        const struct store_entry *entry)
{
    if (header->members > STORE_PARITY_MEMBERS_MAX || header->parities >= header->members ||
        header->rows > entry->bytes || header->record.bytes > CORE_GIB ||
        header->record.bytes < offset_of(header->members, header->member, 0) ||
        header->record.bytes != offset_of(header->members, header->member, header->members))
        return false;
    for (int i = 0; i < (int)header->members; i++)
        if (!member_makes_sense(header, i, shard->id.ranks))
            return false;
    int own = store_parity_header_find(header, (int)shard->id.rank);
    return own >= 0 && store_parity_header_entry(header, own).bytes == entry->bytes;
}

int store_parity_header_read(const struct store_shard *shard, const struct store_entry *entry,
                             struct store_parity_header **header)
{
    struct store_map map = {0};
    *header = NULL;
    int error = store_shard_map(shard, entry, &map);
    if (error)
        return error;
    const struct store_parity_header *stored = (const struct store_parity_header *)map.base;
    enum store_record_status status =
        store_record_check(&stored->record, MAGIC, FORMAT, sizeof *stored, entry->bytes);
    if (status == STORE_RECORD_GOOD && !makes_sense(stored, shard, entry))
        status = STORE_RECORD_DAMAGED;
    error = store_record_error(status, map.path);
    if (!error && !(error = store_parity_header_make(stored, stored->member, header)))
        memcpy(*header, stored, stored->record.bytes);
    store_map_close(&map);
    return error;
}
