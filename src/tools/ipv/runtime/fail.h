/* Compiled code has no way to hear of an error, and must not run on believing itself protected. */
#ifndef IPV_FAIL_H
#define IPV_FAIL_H

#include <stddef.h>

/* Prints one line and aborts the job. The last commit stays. */
_Noreturn void ipv_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns `items` with room for `count` of `size` bytes, or fails. */
void *ipv_reserve(void *items, size_t *capacity, size_t count, size_t size);
/* Returns zeroed memory, or fails. */
void *ipv_allocate(size_t bytes);

/* Adds an item to a struct with the members `at`, `count` and `capacity`. */
#define IPV_APPEND(list, ...)                                                                      \
    ((list).at = ipv_reserve((list).at, &(list).capacity, (list).count + 1, sizeof *(list).at),    \
     (list).at[(list).count++] = (__VA_ARGS__))

#define IPV_LIST(type)                                                                             \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

#endif
