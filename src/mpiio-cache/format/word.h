/* A word: a 48-bit value under a 16-bit check, which one store changes. Zeros are never valid. */
#ifndef CACHE_FORMAT_WORD_H
#define CACHE_FORMAT_WORD_H

#include "core/base/util.h"

#include <stdatomic.h>

typedef _Atomic uint64_t cache_word;
#define CACHE_WORD_MAX (((uint64_t)1 << 48) - 1)

static inline uint64_t cache_word_make(uint64_t value, uint64_t salt)
{
    uint64_t state = value ^ salt * 0xd1342543de82ef95U;
    return value | (core_random(&state) % 0xfffe + 1) << 48;
}

static inline bool cache_word_is_good(uint64_t word, uint64_t salt)
{
    return word == cache_word_make(word & CACHE_WORD_MAX, salt);
}

static inline uint64_t cache_word_get(const cache_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire) & CACHE_WORD_MAX;
}

static inline void cache_word_set(cache_word *word, uint64_t value, uint64_t salt)
{
    atomic_store_explicit(word, cache_word_make(value, salt), memory_order_release);
}

#endif
