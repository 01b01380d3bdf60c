/* Where the program's allocations and variables lie. C keeps pointer arithmetic inside one object,
 * so this bounds the accesses that the compiler cannot. Thread-safe. */
#ifndef IPV_OBJECTS_H
#define IPV_OBJECTS_H

#include "abi.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ipv_object {
    char *start;
    int64_t bytes;
    enum ipv_object_kind kind;
    bool is_shared;     /* MPI may use it at any time */
    bool is_saved;      /* by the loop that is running */
    size_t number;      /* from 1, among the objects which that loop reaches; else 0 */
    uint64_t name_hash; /* 0 for a local or an allocation */
};

/* Finds the object that holds `address`. */
bool ipv_object_find(uintptr_t address, struct ipv_object *object);
/* The same for a pointer, which may lie just past its object or, for indices from 1, before it. */
bool ipv_object_find_near(uintptr_t address, struct ipv_object *object);
void ipv_object_mark(const char *start, size_t number, bool is_saved);
/* The start of the next object that has been shared with MPI, in the order of sharing; or NULL. */
char *ipv_object_next_shared(size_t *cursor);
/* Forgets an allocation that the program frees. False, and it stays, if it is being saved. */
bool ipv_object_release(const char *start);

/* Whether a word lies where Linux puts heaps, stacks and libraries. As a double it is denormal. */
static inline bool ipv_looks_like_address(uint64_t word)
{
    return word >> 44 != 0 && word >> 48 == 0;
}

#endif
