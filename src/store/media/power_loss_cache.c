#include "store/media/power_loss_cache.h"

#include <stdlib.h>

/* Entry 0 is no line: it ends the chains, and closes the ring of ages. */
struct entry {
    uintptr_t line;
    uint32_t newer, older;
    uint32_t chained; /* the next entry in this one's bucket */
    uint32_t bucket;  /* the first entry in the bucket that has this one's number */
};

struct store_lru {
    uint32_t count;
    struct entry entries[];
};

struct store_lru *store_lru_create(size_t lines)
{
    uint32_t count = (uint32_t)lines + 1;
    struct store_lru *cache = calloc(1, sizeof *cache + count * sizeof(struct entry));
    if (!cache)
        return NULL;
    cache->count = count;
    for (uint32_t i = 0; i < count; i++) {
        cache->entries[i].newer = (i + 1) % count;
        cache->entries[i].older = (i + count - 1) % count;
    }
    return cache;
}

/* The link that leads to a line's entry, or ends its chain. */
static uint32_t *find(struct store_lru *cache, uintptr_t line)
{
    uint32_t *link = &cache->entries[line % cache->count].bucket;
    while (*link && cache->entries[*link].line != line)
        link = &cache->entries[*link].chained;
    return link;
}

uintptr_t store_lru_use(struct store_lru *cache, uintptr_t line)
{
    struct entry *entries = cache->entries;
    uintptr_t evicted = 0;
    uint32_t used = *find(cache, line);
    if (!used) {
        used = entries[0].newer; /* the oldest */
        evicted = entries[used].line;
        if (evicted)
            *find(cache, evicted) = entries[used].chained;
        entries[used].line = line;
        entries[used].chained = 0;
        *find(cache, line) = used;
    }
    entries[entries[used].older].newer = entries[used].newer;
    entries[entries[used].newer].older = entries[used].older;
    entries[used].older = entries[0].older;
    entries[used].newer = 0;
    entries[entries[0].older].newer = used;
    entries[0].older = used;
    return evicted;
}
