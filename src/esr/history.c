#include "esr/history.h"

#include <string.h>

enum { PIECE = 256 }; /* doubles that are computed in the nearest cache and then streamed out */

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

/* Where lines must be flushed, it is cheaper never to bring them into the caches. */
static void advance_streaming(struct esr_history *history, const struct esr_step *step,
                              double *x_slot, double *p_slot)
{
    _Alignas(ESR_LINE) double x[PIECE];
    _Alignas(ESR_LINE) double p[PIECE];
    for (size_t first = 0; first < history->rows; first += PIECE) {
        size_t n = CORE_MIN(history->rows - first, PIECE);
        esr_vector_advance(step, first, n, x_slot ? x : history->x + first,
                           p_slot ? p : history->p + first);
        if (x_slot)
            history->vault.ops->copy(&history->vault, x_slot + first, x, n);
        if (p_slot)
            history->vault.ops->copy(&history->vault, p_slot + first, p, n);
    }
}

static void flush(struct esr_history *history, const double *slot)
{
    if (slot && history->vault.ops->flush)
        history->vault.ops->flush(&history->vault, slot, history->rows);
}

void esr_history_advance(struct esr_history *history, int64_t j, const struct esr_step *step,
                         double **x, double **p)
{
    double *x_slot = esr_history_x(history, j);
    double *p_slot = esr_history_p(history, j);
    *x = x_slot ? x_slot : history->x;
    *p = p_slot ? p_slot : history->p;
    if (history->vault.streams) {
        advance_streaming(history, step, x_slot, p_slot);
    } else {
        esr_vector_advance(step, 0, history->rows, *x, *p);
        flush(history, x_slot);
        flush(history, p_slot);
    }
}

void esr_history_put(struct esr_history *history, double *slot, const double *vector)
{
    if (slot)
        memcpy(slot, vector, history->rows * sizeof *slot);
    flush(history, slot);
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
