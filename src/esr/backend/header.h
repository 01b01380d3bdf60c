/* Which states of the solver a rank keeps, and where their vectors lie.
 *
 * State k is what k iterations leave. Every period-th one is kept, as x(k), p(k), p(k-1) and the
 * beta for which p(k) = z(k) + beta p(k-1). The vectors take turns in a few slots. A slot is
 * reused only after a reduction has shown that every rank has a later state, so the newest state
 * that all ranks list is always whole. docs/formats/solver.md has the layout. */
#ifndef ESR_BACKEND_HEADER_H
#define ESR_BACKEND_HEADER_H

#include "esr/esr.h"
#include "store/media/map.h"
#include "store/media/record.h"

enum { ESR_MARKS = 3, ESR_NO_STATE = -1, ESR_NO_SLOT = -1 };

struct esr_mark {
    int64_t iteration;
    double beta; /* ESR_ONLY_P if just p is meant, as the one before a state's */
};

#define ESR_ONLY_P (-1.0)

static inline bool esr_mark_is_kept(struct esr_mark mark, int64_t period)
{
    return mark.beta != ESR_ONLY_P && mark.iteration % period == 0;
}

struct esr_marks {
    uint64_t count;
    struct esr_mark mark[ESR_MARKS]; /* newest first */
};

/* All zeros is an empty note. */
struct esr_note {
    struct store_record head;
    int64_t finished;       /* if not 0, the solve has ended, and is resumed only by one that may
                             * take this many iterations */
    struct esr_marks near;  /* the latest states */
    struct esr_marks whole; /* on a PRD rank: states of which it has x too */
};

/* Fills in the head, before the note is committed. */
void esr_note_seal(struct esr_note *note);

/* Checks a note that was read back from `where`. One that was never written is empty. */
int esr_note_check(const struct esr_note *note, const char *where);

/* Adds a mark, unless it is there, and keeps the newest `most`. */
void esr_marks_add(struct esr_marks *marks, struct esr_mark mark, int most);

/* The newest mark before `iteration`, or NULL. */
const struct esr_mark *esr_marks_before(const struct esr_marks *marks, int64_t iteration);

/* The mark of `iteration`, or NULL. */
const struct esr_mark *esr_marks_find(const struct esr_marks *marks, int64_t iteration);

/* Adds the newest of the latest states. */
void esr_note_add(struct esr_note *note, struct esr_mark mark, int most);

/* Forgets every state that going on from `iteration` would overwrite. With ESR_NO_STATE, all. */
void esr_note_rewind(struct esr_note *note, int64_t iteration);

static inline bool esr_note_is_empty(const struct esr_note *note)
{
    return note->near.count == 0 && note->whole.count == 0;
}

/* Two states share a p when the period is 1. */
static inline int esr_p_slots(int64_t period)
{
    return period == 1 ? 3 : 4;
}

/* The slot of p(j), for j from -1 on, or ESR_NO_SLOT if no state needs it. */
int esr_p_slot(int64_t j, int64_t period);

/* The doubles from one slot to the next: whole pages. */
static inline size_t esr_slot_stride(int64_t rows)
{
    return (size_t)core_round_up(rows, STORE_PAGE / sizeof(double));
}

#endif
