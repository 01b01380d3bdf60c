/* Small things that every part needs: arithmetic, time, randomness, checksums and text. */
#ifndef CORE_UTIL_H
#define CORE_UTIL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define CORE_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CORE_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CORE_MAX(a, b) ((a) > (b) ? (a) : (b))
#define CORE_PRINTF(string, first) __attribute__((format(printf, string, first)))

#define CORE_KIB ((int64_t)1 << 10)
#define CORE_MIB ((int64_t)1 << 20)
#define CORE_GIB ((int64_t)1 << 30)

/* Times are in nanoseconds. */
#define CORE_MICROSECOND ((int64_t)1000)
#define CORE_MILLISECOND (1000 * CORE_MICROSECOND)
#define CORE_SECOND (1000 * CORE_MILLISECOND)

static inline int64_t core_round_up(int64_t value, int64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/*
 * Gives `array`, which holds `count` items of `each` bytes, room for one more. Room doubles, so
 * only this function may have allocated it. If memory is short, it stays and NULL is returned.
 */
void *core_grow(void *array, size_t count, size_t each);

/* For sorting things by a number. Those with equal keys stay in the order of their indexes. */
struct core_keyed {
    uint64_t key;
    int index;
};

void core_sort_keyed(struct core_keyed *items, int count);

int64_t core_now(void);  /* monotonic */
int64_t core_date(void); /* since 1970 */
void core_sleep(int64_t time);

/* 64 bits that differ from call to call and from process to process; never 0. */
uint64_t core_unique(void);

/* The next number of a seeded sequence (SplitMix64). */
static inline uint64_t core_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/*
 * Call this after any library routine that may leave the upper halves of the vector registers in
 * use, as xxHash's and ISA-L's do. Until then, Intel's CPUs run all SSE code several times slower.
 */
void core_clear_vectors(void);

/* XXH3, 64 bits. It is part of every on-media format. */
uint64_t core_hash(const void *data, size_t bytes, uint64_t seed);
uint64_t core_hash_text(const char *text, uint64_t seed);

/* Starts a thread with all signals blocked, so that the program's handlers never run on it. */
int core_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Removes white space from both ends of `text`, in place. */
char *core_trim(char *text);

/* Prints a user's name on one line, with control characters and backslashes escaped. */
void core_print_name(FILE *out, const char *name);

/* Prints a JSON string. A byte that is not UTF-8 becomes \udcXX, as in Python's file names. */
void core_print_json(FILE *out, const char *text);

#endif
