/* The linker's --wrap sends the program's own allocations here. They are recorded, and zeroed so
 * that bytes which the program never sets don't make two runs look like different problems. */
#include "abi.h"

#include <stdlib.h>
#include <string.h>

#include "objects.h"

void *ipv_real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *ipv_real_realloc(void *memory, size_t bytes) __asm__("__real_realloc");
int ipv_real_posix_memalign(void **memory, size_t alignment,
                            size_t bytes) __asm__("__real_posix_memalign");
void *ipv_real_aligned_alloc(size_t alignment, size_t bytes) __asm__("__real_aligned_alloc");
void ipv_real_free(void *memory) __asm__("__real_free");

void *ipv_malloc(size_t bytes) __asm__("__wrap_malloc");
void *ipv_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *ipv_realloc(void *memory, size_t bytes) __asm__("__wrap_realloc");
void *ipv_reallocarray(void *memory, size_t count, size_t size) __asm__("__wrap_reallocarray");
int ipv_posix_memalign(void **memory, size_t alignment,
                       size_t bytes) __asm__("__wrap_posix_memalign");
void *ipv_aligned_alloc(size_t alignment, size_t bytes) __asm__("__wrap_aligned_alloc");
void ipv_free(void *memory) __asm__("__wrap_free");

/* Records an allocation, and zeroes it from byte `defined` on. */
static void *record(char *memory, size_t bytes, size_t defined)
{
    if (memory && defined < bytes)
        memset(memory + defined, 0, bytes - defined);
    mpipmem_ipv_object(memory, (int64_t)bytes, true);
    return memory;
}

void *ipv_malloc(size_t bytes)
{
    return ipv_calloc(1, bytes);
}

void *ipv_calloc(size_t count, size_t size)
{
    return record(ipv_real_calloc(count, size), count * size, count * size);
}

void *ipv_realloc(void *memory, size_t bytes)
{
    struct ipv_object before = {0};
    bool known = !memory || ipv_object_find((uintptr_t)memory, &before);
    mpipmem_ipv_forget(memory);
    void *moved = ipv_real_realloc(memory, bytes);
    if (!moved && bytes > 0)
        mpipmem_ipv_object(before.start, before.bytes, true);
    return record(moved, bytes, known ? (size_t)before.bytes : bytes);
}

void *ipv_reallocarray(void *memory, size_t count, size_t size)
{
    size_t bytes;
    return ipv_realloc(memory, __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes);
}

int ipv_posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    int error = ipv_real_posix_memalign(memory, alignment, bytes);
    if (!error)
        record(*memory, bytes, 0);
    return error;
}

void *ipv_aligned_alloc(size_t alignment, size_t bytes)
{
    return record(ipv_real_aligned_alloc(alignment, bytes), bytes, 0);
}

void ipv_free(void *memory)
{
    if (memory)
        mpipmem_ipv_forget(memory);
    ipv_real_free(memory);
}
