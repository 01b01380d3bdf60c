#include "core/base/handles.h"

#include "core/base/error.h"

#include <stdlib.h>

/* Entries are never freed or unlinked, which is what lets readers go without this lock. */
static pthread_mutex_t writers = PTHREAD_MUTEX_INITIALIZER;

int core_handles_add(struct core_handles *table, uintptr_t key, void *object)
{
    _Atomic(struct core_handle *) *bucket = &table->buckets[core_handles_bucket(key)];
    pthread_mutex_lock(&writers);
    struct core_handle *entry = *bucket;
    while (entry && entry->object)
        entry = entry->next;
    if (!entry && (entry = calloc(1, sizeof *entry))) {
        entry->next = *bucket;
        *bucket = entry;
    }
    if (entry) {
        entry->key = key;
        entry->object = object;
    }
    pthread_mutex_unlock(&writers);
    return entry ? 0 : core_fail_memory();
}

void core_handles_remove(struct core_handles *table, uintptr_t key)
{
    pthread_mutex_lock(&writers);
    for (struct core_handle *entry = table->buckets[core_handles_bucket(key)]; entry;
         entry = entry->next) {
        if (entry->key == key)
            entry->object = NULL;
    }
    pthread_mutex_unlock(&writers);
}
