#include "objects.h"

#include "abi.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

/* The program's malloc comes here (see allocators.c), so this file's own must go round it. */
void *ipv_own_malloc(size_t bytes) __asm__("__libc_malloc");
void ipv_own_free(void *memory) __asm__("__libc_free");

/* The bounds of the executable's writable variables. */
extern char data_start, end;

static void *tree;
static pthread_mutex_t tree_lock = PTHREAD_MUTEX_INITIALIZER;

/* Objects that overlap compare equal. */
static int compare(const void *left, const void *right)
{
    const struct ipv_object *a = left;
    const struct ipv_object *b = right;
    if ((uintptr_t)a->start + (uintptr_t)a->bytes <= (uintptr_t)b->start)
        return -1;
    return (uintptr_t)b->start + (uintptr_t)b->bytes <= (uintptr_t)a->start;
}

static void remove_overlapping(const struct ipv_object *key)
{
    for (void **node; (node = tfind(key, &tree, compare));) {
        struct ipv_object *object = *node;
        tdelete(object, &tree, compare);
        ipv_own_free(object);
    }
}

void mpipmem_ipv_object(char *start, int64_t bytes, int64_t is_aggregate)
{
    if (!start || bytes <= 0)
        return;
    struct ipv_object key = {.bytes = bytes, .is_aggregate = is_aggregate != 0};
    key.start = start;
    struct ipv_object *object = ipv_own_malloc(sizeof *object);
    pthread_mutex_lock(&tree_lock);
    remove_overlapping(&key);
    if (object) { /* an object that stays unknown is copied */
        *object = key;
        if (!tsearch(object, &tree, compare))
            ipv_own_free(object);
    }
    pthread_mutex_unlock(&tree_lock);
}

void mpipmem_ipv_forget(const char *start)
{
    pthread_mutex_lock(&tree_lock);
    remove_overlapping(&(struct ipv_object){.start = (char *)start, .bytes = 1});
    pthread_mutex_unlock(&tree_lock);
}

bool ipv_object_find(uintptr_t address, struct ipv_object *object)
{
    struct ipv_object key = {.start = (char *)address, .bytes = 1};
    pthread_mutex_lock(&tree_lock);
    struct ipv_object **node = tfind(&key, &tree, compare);
    if (node)
        *object = **node;
    pthread_mutex_unlock(&tree_lock);
    return node != NULL;
}

static bool is_in_a_callers_frame(uintptr_t from, uintptr_t to)
{
    pthread_attr_t attributes;
    void *stack = NULL;
    size_t bytes = 0;
    if (from < (uintptr_t)&attributes || pthread_getattr_np(pthread_self(), &attributes) != 0)
        return false;
    pthread_attr_getstack(&attributes, &stack, &bytes);
    pthread_attr_destroy(&attributes);
    return to <= (uintptr_t)stack + bytes;
}

bool ipv_is_writable(const char *address, int64_t bytes)
{
    uintptr_t from = (uintptr_t)address;
    uintptr_t to = from + (uintptr_t)bytes;
    struct ipv_object object;
    if (ipv_object_find(from, &object))
        return to <= (uintptr_t)(object.start + object.bytes);
    return (from >= (uintptr_t)&data_start && to <= (uintptr_t)&end) ||
           is_in_a_callers_frame(from, to);
}

char *mpipmem_ipv_peek(char *const *address)
{
    return ipv_is_writable((const char *)address, sizeof *address) ? *address : NULL;
}
