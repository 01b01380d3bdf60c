/* Which states of the solver a rank keeps, and where their vectors lie.
 *
 * State k is what k iterations leave. Every period-th one is kept, as x(k), p(k), p(k-1) and the
 * beta for which p(k) = z(k) + beta p(k-1). The vectors take turns in a few slots. A slot is
 * reused only after a reduction has shown that every rank has a later state, so the newest state
 * that all ranks list is always whole. docs/formats/solver.md has the layout. */
#ifndef ESR_BACKEND_HEADER_H
#define ESR_BACKEND_HEADER_H

#include "esr/base/esr.h"
#include "store/media/map.h"
#include "store/media/record.h"

enum { ESR_RECORDS = 3, ESR_REPLICATED_STATES = 2, ESR_NO_STATE = -1, ESR_NO_SLOT = -1 };

struct esr_record {
    int64_t iteration;
    double beta; /* ESR_ONLY_P if just p is meant, as the one before a state's */
};

#define ESR_ONLY_P (-1.0)

static inline bool esr_record_is_kept(struct esr_record record, int64_t period)
{
    return record.beta != ESR_ONLY_P && record.iteration % period == 0;
}

struct esr_records {
    uint64_t count;
    struct esr_record record[ESR_RECORDS]; /* newest first */
};

/* All zeros is an empty header. */
struct esr_header {
    struct store_record head;
    int64_t finished;          /* if not 0, the solve has ended, and is resumed only by one that may
                                * take this many iterations */
    struct esr_records recent; /* the latest states */
    struct esr_records full;   /* on a PRD rank: states of which it has x too */
    uint64_t problem; /* in a bank: the digest of the one that this is about. Otherwise 0. */
};

/* Without a problem the header has format 1, which ends before that field. */
static inline size_t esr_header_bytes(uint64_t problem)
{
    return problem ? sizeof(struct esr_header) : offsetof(struct esr_header, problem);
}

/* Fills in the head, before the header is committed. */
void esr_header_seal(struct esr_header *header);

/* Checks a header that was read back from `where`. One that was never written is empty. */
int esr_header_check(const struct esr_header *header, const char *where);

/* Adds a record, unless it is there, and keeps the newest `most`. */
void esr_records_add(struct esr_records *records, struct esr_record record, int most);

/* The newest record before `iteration`, or NULL. */
const struct esr_record *esr_records_before(const struct esr_records *records, int64_t iteration);

/* The record of `iteration`, or NULL. */
const struct esr_record *esr_records_find(const struct esr_records *records, int64_t iteration);

/* Adds the newest of the latest states. */
void esr_header_add(struct esr_header *header, struct esr_record record, int most);

/* Forgets every state that going on from `iteration` would overwrite. With ESR_NO_STATE, all. */
void esr_header_rewind(struct esr_header *header, int64_t iteration);

static inline bool esr_header_is_empty(const struct esr_header *header)
{
    return header->recent.count == 0 && header->full.count == 0;
}

/* How many slots the p of so many states take. Two states share a p when the period is 1. */
static inline int esr_p_slots(int64_t period, int states)
{
    return period == 1 ? states + 1 : 2 * states;
}

/* The slot of p(j), for j from -1 on, or ESR_NO_SLOT if no state needs it. */
int esr_p_slot(int64_t j, int64_t period, int states);

/* The doubles from one slot to the next: whole pages. */
static inline size_t esr_slot_stride(int64_t rows)
{
    return (size_t)core_round_up(rows, STORE_PAGE / sizeof(double));
}

#endif
