#include "esr/protect/ring.h"

#include <string.h>

int esr_ring_open(struct esr_ring *ring, const struct esr_backend *backend, const char *name,
                  const struct core_hints *hints)
{
    size_t slots = (size_t)ring->x_slots + (size_t)ring->p_slots;
    ring->storage = (struct esr_storage){
        .backend = backend, .bytes = slots * esr_slot_stride((int64_t)ring->rows) * sizeof(double)};
    int error = backend->open(&ring->storage, name, hints);
    if (error == MPI_SUCCESS)
        error = esr_header_check(&ring->storage.header, name);
    if (error != MPI_SUCCESS)
        esr_ring_close(ring, false);
    return error;
}

void esr_ring_close(struct esr_ring *ring, bool drop)
{
    if (ring->storage.backend)
        ring->storage.backend->close(&ring->storage, drop);
    ring->storage = (struct esr_storage){0};
}

static double *slot_at(const struct esr_ring *ring, int64_t slot)
{
    return ring->storage.slots + (size_t)slot * esr_slot_stride((int64_t)ring->rows);
}

double *esr_ring_x(const struct esr_ring *ring, int64_t j)
{
    if (ring->x_slots == 0 || j % ring->period != 0)
        return NULL;
    return slot_at(ring, j / ring->period % ring->x_slots);
}

double *esr_ring_p(const struct esr_ring *ring, int64_t j)
{
    int slot = ring->p_slots > 0 ? esr_p_slot(j, ring->period) : ESR_NO_SLOT;
    return slot == ESR_NO_SLOT ? NULL : slot_at(ring, ring->x_slots + slot);
}

/* Flushes a slot, which may be NULL, from row `first` on. */
static void flush(struct esr_ring *ring, const double *slot, size_t first)
{
    if (slot && ring->storage.backend->flush)
        ring->storage.backend->flush(&ring->storage, slot + first, ring->rows - first);
}

void esr_ring_advance(struct esr_ring *ring, int64_t j, struct esr_step *step)
{
    double *x_slot = esr_ring_x(ring, j);
    bool streams = ring->storage.streams;
    step->x_next = x_slot ? x_slot : ring->x;
    step->stream_x = x_slot && streams;
    step->p_copy = esr_ring_p(ring, j);
    esr_vector_advance(step, ring->rows);
    size_t streamed = streams ? esr_whole_lines(ring->rows) : 0;
    flush(ring, x_slot, streamed);
    flush(ring, step->p_copy, streamed);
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
    esr_header_add(&ring->storage.header, record, ring->x_slots);
    return esr_ring_commit(ring);
}

int esr_ring_commit(struct esr_ring *ring)
{
    if (!ring->storage.backend)
        return MPI_SUCCESS;
    esr_header_seal(&ring->storage.header);
    return ring->storage.backend->commit(&ring->storage);
}
