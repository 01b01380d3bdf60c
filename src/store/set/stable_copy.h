/* Copying a page that other threads, or RMA, may be changing meanwhile.
 *
 * A checksum taken from such a page could differ from the copy, and make the version unusable. So
 * the page is read once, into both the slot and a buffer that stays in the CPU's cache. */
#ifndef STORE_SET_STABLE_COPY_H
#define STORE_SET_STABLE_COPY_H

#include "store/media/map.h"

/* Copies `size` bytes from `from` to a page of `map`, flushes them, and returns their page sum. */
uint64_t store_stable_copy(const struct store_map *map, size_t page, const void *from, size_t size);

/* Call this between a thread's last page and its store_fence. */
void store_stable_copy_end(void);

#endif
