#include "store/set/pages.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

uint64_t store_pages_checksum(const char *data, size_t bytes, uint64_t *sums)
{
    uint64_t total = 0;
    for (size_t page = 0; page < store_page_count(bytes); page++) {
        uint64_t sum = store_page_sum(data + page * STORE_PAGE, store_page_size(bytes, page), page);
        total += sum;
        if (sums)
            sums[page] = sum;
    }
    return total;
}

static size_t word_count(const struct store_pages *pages)
{
    return pages->words ? store_bits_words(pages->count) : 0;
}

int store_pages_make(struct store_pages *pages, size_t bytes)
{
    pages->words = calloc(store_bits_words(store_page_count(bytes)), sizeof *pages->words);
    pages->count = pages->words ? store_page_count(bytes) : 0;
    return pages->words ? 0 : core_fail_memory();
}

void store_pages_free(struct store_pages *pages)
{
    free(pages->words);
    *pages = (struct store_pages){0};
}

void store_pages_add(struct store_pages *pages, size_t offset, size_t bytes)
{
    size_t end = bytes ? CORE_MIN(store_page_count(offset + bytes), pages->count) : 0;
    store_bits_set(pages->words, offset / STORE_PAGE, end);
}

void store_pages_add_all(struct store_pages *pages)
{
    store_pages_add(pages, 0, pages->count * STORE_PAGE);
}

void store_pages_merge(struct store_pages *pages, const struct store_pages *others)
{
    for (size_t i = 0, count = word_count(pages); i < count; i++)
        pages->words[i] |= others->words[i];
}

void store_pages_clear(struct store_pages *pages)
{
    if (pages->words)
        memset(pages->words, 0, word_count(pages) * sizeof *pages->words);
}
