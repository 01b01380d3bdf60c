/* A fully associative cache with least-recently-used replacement. It tracks lines, not data. */
#ifndef STORE_MEDIA_POWER_LOSS_CACHE_H
#define STORE_MEDIA_POWER_LOSS_CACHE_H

#include <stddef.h>
#include <stdint.h>

struct store_lru;

/* `lines` is at least 1 and below 2^31. NULL if memory runs out. */
struct store_lru *store_lru_create(size_t lines);

/* Makes a line the most recent. Returns the line that it pushed out, or 0, which is no line. */
uintptr_t store_lru_use(struct store_lru *cache, uintptr_t line);

#endif
