#include "objects.h"

#include "fail.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* The program's malloc comes here (see allocators.c), so this file's own must go round it. */
void *ipv_own_malloc(size_t bytes) __asm__("__libc_malloc");
void ipv_own_free(void *memory) __asm__("__libc_free");

static void *tree;
static pthread_mutex_t tree_lock = PTHREAD_MUTEX_INITIALIZER;
static IPV_LIST(char *) shared; /* buffers, some of which may have been freed */
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;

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

static struct ipv_object *object_at(const char *address)
{
    void **node = tfind(&(struct ipv_object){.start = (char *)address, .bytes = 1}, &tree, compare);
    return node ? *node : NULL;
}

void mpipmem_ipv_object(char *start, int64_t bytes, int64_t kind, int64_t name_hash)
{
    if (!start || bytes <= 0)
        return;
    struct ipv_object key = {.bytes = bytes, .kind = kind, .name_hash = (uint64_t)name_hash};
    key.start = start;
    pthread_mutex_lock(&tree_lock);
    /* Each loop announces the globals. */
    if (!name_hash || !tfind(&key, &tree, compare)) {
        struct ipv_object *object = ipv_own_malloc(sizeof *object);
        remove_overlapping(&key);
        if (object) /* a loop that uses an unknown object says so */
            *object = key;
        if (object && !tsearch(object, &tree, compare))
            ipv_own_free(object);
    }
    pthread_mutex_unlock(&tree_lock);
}

void mpipmem_ipv_globals(const struct ipv_global *globals, int64_t count)
{
    for (const struct ipv_global *global = globals; global < globals + count; global++)
        mpipmem_ipv_object(global->start, global->bytes, global->kind, global->name_hash);
}

/* The C library calls constructors with main's arguments. */
__attribute__((constructor)) static void register_arguments(int argc, char **argv)
{
    mpipmem_ipv_object((char *)argv, argc * (int64_t)sizeof *argv, IPV_READ_ONLY, 0);
    for (int i = 0; i < argc; i++)
        mpipmem_ipv_object(argv[i], (int64_t)strlen(argv[i]) + 1, IPV_READ_ONLY, 0);
}

void mpipmem_ipv_forget(const char *start)
{
    pthread_mutex_lock(&tree_lock);
    remove_overlapping(&(struct ipv_object){.start = (char *)start, .bytes = 1});
    pthread_mutex_unlock(&tree_lock);
}

bool ipv_object_release(const char *start)
{
    pthread_mutex_lock(&tree_lock);
    struct ipv_object *object = object_at(start);
    bool is_saved = object && object->is_saved;
    if (object && !is_saved) {
        tdelete(object, &tree, compare);
        ipv_own_free(object);
    }
    pthread_mutex_unlock(&tree_lock);
    return !is_saved;
}

bool ipv_object_find(uintptr_t address, struct ipv_object *object)
{
    pthread_mutex_lock(&tree_lock);
    const struct ipv_object *found = object_at((const char *)address);
    if (found)
        *object = *found;
    pthread_mutex_unlock(&tree_lock);
    return found != NULL;
}

bool ipv_object_find_near(uintptr_t address, struct ipv_object *object)
{
    return ipv_object_find(address, object) || ipv_object_find(address - 1, object) ||
           ipv_object_find(address + sizeof(double), object);
}

void mpipmem_ipv_share(char *buffer)
{
    pthread_mutex_lock(&tree_lock);
    struct ipv_object *object = object_at(buffer);
    bool is_new = object && !object->is_shared;
    if (is_new)
        object->is_shared = true;
    pthread_mutex_unlock(&tree_lock);
    pthread_mutex_lock(&shared_lock);
    if (is_new)
        IPV_APPEND(shared, buffer);
    pthread_mutex_unlock(&shared_lock);
}

char *ipv_object_next_shared(size_t *cursor)
{
    struct ipv_object object;
    while (*cursor < shared.count)
        if (ipv_object_find((uintptr_t)shared.at[(*cursor)++], &object) && object.is_shared)
            return object.start;
    return NULL;
}

void ipv_object_mark(const char *start, size_t number, bool is_saved)
{
    pthread_mutex_lock(&tree_lock);
    struct ipv_object *object = object_at(start);
    if (object) {
        object->number = number;
        object->is_saved = is_saved;
    }
    pthread_mutex_unlock(&tree_lock);
}
