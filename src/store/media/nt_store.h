/*
 * Stores that bypass the CPU's caches, for loops that compute what they persist. Whole lines that
 * are written this way need no flush. store_stream does the same for bytes that already exist.
 *
 * A load stalls behind such a store that lies a few lines ahead of it within a page, even if it is
 * another page. So start all of a loop's arrays at the same offset in their pages.
 */
#ifndef STORE_MEDIA_NT_STORE_H
#define STORE_MEDIA_NT_STORE_H

#include "core/hints/hints.h"
#include "store/media/power_loss.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Whether streaming may take the place of flushes. The power-loss mode would not see it. */
static inline bool store_can_stream(enum core_flush flush)
{
#ifdef __SSE2__
    return flush == CORE_FLUSH_CPU && !store_power_loss_is_on();
#else
    (void)flush;
    return false;
#endif
}

/* Two doubles, to a multiple of 16 bytes. */
static inline void store_stream_doubles(double *to, double first, double second)
{
#ifdef __SSE2__
    _mm_stream_pd(to, _mm_set_pd(second, first));
#else
    to[0] = first;
    to[1] = second;
#endif
}

/* Orders what was streamed before all later stores, and so before the record that lists it. */
static inline void store_stream_end(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
