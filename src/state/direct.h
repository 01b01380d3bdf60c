/* What the routines on direct memory share. docs/formats/algorithms.md has their formats. */
#ifndef STATE_DIRECT_H
#define STATE_DIRECT_H

#include "core/base/error.h"
#include "state/state.h"
#include "store/media/map.h"
#include "store/media/power_loss.h"
#include "store/media/record.h"

#include <mpipmem/algorithms.h>

/* A routine's memory starts with one line, which says what the rest holds. */
struct state_direct_head {
    struct store_record record;
    uint64_t shape[4]; /* the numbers that fix its layout */
    uint64_t unused;
};

struct state_direct {
    mpipmem_state *state;
    struct store_object *object;
    char *body; /* after the head; aligned to a line */
};

/* Collective. Finds or makes the routine's memory, with `bytes` after the head; SIZE_MAX stands for
 * a size that overflowed. */
int state_direct_open(mpipmem_state *state, const char *key, const char *magic,
                      const uint64_t shape[4], size_t bytes, struct state_direct *direct);

/* Flushes and fences a range of the body. */
int state_direct_persist(const struct state_direct *direct, const void *at, size_t bytes);

/* Collective. Agrees on `error`, hands out the progress, and raises the error. */
int state_direct_finish(mpipmem_state *state, int error, const mpipmem_progress *found,
                        mpipmem_progress *progress);

/* a * b + c, or SIZE_MAX if that is more than any store holds. */
static inline size_t state_direct_size(size_t a, size_t b, size_t c)
{
    const size_t most = (size_t)1 << 56;
    return a > most || b > most || c > most || (b && a > most / b) ? SIZE_MAX : a * b + c;
}

#endif
