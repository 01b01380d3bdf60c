#include "esr/backend/header.h"

#include <string.h>

static const char MAGIC[] = "PMEMNOTE";
enum { FORMAT = 2 };

void esr_header_seal(struct esr_header *header)
{
    store_record_seal(&header->head, MAGIC, header->problem ? FORMAT : 1,
                      esr_header_bytes(header->problem));
}

static bool are_sound(const struct esr_records *records)
{
    bool sound = records->count <= ESR_RECORDS;
    for (int i = 0; i < ESR_RECORDS; i++)
        sound &= records->record[i].iteration >= -1 && records->record[i].iteration < INT64_MAX;
    return sound;
}

int esr_header_check(const struct esr_header *header, const char *where)
{
    static const struct esr_header blank;
    if (memcmp(&header->head, &blank.head, sizeof blank.head) == 0 && esr_header_is_empty(header))
        return MPI_SUCCESS;
    enum store_record_status status = store_record_check(
        &header->head, MAGIC, FORMAT, esr_header_bytes(header->problem), sizeof *header);
    if (status == STORE_RECORD_GOOD && !(are_sound(&header->recent) && are_sound(&header->full)))
        status = STORE_RECORD_DAMAGED;
    return store_record_error(status, where);
}

void esr_records_add(struct esr_records *records, struct esr_record record, int most)
{
    if (esr_records_find(records, record.iteration))
        return;
    uint64_t at = records->count;
    struct esr_record all[ESR_RECORDS + 1];
    memcpy(all, records->record, sizeof records->record);
    for (; at > 0 && all[at - 1].iteration < record.iteration; at--)
        all[at] = all[at - 1];
    all[at] = record;
    records->count = CORE_MIN(records->count + 1, (uint64_t)most);
    memcpy(records->record, all, sizeof records->record);
}

const struct esr_record *esr_records_before(const struct esr_records *records, int64_t iteration)
{
    for (uint64_t i = 0; i < records->count; i++)
        if (records->record[i].iteration < iteration)
            return &records->record[i];
    return NULL;
}

const struct esr_record *esr_records_find(const struct esr_records *records, int64_t iteration)
{
    const struct esr_record *record = esr_records_before(records, iteration + 1);
    return record && record->iteration == iteration ? record : NULL;
}

void esr_header_add(struct esr_header *header, struct esr_record record, int most)
{
    esr_records_add(&header->recent, record, most);
    header->finished = 0;
}

static struct esr_records between(const struct esr_records *records, int64_t first, int64_t last)
{
    struct esr_records kept = {0};
    for (uint64_t i = 0; i < records->count; i++)
        if (records->record[i].iteration >= first && records->record[i].iteration <= last)
            kept.record[kept.count++] = records->record[i];
    return kept;
}

void esr_header_rewind(struct esr_header *header, int64_t iteration)
{
    header->recent = between(&header->recent, iteration, iteration);
    header->full = between(&header->full, 0, iteration);
    /* A new start is told from a damaged solve by this flag, until all ranks have rewound. */
    if (iteration != ESR_NO_STATE)
        header->finished = 0;
}

int esr_p_slot(int64_t j, int64_t period, int states)
{
    if (period == 1)
        return (int)((j + 1) % (states + 1));
    if ((j + 1) % period == 0)
        return (int)((j + 1) / period % states * 2);
    return j % period == 0 ? (int)(j / period % states * 2 + 1) : ESR_NO_SLOT;
}
