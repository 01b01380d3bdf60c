/* Sets of small numbers, such as pages, as arrays of bits. Ranges are [first, end). */
#ifndef STORE_MEDIA_BITS_H
#define STORE_MEDIA_BITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The words to allocate; never 0. */
static inline size_t store_bits_words(size_t bits)
{
    return bits / 64 + 1;
}

static inline bool store_bits_test(const uint64_t *bits, size_t at)
{
    return (bits[at / 64] >> at % 64 & 1) != 0;
}

/* The bits of [first, end) in the word that holds `first`. */
static inline uint64_t store_bits_mask(size_t first, size_t end)
{
    uint64_t mask = UINT64_MAX << first % 64;
    return end / 64 == first / 64 ? mask & ~(UINT64_MAX << end % 64) : mask;
}

static inline void store_bits_set(uint64_t *bits, size_t first, size_t end)
{
    for (; first < end; first = (first | 63) + 1)
        bits[first / 64] |= store_bits_mask(first, end);
}

static inline void store_bits_clear(uint64_t *bits, size_t first, size_t end)
{
    for (; first < end; first = (first | 63) + 1)
        bits[first / 64] &= ~store_bits_mask(first, end);
}

static inline size_t store_bits_count(const uint64_t *bits, size_t first, size_t end)
{
    size_t count = 0;
    for (; first < end; first = (first | 63) + 1)
        if (bits[first / 64] != 0)
            count += (size_t)__builtin_popcountll(bits[first / 64] & store_bits_mask(first, end));
    return count;
}

/* The first bit in [first, end) that equals `value`, or `end`. */
static inline size_t store_bits_find(const uint64_t *bits, size_t first, size_t end, bool value)
{
    for (; first < end; first = (first | 63) + 1) {
        uint64_t word =
            (value ? bits[first / 64] : ~bits[first / 64]) & store_bits_mask(first, end);
        if (word != 0)
            return first / 64 * 64 + (size_t)__builtin_ctzll(word);
    }
    return end;
}

#endif
