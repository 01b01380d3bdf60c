/* Where the program's allocations and variables lie. C keeps pointer arithmetic inside one object,
 * so this bounds the accesses that the compiler cannot. Thread-safe. */
#ifndef IPV_OBJECTS_H
#define IPV_OBJECTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ipv_object {
    char *start;
    int64_t bytes;
    bool is_aggregate; /* accesses to other variables are not described to the runtime */
};

/* Finds the object that holds `address`. */
bool ipv_object_find(uintptr_t address, struct ipv_object *object);
/* Whether the bytes are known to be the program's own, and writable. */
bool ipv_is_writable(const char *address, int64_t bytes);

/* Whether a word lies where Linux puts heaps, stacks and libraries. As a double it is denormal. */
static inline bool ipv_looks_like_address(uint64_t word)
{
    return word >> 44 != 0 && word >> 48 == 0;
}

#endif
