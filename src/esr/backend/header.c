#include "esr/backend/header.h"

#include <string.h>

static const char MAGIC[] = "PMEMNOTE";
enum { FORMAT = 1 };

void esr_note_seal(struct esr_note *note)
{
    store_record_seal(&note->head, MAGIC, FORMAT, sizeof *note);
}

static bool are_sound(const struct esr_marks *marks)
{
    bool sound = marks->count <= ESR_MARKS;
    for (int i = 0; i < ESR_MARKS; i++)
        sound &= marks->mark[i].iteration >= -1 && marks->mark[i].iteration < INT64_MAX;
    return sound;
}

int esr_note_check(const struct esr_note *note, const char *where)
{
    static const struct esr_note blank;
    if (memcmp(&note->head, &blank.head, sizeof blank.head) == 0 && esr_note_is_empty(note))
        return MPI_SUCCESS;
    enum store_record_status verdict =
        store_record_check(&note->head, MAGIC, FORMAT, sizeof *note, sizeof *note);
    if (verdict == STORE_RECORD_GOOD && !(are_sound(&note->near) && are_sound(&note->whole)))
        verdict = STORE_RECORD_DAMAGED;
    return store_record_error(verdict, where);
}

void esr_marks_add(struct esr_marks *marks, struct esr_mark mark, int most)
{
    if (esr_marks_find(marks, mark.iteration))
        return;
    uint64_t at = marks->count;
    struct esr_mark all[ESR_MARKS + 1];
    memcpy(all, marks->mark, sizeof marks->mark);
    for (; at > 0 && all[at - 1].iteration < mark.iteration; at--)
        all[at] = all[at - 1];
    all[at] = mark;
    marks->count = CORE_MIN(marks->count + 1, (uint64_t)most);
    memcpy(marks->mark, all, sizeof marks->mark);
}

const struct esr_mark *esr_marks_before(const struct esr_marks *marks, int64_t iteration)
{
    for (uint64_t i = 0; i < marks->count; i++)
        if (marks->mark[i].iteration < iteration)
            return &marks->mark[i];
    return NULL;
}

const struct esr_mark *esr_marks_find(const struct esr_marks *marks, int64_t iteration)
{
    const struct esr_mark *mark = esr_marks_before(marks, iteration + 1);
    return mark && mark->iteration == iteration ? mark : NULL;
}

void esr_note_add(struct esr_note *note, struct esr_mark mark, int most)
{
    esr_marks_add(&note->near, mark, most);
    note->finished = 0;
}

static struct esr_marks between(const struct esr_marks *marks, int64_t first, int64_t last)
{
    struct esr_marks kept = {0};
    for (uint64_t i = 0; i < marks->count; i++)
        if (marks->mark[i].iteration >= first && marks->mark[i].iteration <= last)
            kept.mark[kept.count++] = marks->mark[i];
    return kept;
}

void esr_note_rewind(struct esr_note *note, int64_t iteration)
{
    note->near = between(&note->near, iteration, iteration);
    note->whole = between(&note->whole, 0, iteration);
    /* A new start is told from a damaged solve by this flag, until all ranks have rewound. */
    if (iteration != ESR_NO_STATE)
        note->finished = 0;
}

int esr_p_slot(int64_t j, int64_t period)
{
    if (period == 1)
        return (int)((j + 1) % 3);
    if ((j + 1) % period == 0)
        return (int)((j + 1) / period % 2 * 2);
    return j % period == 0 ? (int)(j / period % 2 * 2 + 1) : ESR_NO_SLOT;
}
