#include "esr/protect/ring.h"

#include <string.h>

/* So many rows do not stay in the caches, and writing past them saves reading the slot first. */
enum { BEYOND_CACHE = 1 << 19 };

static int p_slots(const struct esr_ring *ring)
{
    return ring->keeps_p ? esr_p_slots(ring->period, ring->states) : 0;
}

size_t esr_ring_bytes(const struct esr_ring *ring)
{
    int slots = ring->states + p_slots(ring) + ring->keeps_r * ring->states;
    return (size_t)slots * esr_slot_stride((int64_t)ring->rows) * sizeof(double);
}

static double *slot_at(const struct esr_ring *ring, int64_t slot)
{
    return ring->storage.slots + (size_t)slot * esr_slot_stride((int64_t)ring->rows);
}

double *esr_ring_x(const struct esr_ring *ring, int64_t j)
{
    if (ring->states == 0 || j % ring->period != 0)
        return NULL;
    return slot_at(ring, j / ring->period % ring->states);
}

double *esr_ring_p(const struct esr_ring *ring, int64_t j)
{
    int slot = ring->keeps_p ? esr_p_slot(j, ring->period, ring->states) : ESR_NO_SLOT;
    return slot == ESR_NO_SLOT ? NULL : slot_at(ring, ring->states + slot);
}

double *esr_ring_r(const struct esr_ring *ring, int64_t j)
{
    if (!ring->keeps_r || !esr_ring_x(ring, j))
        return NULL;
    return slot_at(ring, ring->states + p_slots(ring) + j / ring->period % ring->states);
}

/* Flushes a slot, which may be NULL, from row `first` on. */
static void flush(struct esr_ring *ring, const double *slot, size_t first)
{
    if (!slot)
        return;
    esr_storage_flush(&ring->storage, slot + first, ring->rows - first);
    report_add(ring->tally, REPORT_WRITTEN, (int64_t)(ring->rows * sizeof *slot));
}

void esr_ring_advance(struct esr_ring *ring, int64_t j, struct esr_step *step)
{
    double *x_slot = esr_ring_x(ring, j);
    bool streams = ring->storage.streams;
    step->x_next = x_slot ? x_slot : ring->x;
    step->stream_x = x_slot && (streams || ring->rows >= BEYOND_CACHE);
    step->p_copy = esr_ring_p(ring, j);
    esr_vector_advance(step, ring->rows);
    size_t streamed = streams ? esr_whole_lines(ring->rows) : 0;
    flush(ring, x_slot, streamed);
    flush(ring, step->p_copy, streamed);
    flush(ring, esr_ring_r(ring, j), streamed);
}

void esr_ring_put(struct esr_ring *ring, double *slot, const double *vector)
{
    if (slot)
        memcpy(slot, vector, ring->rows * sizeof *slot);
    flush(ring, slot, 0);
}

int esr_ring_keep(struct esr_ring *ring, struct esr_record record)
{
    if (!esr_ring_x(ring, record.iteration))
        return MPI_SUCCESS;
    esr_header_add(&ring->storage.header, record, ring->states);
    report_enter(ring->tally);
    int error = esr_storage_commit(&ring->storage);
    report_leave(ring->tally);
    report_add(ring->tally, REPORT_COMMITS, !error);
    return error;
}
