/* The pages of an object, counted from its start: sets of them, and their checksum. */
#ifndef STORE_SET_PAGES_H
#define STORE_SET_PAGES_H

#include "core/base/util.h"
#include "store/media/bits.h"
#include "store/media/map.h"

static inline size_t store_page_count(size_t bytes)
{
    return (bytes + STORE_PAGE - 1) / STORE_PAGE;
}

/* The size of one page of an object of `bytes`; the last may be short. */
static inline size_t store_page_size(size_t bytes, size_t page)
{
    return CORE_MIN(bytes - page * STORE_PAGE, (size_t)STORE_PAGE);
}

/* An object's checksum is the sum of these, so a commit hashes only the pages that it changes. */
static inline uint64_t store_page_sum(const void *data, size_t size, size_t page)
{
    return core_hash(data, size, page);
}

/* Also gives the sum of each page, unless `sums` is NULL. */
uint64_t store_pages_checksum(const char *data, size_t bytes, uint64_t *sums);

/* A set of pages. A zeroed one holds none, and ignores additions. */
struct store_pages {
    uint64_t *words;
    size_t count; /* of the object's pages */
};

/* Makes an empty set for an object of `bytes`. Returns an MPI error class. */
int store_pages_make(struct store_pages *pages, size_t bytes);
void store_pages_free(struct store_pages *pages);

/* Adds the pages that a range of bytes touches. */
void store_pages_add(struct store_pages *pages, size_t offset, size_t bytes);
void store_pages_add_all(struct store_pages *pages);
void store_pages_merge(struct store_pages *pages, const struct store_pages *others);
void store_pages_clear(struct store_pages *pages);

/* The first page from `page` on that is in the set; pages->count if there is none. */
static inline size_t store_pages_next(const struct store_pages *pages, size_t page)
{
    return store_bits_find(pages->words, page, pages->count, true);
}

static inline bool store_pages_has(const struct store_pages *pages, size_t page)
{
    return page < pages->count && store_bits_test(pages->words, page);
}

#endif
