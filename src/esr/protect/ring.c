#include "esr/protect/ring.h"

#include <string.h>

int esr_history_open(struct esr_history *history, const struct esr_vault_ops *ops, const char *name,
                     const struct core_hints *hints)
{
    size_t slots = (size_t)history->x_slots + (size_t)history->p_slots;
    history->vault = (struct esr_vault){
        .ops = ops, .bytes = slots * esr_slot_stride((int64_t)history->rows) * sizeof(double)};
    int error = ops->open(&history->vault, name, hints);
    if (error == MPI_SUCCESS)
        error = esr_note_check(&history->vault.note, name);
    if (error != MPI_SUCCESS)
        esr_history_close(history, false);
    return error;
}

void esr_history_close(struct esr_history *history, bool drop)
{
    if (history->vault.ops)
        history->vault.ops->close(&history->vault, drop);
    history->vault = (struct esr_vault){0};
}

static double *slot_at(const struct esr_history *history, int64_t slot)
{
    return history->vault.slots + (size_t)slot * esr_slot_stride((int64_t)history->rows);
}

double *esr_history_x(const struct esr_history *history, int64_t j)
{
    if (history->x_slots == 0 || j % history->period != 0)
        return NULL;
    return slot_at(history, j / history->period % history->x_slots);
}

double *esr_history_p(const struct esr_history *history, int64_t j)
{
    int slot = history->p_slots > 0 ? esr_p_slot(j, history->period) : ESR_NO_SLOT;
    return slot == ESR_NO_SLOT ? NULL : slot_at(history, history->x_slots + slot);
}

/* Flushes a slot, which may be NULL, from row `first` on. */
static void flush(struct esr_history *history, const double *slot, size_t first)
{
    if (slot && history->vault.ops->flush)
        history->vault.ops->flush(&history->vault, slot + first, history->rows - first);
}

void esr_history_advance(struct esr_history *history, int64_t j, struct esr_step *step)
{
    double *x_slot = esr_history_x(history, j);
    bool streams = history->vault.streams;
    step->x_next = x_slot ? x_slot : history->x;
    step->stream_x = x_slot && streams;
    step->p_copy = esr_history_p(history, j);
    esr_vector_advance(step, history->rows);
    size_t streamed = streams ? esr_whole_lines(history->rows) : 0;
    flush(history, x_slot, streamed);
    flush(history, step->p_copy, streamed);
}

void esr_history_put(struct esr_history *history, double *slot, const double *vector)
{
    if (slot)
        memcpy(slot, vector, history->rows * sizeof *slot);
    flush(history, slot, 0);
}

int esr_history_keep(struct esr_history *history, struct esr_mark mark)
{
    if (!esr_history_x(history, mark.iteration))
        return MPI_SUCCESS;
    esr_note_add(&history->vault.note, mark, history->x_slots);
    return esr_history_commit(history);
}

int esr_history_commit(struct esr_history *history)
{
    if (!history->vault.ops)
        return MPI_SUCCESS;
    esr_note_seal(&history->vault.note);
    return history->vault.ops->commit(&history->vault);
}
