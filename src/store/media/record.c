#include "store/media/record.h"

#include "core/base/error.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats are little-endian");
_Static_assert(sizeof(struct store_record) == 24, "the record head is part of every format");

static uint64_t checksum(const struct store_record *record)
{
    size_t skipped = sizeof record->checksum;
    return core_hash((const char *)record + skipped, record->bytes - skipped, 0);
}

void store_record_seal(struct store_record *record, const char *magic, uint32_t version,
                       size_t bytes)
{
    memcpy(record->magic, magic, sizeof record->magic);
    record->version = version;
    record->bytes = (uint32_t)bytes;
    record->checksum = checksum(record);
}

enum store_record_status store_record_check(const struct store_record *record, const char *magic,
                                            uint32_t newest, size_t least, size_t available)
{
    static const struct store_record blank;
    if (available < sizeof *record)
        return STORE_RECORD_DAMAGED;
    if (memcmp(record, &blank, sizeof blank) == 0)
        return STORE_RECORD_BLANK;
    if (memcmp(record->magic, magic, sizeof record->magic) != 0 || record->bytes > available ||
        record->bytes < sizeof *record || record->checksum != checksum(record))
        return STORE_RECORD_DAMAGED;
    if (record->version > newest)
        return STORE_RECORD_NEWER;
    return record->bytes < least ? STORE_RECORD_DAMAGED : STORE_RECORD_GOOD;
}

int store_record_error(enum store_record_status status, const char *path)
{
    if (status == STORE_RECORD_GOOD)
        return 0;
    if (status == STORE_RECORD_NEWER)
        return core_fail(MPI_ERR_IO, "%s was written by a later release of mpipmem", path);
    return core_fail(MPI_ERR_IO, "%s is damaged", path);
}
