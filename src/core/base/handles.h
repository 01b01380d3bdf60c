/*
 * A table from MPI handles to the library's objects. A lookup takes no lock and writes nothing, so
 * that it costs a few nanoseconds on every intercepted call. A zeroed table is empty.
 */
#ifndef CORE_HANDLES_H
#define CORE_HANDLES_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { CORE_HANDLE_BUCKETS = 1024 };

struct core_handle {
    _Atomic uintptr_t key;
    _Atomic(void *) object; /* NULL while the entry waits to be used again */
    struct core_handle *next;
};

struct core_handles {
    _Atomic(struct core_handle *) buckets[CORE_HANDLE_BUCKETS];
};

static inline size_t core_handles_bucket(uintptr_t key)
{
    return (size_t)(((uint64_t)key * 0x9e3779b97f4a7c15U) >> 32) % CORE_HANDLE_BUCKETS;
}

/* The object of the handle (uintptr_t)handle, or NULL. */
static inline void *core_handles_find(struct core_handles *table, uintptr_t key)
{
    for (struct core_handle *entry = table->buckets[core_handles_bucket(key)]; entry;
         entry = entry->next) {
        void *object = entry->key == key ? entry->object : NULL;
        if (object && entry->key == key)
            return object;
    }
    return NULL;
}

int core_handles_add(struct core_handles *table, uintptr_t key, void *object);

/* Call this before MPI frees the handle, as another thread may then be given the same one. */
void core_handles_remove(struct core_handles *table, uintptr_t key);

#endif
