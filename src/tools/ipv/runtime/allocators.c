/* The linker's --wrap sends the program's own allocations here. They are recorded, and zeroed so
 * that bytes which the program never sets don't make two runs look like different problems. */
#include "abi.h"

#include <stdlib.h>
#include <string.h>

#include "objects.h"

/* After each allocation, so that a pointer past its end is not also one before the next. */
enum { PADDING = 8 };

void *ipv_real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *ipv_real_realloc(void *memory, size_t bytes) __asm__("__real_realloc");
int ipv_real_posix_memalign(void **memory, size_t alignment,
                            size_t bytes) __asm__("__real_posix_memalign");
void *ipv_real_aligned_alloc(size_t alignment, size_t bytes) __asm__("__real_aligned_alloc");
void *ipv_real_memalign(size_t alignment, size_t bytes) __asm__("__real_memalign");
int ipv_real_alloc_mem(MPI_Aint bytes, MPI_Info info, void *result) __asm__("__real_MPI_Alloc_mem");
int ipv_real_free_mem(void *memory) __asm__("__real_MPI_Free_mem");
void ipv_real_free(void *memory) __asm__("__real_free");

void *ipv_malloc(size_t bytes) __asm__("__wrap_malloc");
void *ipv_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *ipv_realloc(void *memory, size_t bytes) __asm__("__wrap_realloc");
void *ipv_reallocarray(void *memory, size_t count, size_t size) __asm__("__wrap_reallocarray");
int ipv_posix_memalign(void **memory, size_t alignment,
                       size_t bytes) __asm__("__wrap_posix_memalign");
void *ipv_aligned_alloc(size_t alignment, size_t bytes) __asm__("__wrap_aligned_alloc");
void *ipv_memalign(size_t alignment, size_t bytes) __asm__("__wrap_memalign");
char *ipv_strdup(const char *text) __asm__("__wrap_strdup");
int ipv_alloc_mem(MPI_Aint bytes, MPI_Info info, void *result) __asm__("__wrap_MPI_Alloc_mem");
int ipv_free_mem(void *memory) __asm__("__wrap_MPI_Free_mem");
void ipv_free(void *memory) __asm__("__wrap_free");

/* Records an allocation, and zeroes it from byte `defined` on. */
static void *record(char *memory, size_t bytes, size_t defined)
{
    if (memory && defined < bytes)
        memset(memory + defined, 0, bytes - defined);
    mpipmem_ipv_object(memory, (int64_t)bytes, IPV_AGGREGATE, 0);
    return memory;
}

void *ipv_malloc(size_t bytes)
{
    return ipv_calloc(1, bytes);
}

void *ipv_calloc(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return ipv_real_calloc(count, size);
    return record(ipv_real_calloc(1, bytes + PADDING), bytes, bytes);
}

void *ipv_realloc(void *memory, size_t bytes)
{
    struct ipv_object before = {0};
    bool known = !memory || ipv_object_find((uintptr_t)memory, &before);
    if (before.is_saved) {
        void *copy = ipv_malloc(bytes);
        size_t kept = bytes < (size_t)before.bytes ? bytes : (size_t)before.bytes;
        return copy ? memcpy(copy, memory, kept) : NULL;
    }
    mpipmem_ipv_forget(memory);
    void *moved = ipv_real_realloc(memory, bytes);
    if (!moved && bytes > 0)
        mpipmem_ipv_object(before.start, before.bytes, IPV_AGGREGATE, 0);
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

void *ipv_memalign(size_t alignment, size_t bytes)
{
    return record(ipv_real_memalign(alignment, bytes), bytes, 0);
}

char *ipv_strdup(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = ipv_malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

int ipv_alloc_mem(MPI_Aint bytes, MPI_Info info, void *result)
{
    int error = ipv_real_alloc_mem(bytes, info, result);
    if (error == MPI_SUCCESS)
        record(*(void **)result, (size_t)bytes, 0);
    return error;
}

/* Memory that a running loop saves is never released: its commits go on reading it. */
int ipv_free_mem(void *memory)
{
    return ipv_object_release(memory) ? ipv_real_free_mem(memory) : MPI_SUCCESS;
}

void ipv_free(void *memory)
{
    if (memory && ipv_object_release(memory))
        ipv_real_free(memory);
}
