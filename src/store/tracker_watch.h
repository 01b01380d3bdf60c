/* Inside the tracker: the kernel mechanisms that watch pages for writes, and sets of pages. */
#ifndef STORE_TRACKER_WATCH_H
#define STORE_TRACKER_WATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

/* The constants of ACCK (Shi et al., NPC 2016). */
enum {
    STORE_PIECES = 64,        /* a buffer is cut into at least this many pieces */
    STORE_PROBE_SHARE = 10,   /* one page in ten stands for its piece */
    STORE_PROBE_PERCENT = 80, /* which is predicted hot if this many of them are written */
    STORE_MAX_PACE = 8        /* pieces are released 1, 2, 4, then 8 at a time */
};

/* The whole pages of one buffer. */
struct store_watch {
    char *start;
    size_t page_bytes, pages, piece_pages;
    uint64_t faults; /* first writes caught so far; up to date after a harvest */
    void *mechanism; /* the watcher's own data */
};

/* A mechanism. After any failure the tracker detaches it and compares instead. */
struct store_watcher {
    bool (*attach)(struct store_watch *watch);
    /* Leaves every page writable. */
    void (*detach)(struct store_watch *watch);
    /* Starts or stops watching the pages [first, end). */
    bool (*protect)(struct store_watch *watch, size_t first, size_t end, bool on);
    /* Adds the written pages among the watched [first, end) to `written`, and watches them again.
     */
    bool (*harvest)(struct store_watch *watch, size_t first, size_t end, uint64_t *written);
};

extern const struct store_watcher store_uffd_watcher, store_mprotect_watcher;

/* Whether userfaultfd tracking passed its test, which runs once. */
bool store_uffd_works(void);

/* Whether a device or another process can hold this process's pages and write them without a
 * fault. Ask after protecting pages: a later pin is itself a write fault. */
bool store_pages_may_be_pinned(void);

/* Merges the huge pages that lie wholly within a range, and returns how many it made. */
size_t store_merge_pages(char *start, size_t bytes);

static inline size_t store_page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* A huge page spans what one page of 8-byte page table entries maps. */
static inline size_t store_huge_page_pages(void)
{
    return store_page_bytes() / sizeof(uint64_t);
}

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
